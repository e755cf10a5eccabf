"""Turns what a dialect writes into bytes: a whole response, or the frames that end a stream.

A failure is written so that the client's SDK raises on it, shows its message, and does not send it again.
What all SDKs of a format do is declared on its dialect. Those that speak several formats, or another
provider's, are told here by their User-Agent.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from wiretape.core.errors import WiretapeError
from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.framing.base import Event, Framer
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.headers import header
from wiretape.core.jsontext import compact_json
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, ScriptedAnswer
from wiretape.providers.base import DONE, EVENT_STREAM, Dialect, NamedEvent, Payload
from wiretape.providers.bedrock import AWS_EVENT_STREAM, Bedrock, wrap_events
from wiretape.providers.errors import ApiError
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.openai.chat import OpenAIChat
from wiretape.providers.registry import DIALECTS, dialect_of_path, find_route, protocol_of_turn
from wiretape.providers.requests import request_fields
from wiretape.providers.sockets import payload_of

_JSON = "application/json"
_FRAMERS: dict[str, type[Framer]] = {
    EVENT_STREAM: ServerSentEvents,
    AWS_EVENT_STREAM: AwsEventStream,
    _JSON: JsonArray,
}

#: The dialects in which a whole answer can be written.
WRITABLE_DIALECTS = tuple(each for each in DIALECTS if each.answer_events is not Dialect.answer_events)
T = TypeVar("T")

_VERCEL = re.compile("ai-sdk[/-]")
_AWS_FOR_JAVASCRIPT = re.compile("aws-sdk-js")
# They check each event against a schema, and raise only on one that does not fit.
_VALIDATING = re.compile("mistral-client|openrouter", re.IGNORECASE)
_IGNORING_SHOULD_RETRY = re.compile("ai-sdk[/-]|botocore|aws-sdk|google-genai-sdk", re.IGNORECASE)
_FAILED_DEPENDENCY = 424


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


class StreamEnding(NamedTuple):
    frames: list[bytes]
    #: The SDK raises on no event, so a broken connection or a close frame has to follow.
    cuts: bool


def failed_stream(
    request: Request, dialect: Dialect, framer: Framer, error: ApiError, sent: Event | None, *, is_first: bool
) -> StreamEnding:
    """Write the end of a stream that has failed.

    `dialect` has read what the client has had. `sent` is the provider's own error event, if there was one.
    """
    if protocol := protocol_of_turn(request):
        fields = dialect.answer.request_fields
        events = _with_codes(lambda message: protocol.failure(dialect, message, fields), dialect, error)
        return StreamEnding(closing_frames(framer, events, is_first=is_first), protocol.closes_on_error)
    # Bedrock reports errors itself, whichever model's events it carries.
    if isinstance(framer, AwsEventStream):
        dialect = Bedrock(Answer())
        # It takes a first event's exception for an HTTP error, and retries most kinds.
        if is_first and _is_from(request, _AWS_FOR_JAVASCRIPT):
            sent = None
    is_vercel = _is_from(request, _VERCEL)
    # Vercel's sends a request again if the error comes before any output.
    events = _first_output(dialect) if is_vercel and not isinstance(framer, AwsEventStream) else []
    if isinstance(dialect, OpenAIChat) and _is_from(request, _VALIDATING):
        events += dialect.validated_error_events(error)
    elif sent and b"\n" not in sent.data and dialect.sdks_raise_on(sent.name, payload_of(sent.data)):
        events.append((sent.name, sent.data.decode(errors="replace")))
    else:
        events += _with_codes(lambda message: dialect.error_events(message) or [], dialect, error)
    is_silent = dialect.sdks_ignore_errors or (is_vercel and isinstance(dialect, Gemini))
    # Bedrock's error is known only by a name, which no other framing carries to its SDKs.
    cuts = is_silent or (isinstance(dialect, Bedrock) and not isinstance(framer, AwsEventStream))
    # An SDK stops reading at [DONE], and would never meet the cut.
    events = [event for event in events if event != DONE]
    return StreamEnding(closing_frames(framer, events, is_first=is_first), cuts)


def keep_alive(dialect: type[Dialect], framer: Framer) -> bytes:
    """Write what SDKs skip between two events. AWS's framing has nothing of the kind."""
    if isinstance(framer, ServerSentEvents):
        return dialect.sse_keep_alive
    # Ollama's SDK fails on a blank line, but any JSON can follow a space.
    return b" " if isinstance(framer, JsonLines | JsonArray) else b""


def failed_document(
    request: Request, dialect: Dialect, status: int, error: ApiError, *, may_retry: bool
) -> tuple[int, Payload]:
    """Write the status and body of an HTTP error."""
    if status >= 500 and not may_retry and _is_from(request, _IGNORING_SHOULD_RETRY):
        status = _FAILED_DEPENDENCY
    return status, _with_codes(lambda message: dialect.error_body(status, message), dialect, error)


def _is_from(request: Request, sdk: re.Pattern[str]) -> bool:
    return sdk.search(header(request.headers, "user-agent") or "") is not None


def _first_output(dialect: Dialect) -> list[NamedEvent]:
    """Write the events that begin an answer with one space, unless the answer has begun."""
    events: list[NamedEvent] = []
    for name, payload in dialect.answer_events(ScriptedAnswer(text=(" ",))) or ():
        if not dialect.answer.outputs and isinstance(payload, dict):
            dialect.read(name, payload)
            events.append((name, payload))
    return events


def _with_codes(write: Callable[[str], T], dialect: Dialect, error: ApiError) -> T:
    """Put an error's codes beside its message or, where the format has no field for them, into it."""
    written = write(error.message)
    objects = _error_objects(written, error.message)
    for each in objects:
        each |= {key: value for key, value in dialect.error_codes(error).items() if value}
    return written if objects else write(error.text)


def _error_objects(value: Any, message: str) -> list[Payload]:
    if isinstance(value, dict):
        error = value.get("error")
        if isinstance(error, dict) and error.get("message") == message:
            return [error]
        value = [value.get("response"), value.get("status_details")]
    if isinstance(value, list | tuple):
        return [found for each in value for found in _error_objects(each, message)]
    return []
