"""Chooses the recording for each request, remembers which have been played, and says why none fits."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

from wiretape.core.recording import Request
from wiretape.core.rules import Rules
from wiretape.privacy.masking import mask_request
from wiretape.privacy.redaction import Redactor
from wiretape.replay.matching import misses
from wiretape.replay.matching.conversations import ConversationIndex, best_fits, is_doubtful
from wiretape.replay.matching.drift import DriftLog, compare
from wiretape.replay.matching.keys import Compared, route_of
from wiretape.replay.matching.library import Entry, Library
from wiretape.replay.matching.misses import Miss
from wiretape.replay.matching.modes import Match
from wiretape.replay.matching.positions import Position, is_conversation


class Selection(NamedTuple):
    entry: Entry
    #: The same for a request and its retry.
    key: bytes
    #: The recording is a stream, and the request asks for one document.
    needs_converting: bool = False


class _Fit(NamedTuple):
    key: bytes
    #: The recordings that fit equally well, whether played or not.
    candidates: list[Entry]
    #: The request's, if it was matched by conversation.
    position: Position | None = None


class Matcher:
    def __init__(
        self,
        library: Library,
        match: Match | Literal["any"],
        rules: Rules,
        warn: Callable[[str], None],
        *,
        strict: bool,
        or_next: bool,
        fail_on_drift: bool,
    ) -> None:
        """With `or_next`, a request that matches nothing gets the next recording of its route."""
        self._library = library
        self._match = match
        self._rules = rules
        self._warn = warn
        self._strict = strict
        self._or_next = or_next
        self._fail_on_drift = fail_on_drift
        self.played: set[Entry] = set()
        self.drift_log = DriftLog()
        # How far each of the library's queues is known to have been played, by the queue's identity.
        self._queue_positions: dict[int, int] = {}
        self._awaiting_retry: dict[bytes, list[Entry]] = {}
        entries = library.entries if match == "conversation" else []
        self._index = ConversationIndex(entries, library.comparison, rules)

    def select(self, request: Request) -> Selection | None:
        fit = self._fit(request)
        entry = self._retried(fit) or self._take(fit)
        if entry is None:
            return None
        self._index.note_served(entry)
        if fit.position is None:
            return Selection(entry, fit.key)
        recorded = self._index.turns[entry].position
        self.drift_log.add(compare(recorded, fit.position), request)
        return Selection(entry, fit.key, recorded.streams != fit.position.streams)

    def put_back(self, selection: Selection) -> None:
        """A broken attempt does not use a recording up: the same request gets it again."""
        self._awaiting_retry.setdefault(selection.key, []).append(selection.entry)

    def explain_miss(self, request: Request) -> Miss:
        *_, safe = _as_stored(request)
        if candidates := self._fit(request).candidates:
            return misses.used_up(safe, candidates)
        parts = self._library.comparison.parts(safe)
        if self._match == "conversation" and is_conversation(parts):
            sent = self._index.position_of(parts)
            if miss := misses.conversation_miss(safe, sent, self._index, self.played):
                return miss
        miss = misses.request_miss(safe, self._library, self.played)
        if self._match == "exact" and (entry := self._served_by_conversation(parts)):
            return misses.suggesting_conversation(miss, entry, fail_on_drift=self._fail_on_drift)
        return miss

    def _served_by_conversation(self, parts: Compared) -> Entry | None:
        """The recording that matching by conversation would have served."""
        if not is_conversation(parts):
            return None
        library = self._library
        searched = misses.requests_to_search(library.by_route.get(parts.route, []), self.played)
        entries = sorted((entry for entry, _ in searched), key=lambda entry: entry.number)
        index = ConversationIndex(entries, library.comparison, self._rules)
        sent = index.position_of(parts)
        return next((turn.entry for turn in best_fits(index.at(sent), sent, self.played)), None)

    def _fit(self, request: Request) -> _Fit:
        library = self._library
        parts = library.comparison.parts(request)
        if self._match == "conversation" and is_conversation(parts):
            fit = self._fit_by_conversation(request, self._index.position_of(parts))
            if fit.candidates or not self._or_next:
                return fit
        key = parts.key
        if self._match == "any":
            return _Fit(key, library.entries)
        if self._match != "order":
            keys = chain([key], (library.comparison.parts(each).key for each in _as_stored(request)))
            equal = next(filter(None, map(library.by_key.get, keys)), [])
            if equal or not self._or_next:
                return _Fit(key, equal)
        return _Fit(key, library.by_route.get(route_of(request), []))

    def _fit_by_conversation(self, request: Request, position: Position) -> _Fit:
        index, comparison = self._index, self._library.comparison
        masked = (
            index.position_of(comparison.parts(each))
            for each in _as_stored(request)
            if each.body != request.body
        )
        for sent in chain([position], masked):
            if turns := index.at(sent):
                candidates = [turn.entry for turn in best_fits(turns, sent, self.played)]
                return _Fit(turns[0].entry.label.encode(), candidates, sent)
        return _Fit(b"", [], position)

    def _retried(self, fit: _Fit) -> Entry | None:
        waiting = self._awaiting_retry.get(fit.key, [])
        for entry in waiting:
            # A title's request can have the place, and so the key, of the task's.
            if fit.position is None or entry in fit.candidates:
                waiting.remove(entry)
                return entry
        return None

    def _take(self, fit: _Fit) -> Entry | None:
        """First in, first out, and then the last one again unless matching is strict."""
        if not fit.candidates:
            return None
        if fit.position is None:
            entry = self._next_in_queue(fit.candidates)
        else:
            entry = self._earliest_of_equals(fit.candidates)
        if entry is None:
            return None if self._strict else fit.candidates[-1]
        self.played.add(entry)
        return entry

    def _next_in_queue(self, queue: list[Entry]) -> Entry | None:
        position = self._queue_positions.get(id(queue), 0)
        while position < len(queue) and queue[position] in self.played:
            position += 1
        self._queue_positions[id(queue)] = position
        return queue[position] if position < len(queue) else None

    def _earliest_of_equals(self, candidates: list[Entry]) -> Entry | None:
        waiting = [self._index.turns[entry] for entry in candidates if entry not in self.played]
        if not waiting:
            return None
        first = waiting[0]
        if rival := next((turn for turn in waiting[1:] if is_doubtful(first, turn)), None):
            self._warn(
                f"{first.entry.label} and {rival.entry.label} fit a request equally well, and their answers"
                " differ: the earlier is served, but may be the wrong one"
            )
        return first.entry


def _as_stored(request: Request) -> Iterator[Request]:
    """The request as a database, and then as a tape, would hold it."""
    redacted = Redactor(request).request
    yield redacted
    yield mask_request(redacted)
