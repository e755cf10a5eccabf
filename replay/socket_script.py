"""Chooses the recorded WebSocket to replay for a new connection, and schedules its messages.

A server speaks before it is asked, so a socket has to expect a turn before any can be matched. It expects the
first that is unplayed, and after each turn the one that followed it. Only what is unasked depends on that.
"""

from typing import NamedTuple

from websockets.frames import Opcode

from wiretape.analysis.turns import in_order
from wiretape.core.headers import is_websocket
from wiretape.core.jsontext import compact_json
from wiretape.core.recording import Ending, NoteKind, Recording, Request, SocketNote
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.sockets import SocketProtocol, SocketRole, payload_of
from wiretape.replay.matching.keys import Route, route_of
from wiretape.replay.matching.library import Entry, Library


class RecordedSockets:
    def __init__(self, library: Library, played: set[Entry]) -> None:
        self._library = library
        self._played = played
        self._by_route: dict[Route, list[list[Entry]]] = {}
        self._following: dict[Entry, Entry] = {}
        self._first: dict[Entry, Entry] = {}
        #: What the sockets that are open now expect, or have been served.
        self.claimed: set[Entry] = set()

    def unplayed(self, handshake: Request) -> Entry | None:
        for entries in self._sockets(handshake):
            if self.claimed.isdisjoint(entries):
                for entry in entries:
                    if entry not in self._played:
                        return entry
        return None

    def any_of(self, handshake: Request) -> Entry | None:
        sockets = self._sockets(handshake)
        return sockets[-1][0] if sockets else None

    def following(self, entry: Entry) -> Entry | None:
        return self._following.get(entry)

    def first(self, entry: Entry) -> Entry:
        """The earliest turn of the same socket."""
        return self._first.get(entry, entry)

    def _sockets(self, handshake: Request) -> list[list[Entry]]:
        route = route_of(handshake)
        if route not in self._by_route:
            sockets: dict[str, list[Entry]] = {}
            for entry in self._library.by_route.get(route, []):
                recording = entry.load()
                if is_websocket(recording.request.headers):
                    turns = sockets.setdefault(recording.connection or recording.uid, [])
                    if turns:
                        self._following[turns[-1]] = entry
                        self._first[entry] = turns[0]
                    turns.append(entry)
            self._by_route[route] = list(sockets.values())
        return self._by_route[route]


_AFTERWARDS = (NoteKind.AFTER, NoteKind.SENT_AFTER)
_ENDS = (NoteKind.SERVER_CLOSE, NoteKind.CUT)


class ScheduledMessage(NamedTuple):
    #: How many messages the client must have sent.
    needs: int
    #: The pause after the last of those, or after the cue before, whichever is later.
    pause_us: int
    #: None cuts the connection.
    opcode: Opcode | None
    data: bytes = b""


def opening_cues(recording: Recording) -> list[ScheduledMessage]:
    """List what the server said before a turn."""
    before = [note for note in recording.notes if note.kind is NoteKind.BEFORE]
    return [_cue(note.after, note.at_us or 0, note) for note in before]


def greeting_cues(turn: Recording, first: Recording, protocol: SocketProtocol) -> list[ScheduledMessage]:
    """List what a new socket must say in addition, to begin at `turn`. `first` is its earliest at hand."""
    if protocol.greeting is None:
        return []
    word, payload, needs = protocol.greeting
    if _naming(turn, word):
        return []
    # A socket is named after its first turn.
    if first.uid == first.connection or _naming(first, word, *protocol.other_openings):
        return _naming(first, word)
    # The turn was taken from the middle of a socket, whose greeting is not on the tape.
    return [ScheduledMessage(needs, 0, Opcode.TEXT, compact_json(payload).encode())]


def _naming(recording: Recording, *words: str) -> list[ScheduledMessage]:
    return [cue for cue in opening_cues(recording) if any(word.encode() in cue.data for word in words)]


def turn_cues(recording: Recording) -> tuple[list[ScheduledMessage], list[ScheduledMessage]]:
    """The cues of a call, and those that followed it until the socket ended."""
    protocol = protocol_of_turn(recording.request)
    during: list[ScheduledMessage] = []
    afterwards: list[ScheduledMessage] = []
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
        during.append(ScheduledMessage(needs, max(((end and end.at_us) or 0) - latest_us, 0), None))
    return during, afterwards


def _had_ended(recording: Recording) -> bool:
    end = recording.end
    return bool(recording.request.body and end and end.ending is Ending.CLEAN)


def _cue(needs: int, pause_us: int, note: SocketNote) -> ScheduledMessage:
    if note.kind is NoteKind.CUT:
        return ScheduledMessage(needs, pause_us, None)
    if note.kind is NoteKind.SERVER_CLOSE:
        return ScheduledMessage(needs, pause_us, Opcode.CLOSE, note.data[:125])
    return ScheduledMessage(needs, pause_us, Opcode.BINARY if note.binary else Opcode.TEXT, note.data)
