"""Answers requests from a library: matches each, applies the faults, and keeps count."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from wiretape.analysis.faults.apply import UnfitFaultError, apply_fault
from wiretape.analysis.faults.reshaping import at_speed
from wiretape.analysis.faults.specs import Fault
from wiretape.analysis.guard.plan import GuardPlan
from wiretape.analysis.scripted import break_scripted, play_script
from wiretape.core.errors import OptionFormatter, WiretapeError, format_error
from wiretape.core.recording import GuardAction, Mark, Recording, Request
from wiretape.privacy.masking import has_masked_answer
from wiretape.privacy.redaction import Redactor
from wiretape.providers.writing import can_answer
from wiretape.replay.converting import as_document, remember_answer
from wiretape.replay.guarding import apply_guard
from wiretape.replay.matching.drift import Drift
from wiretape.replay.matching.jsonrpc import with_ids_of
from wiretape.replay.matching.keys import route_of
from wiretape.replay.matching.library import Entry
from wiretape.replay.matching.matcher import Matcher
from wiretape.replay.matching.misses import Miss
from wiretape.replay.script import unfaithful
from wiretape.replay.socket_script import RecordedSockets

_KEPT_RECORDINGS = 4
_MAX_CHECKED_RECORDINGS = 200


@dataclass(frozen=True, kw_only=True)
class Faults:
    faults: tuple[Fault, ...] = ()
    #: How many attempts at each call fail.
    attempts: int = 1
    #: The only recording to break. Without it, all are.
    target: Entry | None = None


@dataclass(frozen=True, slots=True)
class Play:
    """One request that was answered."""

    entry: Entry
    recording: Recording
    request: Request
    key: bytes
    faults: tuple[Fault, ...]
    #: The attempts before it, which the guard kept from the app.
    earlier: "tuple[Play, ...]" = ()
    guard: GuardAction | None = None

    def as_asked(self) -> Recording:
        """What was played, at the recorded pace, with the body really sent and this guard's action."""
        played = _broken(self.entry, self.recording, self.faults, 1)
        request = replace(played.request, headers=self.request.headers, body=self.request.body)
        return replace(played, request=request, end=played.end and replace(played.end, guard=self.guard))


