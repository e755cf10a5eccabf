"""Reads a response body: decodes it, frames it, and hands each event to the call's dialect."""

import base64

from wiretape.streams.answer import Answer, describe_error
from wiretape.streams.decoding import Decoder, UndecodableError
from wiretape.streams.dialects.base import Dialect, Payload
from wiretape.streams.dialects.gemini import Gemini
from wiretape.streams.dialects.registry import dialect_of_path, dialect_of_payload
from wiretape.streams.framings.base import Event, Framer, Opaque
from wiretape.streams.framings.json_array import JsonArray
from wiretape.streams.framings.json_lines import JsonLines
from wiretape.streams.framings.sniffing import choose_framer
from wiretape.streams.jsontext import parse_json
from wiretape.streams.recording import Request, Response, header
from wiretape.streams.requests import request_fields, requested_model

MAX_EVENTS = 1_000_000
_OPENING_BYTES = 4096
_STREAM_TYPES = ("event-stream", "eventstream", "ndjson", "jsonl", "stream+json")
# What a dialect raises on a payload of the wrong shape.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


def is_stream_type(content_type: str) -> bool:
    return any(name in content_type.lower() for name in _STREAM_TYPES)


class BodyReader:
    """Feed it chunks, then close it. No body makes it raise: what it cannot read sets `problem`."""

    def __init__(self, request: Request, response: Response | None) -> None:
        headers = response.headers if response else ()
        self.request_fields = request_fields(request)
        self.request_model = requested_model(request, self.request_fields)
        self.answer = Answer()
        self.framer: Framer | None = None
        #: Completes the sentence "The body …".
        self.problem: str | None = None
        #: The first bytes of the decoded body.
        self.opening = b""
        self.event_count = 0
        #: The last event had no terminator, but was whole.
        self.unterminated = False
        self._content_type = (header(headers, "content-type") or "").lower()
        self._decoder = Decoder(headers)
        redirected = response is not None and 300 <= response.status < 400
        self._expected = None if redirected else dialect_of_path(request.method, request.path)
        self.dialect = (self._expected or Dialect)(self.answer)
        self._recognised = False
        self._broken_off = False
        self._stopped = False

    def feed(self, data: bytes) -> list[Event]:
        """Read one chunk, and return the events that it completed."""
        events: list[Event] = []
        if not self._stopped:
            try:
                for piece in self._decoder.feed(data):
                    self._frame(piece, events)
            except UndecodableError as error:
                self._stopped = True
                self.problem = str(error)
        return events

    def close(self) -> list[Event]:
        """The body has ended. Returns the last event, if it was whole but had no terminator."""
        events: list[Event] = []
        if self.framer is None and not self._stopped:
            self._frame(b"", events, ended=True)
        if self.framer and not self._stopped and (tail := self.framer.tail()):
            if _is_whole(tail):
                self.unterminated = not isinstance(self.framer, JsonLines) or self.event_count > 0
                self._read(tail)
                events.append(tail)
            else:
                self._broken_off = True
        # An app's own /api/chat or /messages route is no provider's, unless a model was named.
        foreign = self.event_count > self.answer.keep_alives or isinstance(self.framer, Opaque)
        if foreign and not (
            self._recognised or self.request_model or self.answer.error or self.answer.terminal
        ):
            self.dialect = Dialect(self.answer)
        return events

    @property
    def whole_json(self) -> bool:
        """Whether the body is one complete JSON document."""
        return (
            isinstance(self.framer, JsonLines)
            and self.event_count == 1
            and not (self.answer.piecewise or self._broken_off)
            and (self.dialect.terminal_marker is not None or not is_stream_type(self._content_type))
        )

    @property
    def terminal(self) -> bool:
        """Whether the dialect's terminal marker has arrived."""
        return self.answer.terminal and not (isinstance(self.framer, JsonArray) and not self.framer.closed)

    @property
    def streamed(self) -> bool:
        if isinstance(self.framer, JsonLines) and self.event_count:
            return not self.whole_json or "ndjson" in self._content_type
        if self.framer is None or isinstance(self.framer, JsonLines | Opaque):
            return is_stream_type(self._content_type)
        return True

    @property
    def ends_mid_event(self) -> bool:
        return self._broken_off or (isinstance(self.framer, JsonArray) and self.framer.mid_event)

    def _frame(self, piece: bytes, events: list[Event], *, ended: bool = False) -> None:
        framer = self.framer
        if framer is None:
            piece = self.opening + piece
            self.opening = piece[:_OPENING_BYTES]
            arrays_stream = self._expected is Gemini
            framer = self.framer = choose_framer(
                piece, self._content_type, arrays_stream=arrays_stream, ended=ended
            )
            if framer is None:
                return
        elif len(self.opening) < _OPENING_BYTES:
            self.opening += piece[: _OPENING_BYTES - len(self.opening)]
        for event in framer.feed(piece):
            if self.event_count >= MAX_EVENTS:
                raise UndecodableError(f"holds more than {MAX_EVENTS:,} events")
            self._read(event)
            events.append(event)
        if framer.problem:
            raise framer.problem

    def _read(self, event: Event) -> None:
        self.event_count += 1
        data = event.data
        try:
            if data[:1] == b"{" or data.lstrip()[:1] == b"{":
                self._read_payload(event.name, parse_json(data))
            else:
                self._read_plain(event.name, data.strip())
        except _WRONG_SHAPE as error:
            # A stream of unknown dialect is free to hold anything.
            if self.dialect.terminal_marker and not self.problem:
                what = "is not valid JSON" if isinstance(error, ValueError) else "has a shape"
                detail = (
                    f" ({error})" if isinstance(error, ValueError) else f" that {self.dialect.name} has not"
                )
                self.problem = f"holds an event, number {self.event_count}, that {what}{detail}"

    def _read_payload(self, name: str, payload: Payload) -> None:
        if name == "chunk" and "bytes" in payload:
            # Bedrock's InvokeModel wraps the model's own events.
            name, payload = "", parse_json(base64.b64decode(payload["bytes"]))
        failed = (
            payload.get("error")
            or (name and _names_error(name))
            or payload.get("type") == "error"
            or payload.get("object") == "error"
        )
        if failed:
            self.answer.fail(payload)
        if not self._recognised:
            if found := dialect_of_payload(name, payload, self._expected):
                self._recognised = True
                self.dialect = found(self.answer)
            elif failed:
                return
            elif not self.request_model:
                Dialect.read(self.dialect, name, payload)
                return
        self.dialect.read(name, payload)

    def _read_plain(self, name: str, data: bytes) -> None:
        if _names_error(name):
            self.answer.fail(data.decode(errors="replace") or name)
        elif data == b"[DONE]":
            self.dialect.read_done()
        elif self.dialect.terminal_marker or not data or name == "ping":
            self.answer.keep_alives += 1

    def error_text(self) -> str | None:
        """What an error response says, whatever its format."""
        if self.answer.error or not self.opening.strip():
            return self.answer.error
        try:
            return describe_error(parse_json(self.opening))
        except ValueError:
            return describe_error(self.opening.decode(errors="replace"))


def _names_error(event_name: str) -> bool:
    return event_name == "error" or event_name.endswith("Exception")


def _is_whole(tail: Event) -> bool:
    try:
        return tail.data.strip() == b"[DONE]" or isinstance(parse_json(tail.data), dict | list)
    except ValueError:
        return False
