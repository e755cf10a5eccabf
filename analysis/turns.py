"""Divides a WebSocket's messages among its calls.

The body is the one message as it was sent, or else a JSON array of them all, each as it was sent.

- In a known protocol each turn is a call. A socket that has no turn, or is in any other protocol, is one.
- A turn begins when the client asks, or when the server begins to answer unasked. Its request is what the
  client has sent since the last one began, and its chunks are the server's messages up to its last event.
- All else is kept as notes, so that nothing is lost: what the server said before a turn goes with that turn,
  and what follows the last turn goes with the last, which has ended by then.
- Only what lies between two turns is held, and that is bounded.

Times are given, as Unix microseconds.
"""

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from wiretape.core.headers import SOCKET_MODEL_HEADER
from wiretape.core.recording import MB, Chunk, End, Ending, Mark, NoteKind, Recording, SocketNote
from wiretape.providers.base import Payload
from wiretape.providers.registry import protocol_of_path
from wiretape.providers.requests import model_in_url
from wiretape.providers.sockets import SocketRole, TurnState, payload_of

#: Past this the oldest are dropped, as when a microphone is open for long and nothing is asked.
MAX_PENDING_BYTES = 16 * MB
_MESSAGE_OVERHEAD_BYTES = 100


class PendingClientMessages:
    """What the client has sent since the last turn began. It becomes the next turn's request."""

    def __init__(self) -> None:
        self._setup: list[bytes] = []
        self._messages: deque[bytes] = deque()
        self._size = 0
        self._dropped = 0

    def __len__(self) -> int:
        return len(self._setup) + self._dropped + len(self._messages)

    @property
    def carried(self) -> int:
        """How many of the messages are part of every turn's request."""
        return len(self._setup)

    def set_up(self, message: bytes) -> None:
        self._setup = [message]

    def add(self, message: bytes, *, is_json: bool) -> None:
        if not is_json:
            message = json.dumps(message.decode(errors="replace")).encode()
        self._messages.append(message)
        self._size += len(message) + _MESSAGE_OVERHEAD_BYTES
        while self._size > MAX_PENDING_BYTES and len(self._messages) > 1:
            self._size -= len(self._messages.popleft()) + _MESSAGE_OVERHEAD_BYTES
            self._dropped += 1

    def take(self, count: int | None = None) -> tuple[bytes, bool]:
        """Remove all the messages, or the first `count`. Returns their body, and whether any was dropped."""
        taken = [*self._setup]
        while self._messages and (count is None or len(taken) < count):
            taken.append(self._messages.popleft())
            self._size -= len(taken[-1]) + _MESSAGE_OVERHEAD_BYTES
        dropped, self._dropped = self._dropped, 0
        if len(taken) == 1 and taken[0].startswith(b"{"):
            return taken[0], dropped > 0
        return b"[" + b",".join(taken) + b"]", dropped > 0


def messages_in(body: bytes) -> list[bytes]:
    """Split a turn's request body into the client's messages."""
    try:
        return [bytes(each) for each in msgspec.json.decode(body, type=list[msgspec.Raw])]
    except (ValueError, RecursionError):
        return [body] if body else []


MAX_OPEN_TURNS = 256
#: The memory that a held message takes beside its bytes.
_HELD_OVERHEAD_BYTES = 200
# A normal closure, "going away", and no code at all.
_ORDERLY_CODES = (b"\x03\xe8", b"\x03\xe9", b"")

Observed: TypeAlias = Chunk | SocketNote | Mark | End
#: Called when a turn starts. Returns a callback for that turn's chunks, notes and end.
TurnCallback: TypeAlias = Callable[[Recording], Callable[[Observed], None]]


class SocketMessage(NamedTuple):
    from_client: bool
    data: bytes
    binary: bool
    unix_us: int


