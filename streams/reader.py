"""The one way to read a response body: decode it, frame it, and hand each event to the call's dialect.

- It is fed chunk by chunk, and any chunking gives the same events and the same answer.
- After each event, `answer` and `progress` hold all that has been said so far, and `pace` says when.
- An event lies between the `end` of the one before it and its own, in the decoded body.
- No body makes it raise: what it cannot read sets `problem`.
"""

from collections.abc import Callable

from wiretape.streams.answer import Answer, Choice, OverLimitError, is_error
from wiretape.streams.decoding import Decoder, UndecodableError
from wiretape.streams.dialects.base import Dialect, Payload
from wiretape.streams.dialects.gemini import Gemini
from wiretape.streams.dialects.registry import dialect_of_payload
from wiretape.streams.error_events import describe_error_bytes, names_error, read_stray_error, says_failure
from wiretape.streams.expectation import expectation_of
from wiretape.streams.framings.base import Event, Framer, Opaque
from wiretape.streams.framings.json_array import JsonArray
from wiretape.streams.framings.json_lines import JsonLines
from wiretape.streams.framings.messages import Messages
from wiretape.streams.framings.sniffing import choose_framer
from wiretape.streams.framings.sse import ServerSentEvents
from wiretape.streams.headers import header, is_stream_type
from wiretape.streams.jsontext import JsonLimitError, count_brackets, parse_json
from wiretape.streams.progress import Pace, Progress
from wiretape.streams.recording import Request, Response
from wiretape.streams.requests import request_fields, requested_model
from wiretape.streams.spelling import unwrapped_from_bedrock

MAX_EVENTS = 1_000_000
_SLICE_BYTES = 16 * 1024
MAX_BRACKETS = 5_000_000
_OPENING_BYTES = 4096
_BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"
# What a dialect raises on a payload of the wrong shape.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError)


