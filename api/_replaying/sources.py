"""Builds a replay's library from the sessions and files that it was asked for."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeAlias

from wiretape._handles import PathLike
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.recording import Mark
from wiretape.core.rules import Rules
from wiretape.core.units import plural
from wiretape.db.load import UnknownCallError, find_call, judged_call_ids, load_recording, load_requests
from wiretape.formats.files import is_database
from wiretape.formats.sources import Resolver
from wiretape.formats.tape.writing import check_is_tape
from wiretape.replay.matching.keys import Comparison
from wiretape.replay.matching.library import Entry, Library, SplitRequest

_Found: TypeAlias = Iterator[tuple[Entry, SplitRequest]]
_Marked: TypeAlias = Iterator[tuple[Entry, SplitRequest, frozenset[Mark]]]


class Sources:
    """A source is a file's path or a session's name. None at all means the whole database.

    Recordings in the database are read as they are played, so it stays open until `stack` closes.
    """

    def __init__(self, names: Sequence[PathLike], database: Path, rules: Rules, stack: ExitStack) -> None:
        self._resolver = stack.enter_context(Resolver(database, rules))
        self.sources = list(dict.fromkeys(map(self._resolver.resolve, names)))
        self._files = [source for source in self.sources if isinstance(source, Path)]
        for path in filter(is_database, self._files):
            raise OptionError(f"{path} is a database, not a tape: name it with ", Option("db"))

    def library(
        self, comparison: Comparison, warn: Callable[[str], None], *, may_be_new: bool, test: str | None
    ) -> Library:
        """With `may_be_new`, misses will be added to the first source, and no source has to exist.

        The calls of `test` come before those of other tests.
        """
        if may_be_new and self.sources and isinstance(self.sources[0], Path):
            check_is_tape(self.sources[0])
        return Library(self.entries(warn, may_be_new=may_be_new, test=test), comparison)

    def entries(
        self, warn: Callable[[str], None], *, may_be_new: bool = False, test: str | None = None
    ) -> _Found:
        pruned = 0
        for source in (*self.sources,) or (None,):
            if may_be_new and not self._resolver.exists(source):
                continue
            calls = self._in_file(source, test) if isinstance(source, Path) else self._in_session(source)
            for entry, request, marks in calls:
                if Mark.PRUNED in marks:
                    pruned += 1
                else:
                    yield entry, request
        if pruned:
            warn(f"{plural(pruned, 'call')} cannot be replayed, because the bytes were pruned")

    def single(self, reference: str, comparison: Comparison) -> Library:
        entry = self._find(reference)
        if Mark.PRUNED in entry.load().marks:
            raise WiretapeError(f"{entry.label} cannot be replayed: its bytes were pruned")
        return Library([(entry, entry.load_request())], comparison)

    def find_in(self, library: Library, reference: str) -> Entry:
        label = self._find(reference).label
        if entry := next((each for each in library.entries if each.label == label), None):
            return entry
        raise WiretapeError(f"{label} is not among the calls being replayed")

    def _find(self, reference: str) -> Entry:
        if found := self._resolver.find_in_files(reference, self._files):
            return self._file_entry(*found)
        if self._files and len(self._files) == len(self.sources):
            raise self._resolver.no_such_call(reference, self._files[0])
        return next(self._stored([find_call(self._resolver.connection, reference)]))[0]

    def _in_file(self, path: Path, test: str | None) -> _Marked:
        calls = self._resolver.calls_in(path)
        entries = [self._file_entry(path, number) for number in range(1, len(calls) + 1)]
        for entry in sorted(entries, key=lambda entry: not entry.belongs_to(test)):
            yield entry, entry.load_request(), calls[entry.number - 1].marks

    def _file_entry(self, path: Path, number: int) -> Entry:
        call = self._resolver.calls_in(path)[number - 1]
        place = f" of {path}" if len(self.sources) > 1 else ""

        def load_request() -> SplitRequest:
            return SplitRequest(call.head(), call.body_parts())

        label = f"call {number}{place}"
        return Entry(number, label, call.session, call.recording, load_request, call.tests, call.script)

    def _in_session(self, session: str | None) -> _Marked:
        database = self._resolver.database
        if session is not None and not database.exists():
            raise WiretapeError(f"there is no tape {session}, and no database at {database} for a session")
        if session is not None and not self._resolver.exists(session) and shutil.which(session):
            raise WiretapeError(f"there is no session {session!r}: to run it as a command, put -- before it")
        return self._stored(judged_call_ids(self._resolver.connection, session))

    def _stored(self, call_ids: list[int]) -> _Marked:
        connection = self._resolver.connection
        for call_id, session, head, body_parts, marks in load_requests(connection, call_ids):
            load, load_request = partial(load_recording, connection, call_id), partial(self._request, call_id)
            entry = Entry(call_id, f"call {call_id}", session, load, load_request)
            yield entry, SplitRequest(head, body_parts), marks

    def _request(self, call_id: int) -> SplitRequest:
        for stored in load_requests(self._resolver.connection, [call_id]):
            return SplitRequest(stored.head, stored.body_parts)
        raise UnknownCallError(f"call {call_id} has been deleted")
