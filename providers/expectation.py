"""What a request and a response's head say of the body to come, before any of it is read."""

from typing import NamedTuple

from wiretape.core.recording import Request
from wiretape.providers.base import Dialect, Payload
from wiretape.providers.json_rpc import JsonRpc, is_json_rpc
from wiretape.providers.openai.media import Transcription
from wiretape.providers.registry import dialect_of_path, find_route, protocol_of_turn
from wiretape.providers.requests import names_a_model


class Expectation(NamedTuple):
    dialect: type[Dialect] | None = None
    #: Whether a payload that no dialect recognises is still taken for this one's.
    trusted: bool = False
    #: Whether the path may be an app's own, so that even an empty body proves nothing.
    maybe_an_app: bool = False
    #: Whether an empty body is a failure, whatever the dialect.
    body_is_due: bool = False
    #: Whether the dialect stands, whatever the payloads look like.
    certain: bool = False


def expectation_of(
    request: Request, fields: Payload, model: str | None, status: int | None, content_type: str
) -> Expectation:
    is_sse = "event-stream" in content_type
    if status == 101:
        protocol = protocol_of_turn(request)
        return Expectation(protocol.dialect if protocol else Dialect, trusted=True, certain=True)
    if status and 300 <= status < 400:
        return Expectation()
    if is_json_rpc(fields):
        # A notification gets no answer, and MCP's older transport answers on another connection.
        if status == 200 and is_sse and "method" in fields and fields.get("id") is not None:
            return Expectation(JsonRpc, trusted=True, certain=True)
        return Expectation()
    dialect = dialect_of_path(request.method, request.path)
    if dialect is Transcription and content_type.startswith("text/") and not is_sse:
        return Expectation()  # Plain text or subtitles, which for silence are empty.
    route = find_route(request.method, request.path)
    maybe_an_app = route is not None and route.ambiguous and not names_a_model(fields)
    known = route is not None and request.method in ("GET", "POST")
    return Expectation(
        dialect,
        trusted=bool(model) and not (dialect and dialect.path_is_shared),
        maybe_an_app=maybe_an_app and not model,
        body_is_due=status == 200 and known and not maybe_an_app,
    )
