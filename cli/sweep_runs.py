"""Runs a command against each way that its streams could break, to see which it notices."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Literal

from wiretape._replaying.handoff import Seen, handing_off
from wiretape._replaying.local import LocalReplay, ReplayOptions
from wiretape.cli.child import start_command
from wiretape.replay.faults.breaking import UnfitFaultError, apply_fault, last_boundary
from wiretape.replay.faults.outline import outline
from wiretape.replay.faults.specs import parse_fault
from wiretape.replay.reshaping import at_speed, decoded
from wiretape.replay.server import Report
from wiretape.streams.errors import WiretapeError
from wiretape.streams.recording import Recording

#: A stream with more boundaries than this is sampled.
MAX_BOUNDARIES = 16
INTACT_TIMEOUT_SECONDS = 600
_MIN_TIMEOUT_SECONDS = 10
_TIMEOUT_FACTOR = 5
_SHOWN_OUTPUT_BYTES = 2000

type Result = Literal["noticed", "accepted", "hung"]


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


@dataclass(frozen=True)
class _Run:
    #: None if it timed out.
    status: int | None
    seen: list[Seen]
    problems: list[str]
    output: str


class IntactRunError(WiretapeError):
    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details


class Sweep:
    def __init__(
        self, options: ReplayOptions, command: Sequence[str], timeout: float | None, jobs: int
    ) -> None:
        """Runs the command on the intact recordings, which has to pass."""
        self._options = options
        self._command = command
        self._children: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        #: What could not be tried, and why.
        self.skipped: list[str] = []
        started = time.monotonic()
        intact = self._run(options, timeout or INTACT_TIMEOUT_SECONDS)
        crowding = max(jobs / (os.cpu_count() or 1), 1)
        usual = time.monotonic() - started
        self.timeout = timeout or max(_MIN_TIMEOUT_SECONDS, _TIMEOUT_FACTOR * usual * crowding)
        if intact.status != 0 or intact.problems:
            how = {None: "timed out", 0: "had a miss"}.get(intact.status, f"exited with {intact.status}")
            details = "\n".join([intact.output, *intact.problems]).strip()
            raise IntactRunError(f"the command has to pass on the intact recording, but it {how}", details)
        self._intact = intact.seen

    def trials(self, kinds: Sequence[str]) -> list[Trial]:
        played = {seen.uid for seen in self._intact}
        trials = []
        with LocalReplay(self._options, lambda _: None) as replay:
            for entry in replay.player.library.entries:
                if (recording := entry.load()).uid in played:
                    trials += self._trials_of(entry.number, recording, kinds)
        if not trials:
            why = self.skipped[0] if self.skipped else "the command made none of the recorded calls"
            raise WiretapeError(f"there is nothing to sweep: {why}")
        return trials

    def run(self, trial: Trial) -> TrialResult | None:
        """None if this run never made the call, and so says nothing."""
        options = replace(
            self._options,
            faults=(trial.fault,),
            fault_call=trial.uid,
            # An app that takes half an answer sends it on. A miss would stop it, and pass for noticing.
            match="closest" if self._options.match == "exact" else self._options.match,
        )
        run = self._run(options, self.timeout)
        if not (broken := next((seen for seen in run.seen if seen.broken), None)):
            return None
        retried = len(run.seen) > len(self._intact) or self._repeats(run.seen, broken) > self._repeats(
            self._intact, next(seen for seen in self._intact if seen.uid == trial.uid)
        )
        result: Result = "hung" if run.status is None else "noticed" if run.status or retried else "accepted"
        return TrialResult(
            trial, result, not {seen.key for seen in run.seen} <= {seen.key for seen in self._intact}
        )

    def stop(self) -> None:
        self._stopped = True
        for child in list(self._children):
            _end_group(child)

    @staticmethod
    def _repeats(requests: list[Seen], like: Seen) -> int:
        return sum(seen.key == like.key for seen in requests)

    def _trials_of(self, call: int, recording: Recording, kinds: Sequence[str]) -> list[Trial]:
        plain = decoded(at_speed(recording, 0))
        shape = outline(plain)
        trials: list[Trial] = []
        unfit: dict[str, list[str]] = {}
        for kind in kinds:
            try:
                boundaries = sample(last_boundary(plain, shape, kind), shape.telling)
                apply_fault(plain, parse_fault(f"{kind}@0"))
                trials += [Trial(call, recording.uid, kind, boundary) for boundary in boundaries]
            except UnfitFaultError as error:
                unfit.setdefault(str(error), []).append(kind)
        self.skipped += [
            f"call {call} is not tried with {', '.join(names)}, because {why}" for why, names in unfit.items()
        ]
        return trials

    def _run(self, options: ReplayOptions, timeout: float) -> _Run:
        events: list[Report] = []
        with (
            tempfile.TemporaryFile() as output,
            LocalReplay(options, events.append) as replay,
            handing_off(replay) as handoff,
        ):
            status = self._wait(replay.entrance.variables | handoff.variables, output, timeout)
            seen = [Seen.of(event) for event in events if not isinstance(event, str)] + handoff.read()
            return _Run(status, seen, replay.problems(), _tail(output))

    def _wait(self, variables: dict[str, str], output: IO[bytes], timeout: float) -> int | None:
        # In a session of its own, so that everything it starts can be ended with it.
        child = start_command(
            self._command,
            variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self._children.add(child)
        try:
            return child.wait(0 if self._stopped else timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _end_group(child)
            child.wait()
            self._children.discard(child)


def sample(last: int, telling: frozenset[int]) -> list[int]:
    """All the boundaries up to `last` or, of a long stream, the telling ones and others evenly spread."""
    if last < MAX_BOUNDARIES:
        return list(range(last + 1))
    others = MAX_BOUNDARIES - len(telling)
    return sorted({*telling, *(last * step // (others + 1) for step in range(1, others + 1))})


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _SHOWN_OUTPUT_BYTES, 0))
    return file.read().decode(errors="replace")
