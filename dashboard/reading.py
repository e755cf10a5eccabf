"""How `wiretape dashboard` reads its database, which may be missing, replaced or being written.

- No connection outlasts the requests that used it, so the next one reads whatever file is there by then.
- While no wiretape database is there, an empty one in memory stands in, and `problem` says why.
- Reads that always overlap, as those of a few busy tabs do, keep the WAL from being emptied just as one long
  read would. So once it is overgrown, new reads wait for the others to end and for a recorder to empty it.
"""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from datasette.app import Datasette
from datasette.database import Database

from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Rules
from wiretape.dashboard.access import is_readable
from wiretape.db.connection import open_database
from wiretape.db.migrations import migrate
from wiretape.db.space import wal_is_overgrown

_POLL_SECONDS = 0.02
_WAIT_SECONDS = 1.5
#: If waiting did not help, some other program is the reader, or no recorder is running.
_IN_VAIN_SECONDS = 30


class ReadOnlyFile(Database):  # type: ignore[misc]
    def __init__(self, datasette: Datasette, path: Path, rules: Rules | None = None) -> None:
        super().__init__(datasette, str(path))
        self.rules = rules or Rules()
        self.problem: str | None = None
        self._file = path.absolute()
        self._idle: list[sqlite3.Connection] = []
        self._admission = asyncio.Lock()
        self._reads = 0
        self._next_wait = 0.0

    @property
    def size(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0

    def connect(self, write: bool = False) -> sqlite3.Connection:
        self.problem = None
        if self.size:
            try:
                return self._connect_to_file()
            except (WiretapeError, sqlite3.Error) as error:
                self.problem = str(error)
        stand_in = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        migrate(stand_in)
        stand_in.execute("PRAGMA query_only = ON")
        return stand_in

    def _connect_to_file(self) -> sqlite3.Connection:
        # Datasette puts the path into a URI unquoted, so that one with # or ? would name another file.
        connection = sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        with suppress(sqlite3.DatabaseError):
            if is_readable(connection):
                return connection
        connection.close()
        # This upgrades the file of an earlier release, or says what is wrong with it.
        with open_database(self._file):
            return self._connect_to_file()

    def close(self) -> None:
        """Closes the connections that no read is using."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    async def execute_fn(self, fn: Callable[[sqlite3.Connection], Any]) -> Any:
        async with self._admission:
            if monotonic() >= self._next_wait and wal_is_overgrown(self._file.resolve()):
                await self._stand_back()
        self._reads += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self.ds.executor, self._read, fn)
        finally:
            self._reads -= 1

    def _read(self, fn: Callable[[sqlite3.Connection], Any]) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connect()
            self.ds._prepare_connection(connection, self.name)
        try:
            return fn(connection)
        finally:
            self._idle.append(connection)

    async def _stand_back(self) -> None:
        deadline = monotonic() + _WAIT_SECONDS
        while wal_is_overgrown(self._file.resolve()):
            if self._reads:
                deadline = monotonic() + _WAIT_SECONDS
            elif monotonic() > deadline:
                self._next_wait = monotonic() + _IN_VAIN_SECONDS
                return
            await asyncio.sleep(_POLL_SECONDS)
