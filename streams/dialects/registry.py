"""Which dialect a call speaks."""

from wiretape.streams.dialects.anthropic import Anthropic
from wiretape.streams.dialects.base import Dialect, Payload
from wiretape.streams.dialects.bedrock import Bedrock
from wiretape.streams.dialects.cohere import Cohere
from wiretape.streams.dialects.embeddings import Embeddings
from wiretape.streams.dialects.gemini import Gemini
from wiretape.streams.dialects.ollama import Ollama
from wiretape.streams.dialects.openai_chat import OpenAIChat
from wiretape.streams.dialects.openai_completions import OpenAICompletions
from wiretape.streams.dialects.openai_responses import OpenAIResponses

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
)


def dialect_of_path(method: str, path: str) -> type[Dialect] | None:
    if method != "POST":
        return None
    return next((each for each in DIALECTS if each.path and each.path.search(path.rstrip("/"))), None)


def dialect_of_payload(name: str, payload: Payload, expected: type[Dialect] | None) -> type[Dialect] | None:
    candidates = (expected, *DIALECTS) if expected else DIALECTS
    return next((each for each in candidates if each.recognises(name, payload)), None)
