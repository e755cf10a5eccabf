"""Which ways of breaking a stream are worth trying, and whether an app noticed one."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from wiretape.analysis.faults.apply import UnfitFaultError, apply_fault, last_boundary, notable_boundaries
from wiretape.analysis.faults.reshaping import at_speed, decoded
from wiretape.analysis.faults.specs import parse_fault
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.scripted import play_script
from wiretape.analysis.user_text import without_volatile
from wiretape.core.recording import Recording, Request
from wiretape.replay.matching.misses import Miss
from wiretape.replay.player import Play

#: A stream with more boundaries than this is sampled.
MAX_BOUNDARIES = 16

_DURATION = re.compile(r"\d[\d.,]{0,20} ?(?:ms|s|sec|seconds)\b|(?<=_ms\": )\d+|(?<=_ms\":)\d+")

Result: TypeAlias = Literal["noticed", "accepted", "hung"]


@dataclass(frozen=True)
class Trial:
    call: int
    uid: str
    kind: str
    boundary: int

    @property
    def fault(self) -> str:
        return f"{self.kind}@{self.boundary}"


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    result: Result
    #: The broken answer went into a later request, so only matching by order reproduces the run.
    went_on: bool
    #: It printed what the intact run printed.
    same_output: bool


@dataclass(frozen=True)
class Run:
    """What one run of the command did."""

    #: None if it timed out.
    status: int | None
    seen: list["Seen"]
    output_digest: bytes


class Seen(Struct, frozen=True):
    """A request that reached a replay. A miss has no uid."""

    uid: str | None = None
    key: bytes = b""
    broken: bool = False
    #: The request, if a scripted call answered it: that decides the stream's format, and so its boundaries.
    scripted_for: Request | None = None

    @staticmethod
    def of(event: Play | Miss) -> "Seen":
        if isinstance(event, Miss):
            return Seen()
        played = event.recording
        return Seen(played.uid, event.key, bool(event.faults), played.request if played.script else None)

    def as_served(self, recording: Recording) -> Recording:
        """Returns the recording as this request got it."""
        return play_script(replace(recording, request=self.scripted_for)) if self.scripted_for else recording


def plan_trials(call: int, recording: Recording, kinds: Sequence[str], skipped: list[str]) -> list[Trial]:
    """What cannot be tried is added to `skipped`, with the reason."""
    plain = decoded(at_speed(recording, 0))
    parsed = ParsedCall(plain)
    trials: list[Trial] = []
    unfit: dict[str, list[str]] = {}
    for kind in kinds:
        try:
            boundaries = sample(last_boundary(parsed, kind), notable_boundaries(parsed))
            apply_fault(plain, parse_fault(f"{kind}@0"))
            trials += [Trial(call, recording.uid, kind, boundary) for boundary in boundaries]
        except UnfitFaultError as error:
            unfit.setdefault(str(error), []).append(kind)
    for why, names in unfit.items():
        skipped.append(f"call {call} is not tried with {', '.join(names)}, because {why}")
    return trials


def sample(last: int, notable: set[int]) -> list[int]:
    """All the boundaries up to `last` or, of a long stream, the notable ones and others evenly spread."""
    if last < MAX_BOUNDARIES:
        return list(range(last + 1))
    others = MAX_BOUNDARIES - len(notable)
    return sorted({*notable, *(last * step // (others + 1) for step in range(1, others + 1))})


def digest_output(lines: Iterable[bytes]) -> bytes:
    """The same for two outputs that differ only in times, durations, paths and ids."""
    digest = hashlib.sha256()
    for line in lines:
        digest.update(_DURATION.sub("", without_volatile(line.decode("latin-1"))).encode())
    return digest.digest()


def judge_trial(trial: Trial, intact: Run, run: Run) -> TrialResult | None:
    """A run that never made the call says nothing."""
    broken = next((each for each in run.seen if each.broken), None)
    if broken is None:
        return None
    usual = next(each for each in intact.seen if each.uid == trial.uid)
    keys, usual_keys = [each.key for each in run.seen], [each.key for each in intact.seen]
    retried = len(keys) > len(usual_keys) or keys.count(broken.key) > usual_keys.count(usual.key)
    went_on = not set(keys) <= set(usual_keys)
    result: Result = "accepted"
    if run.status is None:
        result = "hung"
    elif run.status or retried:
        result = "noticed"
    return TrialResult(trial, result, went_on, run.output_digest == intact.output_digest)
