"""The tape of one test or fixture: how it is served, and when it may be written."""

import inspect
import socket
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from wiretape._config.environment import Endpoint
from wiretape._config.settings import load_configuration
from wiretape._pytest_plugin.address import SharedAddress
from wiretape._pytest_plugin.finding import fail
from wiretape._replaying.handoff import inherited_handoff
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape._replaying.public import Replayer, replaying
from wiretape.core.errors import Option, WiretapeError, as_argument, format_error
from wiretape.core.jsontext import shorten
from wiretape.core.units import plural
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape
from wiretape.replay.server import Report
from wiretape.replay.sweep import Seen

# The command line decides whether a test may record, and a test never reads the database.
_MARKER_OPTIONS = inspect.signature(replaying).parameters.keys() - {"sources", "db", "record_missing"}


class TestTape(Replayer):
    __test__ = False

    def __init__(
        self,
        tape: Path,
        chosen: dict[str, Any],
        mode: str,
        address: SharedAddress,
        tell: Callable[[str], None],
    ) -> None:
        """`tell` takes a line for the run's summary."""
        if unknown := chosen.keys() - _MARKER_OPTIONS:
            fail(f"the marker has no option {min(unknown)}: it takes {', '.join(sorted(_MARKER_OPTIONS))}")
        self._tape = tape
        self._address = address
        self._tell = tell
        self._handoff = inherited_handoff()
        self._reported: list[str] = []
        self.passed = True
        try:
            options = replace(replaying(tape, **{"speed": 0, **chosen})._options, spell=_as_in_pytest)
            super().__init__(self._for_mode(options, mode))
        except WiretapeError as error:
            fail(format_error(error, _as_in_pytest))

    def take_over(self) -> None:
        self._address.bring_up(self._layer)

    def check(self) -> None:
        """Fail the test for a miss, even if the app swallowed it."""
        if problems := self._new_problems():
            fail(problems)

    def explain(self, error: BaseException) -> None:
        if problems := self._new_problems():
            error.add_note(f"wiretape: {problems}")

    def _start(self) -> Endpoint:
        try:
            self._layer = self._address.open(self._start_at)
        except WiretapeError as error:
            fail(format_error(error, _as_in_pytest))
        return self._replay.entrance

    def _start_at(self, listener: socket.socket) -> LocalReplay:
        shared = None if self._options.port else listener
        self._replay = LocalReplay(self._options, self._note, load_configuration(), shared)
        return self._replay.__enter__()

    def _stop(self, error: BaseException | None) -> None:
        try:
            self._replay.__exit__()
        finally:
            self._address.remove(self._layer)
        passed = self.passed and error is None
        if error:
            self.explain(error)
        elif passed:
            self.check()
            if self._replay.player.library.entries and not (self._served or self._replay.miss_recorder):
                self._tell(f"nothing was served from {self._tape}: did a client reach the real API instead?")
        if self.drift:
            places = ", ".join(each.place for each in self.drift)
            self._tell(shorten(f"{self._tape} was served with drift in: {places}", 500))
        self._save(passed)

    def _save(self, passed: bool) -> None:
        recording = self._replay.miss_recorder
        if recording is None or not (recording.calls() or self._options.rewrite):
            return
        if not passed:
            self._tell(f"did not write {self._tape}, because its test did not pass")
        elif recording.outages:
            self._tell(f"did not write {self._tape}, because a call could not connect")
        else:
            replaced = ", in place of what it held" if self._options.rewrite and self._tape.exists() else ""
            if self._options.rewrite:
                save_tape([each for each, _ in recording.kept], self._tape)
            else:
                recording.add_to_tape()
            self._tell(f"recorded {plural(len(recording.calls()), 'call')} into {self._tape}{replaced}")

    def _for_mode(self, options: ReplayOptions, mode: str) -> ReplayOptions:
        exists = self._tape.exists()
        if self._handoff and exists:
            return self._handoff.applied_to(options, [each.uid for each in read_tape(self._tape)])
        # A marker with a fault or a call describes how to replay, and so never records.
        if mode == "none" or (mode == "once" and exists) or options.fault or options.call:
            if not exists:
                raise WiretapeError(f"there is no tape at {self._tape}: record it with --wiretape-mode=once")
            return options
        return replace(options, record_missing=True, rewrite=mode != "new_episodes" or not exists)

    def _note(self, event: Report) -> None:
        super()._note(event)
        if self._handoff and not isinstance(event, str):
            self._handoff.write(Seen.of(event))

    def _new_problems(self) -> str:
        new = [problem for problem in self._replay.problems() if problem not in self._reported]
        self._reported += new
        return "\n".join([*new, f"The tape is {self._tape}."]) if new else ""


def _as_in_pytest(option: Option) -> str:
    return "--wiretape-mode=new_episodes" if option.name == "record_missing" else as_argument(option)