@dataclass(eq=False, kw_only=True)
class _SocketCall(TurnState):
    report: Callable[[Observed], None]
    started_us: int
    binary: bool = False

    def note(self, kind: NoteKind, unix_us: int, data: bytes = b"", binary: bool = False) -> None:
        self.report(SocketNote(kind, self.chunks, max(unix_us - self.started_us, 0), data, binary))

    def add(self, message: SocketMessage) -> None:
        if message.from_client:
            self.note(NoteKind.SENT, message.unix_us, message.data, message.binary)
            return
        if message.binary != self.binary:
            self.binary = message.binary
            self.note(NoteKind.FRAMES, message.unix_us, binary=message.binary)
        self.chunks += 1
        self.report(Chunk(max(message.unix_us - self.started_us, 0), message.data))

    def end(self, ending: Ending, unix_us: int, detail: str | None = None) -> None:
        self.report(End(ending, max(unix_us - self.started_us, 0), detail))


class TurnSplitter:
    """Is fed a socket's messages, and reports each turn as a call."""

    def __init__(self, handshake: Recording, on_turn: TurnCallback) -> None:
        """`handshake` has the request and the response that opened the socket, and its `connection`."""
        self._handshake = handshake
        self._on_turn = on_turn
        self._protocol = protocol_of_path(handshake.request.path)
        self._pending = PendingClientMessages()
        #: Since the last turn began: each message of no turn, the pending count then, and its delay.
        self._between: deque[tuple[SocketMessage, int, int]] = deque()
        self._between_bytes = 0
        self._latest_us = handshake.started_us
        self._last: _SocketCall | None = None
        self._closed = False
        self._model: str | None = None
        self.open: list[_SocketCall] = []
        if self._protocol is None:
            self._begin(handshake.started_us, b"", TurnState())

    def add(self, message: SocketMessage) -> None:
        if self._closed:
            return
        if self._protocol is None:
            self.open[0].add(message)
            return
        payload = payload_of(message.data)
        self._model = self._protocol.model_in(payload) or self._model
        if message.from_client:
            self._add_sent(message, payload)
        else:
            self._add_received(message, payload)
        self._latest_us = message.unix_us

    def close_frame(self, message: SocketMessage) -> None:
        if message.from_client:
            self._close(Ending.CLIENT_CLOSED, None, NoteKind.CLIENT_CLOSE, message.unix_us, message.data)
            return
        code, reason = message.data[:2], message.data[2:].decode(errors="replace")
        detail = f"the server closed the socket with code {int.from_bytes(code) or 1005} {reason}".strip()
        ending = Ending.CLEAN if code in _ORDERLY_CODES else Ending.UPSTREAM_CUT
        self._close(ending, detail, NoteKind.SERVER_CLOSE, message.unix_us, message.data)

    def connection_ended(self, ending: Ending, unix_us: int) -> None:
        """End the open turns of a socket that ended with no close frame."""
        cut = ending in (Ending.UPSTREAM_CUT, Ending.TIMED_OUT)
        self._close(ending, None, NoteKind.CUT if cut else None, unix_us, b"")

    def give_up(self, unix_us: int, why: str) -> None:
        """End the open turns as capped, because the rest of the socket cannot be read."""
        if not (self.open or self._closed):
            self._begin(unix_us, b"", TurnState())
        for call in self.open:
            call.report(Mark.CAPPED)
        self._close(Ending.RECORDER_STOPPED, why, None, unix_us, b"")

    def _add_sent(self, message: SocketMessage, payload: Payload) -> None:
        assert self._protocol
        role = self._protocol.role(payload)
        if role in (SocketRole.CONTINUES, SocketRole.INTERRUPTS) and self.open:
            self.open[0].add(message)
            return
        if role is SocketRole.SETS_UP:
            self._pending.set_up(message.data)
        else:
            self._pending.add(message.data, is_json=bool(payload))
        if role in (SocketRole.ASKS, SocketRole.CONTINUES):
            self._begin_turn(message.unix_us, self._protocol.turn_for(payload))
        else:
            self._hold(message)

    def _add_received(self, message: SocketMessage, payload: Payload) -> None:
        protocol = self._protocol
        assert protocol
        turn = protocol.owner(payload, self.open)
        if turn is None and protocol.begins(payload):
            turn = self._begin_turn(message.unix_us, protocol.turn_for(payload))
        if turn is None:
            self._hold(message)
            return
        turn.add(message)
        if protocol.ends(payload, turn):
            self.open.remove(turn)
            turn.end(Ending.CLEAN, message.unix_us)

    def _hold(self, message: SocketMessage) -> None:
        self._between.append((message, len(self._pending), max(message.unix_us - self._latest_us, 0)))
        self._between_bytes += len(message.data) + _HELD_OVERHEAD_BYTES
        while self._between_bytes > MAX_PENDING_BYTES:
            self._between_bytes -= len(self._between.popleft()[0].data) + _HELD_OVERHEAD_BYTES

    def _begin_turn(self, unix_us: int, state: TurnState) -> _SocketCall:
        for turn in [each for each in self.open if each.refused]:
            self.open.remove(turn)
            turn.end(Ending.CLEAN, unix_us)
        if len(self.open) >= MAX_OPEN_TURNS:
            self.open.pop(0).end(Ending.RECORDER_STOPPED, unix_us, f"over {MAX_OPEN_TURNS} turns were open")
        body, dropped = self._pending.take()
        turn = self._begin(unix_us, body, state)
        if dropped:
            turn.report(Mark.REQUEST_DROPPED)
        for message, sent_before, pause_us in self._between:
            if not message.from_client:
                turn.report(SocketNote(NoteKind.BEFORE, sent_before, pause_us, message.data, message.binary))
        self._between.clear()
        self._between_bytes = 0
        return turn

    def _begin(self, unix_us: int, body: bytes, state: TurnState) -> _SocketCall:
        request = replace(self._handshake.request, body=body)
        if self._last and self._model and not model_in_url(request.url):
            request = replace(
                request,
                headers=(*request.headers, (SOCKET_MODEL_HEADER, quote(self._model, errors="replace"))),
            )
        draft = replace(self._handshake, started_us=unix_us, request=request)
        self._last = _SocketCall(state.key, state.asked_as, report=self._on_turn(draft), started_us=unix_us)
        self.open.append(self._last)
        return self._last

    def _close(
        self, ending: Ending, detail: str | None, kind: NoteKind | None, unix_us: int, data: bytes
    ) -> None:
        if self._closed:
            return
        self._closed = True
        is_idle = self._last is None
        last = self._last or self._begin(self._handshake.started_us, b"", TurnState())
        for message, _, _ in self._between:
            if is_idle:
                last.add(message)
            else:
                late = NoteKind.SENT_AFTER if message.from_client else NoteKind.AFTER
                last.note(late, message.unix_us, message.data, message.binary)
        # Leaving is how a client ends a socket, and one that carried no turn has broken no answer.
        left = ending is Ending.CLIENT_CLOSED and (is_idle or self._protocol is None)
        if left or (is_idle and kind is not NoteKind.SERVER_CLOSE):
            ending = Ending.CLEAN
        if kind:
            for call in dict.fromkeys([*self.open, last]):
                call.note(kind, unix_us, data)
        while self.open:
            self.open.pop(0).end(ending, unix_us, detail)


def in_order(recording: Recording) -> Iterator[SocketNote]:
    """Yield a turn's chunks and notes as they happened. A chunk is given as a note of the kind FRAMES."""
    notes = deque(note for note in recording.notes if note.kind is not NoteKind.BEFORE)
    binary = False
    for seq, chunk in enumerate(recording.chunks):
        while notes and notes[0].after <= seq:
            note = notes.popleft()
            if note.kind is NoteKind.FRAMES:
                binary = note.binary
            else:
                yield note
        yield SocketNote(NoteKind.FRAMES, seq, chunk.at_us, chunk.data, binary)
    yield from (note for note in notes if note.kind is not NoteKind.FRAMES)
