"""Finds the recordings that a replay was asked for, in sessions and tapes."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from sqlite3 import Connection
from typing import TypeAlias

from wiretape._handles import PathLike
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.recording import Mark, Request
from wiretape.core.rules import Rules
from wiretape.core.units import plural
from wiretape.db.connection import open_database
from wiretape.db.judging import recover_orphans
from wiretape.db.load import (
    UnknownCallError,
    find_call,
    holds_session,
    judged_call_ids,
    load_recording,
    load_requests,
)
from wiretape.formats.files import is_database
from wiretape.formats.tape.reading import SpilledCall, spill_tape
from wiretape.replay.matching.keys import Comparison
from wiretape.replay.matching.library import Entry, Library

_TAPE_SUFFIXES = (".tape", ".jsonl", ".ndjson", ".json")

Source: TypeAlias = Path | str
_Found: TypeAlias = Iterator[tuple[Entry, Request]]


class Sources:
    """A source is a tape's path or a session's name. None at all means the whole database.

    Recordings in the database are read as they are played, so it stays open until `stack` closes.
    """

    def __init__(self, names: Sequence[PathLike], database: Path, rules: Rules, stack: ExitStack) -> None:
        self.database = database
        self._rules = rules
        self._stack = stack
        self._tapes: dict[Path, list[tuple[Entry, SpilledCall]]] = {}
        self.sources = list(dict.fromkeys(map(self._classify, names)))

    @cached_property
    def _connection(self) -> Connection:
        connection = self._stack.enter_context(open_database(self.database))
        recover_orphans(connection, self.database, self._rules)
        return connection

    def library(self, comparison: Comparison, warn: Callable[[str], None], *, may_be_new: bool) -> Library:
        def found() -> _Found:
            for source in (*self.sources,) or (None,):
                if may_be_new and not self._exists(source):
                    continue
                if isinstance(source, Path):
                    yield from self._servable(
                        ((entry, call.request(), call.marks) for entry, call in self._tape(source)), warn
                    )
                else:
                    yield from self._servable(self._stored(self._call_ids(source)), warn)

        return Library(found(), comparison)

    def single(self, reference: str, comparison: Comparison) -> Library:
        entry = self._find(reference)
        if Mark.PRUNED in (recording := entry.load()).marks:
            raise WiretapeError(f"{entry.label} cannot be replayed: its bytes were pruned")
        return Library([(entry, recording.request)], comparison)

    def find_in(self, library: Library, reference: str) -> Entry:
        label = self._find(reference).label
        if entry := next((each for each in library.entries if each.label == label), None):
            return entry
        raise WiretapeError(f"{label} is not among the calls being replayed")

    def _find(self, reference: str) -> Entry:
        wanted = reference.strip().lstrip("#").lower()
        tapes = [source for source in self.sources if isinstance(source, Path)]
        for entry, call in (each for tape in tapes for each in self._tape(tape)):
            uid = call.uid.lower()
            if wanted in (str(entry.number), uid) or (len(wanted) >= 8 and uid.startswith(wanted)):
                return entry
        if tapes and len(tapes) == len(self.sources):
            count = plural(len(self._tape(tapes[0])), "call")
            raise UnknownCallError(
                f"there is no call {reference} in {tapes[0]}, which has {count}, counted from 1"
            )
        return next(self._stored([find_call(self._connection, reference)]))[0]

    def _classify(self, name: PathLike) -> Source:
        path = Path(name)
        if isinstance(name, str) and not os.path.isfile(path):
            looks_like_a_file = path.suffix.lower() in _TAPE_SUFFIXES or os.sep in name
            if not looks_like_a_file or self._exists(name):
                return name
        if os.path.isfile(path) and is_database(path):
            raise OptionError(f"{path} is a database, not a tape: name it with ", Option("db"))
        # A session called "app" is meant, and not the program of that name beside it.
        if isinstance(name, str) and path.suffix.lower() not in _TAPE_SUFFIXES and self._exists(name):
            return name
        return path

    def _exists(self, source: Source | None) -> bool:
        if isinstance(source, Path):
            return source.exists()
        return self.database.exists() and (source is None or holds_session(self._connection, source))

    def _call_ids(self, session: str | None) -> list[int]:
        if session is not None and not self.database.exists():
            raise WiretapeError(
                f"there is no tape {session}, and no database at {self.database} for a session"
            )
        if session is not None and not self._exists(session) and shutil.which(session):
            raise WiretapeError(f"there is no session {session!r}: to run it as a command, put -- before it")
        return judged_call_ids(self._connection, session)

    def _tape(self, path: Path) -> list[tuple[Entry, SpilledCall]]:
        if path not in self._tapes:
            place = f" of {path}" if len(self.sources) > 1 else ""
            self._tapes[path] = [
                (Entry(number, f"call {number}{place}", call.recording, call.request), call)
                for number, call in enumerate(spill_tape(path), 1)
            ]
        return self._tapes[path]

    def _stored(self, call_ids: list[int]) -> Iterator[tuple[Entry, Request, frozenset[Mark]]]:
        for call_id, request, marks in load_requests(self._connection, call_ids):
            load = partial(load_recording, self._connection, call_id)
            yield Entry(call_id, f"call {call_id}", load, partial(self._request, call_id)), request, marks

    def _request(self, call_id: int) -> Request:
        for _, request, _ in load_requests(self._connection, [call_id]):
            return request
        raise UnknownCallError(f"call {call_id} has been deleted")

    @staticmethod
    def _servable(
        calls: Iterable[tuple[Entry, Request, frozenset[Mark]]], warn: Callable[[str], None]
    ) -> _Found:
        pruned = 0
        for entry, request, marks in calls:
            if Mark.PRUNED in marks:
                pruned += 1
            else:
                yield entry, request
        if pruned:
            warn(f"{plural(pruned, 'call')} cannot be replayed, because the bytes were pruned")
