"""Runs the command of a sweep: once on the intact recordings, and then once for each trial."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from wiretape._config.settings import Configuration
from wiretape._replaying.handoff import handing_off
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.cli.foreground import start_command
from wiretape.core.errors import WiretapeError
from wiretape.replay.server import Report
from wiretape.replay.sweep import Run, Seen, Trial, TrialResult, digest_output, judge_trial, plan_trials

_INTACT_TIMEOUT_SECONDS = 600
_MIN_TIMEOUT_SECONDS = 10
_TIMEOUT_FACTOR = 5
_SHOWN_OUTPUT_BYTES = 2000


@dataclass(frozen=True)
class _RunWithOutput(Run):
    problems: list[str]
    output: str


class IntactRunError(WiretapeError):
    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details


class Sweep:
    def __init__(
        self,
        options: ReplayOptions,
        configuration: Configuration,
        command: Sequence[str],
        timeout: float | None,
        jobs: int,
    ) -> None:
        """Runs the command on the intact recordings, which has to pass."""
        self._options = options
        self._configuration = configuration
        self._command = command
        self._children: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        #: What could not be tried, and why.
        self.skipped: list[str] = []
        started = time.monotonic()
        intact = self._run(options, timeout or _INTACT_TIMEOUT_SECONDS)
        crowding = max(jobs / (os.cpu_count() or 1), 1)
        usual = time.monotonic() - started
        self.timeout = timeout or max(_MIN_TIMEOUT_SECONDS, _TIMEOUT_FACTOR * usual * crowding)
        if intact.status != 0 or intact.problems:
            how = {None: "timed out", 0: "had a miss"}.get(intact.status, f"exited with {intact.status}")
            details = "\n".join([intact.output, *intact.problems]).strip()
            raise IntactRunError(f"the command has to pass on the intact recording, but it {how}", details)
        self._intact = intact

    def trials(self, kinds: Sequence[str]) -> list[Trial]:
        played = {seen.uid: seen for seen in reversed(self._intact.seen)}
        trials = []
        with LocalReplay(self._options, lambda _: None, self._configuration) as replay:
            for entry in replay.player.library.entries:
                if (recording := entry.load()).uid in played:
                    served = played[recording.uid].as_served(recording)
                    trials += plan_trials(entry.number, served, kinds, self.skipped)
        if not trials:
            why = self.skipped[0] if self.skipped else "the command made none of the recorded calls"
            raise WiretapeError(f"there is nothing to sweep: {why}")
        return trials

    def run(self, trial: Trial) -> TrialResult | None:
        """Runs the command with the trial's fault. Returns None if it never made the call to break."""
        options = replace(
            self._options,
            fault=(trial.fault,),
            fault_call=trial.uid,
            # An app that takes half an answer sends it on. A miss would stop it, and pass for noticing.
            or_next=True,
        )
        return judge_trial(trial, self._intact, self._run(options, self.timeout))

    def stop(self) -> None:
        self._stopped = True
        for child in list(self._children):
            _end_group(child)

    def _run(self, options: ReplayOptions, timeout: float) -> _RunWithOutput:
        events: list[Report] = []
        with (
            tempfile.TemporaryFile() as output,
            tempfile.TemporaryFile() as errors,
            LocalReplay(options, events.append, self._configuration) as replay,
            handing_off(replay) as handoff,
        ):
            status = self._wait(replay.app_variables | handoff.variables, output, errors, timeout)
            seen = [Seen.of(event) for event in events if not isinstance(event, str)] + handoff.read()
            output.seek(0)
            digest = digest_output(output)
            return _RunWithOutput(status, seen, digest, replay.problems(), _tail(output) + _tail(errors))

    def _wait(
        self, variables: dict[str, str], output: IO[bytes], errors: IO[bytes], timeout: float
    ) -> int | None:
        # In a session of its own, so that everything it starts can be ended with it.
        child = start_command(
            self._command,
            variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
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


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _SHOWN_OUTPUT_BYTES, 0))
    return file.read().decode(errors="replace")
