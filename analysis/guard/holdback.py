"""Reads one response as it arrives, and holds the bytes that the app must not have yet.

Bytes leave unchanged and in order. Those that are safe to release end at an event, and stop before whatever
could be a notice, an error or the ending. Offsets count the decoded body.
"""

import sys
from collections import deque
from collections.abc import Iterator

from wiretape.analysis.notices import could_be_notice
from wiretape.analysis.reader import BodyReader
from wiretape.core.framing.base import Event
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.recording import Request, Response
from wiretape.core.rules import Rules
from wiretape.providers.base import Payload
from wiretape.providers.errors import ApiError, read_error

# What the lists in an Answer spend on each piece, beside the piece itself.
_BYTES_PER_PIECE = 48
_BLANK_LINES = (b"\n\n", b"\n\r\n")


class Holdback:
    def __init__(self, request: Request, fields: Payload, response: Response, rules: Rules) -> None:
        """`response` has the headers of the body as `read` gets it."""
        self.body = BodyReader(request, response, on_event=self._on_event, fields=fields)
        self.held_bytes = 0
        self.released_bytes = 0
        #: About how much memory the reader's answer takes.
        self.answer_bytes = 0
        #: Whether some of the answer was dropped to save memory, so that its defects cannot be judged.
        self.is_abridged = False
        #: The event in which the provider reported an error.
        self.error_event: Event | None = None
        self.has_ids = False
        self._rules = rules
        self._is_turn = response.status == 101
        self._held: deque[bytes] = deque()
        self._read_bytes = 0
        self._event_end = self._safe_bytes = 0
        self._waits = self._has_ended = False
        #: For each choice, how many deltas and pieces of reasoning have been looked at.
        self._seen: dict[int, tuple[int, int]] = {}
        #: The choices whose latest delta could be a notice.
        self._suspects: set[int] = set()
        self._keep_alives = 0

    @property
    def pending_bytes(self) -> int:
        """How much of an unfinished event the reader has a copy of."""
        return self._read_bytes - max(self._event_end, self._safe_bytes)

    @property
    def has_stray_lines(self) -> bool:
        """Whether lines have come that belong to no event. They may be an error, which `close` reads."""
        return isinstance(self.body.framer, ServerSentEvents) and bool(self.body.framer.stray)

    @property
    def ends_turn_with_error(self) -> bool:
        """Whether this is a WebSocket turn that ended with its protocol's own error event."""
        event = self.error_event
        return self._is_turn and event is not None and event.end == self._event_end and not self.body.terminal

    def reported_error(self) -> ApiError | None:
        """The error that the provider reported in the body, if it did."""
        if not self.body.answer.error:
            return None
        return read_error(self.body.answer.error_value)

    def hold(self, data: bytes) -> None:
        self._held.append(data)
        self.held_bytes += len(data)

    def read(self, data: bytes) -> None:
        body = self.body
        self._read_bytes += len(data)
        body.feed(data)
        # Comments keep a connection open, so they do not wait for the next event.
        is_between_events = isinstance(body.framer, ServerSentEvents) and not body.framer.mid_event
        if is_between_events and data.endswith(_BLANK_LINES) and not (self._waits or self.has_stray_lines):
            self._safe_bytes = self._read_bytes

    def close(self) -> None:
        """Reads what is left, once no more of the body will be waited for."""
        self._has_ended = True
        self.body.close()

    def release_safe(self) -> Iterator[bytes]:
        while (room := self._safe_bytes - self.released_bytes) > 0:
            piece = self._held.popleft()
            if len(piece) > room:
                self._held.appendleft(piece[room:])
            yield self._release(piece[:room])

    def release_all(self) -> Iterator[bytes]:
        while self._held:
            yield self._release(self._held.popleft())

    def abridge(self) -> None:
        """Drops the answer but for its end, which is enough to judge how it ends."""
        self.body.answer.abridge()
        self._seen = {index: (len(choice.deltas), 0) for index, choice in self.body.answer.choices.items()}
        self.answer_bytes, self.is_abridged = 0, True

    def _release(self, piece: bytes) -> bytes:
        self.held_bytes -= len(piece)
        self.released_bytes += len(piece)
        return piece

    def _on_event(self, event: Event) -> None:
        body, answer = self.body, self.body.answer
        self._event_end = event.end
        self.has_ids |= bool(event.id)
        if answer.error and not self.error_event:
            self.error_event = event
        text_bytes, suspected = 0, False
        for index, choice in answer.choices.items():
            deltas, thoughts = self._seen.get(index, (0, 0))
            self._seen[index] = len(choice.deltas), len(choice.reasoning)
            new_deltas = choice.deltas[deltas:]
            text_bytes += sum(map(sys.getsizeof, new_deltas + choice.reasoning[thoughts:]))
            if not all(map(str.isspace, new_deltas)):
                if could_be_notice(body, choice, self._rules):
                    self._suspects.add(index)
                else:
                    self._suspects.discard(index)
            suspected = suspected or (index in self._suspects and choice.ends_in_text)
        if answer.keep_alives == self._keep_alives:
            self.answer_bytes += (text_bytes or len(event.data)) + _BYTES_PER_PIECE
        self._keep_alives = answer.keep_alives
        # On a socket, an error can be about the session and leave the turn running.
        failed = (answer.error and not self._is_turn) or self.has_stray_lines
        is_ending = answer.has_stopped or answer.terminal or body.terminal or body.whole_json
        self._waits = bool(suspected or failed or is_ending)
        # An event that only the body's end completed has no terminator, so no error could follow it.
        if not (self._waits or self._has_ended):
            self._safe_bytes = event.end
