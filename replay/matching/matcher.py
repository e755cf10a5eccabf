"""Chooses the recording for each request, and remembers which have been played."""

from collections.abc import Iterable
from typing import Literal

from wiretape.replay.matching.keys import route_of
from wiretape.replay.matching.library import Entry, Library
from wiretape.streams.recording import Request

#: "any" gives the first recording to every request. "closest" is exact where it can be, and else by order.
type Match = Literal["exact", "order", "any", "closest"]


class Matcher:
    def __init__(self, library: Library, match: Match, *, strict: bool) -> None:
        self._library = library
        self._match = match
        self._strict = strict
        self.played: set[Entry] = set()
        # How far each queue is known to have been played, by the queue's identity.
        self._positions: dict[int, int] = {}

    def candidates(self, request: Request, keys: Iterable[bytes]) -> list[Entry]:
        """The recordings that fit a request, whether played or not. `keys` are tried in turn."""
        library = self._library
        if self._match == "any":
            return library.entries
        if self._match != "order":
            equal = next(filter(None, map(library.by_key.get, keys)), [])
            if equal or self._match == "exact":
                return equal
        return library.by_route.get(route_of(request), [])

    def take(self, candidates: list[Entry]) -> Entry | None:
        """First in, first out, and then the last one again unless matching is strict."""
        if not candidates:
            return None
        position = self._positions.get(id(candidates), 0)
        while position < len(candidates) and candidates[position] in self.played:
            position += 1
        self._positions[id(candidates)] = position
        if position == len(candidates):
            return None if self._strict else candidates[-1]
        self.played.add(candidates[position])
        return candidates[position]
