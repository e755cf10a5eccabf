"""Which recorded socket a new one takes after.

A server speaks before it is asked, so a socket has to expect a turn before any can be matched. It expects the
first that is unplayed, and after each turn the one that followed it. Only what is unasked depends on that.
"""

from wiretape.replay.matching.keys import Route, route_of
from wiretape.replay.matching.library import Entry, Library
from wiretape.streams.headers import is_websocket
from wiretape.streams.recording import Request


class RecordedSockets:
    def __init__(self, library: Library, played: set[Entry]) -> None:
        self._library = library
        self._played = played
        self._by_route: dict[Route, list[list[Entry]]] = {}
        self._following: dict[Entry, Entry] = {}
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
                    turns.append(entry)
            self._by_route[route] = list(sockets.values())
        return self._by_route[route]
