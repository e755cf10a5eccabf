"""How `wiretape dashboard` reads its database: never writing, and never keeping the WAL from being emptied.

No read outlasts its request. But reads that always overlap, as those of a few busy tabs do, act as one long
one. So once the WAL is overgrown, new reads wait for the others to end and for a recorder to empty it.
"""

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

from datasette.app import Datasette
from datasette.database import Database

from wiretape.db.space import wal_is_overgrown

_POLL_SECONDS = 0.02
_WAIT_SECONDS = 1.5
#: If waiting did not help, some other program is the reader, or no recorder is running.
_IN_VAIN_SECONDS = 30


class ReadOnlyFile(Database):  # type: ignore[misc]
    def __init__(self, datasette: Datasette, path: Path) -> None:
        super().__init__(datasette, str(path))
        self._file = path.resolve()
        self._admission = asyncio.Lock()
        self._reads = 0
        self._next_wait = 0.0

    def connect(self, write: bool = False) -> sqlite3.Connection:
        # Datasette puts the path into a URI unquoted, so that one with # or ? would name another file.
        return sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True, check_same_thread=False)

    async def execute_fn(self, fn: Callable[[sqlite3.Connection], Any]) -> Any:
        async with self._admission:
            if monotonic() >= self._next_wait and wal_is_overgrown(self._file):
                await self._stand_back()
        self._reads += 1
        try:
            return await super().execute_fn(fn)
        finally:
            self._reads -= 1

    async def _stand_back(self) -> None:
        deadline = monotonic() + _WAIT_SECONDS
        while wal_is_overgrown(self._file):
            if self._reads:
                deadline = monotonic() + _WAIT_SECONDS
            elif monotonic() > deadline:
                self._next_wait = monotonic() + _IN_VAIN_SECONDS
                return
            await asyncio.sleep(_POLL_SECONDS)
