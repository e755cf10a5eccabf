"""Finds the calls that a name stands for: those of a session, a file or a database, or a single call."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from sqlite3 import Connection
from tempfile import TemporaryDirectory
from typing import Self, TypeAlias

from msgspec.structs import replace

from wiretape.analysis.analyze import analyze
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules
from wiretape.core.units import plural
from wiretape.db.connection import open_database, snapshot, transaction
from wiretape.db.judging import open_judged
from wiretape.db.load import UnknownCallError, find_call, holds_session, holds_uid, load_recording
from wiretape.db.runs import load_run, read_run, session_call_ids
from wiretape.db.store import add_call
from wiretape.formats.detection import file_calls, spill_calls
from wiretape.formats.files import SpilledCall, is_database
from wiretape.runs.calls import RunCall
from wiretape.runs.diffing import diff_runs
from wiretape.runs.transcript import build_transcript

#: A file's path, or a session's name.
Source: TypeAlias = Path | str

_FILE_SUFFIXES = (".yaml", ".yml", ".jsonl", ".ndjson", ".tape", ".json", ".har", ".db", ".sqlite")
_MIN_UID_PREFIX = 8


@dataclass(frozen=True)
class NamedRun:
    name: str
    #: Oldest first.
    calls: list[RunCall]
    is_one_call: bool = False


class Resolver(ExitStack):
    """Resolves names against files and one database, which is opened when needed and closed on exit."""

    def __init__(self, database: Path, rules: Rules) -> None:
        super().__init__()
        self.database = database
        self._rules = rules
        self._files: dict[Path, list[SpilledCall]] = {}

    def __enter__(self) -> Self:
        return self

    @cached_property
    def connection(self) -> Connection:
        return self.enter_context(open_judged(self.database, self._rules))

    def resolve(self, name: str | os.PathLike[str]) -> Source:
        """Says whether a name is a file's or a session's. Neither has to exist."""
        path = Path(name)
        has_suffix = path.suffix.lower() in _FILE_SUFFIXES
        if not isinstance(name, str) or (has_suffix and os.path.isfile(path)):
            return path
        is_path = has_suffix or os.sep in name or os.path.isfile(path)
        # A session called "app" is meant, and not the program of that name beside it.
        return path if is_path and not self.exists(name) else name

    def exists(self, source: Source | None) -> bool:
        """Whether a source is there. None stands for the whole database."""
        if isinstance(source, Path):
            return source.exists()
        return self.database.exists() and (source is None or holds_session(self.connection, source))

    def calls_in(self, path: Path) -> list[SpilledCall]:
        """The calls of a tape, a HAR file or a cassette, which is read only once."""
        if path not in self._files:
            self._files[path] = spill_calls(path)
        return self._files[path]

    def find_in_files(self, reference: str, paths: list[Path]) -> tuple[Path, int] | None:
        """The file and the place, from 1, of the call that a number, a uid or a uid's start refers to."""
        wanted = reference.strip().lstrip("#").lower()
        for path in paths:
            for number, call in enumerate(self.calls_in(path), 1):
                uid = call.uid.lower()
                if wanted in (str(number), uid) or (
                    len(wanted) >= _MIN_UID_PREFIX and uid.startswith(wanted)
                ):
                    return path, number
        return None

    def no_such_call(self, reference: str, path: Path) -> UnknownCallError:
        count = plural(len(self.calls_in(path)), "call")
        return UnknownCallError(f"there is no call {reference} in {path}, which has {count}, counted from 1")

    def run(self, name: str) -> NamedRun:
        """Loads what a name stands for as a run: a session, a file, another database or one call."""
        source = self.resolve(name)
        if isinstance(source, Path):
            calls = self._run_in_file(source)
            if not calls:
                raise WiretapeError(f"{source} holds no calls")
            return NamedRun(str(source), calls)
        if self.exists(source):
            return self.session_run(source)
        try:
            call_id = find_call(self.connection, source)
        except UnknownCallError:
            if source.lstrip("#").isdecimal():
                raise
            return self.session_run(source)
        return NamedRun(
            f"call {call_id}", load_run(self.connection, [call_id], self._rules), is_one_call=True
        )

    def session_run(self, session: str) -> NamedRun:
        with snapshot(self.connection):
            call_ids = session_call_ids(self.connection, session)
            calls = load_run(self.connection, call_ids, self._rules)
        for place, call in enumerate(calls, 1):
            call.place = place
        return NamedRun(session, calls)

    def calls_in_order(self, source: Source) -> list[RunCall]:
        """Loads a run in the order in which a fork counts its calls: a file's own, or a session's by time."""
        if isinstance(source, Path):
            return sorted(self._run_in_file(source), key=lambda call: call.id)
        return self.session_run(source).calls

    def recording(self, source: Source, call_id: int) -> Recording:
        """Loads the whole recording of one of a run's calls."""
        if isinstance(source, Path):
            return self.calls_in(source)[call_id - 1].recording()
        return load_recording(self.connection, call_id)

    def open_as_database(self, path: Path) -> Connection:
        """Opens a database, or copies a file's calls into a temporary one, with their places as ids."""
        if is_database(path):
            return self.enter_context(open_judged(path, self._rules))
        folder = self.enter_context(TemporaryDirectory(prefix="wiretape-"))
        connection = self.enter_context(open_database(Path(folder, "calls.db"), create=True))
        with transaction(connection):
            for number, recording in enumerate(file_calls(path), 1):
                if holds_uid(connection, recording.uid):
                    recording = replace(recording, uid=f"{recording.uid}-{number}")
                add_call(connection, recording, analyze(recording, self._rules))
        return connection

    def _run_in_file(self, path: Path) -> list[RunCall]:
        if not is_database(path):
            calls = read_run(enumerate(file_calls(path), 1), self._rules)
            for call in calls:
                call.place = call.id
            return calls
        with open_judged(path, self._rules) as connection, snapshot(connection):
            rows = connection.execute("SELECT id FROM calls ORDER BY started_at, id")
            return load_run(connection, [row[0] for row in rows], self._rules)


def runs_alike(ours: Iterable[Recording], theirs: Iterable[Recording], rules: Rules) -> bool:
    """Whether `wiretape diff` would find no change between two runs."""
    first, second = (build_transcript(read_run(enumerate(run, 1), rules), rules) for run in (ours, theirs))
    return not diff_runs(first, second, rules).changes
