"""A test with a tape, under any test runner: what it may record, what fails it, and what it saves."""

import inspect
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from wiretape._config.environment import Endpoint
from wiretape._config.settings import load_configuration
from wiretape._replaying.handoff import inherited_handoff
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape._replaying.public import Replayer, ReplayError, replaying
from wiretape._replaying.shared_tape import FindUsers, SharedTape
from wiretape.analysis.analyze import analyze
from wiretape.core.errors import Option, OptionError, OptionFormatter, WiretapeError, as_argument
from wiretape.core.jsontext import shorten
from wiretape.core.recording import Recording
from wiretape.core.units import plural
from wiretape.providers.registry import COMMON_PROVIDERS
from wiretape.replay.miss_recorder import MissRecorder, unhealed_failures
from wiretape.replay.server import Report
from wiretape.replay.sweep import Seen

MODES = ("none", "once", "new_episodes", "update", "rewrite")
# The mode decides whether a test may record, and a test never reads the database.
_OPTIONS = inspect.signature(replaying).parameters.keys() - {"sources", "db", "record_missing"}


class TapedTest(Replayer):
    """Serves a tape for the length of a `with` block, and then saves what its mode lets it record.

    Leaving the block raises ReplayError if the test has to fail. The tape is written only if nothing was
    raised and `passed` is still true. `os.environ` is left alone: the app needs `variables`.
    """

    def __init__(
        self,
        tape: Path,
        arguments: Mapping[str, Any],
        *,
        name: str,
        mode: str = "none",
        find_users: FindUsers | None = None,
        format_option: OptionFormatter = as_argument,
    ) -> None:
        """`arguments` are those of `replaying()`. `name` tells this test from others that share the tape.

        `format_option` also gets the mode, as `Option("mode", "update")`.
        """
        if mode not in MODES:
            raise OptionError(Option("mode", mode), f" is no record mode: they are {', '.join(MODES)}")
        if unknown := arguments.keys() - _OPTIONS:
            raise WiretapeError(
                f"a test has no option {min(unknown)}: it takes {', '.join(sorted(_OPTIONS))}"
            )
        self.passed = True
        #: Lines for the summary of the run.
        self.notes: list[str] = []
        self._tape = SharedTape(tape, name, find_users)
        self._mode = mode
        self._handoff = inherited_handoff()
        self._had_calls = False
        self._reported: set[str] = set()
        formatter = partial(_format_with_modes, format_option)
        own = {"sources": (tape,), "test": name, "format_option": formatter}
        super().__init__(ReplayOptions.from_arguments({"speed": 0, **arguments}, **own))

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that bring the app's calls to the tape."""
        return self._started().variables

    def new_failures(self, *, raised: bool = False) -> str:
        """Returns why the test has to fail, leaving out what was returned before. Empty if it need not.

        `raised` says that it fails anyway, which explains why it may have made no call.
        """
        replay, path = self._replay, self._tape.path
        failures = replay.problems()
        if replay.fails_on_drift and self.drift:
            update = self._options.format_option(Option("mode", "update"))
            accept = self._options.format_option(Option("fail_on_drift", False))
            failures.append(f"{update} records these calls again. {accept} lets any such change pass.")
        if self._had_calls and not (raised or replay.miss_count or self._served or self._recorded_calls()):
            failures.append(
                "The tape has calls, but the test made none through wiretape. Either a client got past it,"
                " or the test needs no tape."
            )
        new = [failure for failure in failures if failure not in self._reported]
        self._reported.update(new)
        return "\n".join([*new, f"The tape is {path}."]) if new else ""

    def _start(self, listener: socket.socket | None = None) -> Endpoint:
        configuration = load_configuration()
        self._rules = configuration.settings.rules
        self._options = self._options_for_mode()
        self._replay = replay = LocalReplay(self._options, self._note, configuration, listener).__enter__()
        if not replay.miss_recorder:
            self._had_calls = bool(replay.player.library.entries)
        keys = replay.apis.placeholder_keys(always=COMMON_PROVIDERS)
        return replay.endpoint._replace(variables=replay.endpoint.variables | keys)

    def _stop(self, error: BaseException | None) -> None:
        self._replay.__exit__()
        passed = self.passed and error is None
        failures = self.new_failures(raised=not passed)
        if self.drift and not self._replay.fails_on_drift:
            places = ", ".join(each.place for each in self.drift)
            self.notes.append(shorten(f"{self._tape.path} was served with drift in: {places}", 500))
        if self._replay.miss_recorder:
            self._save(self._replay.miss_recorder, passed=passed and not self._reported)
        if failures and error:
            error.add_note(f"wiretape: {failures}")
        elif failures and passed:
            raise ReplayError(failures)

    def _options_for_mode(self) -> ReplayOptions:
        options, mode, exists = self._options, self._mode, self._tape.path.exists()
        if self._handoff and exists:
            return self._handoff.applied_to(options, [call.uid for call in self._tape.read()])
        # A fault or a single call describes how to replay, so such a test never records.
        if mode == "none" or options.fault or options.call:
            if not exists:
                raise OptionError(
                    f"there is no tape at {self._tape.path}: record it with ", Option("mode", "once")
                )
            return options
        calls = self._tape.read()
        self._had_calls = bool(self._tape.own_calls(calls))
        if mode == "once" and self._had_calls:
            return options
        if mode in ("update", "rewrite") and (irreplaceable := self._irreplaceable(calls)):
            self.notes.append(
                f"replayed {self._tape.path} and left it as it is, because it holds {irreplaceable}:"
                " deleting the file records it anew"
            )
            return options
        return replace(options, record_missing=True, serves_nothing=mode == "rewrite")

    def _irreplaceable(self, calls: list[Recording]) -> str | None:
        """Names what the real API could not give again, if the calls hold any."""
        if any(call.script for call in calls):
            return "a scripted call"
        failures = unhealed_failures([(call, analyze(call, self._rules)) for call in calls])
        return f"a failure ({failures[0][1].outcome})" if failures else None

    def _recorded_calls(self) -> list[Recording]:
        recorder = self._replay.miss_recorder
        return [recording for recording, _ in recorder.calls()] if recorder else []

    def _save(self, recorder: MissRecorder, *, passed: bool) -> None:
        path = self._tape.path
        if not passed:
            if recorder.calls():
                self.notes.append(f"did not write {path}, because its test did not pass")
            return
        if recorder.outages:
            response = recorder.outages[0][0].response
            why = f"got HTTP {response.status}, and no retry healed it" if response else "could not connect"
            self.notes.append(f"did not write {path}, because a call {why}")
            return
        timed = [(at_us, play.entry.load()) for at_us, play in self._served]
        timed += [(call.started_us, call) for call in self._recorded_calls()]
        used = [call for _, call in sorted(timed, key=lambda each: each[0])]
        if self._mode == "rewrite" and (unchanged := self._replay.unchanged_calls(used)):
            used = unchanged
            self.notes.append(f"kept the calls in {path}, because the new ones are alike")
        added, dropped = self._tape.save(used, self._rules, drops_unused=self._mode in ("update", "rewrite"))
        if added:
            replaced = f", in place of {dropped} that it held" if dropped else ""
            self.notes.append(f"recorded {plural(added, 'call')} into {path}{replaced}")
        elif dropped:
            self.notes.append(f"dropped {plural(dropped, 'call')} from {path}")

    def _note(self, event: Report) -> None:
        super()._note(event)
        if self._handoff and not isinstance(event, str):
            self._handoff.write(Seen.of(event))


def _format_with_modes(format_option: Callable[[Option], str], option: Option) -> str:
    return format_option(Option("mode", "update") if option.name == "record_missing" else option)
