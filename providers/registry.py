"""The list of dialects, and how to find a call's route, dialect and provider in it."""

from functools import lru_cache

from wiretape.core.headers import is_websocket
from wiretape.core.recording import Request
from wiretape.core.rules import host_matches
from wiretape.providers.anthropic import Anthropic, AnthropicComplete
from wiretape.providers.base import Dialect, Payload
from wiretape.providers.bedrock import Bedrock, BedrockNova, BedrockText
from wiretape.providers.cohere import Cohere, CohereV1
from wiretape.providers.embeddings import Embeddings
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.gemini.interactions import GeminiInteractions
from wiretape.providers.gemini.live import GeminiLive
from wiretape.providers.mistral import MistralConversations
from wiretape.providers.ollama import Ollama
from wiretape.providers.openai.assistants import OpenAIAssistants
from wiretape.providers.openai.chat import OpenAIChat, OpenAICompletions
from wiretape.providers.openai.media import Images, Speech, Transcription
from wiretape.providers.openai.realtime import OpenAIRealtime
from wiretape.providers.openai.responses import OpenAIResponses
from wiretape.providers.routes import Action, Provider, Route
from wiretape.providers.sockets import SocketProtocol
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
    Speech,
    OpenAIRealtime,
    GeminiLive,
)
PROVIDERS = tuple(dict.fromkeys(provider for dialect in DIALECTS for provider in dialect.providers))
#: Those whose SDKs also serve for other services' APIs. The first has the format that most others copy.
COMMON_PROVIDERS = tuple(provider for provider in PROVIDERS if provider.sdk_paths)
_ROUTES = [route for dialect in DIALECTS for route in dialect.routes]
_MAX_PATH_CHARACTERS = 2000


def find_route(method: str, path: str) -> Route | None:
    """Find the LLM API route that a request is on."""
    return _find_route(method, path[-_MAX_PATH_CHARACTERS:])


@lru_cache(maxsize=512)
def _find_route(method: str, path: str) -> Route | None:
    return next((route for route in _ROUTES if route.method == method and route.pattern.search(path)), None)


def dialect_of_path(method: str, path: str) -> type[Dialect] | None:
    """Find the dialect in which an HTTP request to this path is answered."""
    route = find_route(method, path)
    if route and method == "POST" and route.action is Action.GENERATE and route.answers_in_dialect:
        return route.dialect
    return None


def dialect_named(name: str | None) -> type[Dialect]:
    return next((each for each in DIALECTS if each.name == name), Dialect)


def dialect_of_errors(request: Request) -> type[Dialect]:
    """Find the dialect whose errors the sender of a request can read."""
    found = dialect_of_path(request.method, request.path)
    if found and found.terminal_marker:
        return found
    return next((each for each in DIALECTS if each.is_from_its_sdk(request)), Dialect)


def provider_of_host(host: str) -> Provider | None:
    return next((each for each in PROVIDERS if host_matches(host, each.hosts)), None)


def protocol_of_path(path: str) -> SocketProtocol | None:
    """Find the protocol of a WebSocket at this path."""
    return next((each.socket for each in DIALECTS if each.socket and each.socket.path.search(path)), None)


def protocol_of_turn(request: Request) -> SocketProtocol | None:
    """Find the protocol of a call that is one turn. A socket stored as one call has no request body."""
    if request.method == "GET" and request.body and is_websocket(request.headers):
        return protocol_of_path(request.path)
    return None


def dialect_of_payload(name: str, payload: Payload, expected: type[Dialect] | None) -> type[Dialect] | None:
    if expected and (expected.recognises(name, payload) or expected.fits(payload)):
        return expected
    return next((each for each in DIALECTS if each.recognises(name, payload)), None)
