"""Turns a recording into what its server is to send, and what each message waits for."""

from typing import NamedTuple

from websockets.frames import Opcode

from wiretape.streams.jsontext import compact_json
from wiretape.streams.recording import Ending, NoteKind, Recording, SocketNote
from wiretape.streams.sockets.protocols import SocketProtocol, SocketRole, payload_of, protocol_of_turn
from wiretape.streams.sockets.timeline import in_order

_AFTERWARDS = (NoteKind.AFTER, NoteKind.SENT_AFTER)
_ENDS = (NoteKind.SERVER_CLOSE, NoteKind.CUT)


class Cue(NamedTuple):
    #: How many messages the client must have sent.
    needs: int
    #: The pause after the last of those, or after the cue before, whichever is later.
    pause_us: int
    #: None cuts the connection.
    opcode: Opcode | None
    data: bytes = b""


def opening_cues(recording: Recording, greeter: SocketProtocol | None) -> list[Cue]:
    """What came before a turn. On a new socket `greeter` is given, since the turn may not have been first."""
    cues = [
        _cue(note.after, note.at_us or 0, note) for note in recording.notes if note.kind is NoteKind.BEFORE
    ]
    if greeter and greeter.greeting:
        word, payload, needs = greeter.greeting
        if not any(word.encode() in cue.data for cue in cues):
            cues.insert(0, Cue(needs, 0, Opcode.TEXT, compact_json(payload).encode()))
    return cues


def turn_cues(recording: Recording) -> tuple[list[Cue], list[Cue]]:
    """The cues of a call, and those that followed it until the socket ended."""
    protocol = protocol_of_turn(recording.request)
    during: list[Cue] = []
    afterwards: list[Cue] = []
    cues, needs, latest_us = during, 0, 0
    for piece in in_order(recording):
        if piece.kind in (*_AFTERWARDS, *_ENDS) and cues is during and _had_ended(recording):
            cues, needs = afterwards, 0
        is_sent = piece.kind in (NoteKind.SENT, NoteKind.SENT_AFTER)
        if (
            piece.kind is NoteKind.SENT
            and protocol
            and protocol.role(payload_of(piece.data)) is SocketRole.INTERRUPTS
        ):
            continue
        at_us = max(piece.at_us or 0, latest_us)
        if is_sent:
            needs += 1
        elif piece.kind is not NoteKind.CLIENT_CLOSE:
            cues.append(_cue(needs, at_us - latest_us, piece))
        latest_us = at_us
    end = recording.end
    if not (end and end.ending in (Ending.CLEAN, Ending.CLIENT_CLOSED)) and not any(
        note.kind in _ENDS for note in recording.notes
    ):
        during.append(Cue(needs, max(((end and end.at_us) or 0) - latest_us, 0), None))
    return during, afterwards


def _had_ended(recording: Recording) -> bool:
    end = recording.end
    return bool(recording.request.body and end and end.ending is Ending.CLEAN)


def _cue(needs: int, pause_us: int, note: SocketNote) -> Cue:
    if note.kind is NoteKind.CUT:
        return Cue(needs, pause_us, None)
    if note.kind is NoteKind.SERVER_CLOSE:
        return Cue(needs, pause_us, Opcode.CLOSE, note.data[:125])
    return Cue(needs, pause_us, Opcode.BINARY if note.binary else Opcode.TEXT, note.data)
