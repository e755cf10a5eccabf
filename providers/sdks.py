"""Writes a failure so that the client's SDK raises on it, shows its message, and does not send it again.

What all SDKs of a format do is declared on its dialect. Those that speak several formats, or another
provider's, are told here by their User-Agent.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.framing.base import Event, Framer
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.headers import header
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, ScriptedAnswer
from wiretape.providers.base import DONE, Dialect, NamedEvent, Payload
from wiretape.providers.bedrock import Bedrock
from wiretape.providers.errors import ApiError
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.openai.chat import OpenAIChat
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.sockets import payload_of
from wiretape.providers.writing import closing_frames

T = TypeVar("T")

_VERCEL = re.compile("ai-sdk[/-]")
_AWS_FOR_JAVASCRIPT = re.compile("aws-sdk-js")
# They check each event against a schema, and raise only on one that does not fit.
_VALIDATING = re.compile("mistral-client|openrouter", re.IGNORECASE)
_IGNORING_SHOULD_RETRY = re.compile("ai-sdk[/-]|botocore|aws-sdk|google-genai-sdk", re.IGNORECASE)
_FAILED_DEPENDENCY = 424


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
