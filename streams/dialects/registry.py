"""Which dialect a call speaks."""

from wiretape.streams.dialects.anthropic import Anthropic
from wiretape.streams.dialects.anthropic_complete import AnthropicComplete
from wiretape.streams.dialects.base import Dialect, Payload
from wiretape.streams.dialects.bedrock import Bedrock
from wiretape.streams.dialects.bedrock_invoke import BedrockNova, BedrockText
from wiretape.streams.dialects.cohere import Cohere
from wiretape.streams.dialects.cohere_v1 import CohereV1
from wiretape.streams.dialects.embeddings import Embeddings
from wiretape.streams.dialects.gemini import Gemini
from wiretape.streams.dialects.gemini_interactions import GeminiInteractions
from wiretape.streams.dialects.media import Images, Transcription
from wiretape.streams.dialects.mistral_conversations import MistralConversations
from wiretape.streams.dialects.ollama import Ollama
from wiretape.streams.dialects.openai_assistants import OpenAIAssistants
from wiretape.streams.dialects.openai_chat import OpenAIChat
from wiretape.streams.dialects.openai_completions import OpenAICompletions
from wiretape.streams.dialects.openai_responses import OpenAIResponses
from wiretape.streams.dialects.watsonx import Watsonx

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
