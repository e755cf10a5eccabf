"""The one way to read a response body: decode it, frame it, and hand each event to the call's dialect.

- It is fed chunk by chunk, and any chunking gives the same events and the same answer.
- After each event, `answer` and `progress` hold all that has been said so far, and `pace` says when.
- An event lies between the `end` of the one before it and its own, in the decoded body.
- No body makes it raise. A garbled event sets `malformed`, and a body past a limit sets `problem`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from wiretape.analysis.notice_wording import has_failure_word
from wiretape.core.compression import Decoder, UndecodableError
from wiretape.core.framing.base import Event, Framer, Messages, Opaque
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sniffing import choose_framer
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.headers import header, is_stream_type
from wiretape.core.jsontext import JsonLimitError, count_brackets, parse_json
from wiretape.core.recording import Request, Response
from wiretape.providers.answer import Answer, Choice, OverLimitError
from wiretape.providers.base import Dialect, Payload
from wiretape.providers.bedrock import unwrap_event
from wiretape.providers.errors import describe_error, enveloped_error, is_error, visible_text
from wiretape.providers.registry import dialect_of_payload
from wiretape.providers.requests import expectation_of, request_fields, requested_model


class Progress(NamedTuple):
    """Lengths are the first choice's characters so far."""

    events: int
    text: int
    reasoning: int
    arguments: int
    #: Whether any choice has output, and whether any has a stop reason.
    begun: bool
    stopped: bool
    #: Whether the terminal marker, or a whole JSON body, has arrived.
    ended: bool


@dataclass(slots=True)
class Pace:
    """Comments and pings keep a connection open, but they are not output, and do not end a gap."""

    first_token_us: int | None = None
    first_text_us: int | None = None
    #: When the body began, and from then on when the latest output came.
    last_output_us: int | None = None
    has_output: bool = False
    #: The longest time between two outputs, and when it began.
    max_gap_us: int = 0
    max_gap_start_us: int | None = None

    def note_output(self, at_us: int | None, answer: Answer) -> None:
        self.has_output = True
        if at_us is not None and self.last_output_us is not None:
            if at_us - self.last_output_us > self.max_gap_us:
                self.max_gap_us, self.max_gap_start_us = at_us - self.last_output_us, self.last_output_us
            self.last_output_us = at_us
        if self.first_text_us is None and answer.outputs:
            self.note_firsts(at_us, answer)

    def note_firsts(self, at_us: int | None, answer: Answer) -> None:
        if self.first_token_us is None:
            self.first_token_us = at_us
        if self.first_text_us is None and any(choice.deltas for choice in answer.choices.values()):
            self.first_text_us = at_us


_PLAIN_ERROR_BYTES = 200
# What servers send to keep a stream open: a few words, or a JSON value that says nothing.
_KEEP_ALIVE = re.compile(rb'[\w .:\[\]"-]{0,100}')
_JOINED_EVENT = re.compile(rb"^(?:\{.*|\[DONE\])$", re.MULTILINE)


def names_error(event_name: str) -> bool:
    return event_name == "error" or event_name.endswith("Exception")


def says_failure(data: bytes) -> bool:
    """`data` is an event that is not JSON."""
    return has_failure_word(data[:_PLAIN_ERROR_BYTES].decode(errors="replace"))


def read_stray_error(stray: bytes, answer: Answer) -> None:
    """`stray` is the lines of an event stream that belong to no event."""
    if stray.startswith(b"error:"):
        answer.fail(error_value(stray.removeprefix(b"error:")))
    else:
        with suppress(ValueError):
            answer.fail_on(parse_json(stray).get("error"))


def error_value(error: bytes) -> object:
    """An error's JSON value, or else its text."""
    try:
        return parse_json(error)
    except ValueError:
        return visible_text(error.decode(errors="replace"))


MAX_EVENTS = 1_000_000
_SLICE_BYTES = 16 * 1024
MAX_BRACKETS = 5_000_000
_OPENING_BYTES = 4096
#: An error page's words can follow a long style sheet.
_ERROR_OPENING_BYTES = 128 * 1024
# What a dialect raises on a payload of the wrong shape.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError)