class Player:
    def __init__(
        self,
        matcher: Matcher,
        *,
        speed: float,
        faults: Faults,
        guard: GuardPlan | None,
        format_option: OptionFormatter,
        warn: Callable[[str], None],
    ) -> None:
        self.library = matcher.library
        self._matcher = matcher
        # An agent takes a 404 for an unknown model, and tries others.
        self._miss_status = 400 if matcher.options.match == "conversation" else 404
        self.sockets = RecordedSockets(matcher.library, matcher.played)
        self._speed = speed
        self.faults = faults
        self._guard = guard
        self.format_option = format_option
        self._warn = warn
        self._attempts: Counter[Entry] = Counter()
        # Under load many streams play the same few recordings, and loading is most of what a request costs.
        self._load: Callable[[Entry], Recording] = lru_cache(_KEPT_RECORDINGS)(lambda entry: entry.load())
        self._check_faults()

    @property
    def unplayed(self) -> list[Entry]:
        return [entry for entry in self.library.entries if entry not in self._matcher.played]

    @property
    def drift(self) -> list[Drift]:
        return self._matcher.drift_log.drift

    def knows_route(self, request: Request) -> bool:
        routes = self.library.by_route
        return route_of(request) in routes or route_of(Redactor(request).request) in routes

    def timed(self, entry: Entry) -> Recording:
        return at_speed(entry.load(), self._speed)

    def play(self, request: Request, *, may_go_live: bool = False) -> tuple[Play, Recording] | None:
        """The answer to a request, timed for sending, or None if there is none.

        With `may_go_live`, the play is marked as retried if the guard's next attempt is to go upstream.
        """
        played, plan = self._play_once(request), self._guard
        if played is None or plan is None:
            return played
        play, attempts = played[0], [played[1]]
        earlier: list[Play] = []
        while (answer := apply_guard(request, attempts, plan)) is None:
            retried = dataclasses.replace(play, guard=GuardAction.RETRIED)
            played_before = len(self._matcher.played)
            following = self._play_once(request)
            is_new = following and (play.faults or len(self._matcher.played) > played_before)
            if may_go_live and not is_new:
                return dataclasses.replace(retried, earlier=tuple(earlier)), attempts[-1]
            if following:
                earlier.append(retried)
                play = following[0]
                attempts.append(following[1])
            else:
                # No recording is left for another attempt, so this one is the last.
                plan = replace(plan, attempts=len(attempts))
        action = answer.end.guard if answer.end else None
        return dataclasses.replace(play, earlier=tuple(earlier), guard=action), answer

    def _play_once(self, request: Request) -> tuple[Play, Recording] | None:
        if (selection := self._matcher.select(request)) is None:
            return None
        entry = selection.entry
        faults = self._faults_for(entry)
        original = self._load(entry)
        if Mark.PRUNED in original.marks:
            raise WiretapeError(f"{entry.label} cannot be replayed: its bytes were pruned")
        if original.script and can_answer(request):
            original = play_script(replace(original, request=Redactor(request).request))
        if Mark.REPLAYED in original.marks:
            remember_answer(self._matcher.fork_history, request, original)
        original = with_ids_of(request, original)
        if selection.needs_converting:
            original = as_document(original)
            self._warn(
                f"{entry.label} was converted to one JSON document, for a request that does not stream"
            )
        try:
            recording = _broken(entry, original, faults, self._speed)
        except UnfitFaultError as error:
            self._warn(f"{error}; it is served unbroken")
            faults, recording = (), at_speed(original, self._speed)
        if any(fault.kind != "split" for fault in faults):
            self._attempts[entry] += 1
            self._matcher.put_back(selection)
        if has_masked_answer(original):
            self._warn(f"{entry.label} is served with a secret in its answer masked, as it was stored")
        if why := unfaithful(recording):
            self._warn(f"{entry.label} is served as far as it goes and then cut, because {why}")
        return Play(entry, original, request, selection.key, faults), recording

    def explain_miss(self, request: Request) -> Miss:
        miss = self._matcher.explain_miss(request)
        return dataclasses.replace(miss, status=self._miss_status, format_option=self.format_option)

    def miss_for(self, error: WiretapeError) -> Miss:
        return Miss(format_error(error, self.format_option), status=self._miss_status)

    def _faults_for(self, entry: Entry) -> tuple[Fault, ...]:
        plan = self.faults
        return plan.faults if plan.target in (None, entry) and self._attempts[entry] < plan.attempts else ()

    def _check_faults(self) -> None:
        """Faults that fit no recording at all are a mistake, best found before the app starts."""
        plan = self.faults
        entries = [plan.target] if plan.target else self.library.entries
        if not plan.faults or not 0 < len(entries) <= _MAX_CHECKED_RECORDINGS:
            return
        problems = []
        for entry in entries:
            try:
                _broken(entry, entry.load(), plan.faults, 0)
                return
            except UnfitFaultError as error:
                problems.append(str(error))
        others = "; nor does it fit any other call" if len(problems) > 1 else ""
        raise WiretapeError(problems[0] + others)


def _broken(entry: Entry, recording: Recording, faults: tuple[Fault, ...], speed: float) -> Recording:
    # The speed comes first, so that a stall lasts as long at any speed.
    broken = play_script(recording, speed=speed) if recording.script else at_speed(recording, speed)
    for fault in faults:
        try:
            broken = break_scripted(broken, fault, speed) if recording.script else apply_fault(broken, fault)
        except UnfitFaultError as error:
            raise UnfitFaultError(f"{fault.spec} does not fit {entry.label}, because {error}") from None
    return broken
