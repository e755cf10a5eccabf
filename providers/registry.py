"""Which dialect a call speaks."""

from wiretape.providers.anthropic import Anthropic, AnthropicComplete
from wiretape.providers.base import Dialect, Payload
from wiretape.providers.bedrock import Bedrock, BedrockNova, BedrockText
from wiretape.providers.cohere import Cohere, CohereV1
from wiretape.providers.embeddings import Embeddings
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.gemini.interactions import GeminiInteractions
from wiretape.providers.mistral import MistralConversations
from wiretape.providers.ollama import Ollama
from wiretape.providers.openai.assistants import OpenAIAssistants
from wiretape.providers.openai.chat import OpenAIChat, OpenAICompletions
from wiretape.providers.openai.media import Images, Transcription
from wiretape.providers.openai.responses import OpenAIResponses
from wiretape.providers.watsonx import Watsonx

# The first that fits wins.
DIALECTS: tuple[type[Dialect], ...] = (
    OpenAIChat,
    OpenAICompletions,
    OpenAIResponses,
    Anthropic,
    Gemini,
    Ollama,
    Cohere,
    Bedrock,
    Embeddings,
    OpenAIAssistants,
    AnthropicComplete,
    GeminiInteractions,
    MistralConversations,
    CohereV1,
    BedrockNova,
    BedrockText,
    Watsonx,
    Images,
    Transcription,
)


def dialect_of_path(method: str, path: str) -> type[Dialect] | None:
    if method != "POST":
        return None
    return next((each for each in DIALECTS if each.path and each.path.search(path.rstrip("/"))), None)


def dialect_of_payload(name: str, payload: Payload, expected: type[Dialect] | None) -> type[Dialect] | None:
    if expected and (expected.recognises(name, payload) or expected.fits(payload)):
        return expected
    return next((each for each in DIALECTS if each.recognises(name, payload)), None)