class BodyReader:
    def __init__(
        self,
        request: Request,
        response: Response | None,
        *,
        on_event: Callable[[Event], None] | None = None,
        fields: Payload | None = None,
    ) -> None:
        """`fields` is the request's JSON object, if the caller has parsed it already."""
        self.on_event = on_event
        self._step_bytes = 0
        headers = response.headers if response else ()
        self.request_fields = request_fields(request) if fields is None else fields
        self.request_model = requested_model(request, self.request_fields)
        self.answer = Answer(self.request_fields)
        self.pace = Pace()
        self.chunk_count = 0
        self.framer: Framer | None = None
        #: Completes the sentence "The body …".
        self.problem: str | None = None
        #: What is wrong with the first event that cannot be parsed, and its number.
        self.malformed: tuple[str, int] | None = None
        #: The first bytes of the decoded body.
        self.opening = b""
        is_page = response and (
            response.status >= 400 or "html" in (header(response.headers, "content-type") or "")
        )
        self._opening_bytes = _ERROR_OPENING_BYTES if is_page else _OPENING_BYTES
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
        self._recognised = self.expectation.certain
        self._brackets = 0
        self._broken_off = False
        self._stopped = False

    def feed(self, data: bytes, at_us: int | None = None) -> list[Event]:
        """Read one chunk, and return the events that it completed."""
        events: list[Event] = []
        for _ in self.feed_in_steps(data, at_us, events):
            pass
        return events

    def feed_in_steps(self, data: bytes, at_us: int | None, events: list[Event]) -> Iterator[None]:
        """Read one chunk into the empty list `events`, and yield after about each half millisecond."""
        answer, keep_alives = self.answer, self.answer.keep_alives
        if not self.chunk_count:
            self.pace.last_output_us = at_us
        self.chunk_count += 1
        if not self._stopped:
            try:
                for piece in self._decoder.feed(data):
                    for part in (piece,) if len(piece) <= _SLICE_BYTES else self._slices(piece):
                        self._frame(part, events)
                        self._step_bytes += len(part)
                        if self._step_bytes >= _SLICE_BYTES:
                            self._step_bytes = 0
                            yield
            except UndecodableError as error:
                self._stopped = True
                self.problem = str(error)
        if len(events) > answer.keep_alives - keep_alives or (not events and self._mid_event):
            self.pace.note_output(at_us, answer)

    def close(self) -> list[Event]:
        """The body has ended. Returns the last event, if it was whole but had no terminator."""
        events: list[Event] = []
        if self.framer is None and not self._stopped:
            self._frame(b"", events, ended=True)
        if self.framer and not self._stopped and (tail := self.framer.tail()):
            if _is_whole(tail, self.framer):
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
            ended=answer.terminal or bool(answer.envelope_marker) or self.whole_json,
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
        return bool(self.answer.envelope_marker) or (self.answer.terminal and not unclosed)

    @property
    def terminal_marker(self) -> str | None:
        """How a verdict names the marker that came, or should have come."""
        if self.answer.envelope_marker and not self.answer.terminal:
            return self.answer.envelope_marker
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
    def is_resumable(self) -> bool:
        """Whether a client would fetch the rest, if the server closed the stream here."""
        has_id = isinstance(self.framer, ServerSentEvents) and bool(self.framer.last_event_id)
        return has_id and self.dialect.resumes_streams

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

    def _slices(self, piece: bytes) -> Iterable[bytes]:
        """Cut up a large piece, since a framer's split of it could take many times its size."""
        if isinstance(self.framer, Messages):
            return (piece,)
        return (piece[start : start + _SLICE_BYTES] for start in range(0, len(piece), _SLICE_BYTES))

    def _frame(self, piece: bytes, events: list[Event], *, ended: bool = False) -> None:
        framer = self.framer
        if framer is None:
            piece = self.opening + piece
            self.opening = piece[: self._opening_bytes]
            arrays_stream = bool(self.dialect.array_path)
            framer = self.framer = choose_framer(
                piece, self._content_type, arrays_stream=arrays_stream, ended=ended
            )
            if framer is None:
                return
        elif len(self.opening) < self._opening_bytes:
            self.opening += piece[: self._opening_bytes - len(self.opening)]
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
        if self.on_event:
            self.on_event(event)

    def _read(self, event: Event) -> None:
        self.answer.event = self.event_count = self.event_count + 1
        is_sse = type(self.framer) is ServerSentEvents
        if self._read_data(event.name, event.data):
            if self.dialect.needs_event_names and is_sse and not event.name and self.answer.outputs:
                self.answer.violate("an event has no name, so an SDK skips it")
            return
        # Clients stop reading at the terminal marker.
        if self.answer.terminal:
            return
        joined = _JOINED_EVENT.findall(event.data) if is_sse else []
        if len(joined) > 1:
            what = "its events are only one newline apart"
            for line in joined:
                self._read_data("", line)
        else:
            what = "an event is not valid JSON"
        self.malformed = self.malformed or (what, self.event_count)

    def _read_data(self, name: str, data: bytes) -> bool:
        """Read an event's data. Returns False if it is garbled."""
        try:
            if not (data[:1] == b"{" or data.lstrip()[:1] == b"{"):
                return self._read_plain(name, data.strip())
            self._read_payload(name, parse_json(data))
        except (OverLimitError, JsonLimitError) as error:
            # A stream of unknown dialect is free to hold anything.
            if self.dialect.terminal_marker and not self.answer.terminal:
                self.problem = self.problem or f"holds {error}"
        except ValueError:
            return False
        except _WRONG_SHAPE:
            pass
        return True

    def _read_payload(self, name: str, payload: Payload) -> None:
        answer = self.answer
        if name:
            name, payload = unwrap_event(name, payload, answer)
        failed = (
            ("error" in payload and is_error(payload["error"]))
            or (name and names_error(name))
            or payload.get("type") == "error"
            or payload.get("object") == "error"
        )
        if failed and not (self.event_count > 1 and self.dialect.is_aside(payload)):
            answer.fail(payload)
        if not self._recognised:
            if found := dialect_of_payload(name, payload, self.expectation.dialect):
                self._recognised = True
                self.dialect = found(answer)
            elif failed:
                return
            elif not self.expectation.trusted:
                Dialect.read(self.dialect, name, payload)
                return
        outputs = answer.outputs
        self.dialect.read(name, payload)
        if answer.outputs == outputs and not failed and self._expects_an_answer:
            answer.fail_on(enveloped_error(payload))

    def _read_plain(self, name: str, data: bytes) -> bool:
        if names_error(name):
            self.answer.fail(data.decode(errors="replace") or name)
        elif data.startswith(b"[DONE]"):
            self.dialect.read_done()
        elif self._recognised and self._expects_an_answer and says_failure(data):
            self.answer.fail(data.decode(errors="replace"))
        elif name != "ping" and self._expects_an_answer and not _KEEP_ALIVE.fullmatch(data):
            return False
        elif self.knows_dialect or not data or name == "ping":
            self.answer.keep_alives += 1
        return True

    @property
    def _expects_an_answer(self) -> bool:
        return self.knows_dialect and self.dialect.generates and self.dialect.terminal_marker is not None

    def error_text(self) -> str | None:
        """What an error response says, whatever its format."""
        # Past a framing that broke, how much of the opening was read depends on the chunks.
        if self.answer.error or not self.opening.strip() or (self.framer and self.framer.problem):
            return self.answer.error
        return describe_error(error_value(self.opening))


def _is_whole(tail: Event, framer: Framer) -> bool:
    """Whether an event with no terminator is whole, or ends with one that is only a newline apart."""
    _, is_joined, last = tail.data.rpartition(b"\n")
    if is_joined and isinstance(framer, ServerSentEvents) and last.startswith((b"{", b"[DONE]")):
        return _is_whole(Event(last), framer)
    try:
        return tail.data.strip() == b"[DONE]" or isinstance(parse_json(tail.data), dict | list)
    except ValueError as error:
        # Reading it will name the limit.
        return isinstance(error, JsonLimitError)