class BodyReader:
    def __init__(
        self,
        request: Request,
        response: Response | None,
        *,
        on_event: Callable[[Event], None] | None = None,
        pause: Callable[[], None] | None = None,
        fields: Payload | None = None,
    ) -> None:
        """`pause` is called after each half millisecond or so of work, so that a long read blocks nobody.

        `fields` is the request's JSON object, from whoever has parsed it already.
        """
        self._on_event = on_event
        self._pause = pause
        self._unpaused_bytes = 0
        headers = response.headers if response else ()
        self.request_fields = fields or request_fields(request)
        self.request_model = requested_model(request, self.request_fields)
        self.answer = Answer(self.request_fields)
        self.pace = Pace()
        self.chunk_count = 0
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
        status = response.status if response else None
        if status == 101:
            self.framer = Messages()
        self.expectation = expectation_of(
            request, self.request_fields, self.request_model, status, self._content_type
        )
        self.dialect = (self.expectation.dialect or Dialect)(self.answer)
        self._metrics_came = False
        self._recognised = self.expectation.certain
        self._brackets = 0
        self._broken_off = False
        self._stopped = False

    def feed(self, data: bytes, at_us: int | None = None) -> list[Event]:
        """Read one chunk, and return the events that it completed."""
        events: list[Event] = []
        answer, keep_alives = self.answer, self.answer.keep_alives
        if not self.chunk_count:
            self.pace.last_output_us = at_us
        self.chunk_count += 1
        if not self._stopped:
            try:
                for piece in self._decoder.feed(data):
                    self._frame_in_slices(piece, events)
            except UndecodableError as error:
                self._stopped = True
                self.problem = str(error)
        if len(events) > answer.keep_alives - keep_alives or (not events and self._mid_event):
            self.pace.note_output(at_us, answer)
        return events

    def close(self) -> list[Event]:
        """The body has ended. Returns the last event, if it was whole but had no terminator."""
        events: list[Event] = []
        if self.framer is None and not self._stopped:
            self._frame(b"", events, ended=True)
        if self.framer and not self._stopped and (tail := self.framer.tail()):
            if _is_whole(tail):
                self.unterminated = not isinstance(self.framer, JsonLines) or self.event_count > 0
                self._take(tail, events)
            else:
                self._broken_off = True
        if isinstance(self.framer, ServerSentEvents) and self.framer.stray:
            read_stray_error(bytes(self.framer.stray), self.answer)
        confirmed = self.knows_dialect or self.answer.error or self.answer.terminal
        if (not self.is_empty or self.expectation.maybe_an_app) and not confirmed:
            self.dialect = Dialect(self.answer)
        if events and self.answer.outputs:
            self.pace.note_firsts(self.pace.last_output_us, self.answer)
        return events

    @property
    def progress(self) -> Progress:
        answer = self.answer
        first = answer.choices.get(0) or Choice()
        return Progress(
            self.event_count,
            first.text_length,
            first.reasoning_length,
            first.arguments_length,
            begun=answer.outputs > 0,
            stopped=any(choice.stop for choice in answer.choices.values()),
            ended=answer.terminal or self._metrics_came or self.whole_json,
        )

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
        unclosed = isinstance(self.framer, JsonArray) and not self.framer.closed
        return self._metrics_came or (self.answer.terminal and not unclosed)

    @property
    def terminal_marker(self) -> str | None:
        """How a verdict names the marker that came, or should have come."""
        if self._metrics_came and not self.answer.terminal:
            return _BEDROCK_METRICS
        return self.dialect.terminal_marker

    @property
    def streamed(self) -> bool:
        if isinstance(self.framer, JsonLines) and self.event_count:
            return not self.whole_json or "ndjson" in self._content_type
        if self.framer is None or isinstance(self.framer, JsonLines | Opaque):
            return is_stream_type(self._content_type)
        return True

    @property
    def knows_dialect(self) -> bool:
        return self._recognised or self.expectation.trusted

    @property
    def is_empty(self) -> bool:
        """Whether nothing but keep-alives has come."""
        return self.event_count == self.answer.keep_alives and not isinstance(self.framer, Opaque)

    @property
    def ends_mid_event(self) -> bool:
        return self._broken_off or (isinstance(self.framer, JsonArray) and self.framer.mid_event)

    @property
    def _mid_event(self) -> bool:
        return self.framer is not None and self.framer.mid_event

    def _frame_in_slices(self, piece: bytes, events: list[Event]) -> None:
        # Framers split what they are fed, which for a large piece could take many times its size.
        if len(piece) > _SLICE_BYTES and not isinstance(self.framer, Messages):
            for start in range(0, len(piece), _SLICE_BYTES):
                self._frame_in_slices(piece[start : start + _SLICE_BYTES], events)
            return
        self._frame(piece, events)
        self._unpaused_bytes += len(piece)
        if self._unpaused_bytes >= _SLICE_BYTES and self._pause:
            self._unpaused_bytes = 0
            self._pause()

    def _frame(self, piece: bytes, events: list[Event], *, ended: bool = False) -> None:
        framer = self.framer
        if framer is None:
            piece = self.opening + piece
            self.opening = piece[:_OPENING_BYTES]
            arrays_stream = self.expectation.dialect is Gemini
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
            self._brackets += count_brackets(event.data)
            if self._brackets > MAX_BRACKETS and self.event_count:
                raise UndecodableError(f"holds more than {MAX_BRACKETS:,} opening brackets")
            self._take(event, events)
        if framer.problem:
            raise framer.problem

    def _take(self, event: Event, events: list[Event]) -> None:
        self._read(event)
        events.append(event)
        if self._on_event:
            self._on_event(event)

    def _read(self, event: Event) -> None:
        self.answer.event = self.event_count = self.event_count + 1
        data = event.data
        was_terminal = self.answer.terminal
        try:
            if data[:1] == b"{" or data.lstrip()[:1] == b"{":
                self._read_payload(event.name, parse_json(data))
            else:
                self._read_plain(event.name, data.strip())
        except (OverLimitError, JsonLimitError) as error:
            problem = f"holds {error}"
        except ValueError:
            problem = f"holds an event, number {self.event_count:,}, that is not valid JSON"
        except _WRONG_SHAPE:
            flaw = f"does not fit the {self.dialect.name} format"
            problem = f"holds an event, number {self.event_count:,}, that {flaw}"
        else:
            return
        # A stream of unknown dialect is free to hold anything, and clients stop at the terminal marker.
        if self.dialect.terminal_marker and not was_terminal:
            self.problem = self.problem or problem

    def _read_payload(self, name: str, payload: Payload) -> None:
        if name == "chunk" and "bytes" in payload:
            name, payload = "", self._unwrap_bedrock(payload)
        failed = (
            ("error" in payload and is_error(payload["error"]))
            or (name and names_error(name))
            or payload.get("type") == "error"
            or payload.get("object") == "error"
        )
        if failed:
            self.answer.fail(payload)
        if not self._recognised:
            if found := dialect_of_payload(name, payload, self.expectation.dialect):
                self._recognised = True
                self.dialect = found(self.answer)
            elif failed:
                return
            elif not self.expectation.trusted:
                Dialect.read(self.dialect, name, payload)
                return
        self.dialect.read(name, payload)

    def _unwrap_bedrock(self, wrapper: Payload) -> Payload:
        """InvokeModel wraps a model's own events, drops any [DONE], and adds metrics to the last one."""
        payload = unwrapped_from_bedrock(wrapper)
        if metrics := payload.get(_BEDROCK_METRICS):
            self._metrics_came = True
            if self.answer.usage.input_tokens is None:
                self.answer.set_usage(
                    input_tokens=metrics.get("inputTokenCount"), output_tokens=metrics.get("outputTokenCount")
                )
        return payload

    def _read_plain(self, name: str, data: bytes) -> None:
        if names_error(name):
            self.answer.fail(data.decode(errors="replace") or name)
        elif data.startswith(b"[DONE]"):
            self.dialect.read_done()
        elif (
            self.dialect.terminal_marker
            and self._recognised
            and self.dialect.generates
            and says_failure(data)
        ):
            self.answer.fail(data.decode(errors="replace"))
        elif self.knows_dialect or not data or name == "ping":
            self.answer.keep_alives += 1

    def error_text(self) -> str | None:
        """What an error response says, whatever its format."""
        # Past a framing that broke, how much of the opening was read depends on the chunks.
        if self.answer.error or not self.opening.strip() or (self.framer and self.framer.problem):
            return self.answer.error
        return describe_error_bytes(self.opening)


def _is_whole(tail: Event) -> bool:
    try:
        return tail.data.strip() == b"[DONE]" or isinstance(parse_json(tail.data), dict | list)
    except ValueError as error:
        # Reading it will name the limit.
        return isinstance(error, JsonLimitError)
