"""The error that an app gets from the guard, in the form that its SDK raises on."""

import re

from wiretape.streams.answer import Answer
from wiretape.streams.dialects.bedrock import Bedrock
from wiretape.streams.framings.base import Framer
from wiretape.streams.framings.event_stream import AwsEventStream
from wiretape.streams.framings.json_array import JsonArray
from wiretape.streams.framings.json_lines import JsonLines
from wiretape.streams.framings.sse import ServerSentEvents
from wiretape.streams.headers import header
from wiretape.streams.reader import BodyReader
from wiretape.streams.recording import Request, Response
from wiretape.streams.sockets.protocols import protocol_of_turn
from wiretape.streams.spelling import closing_frames

# Their SDKs raise on an error event. The others hand it to the app as one more event.
_RAISING_DIALECTS = re.compile("openai|anthropic|gemini$|ollama|bedrock|images|transcription|generic")


def error_frames(
    request: Request, response: Response, body: BodyReader, message: str, *, is_first: bool
) -> list[bytes]:
    framer = body.framer
    if framer is None or (is_first and response.status != 101 and not body.event_count):
        framer = _framer_by_type(header(response.headers, "content-type") or "")
    if protocol := protocol_of_turn(request):
        events = protocol.failure(body.dialect, message, body.request_fields)
    elif isinstance(framer, AwsEventStream):
        events = Bedrock(Answer()).spell_error(message)
    else:
        events = body.dialect.spell_error(message) or []
    return closing_frames(framer, events, is_first=is_first)


def needs_a_cut(request: Request, body: BodyReader) -> bool:
    """Whether the error has to be followed by a broken connection, or a close frame, to be raised at all."""
    if protocol := protocol_of_turn(request):
        return protocol.closes_on_error
    # Bedrock's error is known only by a name, which it carries in its own framing.
    if body.dialect.name.startswith("bedrock") and not body.is_empty:
        return not isinstance(body.framer, AwsEventStream)
    return not (body.streamed or body.is_empty) or not _RAISING_DIALECTS.match(body.dialect.name)


def _framer_by_type(content_type: str) -> Framer:
    content_type = content_type.lower()
    if "eventstream" in content_type:
        return AwsEventStream()
    if "ndjson" in content_type:
        return JsonLines()
    return JsonArray() if "/json" in content_type else ServerSentEvents()
