"""Chooses the recording for each request, remembers which have been played, and says why none fits."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from wiretape.analysis.volatile import Clock
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header
from wiretape.core.recording import Request
from wiretape.core.rules import Rules
from wiretape.core.sessions import SESSION_HEADER, session_from_header
from wiretape.net.addresses import parse_server
from wiretape.net.clock import now_us, utc_offset_minutes
from wiretape.privacy.redaction import Redactor
from wiretape.providers.requests import request_fields, requested_model
from wiretape.providers.rewriting import ReplayedHistory, with_model
from wiretape.replay.access import server_identity
from wiretape.replay.matching import misses
from wiretape.replay.matching.conversations import ConversationIndex, best_fits, is_doubtful
from wiretape.replay.matching.drift import DriftLog, compare
from wiretape.replay.matching.keys import Compared, Difference, differs_only_under_masks, route_of
from wiretape.replay.matching.library import Entry, Library, origin_of
from wiretape.replay.matching.misses import Miss
from wiretape.replay.matching.modes import Match
from wiretape.replay.matching.positions import Position, is_conversation
from wiretape.replay.matching.scripted import Question, ScriptedCalls
from wiretape.replay.matching.stable import StableIndex

#: The origin of a request that was sent to the replay's own address.
OWN_ORIGIN = "http://wiretape"


@dataclass(frozen=True, kw_only=True)
class MatchOptions:
    match: Match | Literal["any"]
    strict: bool = False
    #: Give a request that matches nothing the next recording of its route.
    or_next: bool = False
    #: Whether drift would fail the run, which a miss's advice has to mention.
    fail_on_drift: bool = False
    #: Treat a request that drifted as a miss, so that it is recorded again.
    drift_is_miss: bool = False
    #: Gives the origin that a request to the replay's own address stands for.
    assumed_origin: Callable[[Request], str | None] = lambda _: None


class Selection(NamedTuple):
    entry: Entry
    #: The same for a request and its retry.
    key: bytes
    #: The recording is a stream, and the request asks for one document.
    needs_converting: bool = False


class _Scope(NamedTuple):
    """What chooses among the recordings that fit a request equally well."""

    session: str | None
    origin: str | None
    #: The request came to the replay's own address, so `origin` is only where it would have gone.
    origin_is_assumed: bool


class _Fit(NamedTuple):
    key: bytes
    #: The recordings that fit equally well, whether played or not.
    candidates: list[Entry]
    #: Names the candidates, if they are always the same for such a request.
    queue: Hashable = None
    #: The request, if it differs from them in volatile values.
    renamed: Compared | None = None
    #: The request's, if it was matched by conversation.
    position: Position | None = None
    #: The candidates are merely the route's recordings, in order.
    by_order: bool = False


class Matcher:
    def __init__(
        self, library: Library, options: MatchOptions, rules: Rules, warn: Callable[[str], None]
    ) -> None:
        self.library = library
        self.options = options
        self.played: set[Entry] = set()
        #: The answers served so far that a fork had replayed too, and then sent in place of their ids.
        self.fork_history = ReplayedHistory()
        self._rules = rules
        self._warn = warn
        self._stable = StableIndex(library, rules.volatile)
        self.drift_log = DriftLog(self._stable)
        self._index = ConversationIndex(
            library, library.entries if options.match == "conversation" else [], rules
        )
        self._scripted = ScriptedCalls(library, self.played, strict=options.strict, or_next=options.or_next)
        self._queues: dict[Hashable, list[Entry]] = {}
        #: How far each of those is known to have been played.
        self._queue_positions: dict[Hashable, int] = {}
        self._awaiting_retry: dict[bytes, list[Entry]] = {}

    def select(self, request: Request) -> Selection | None:
        """Chooses a request's recording, and counts it as played."""
        now = _now()
        fit = self._fit(request, now)
        question = self._scripted.question_in(request)
        entry = self._retried(fit) or (self._next_or_scripted(fit, question) if question else self._next(fit))
        if entry is None:
            return None
        self.played.add(entry)
        if entry.script:
            return Selection(entry, question.key if question else fit.key)
        self._index.note_served(entry)
        if fit.renamed:
            self._stable.note_served(entry, fit.renamed)
        if fit.position is None:
            return Selection(entry, fit.key)
        self.drift_log.add(self._drift(entry, fit.position, request, now), entry, request, now)
        return Selection(entry, fit.key, self._index.turns[entry].position.streams != fit.position.streams)

    def put_back(self, selection: Selection) -> None:
        """Keeps a recording for the request's retry: an attempt that a fault broke does not use it up."""
        self._awaiting_retry.setdefault(selection.key, []).append(selection.entry)

    def explain_miss(self, request: Request) -> Miss:
        safe = Redactor(request).request
        miss = self._miss_among_recordings(request, safe)
        if question := self._scripted.question_in(safe):
            return misses.scripted_miss(safe, self._scripted.explain(question), miss)
        return miss

    def _miss_among_recordings(self, request: Request, safe: Request) -> Miss:
        if candidates := self._fit(request, _now()).candidates:
            return misses.used_up(safe, candidates)
        sent = self.library.comparison.read(safe)
        if sent.key in self.library.by_key and (session := self._scope(request).session):
            return misses.in_another_session(safe, session, self.library.by_key[sent.key][0])
        if self.options.match == "conversation" and is_conversation(sent):
            position = self._index.position_of(sent)
            if miss := misses.conversation_miss(safe, position, self._index, self.played):
                return miss
        miss = misses.request_miss(safe, self.library, self.played)
        if self.options.match in ("stable", "exact") and (entry := self._served_by_conversation(sent)):
            return misses.suggesting_conversation(miss, entry, fail_on_drift=self.options.fail_on_drift)
        return miss

    def _fit(self, request: Request, now: Clock) -> _Fit:
        library, match, scope = self.library, self.options.match, self._scope(request)
        sent = library.comparison.read(request)
        if match == "any":
            return _Fit(sent.key, library.entries, match)
        if match != "order":
            if fit := self._fit_request(sent, request, scope, now):
                return fit
            for other in self._as_a_fork_sends(request):
                if fit := self._fit_request(library.comparison.read(other), other, scope, now):
                    return fit
            if not self.options.or_next:
                return _Fit(sent.key, [])
        route = sent.route if sent.route in library.by_route else route_of(Redactor(request).request)
        queue = self._queue(route, library.by_route.get(route, []), scope)
        return _Fit(sent.key, queue, (route, scope), by_order=True)

    def _as_a_fork_sends(self, request: Request) -> Iterator[Request]:
        """Yields the forms in which the session of a fork may hold a request."""
        spelled_out = self.fork_history.spelled_out(request)
        if spelled_out is not request:
            yield spelled_out
        for model in self._other_models(request):
            yield with_model(request, model)
            if spelled_out is not request:
                yield with_model(spelled_out, model)

    def _other_models(self, request: Request) -> list[str]:
        """The models whose recordings may answer a request too, as in the session of a fork."""
        if not self.library.other_models:
            return []
        model = requested_model(request, request_fields(request))
        return sorted(self.library.other_models.get(model or "", ()))

    def _fit_request(self, sent: Compared, request: Request, scope: _Scope, now: Clock) -> _Fit | None:
        """Tries a request as it is, and then as it would be stored."""
        if fit := self._fit_form(sent, request, scope, now):
            return fit
        redacted = Redactor(request).request
        is_masked = (redacted.url, redacted.body) != (request.url, request.body)
        stored = self.library.comparison.read(redacted) if is_masked else sent
        if is_masked and (fit := self._fit_form(stored, request, scope, now)):
            return fit
        return self._fit_masked_otherwise(stored, scope, is_masked=is_masked)

    def _fit_form(self, sent: Compared, request: Request, scope: _Scope, now: Clock) -> _Fit | None:
        match = self.options.match
        if match == "conversation" and is_conversation(sent):
            position = self._index.position_of(sent)
            if turns := self._index.at(position):
                return self._fit_by_conversation(
                    [turn.entry for turn in turns], position, request, scope, now
                )
        if equal := self._queue(sent.key, self.library.by_key.get(sent.key, []), scope):
            return _Fit(equal[0].label.encode(), equal, (sent.key, scope))
        renames = {} if match == "exact" else self._stable.candidates(sent, now)
        if alike := self._in_scope(list(renames), scope):
            # Two conversations that differ only in an id each keep to the recordings that they began with.
            fewest = min(renames[entry] for entry in alike)
            best = [entry for entry in alike if renames[entry] == fewest]
            return _Fit(alike[0].label.encode(), best, renamed=sent)
        return None

    def _fit_by_conversation(
        self, entries: list[Entry], sent: Position, request: Request, scope: _Scope, now: Clock
    ) -> _Fit | None:
        drift = partial(self._drift, sent=sent, request=request, now=now)
        turns = [self._index.turns[entry] for entry in self._in_scope(entries, scope)]
        best = [turn.entry for turn in best_fits(turns, sent, self.played, drift)]
        if self.options.drift_is_miss:
            best = [entry for entry in best if not drift(entry)]
        return _Fit(entries[0].label.encode(), best, position=sent) if best else None

    def _fit_masked_otherwise(self, stored: Compared, scope: _Scope, *, is_masked: bool) -> _Fit | None:
        """Finds recordings in which less is masked, by an earlier release, or more, under another key."""
        candidates = self.library.by_outline.get(stored.outline, [])
        equal = []
        for entry, old in misses.requests_to_search(candidates, self.played):
            if is_masked or any(b"****" in part for part in old.body_parts):
                recorded = self.library.comparison.read(Redactor(old.joined()).request)
                if recorded.key == stored.key or differs_only_under_masks(recorded, stored):
                    equal.append(entry)
        return _Fit(stored.key, equal) if (equal := self._in_scope(equal, scope)) else None

    def _drift(self, entry: Entry, sent: Position, request: Request, now: Clock) -> list[Difference]:
        differences = compare(self._index.turns[entry].position, sent)
        return self.drift_log.only_drift(differences, entry, request, now)

    def _scope(self, request: Request) -> _Scope:
        named = (header(request.headers, SESSION_HEADER) or "").encode("latin-1").decode(errors="replace")
        session = session_from_header(named)
        origin, is_assumed = None, origin_of(request) == OWN_ORIGIN
        if len(self.library.origins) > 1:
            origin = self.options.assumed_origin(request) if is_assumed else origin_of(request)
        return _Scope(session if session in self.library.by_session else None, origin, is_assumed)

    def _in_scope(self, entries: list[Entry], scope: _Scope) -> list[Entry]:
        if scope.session:
            entries = [entry for entry in entries if entry.session == scope.session]
        if scope.origin is None:
            return entries
        server, origins = _server_at(scope.origin), self.library.origin_of
        if scope.origin_is_assumed:
            return sorted(entries, key=lambda entry: _server_at(origins[entry]) != server)
        return [entry for entry in entries if _server_at(origins[entry]) == server] or entries

    def _queue(self, name: Hashable, entries: list[Entry], scope: _Scope) -> list[Entry]:
        """`_in_scope` for one of the library's lists, which may be long, and so is filtered once."""
        if entries and (name, scope) not in self._queues:
            self._queues[name, scope] = self._in_scope(entries, scope)
        return self._queues.get((name, scope), [])

    def _retried(self, fit: _Fit) -> Entry | None:
        waiting = self._awaiting_retry.get(fit.key, [])
        # A title's request can have the position, and so the key, of the task's.
        entry = next((entry for entry in waiting if entry in fit.candidates), None)
        if entry:
            waiting.remove(entry)
        return entry

    def _next_or_scripted(self, fit: _Fit, question: Question) -> Entry | None:
        if waiting := self._awaiting_retry.get(question.key):
            return waiting.pop(0)
        return self._scripted.choose(question, self._next(fit), by_order=fit.by_order)

    def _next(self, fit: _Fit) -> Entry | None:
        """First in, first out, and then the last one again unless matching is strict."""
        queue, position = fit.candidates, self._queue_positions.get(fit.queue, 0)
        while position < len(queue) and queue[position] in self.played:
            position += 1
        if fit.queue:
            self._queue_positions[fit.queue] = position
        if position == len(queue):
            return queue[-1] if queue and not self.options.strict else None
        if fit.position:
            self._warn_of_a_tie([entry for entry in queue if entry not in self.played])
        return queue[position]

    def _warn_of_a_tie(self, unplayed: list[Entry]) -> None:
        first, *others = (self._index.turns[entry] for entry in unplayed)
        if rival := next((turn for turn in others if is_doubtful(first, turn)), None):
            self._warn(
                f"{first.entry.label} and {rival.entry.label} fit a request equally well, and their answers"
                " differ: the earlier is served, but may be the wrong one"
            )

    def _served_by_conversation(self, sent: Compared) -> Entry | None:
        """The recording that matching by conversation would have served."""
        if not is_conversation(sent):
            return None
        searched = misses.requests_to_search(self.library.by_route.get(sent.route, []), self.played)
        entries = sorted((entry for entry, _ in searched), key=lambda entry: entry.number)
        index = ConversationIndex(self.library, entries, self._rules)
        position = index.position_of(sent)
        fits = best_fits(index.at(position), position, self.played, lambda _: [])
        return fits[0].entry if fits else None


def _now() -> Clock:
    return Clock(now_us(), utc_offset_minutes())


@lru_cache(maxsize=1024)
def _server_at(origin: str) -> str | int:
    try:
        return server_identity(parse_server(origin))
    except WiretapeError:
        return origin
