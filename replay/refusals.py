"""The answer to a miss, in the shape whose message the caller's SDK shows to its user."""

import re
from typing import Any

from wiretape.core.headers import header
from wiretape.core.recording import Request
from wiretape.net.http1 import json_response
from wiretape.providers.anthropic import Anthropic
from wiretape.providers.base import Dialect
from wiretape.providers.bedrock import Bedrock
from wiretape.providers.cohere import Cohere
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.ollama import Ollama
from wiretape.providers.registry import dialect_of_path
from wiretape.providers.requests import request_fields
from wiretape.replay.matching.jsonrpc import is_jsonrpc
from wiretape.replay.matching.misses import Miss
from wiretape.replay.script import Afterwards, Script

# The routes beside each provider's main one, which its SDK calls too.
_OTHER_ROUTES = {
    Anthropic: re.compile(r"/messages/"),
    Gemini: re.compile(r"/v1(alpha|beta)|/models/[^/]+(:|%3[Aa])[a-z]+[A-Z]"),
    Bedrock: re.compile(r"^/model/"),
    Ollama: re.compile(r"^/api/(embed|embeddings|tags|show|ps|version)$"),
    Cohere: re.compile(r"^/v[12]/(chat|embed|rerank)$"),
}
_AWS_ERRORS = {400: "ValidationException", 404: "ResourceNotFoundException"}
_JSONRPC_SERVER_ERROR = -32000


def miss_script(miss: Miss, request: Request) -> Script:
    dialect = _dialect(request)
    message = f"wiretape: {miss.message}"
    body: dict[str, Any] = dialect.error_body(miss.status, message)
    if is_jsonrpc(call := request_fields(request)):
        body = {
            "jsonrpc": "2.0",
            "id": call.get("id"),
            "error": {"code": _JSONRPC_SERVER_ERROR, "message": message},
        }
    elif type(body.get("error")) is dict and not body["error"].get("code"):
        body["error"]["code"] = "wiretape_miss"
    extra = (("x-amzn-ErrorType", _AWS_ERRORS[miss.status]),) if dialect is Bedrock else ()
    response = json_response(miss.status, body, extra)
    if request.method == "HEAD":
        response = response[: response.index(b"\r\n\r\n") + 4]
    return Script([(0, response)], Afterwards.CLOSE)


def _dialect(request: Request) -> type[Dialect]:
    found = dialect_of_path(request.method, request.path)
    if found and found.terminal_marker:
        return found
    if header(request.headers, "anthropic-version"):
        return Anthropic
    return next((each for each, routes in _OTHER_ROUTES.items() if routes.search(request.path)), Dialect)
