"""Turns what a dialect writes into bytes: a whole response, or the frames that end a stream."""

from typing import NamedTuple

from wiretape.core.errors import WiretapeError
from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.framing.base import Framer
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.jsontext import compact_json
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, ScriptedAnswer
from wiretape.providers.base import EVENT_STREAM, Dialect, NamedEvent, Payload
from wiretape.providers.bedrock import AWS_EVENT_STREAM, Bedrock, wrap_events
from wiretape.providers.registry import DIALECTS, dialect_of_path, find_route
from wiretape.providers.requests import request_fields

_JSON = "application/json"
_FRAMERS: dict[str, type[Framer]] = {
    EVENT_STREAM: ServerSentEvents,
    AWS_EVENT_STREAM: AwsEventStream,
    _JSON: JsonArray,
}

#: The dialects in which a whole answer can be written.
WRITABLE_DIALECTS = tuple(each for each in DIALECTS if each.answer_events is not Dialect.answer_events)


class WrittenBody(NamedTuple):
    content_type: str
    #: One for each event of a stream, or one document.
    chunks: list[bytes]
    streamed: bool


def can_answer(request: Request) -> bool:
    """Whether a request asks for an answer that `write_answer` can write."""
    return dialect_of_path(request.method, request.path) in WRITABLE_DIALECTS


def write_answer(request: Request, scripted: ScriptedAnswer) -> WrittenBody:
    """Write an answer in the format that a request speaks, streamed or whole as it asks."""
    route = find_route(request.method, request.path)
    kind = dialect_of_path(request.method, request.path)
    if route is None or kind is None:
        raise WiretapeError(f"{request.method} {request.path} does not ask a model for an answer")
    fields = request_fields(request)
    dialect = kind(Answer(fields))
    events = dialect.answer_events(scripted)
    if events is None:
        raise WiretapeError(f"wiretape cannot write an answer in the {kind.name} format")
    if scripted.tool_calls and "tool calls" in kind.gaps:
        raise WiretapeError(f"the {kind.name} format has no tool calls")
    if route.asks_for_stream(request.path, fields):
        content_type = kind.stream_type(request)
        framer = framer_of_type(content_type)
        return WrittenBody(content_type, closing_frames(framer, events, is_first=True), streamed=True)
    payloads = [payload for _, payload in events if isinstance(payload, dict)]
    for payload in payloads:
        dialect.read("", payload)
    return WrittenBody(_JSON, [event_data(dialect.document(payloads))], streamed=False)


def framer_of_type(stream_type: str) -> Framer:
    """Make the framer for a stream of this Content-Type."""
    return _FRAMERS.get(stream_type.partition(";")[0].strip(), JsonLines)()


def sample_request(question: str, tools: list[str]) -> Request:
    """Make up a request for a stream, for a scripted call that is looked at and not served."""
    fields: Payload = {
        "model": "scripted",
        "messages": [{"role": "user", "content": question}],
        "stream": True,
    }
    if tools:
        fields["tools"] = [{"type": "function", "function": {"name": name}} for name in dict.fromkeys(tools)]
    url = "https://scripted.invalid/v1/chat/completions"
    return Request("POST", url, (("Content-Type", _JSON),), event_data(fields))


def notice_frames(dialect: Dialect, framer: Framer, text: str, *, is_first: bool) -> list[bytes]:
    """Write the frames that end a stream with a notice. Empty if the dialect cannot."""
    events = dialect.notice_events(text) or []
    # Only the Converse API puts its own events straight into AWS's framing.
    if isinstance(framer, AwsEventStream) and type(dialect) is not Bedrock:
        events = wrap_events(events)
    return closing_frames(framer, events, is_first=is_first)


def error_frames(dialect: Dialect, framer: Framer, message: str, *, is_first: bool) -> list[bytes]:
    """Write the frames that end a stream with an in-band error. Empty if the dialect cannot."""
    # Bedrock reports errors itself, whichever model's events it carries.
    if isinstance(framer, AwsEventStream):
        dialect = Bedrock(Answer())
    return closing_frames(framer, dialect.error_events(message) or [], is_first=is_first)


def closing_frames(framer: Framer, events: list[NamedEvent], *, is_first: bool) -> list[bytes]:
    """Frame the last events of a stream. `is_first` says that none came before them."""
    frames = [framer.frame(name, event_data(payload)) for name, payload in events]
    if frames and isinstance(framer, JsonArray):
        first, *others = frames
        frames = [(b"[" if is_first else b",\n") + first, *(b",\n" + frame for frame in others)]
        frames[-1] += b"]"
    return frames


def event_data(payload: object) -> bytes:
    return (payload if isinstance(payload, str) else compact_json(payload)).encode(errors="replace")
