"""Answers requests from a library: matches each, applies the faults, and keeps count."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from wiretape.replay.faults.breaking import UnfitFaultError, apply_fault
from wiretape.replay.faults.specs import Fault
from wiretape.replay.matching import misses
from wiretape.replay.matching.keys import route_of
from wiretape.replay.matching.library import Entry, Library
from wiretape.replay.matching.matcher import Match, Matcher
from wiretape.replay.matching.misses import Miss
from wiretape.replay.reshaping import at_speed
from wiretape.replay.script import unfaithful
from wiretape.streams.errors import Spelling, WiretapeError
from wiretape.streams.privacy.masking import mask_request
from wiretape.streams.privacy.redaction import Redactor
from wiretape.streams.recording import Mark, Recording, Request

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

    def as_asked(self) -> Recording:
        """What the client got, at the recorded pace, with the body that it really sent."""
        recorded = self.recording.request
        request = replace(recorded, headers=self.request.headers, body=self.request.body)
        return replace(_broken(self.entry, self.recording, self.faults, 1), request=request)


class Player:
    def __init__(
        self,
        library: Library,
        *,
        match: Match,
        strict: bool,
        speed: float,
        faults: Faults,
        spell: Spelling,
        warn: Callable[[str], None],
    ) -> None:
        self.library = library
        self._matcher = Matcher(library, match, strict=strict)
        self._speed = speed
        self.faults = faults
        self.spell = spell
        self._warn = warn
        self._attempts: Counter[Entry] = Counter()
        # A broken attempt does not use a recording up: the same request gets it again.
        self._awaiting_retry: dict[bytes, list[Entry]] = {}
        self._check_faults()

    @property
    def unplayed(self) -> list[Entry]:
        return [entry for entry in self.library.entries if entry not in self._matcher.played]

    def knows_route(self, request: Request) -> bool:
        return route_of(request) in self.library.by_route

    def play(self, request: Request) -> tuple[Play, Recording] | None:
        """The answer to a request, timed for sending, or None if there is none."""
        key = self.library.comparison.key(request)
        entry = self._retried(key) or self._matcher.take(self._candidates(request, key))
        if entry is None:
            return None
        faults = self._faults_for(entry)
        original = entry.load()
        if Mark.PRUNED in original.marks:
            raise WiretapeError(f"{entry.label} cannot be replayed: its bytes were pruned")
        try:
            recording = _broken(entry, original, faults, self._speed)
        except UnfitFaultError as error:
            self._warn(f"{error}; it is served unbroken")
            faults, recording = (), at_speed(original, self._speed)
        if any(fault.kind != "split" for fault in faults):
            self._attempts[entry] += 1
            self._awaiting_retry.setdefault(key, []).append(entry)
        if why := unfaithful(recording):
            self._warn(f"{entry.label} is served as far as it goes and then cut, because {why}")
        return Play(entry, original, request, key, faults), recording

    def explain_miss(self, request: Request) -> Miss:
        safe = mask_request(Redactor(request).request)
        if candidates := self._candidates(request, self.library.comparison.key(request)):
            return misses.used_up(safe, candidates, self.spell)
        return misses.no_match(safe, self.library, self._matcher.played, self.spell)

    def _candidates(self, request: Request, key: bytes) -> list[Entry]:
        return self._matcher.candidates(request, chain([key], self._masked_keys(request)))

    def _masked_keys(self, request: Request) -> Iterator[bytes]:
        """The request as a database, and then as a tape, would hold it."""
        redacted = Redactor(request).request
        yield self.library.comparison.key(redacted)
        yield self.library.comparison.key(mask_request(redacted))

    def _retried(self, key: bytes) -> Entry | None:
        waiting = self._awaiting_retry.get(key)
        return waiting.pop(0) if waiting else None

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
    recording = at_speed(recording, speed)
    for fault in faults:
        try:
            recording = apply_fault(recording, fault)
        except UnfitFaultError as error:
            raise UnfitFaultError(f"{fault.spec} does not fit {entry.label}, because {error}") from None
    return recording
