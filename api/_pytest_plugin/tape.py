"""One test's tape: where it is, how it is served, and when it may be written."""

import hashlib
import inspect
import re
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import pytest

from wiretape._config.environment import Variables
from wiretape._replaying.handoff import inherited_handoff
from wiretape._replaying.local import ReplayOptions
from wiretape._replaying.public import Replayer, replaying
from wiretape.formats.tape.reading import read_tape
from wiretape.replay.server import Report
from wiretape.replay.sweep import Seen
from wiretape.streams.errors import Option, WiretapeError, as_argument, worded
from wiretape.streams.units import plural

_MAX_NAME_CHARACTERS = 100
# The command line decides whether a test may record, and a test never reads the database.
_MARKER_OPTIONS = inspect.signature(replaying).parameters.keys() - {"sources", "db", "record_missing"}
# An official SDK refuses to start without a key, though a replay reads none.
_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


class TestTape(Replayer):
    __test__ = False

    def __init__(self, item: pytest.Item, mode: str) -> None:
        marker = item.get_closest_marker("wiretape")
        chosen = {"speed": 0, **(marker.kwargs if marker else {})}
        named = [*(marker.args if marker else ()), *filter(None, [chosen.pop("tape", None)])]
        if unknown := chosen.keys() - _MARKER_OPTIONS:
            _fail(f"the marker has no option {min(unknown)}: it takes {', '.join(sorted(_MARKER_OPTIONS))}")
        if len(named) > 1:
            _fail("the marker takes one tape")
        self._tape = item.path.parent / named[0] if named else default_tape(item)
        if named and not self._tape.exists() and (item.config.rootpath / named[0]).is_file():
            _fail(f"there is no tape at {self._tape}: a marker's path starts from its test file's folder")
        self._handoff = inherited_handoff()
        self._reported: list[str] = []
        self.passed = False
        try:
            options = replace(replaying(self._tape, **chosen)._options, spell=_as_in_pytest)
            super().__init__(self._for_mode(options, mode))
        except WiretapeError as error:
            _fail(worded(error, _as_in_pytest))

    def start(self) -> Variables:
        try:
            self.__enter__()
        except WiretapeError as error:
            _fail(worded(error, _as_in_pytest))
        if self._options.record_missing:
            return self._started().variables
        return self._started().variables | {name: self.env.get(name) or "offline" for name in _KEY_VARIABLES}

    def check(self) -> None:
        """Fail the test for a miss, even if the app swallowed it."""
        if problems := self._new_problems():
            _fail(problems)

    def explain(self, error: BaseException) -> None:
        if problems := self._new_problems():
            error.add_note(f"wiretape: {problems}")

    def finish(self) -> str | None:
        """Returns a line for the run's summary if anything was recorded."""
        self._replay.__exit__()
        recording = self._replay.miss_recording
        if self.passed:
            self.check()
        if recording is None or not (recording.calls() or self._options.rewrite):
            return None
        if not self.passed:
            return f"did not write {self._tape}, because its test did not pass"
        replaced = ", in place of what it held" if self._options.rewrite and self._tape.exists() else ""
        recording.save(rewrite=self._options.rewrite)
        return f"recorded {plural(len(recording.calls()), 'call')} into {self._tape}{replaced}"

    def _for_mode(self, options: ReplayOptions, mode: str) -> ReplayOptions:
        exists = self._tape.exists()
        if self._handoff and exists:
            return self._with_handoff(options)
        # A marker with a fault or a call describes how to replay, and so never records.
        if mode == "none" or (mode == "once" and exists) or options.faults or options.call:
            if not exists:
                raise WiretapeError(f"there is no tape at {self._tape}: record it with --wiretape-mode=once")
            return options
        return replace(options, record_missing=True, rewrite=mode != "new_episodes" or not exists)

    def _with_handoff(self, options: ReplayOptions) -> ReplayOptions:
        handoff = self._handoff
        assert handoff
        if not handoff.faults or handoff.uid not in {None, *(each.uid for each in read_tape(self._tape))}:
            return options
        return replace(
            options,
            faults=handoff.faults,
            fault_attempts=handoff.attempts,
            fault_call=handoff.uid,
            match=options.match if handoff.match == "exact" or options.match == "order" else handoff.match,
        )

    def _note(self, event: Report) -> None:
        super()._note(event)
        if self._handoff and not isinstance(event, str):
            self._handoff.write(Seen.of(event))

    def _new_problems(self) -> str:
        new = [problem for problem in self._replay.problems() if problem not in self._reported]
        self._reported += new
        return "\n".join([*new, f"The tape is {self._tape}."]) if new else ""


def default_tape(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    # Parameters can hold anything, and two tests must never share a file, even where case does not count.
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_MAX_NAME_CHARACTERS]
    if safe != name or name.partition("[")[2].lower() != name.partition("[")[2]:
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return item.path.parent / "tapes" / item.path.stem / f"{safe}.jsonl"


def _as_in_pytest(option: Option) -> str:
    return "--wiretape-mode=new_episodes" if option.name == "record_missing" else as_argument(option)


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(f"wiretape: {message}", pytrace=False) from None
