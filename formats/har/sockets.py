"""A WebSocket as HAR holds it: one entry, with every message under `_webSocketMessages`."""

import base64
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from wiretape.analysis.turns import Observed, SocketMessage, TurnSplitter, in_order, messages_in
from wiretape.core.jsontext import storable
from wiretape.core.recording import Chunk, End, Ending, Mark, NoteKind, Recording, SocketNote
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.sockets import SocketRole, payload_of

_TEXT, _BINARY, _CLOSE = 1, 2, 8
_FROM_THE_CLIENT = (NoteKind.SENT, NoteKind.SENT_AFTER, NoteKind.CLIENT_CLOSE)


class HarMessage(Struct):
    type: str
    #: Unix seconds.
    time: float = 0
    opcode: int = _TEXT
    #: In base64, unless it is text.
    data: str = ""


def har_messages(turns: list[Recording]) -> list[HarMessage]:
    """What led to a turn has no time of its own, so it is given the turn's start."""
    timed: list[tuple[int, SocketNote]] = []
    for number, turn in enumerate(turns):
        timed += [(turn.started_us, note) for note in _lead(turn, is_first=number == 0)]
        timed += [(turn.started_us + (note.at_us or 0), note) for note in in_order(turn)]
    timed.sort(key=lambda each: each[0])
    passed = [(at, note) for at, note in timed if not (note.kind.is_close or note.kind is NoteKind.CUT)]
    # Each turn that was open has a copy of the close.
    closes = [(at, note) for at, note in timed if note.kind.is_close]
    return [_har_message(unix_us, note) for unix_us, note in passed + closes[-1:]]


def _lead(turn: Recording, *, is_first: bool) -> Iterator[SocketNote]:
    protocol = protocol_of_turn(turn.request)
    ranked = [(note.after, 0, note) for note in turn.notes if note.kind is NoteKind.BEFORE]
    for count, data in enumerate(messages_in(turn.request.body)):
        if is_first or not protocol or protocol.role(payload_of(data)) is not SocketRole.SETS_UP:
            ranked.append((count, 1, SocketNote(NoteKind.SENT, 0, 0, data)))
    return (note for _, _, note in sorted(ranked, key=lambda each: each[:2]))


def _har_message(unix_us: int, note: SocketNote) -> HarMessage:
    direction = "send" if note.kind in _FROM_THE_CLIENT else "receive"
    if note.kind.is_close or note.binary:
        opcode = _BINARY if note.binary else _CLOSE
        return HarMessage(direction, unix_us / 1e6, opcode, base64.b64encode(note.data).decode())
    return HarMessage(direction, unix_us / 1e6, _TEXT, note.data.decode(errors="replace"))


def socket_calls(handshake: Recording, messages: list[HarMessage], ending: Ending) -> list[Recording]:
    """Without their uids. `ending` is what the connection did if no close frame says. Raises ValueError."""
    calls: list[tuple[Recording, list[Observed]]] = []

    def open_call(recording: Recording) -> Callable[[Observed], None]:
        calls.append((recording, []))
        return calls[-1][1].append

    turns = TurnSplitter(handshake, open_call)
    unix_us = handshake.started_us
    for each in messages:
        if not 0 <= each.time < 1e12:
            raise ValueError("a WebSocket message's time should be in seconds since 1970")
        unix_us = max(unix_us, round(each.time * 1e6))
        if each.opcode not in (_TEXT, _BINARY, _CLOSE):
            continue
        message = SocketMessage(each.type == "send", _content(each), each.opcode == _BINARY, unix_us)
        if each.opcode == _CLOSE:
            turns.close_frame(message)
        else:
            turns.add(message)
    turns.connection_ended(ending, unix_us)
    return [_completed(*call) for call in calls]


def _content(message: HarMessage) -> bytes:
    if message.opcode == _TEXT:
        return storable(message.data).encode()
    try:
        return base64.b64decode(message.data, validate=True)
    except ValueError:
        raise ValueError("a binary WebSocket message is not in base64") from None


def _completed(recording: Recording, observed: list[Observed]) -> Recording:
    return replace(
        recording,
        chunks=tuple(each for each in observed if isinstance(each, Chunk)),
        notes=tuple(each for each in observed if isinstance(each, SocketNote)),
        marks=recording.marks | {each for each in observed if isinstance(each, Mark)},
        end=next(each for each in observed if isinstance(each, End)),
    )
