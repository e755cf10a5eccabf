"""Notices that a database was deleted, moved or replaced under a connection, and lets go of it safely.

- SQLite notices nothing. It goes on writing to the file that it opened, and whoever opens the new file would
  apply the old one's WAL to it. So the old WAL is removed, and nothing more is written through that name.
- The last connection to close copies the WAL into the file, even one that was overwritten. A read-only
  connection cannot, so the watch keeps one open until the writing one has closed. (SQLite's own switch for
  this needs `Connection.setconfig`, which Python 3.11 lacks.)
- Closing any descriptor of a file drops this process's locks on it. So close the connection first.
- A copy over the file keeps its inode. It shows as a change of content that no checkpoint accounts for.
"""

import os
import sqlite3
import time
import zlib
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from wiretape.db.connection import empty_wal

_WAL, _INDEX = "-wal", "-shm"
_COMPARED_BYTES = 256 * 1024
_CHECKPOINT_ATTEMPTS = 20
_STILL_SECONDS = 0.3


class FileChange(StrEnum):
    """Each completes "The database …"."""

    GONE = "was deleted, moved or replaced"
    OVERWRITTEN = "was overwritten"
    WAL_GONE = "lost its -wal or -shm file"


class _Checkpoints(NamedTuple):
    """From the WAL's index, as https://sqlite.org/walformat.html lays it out."""

    salt: bytes
    copied: bytes
    attempted: bytes


class FileWatch:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._files: dict[str, int] = {}
        self._reader: Connection | None = None
        self._checkpoints: _Checkpoints | None = None
        self._stamp: tuple[int, int] | None = None
        self._content: tuple[int, int] | None = None

    def start(self, connection: Connection) -> None:
        # A copy made by VACUUM INTO has no WAL, and the side files appear with the first read.
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        connection.execute("PRAGMA user_version").fetchall()
        self._reader = sqlite3.connect(f"{self._database.resolve().as_uri()}?mode=ro", uri=True)
        self._reader.execute("PRAGMA user_version").fetchall()
        for suffix in ("", _WAL, _INDEX):
            self._files[suffix] = os.open(f"{self._database}{suffix}", os.O_RDONLY)
        self._was_overwritten()

    def allow_final_checkpoint(self) -> None:
        """Lets the writing connection empty and remove the WAL when it closes."""
        if self._reader:
            self._reader.close()

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        while self._files:
            os.close(self._files.popitem()[1])

    def change(self) -> FileChange | None:
        if not self._is_in_place(""):
            return FileChange.GONE
        if self._was_overwritten():
            return FileChange.OVERWRITTEN
        if not (self._is_in_place(_WAL) and self._is_in_place(_INDEX)):
            return FileChange.WAL_GONE
        return None

    def release(self, connection: Connection, change: FileChange) -> None:
        """Detach from the changed file, so that the connection can be closed and the name opened again."""
        if change is FileChange.GONE:
            self._remove_side_files()
        if change is not FileChange.OVERWRITTEN:
            # A file that was moved away, or is still here, gets the calls that were only in its WAL.
            with suppress(sqlite3.Error):
                any(empty_wal(connection) for _ in range(_CHECKPOINT_ATTEMPTS))
        self._remove_side_files()
        self._wait_until_still()

    def _remove_side_files(self) -> None:
        for suffix in (_WAL, _INDEX):
            if self._is_in_place(suffix):
                Path(f"{self._database}{suffix}").unlink(missing_ok=True)

    def _wait_until_still(self) -> None:
        """A copy may be on its way, or not be finished."""
        last = None
        while True:
            time.sleep(_STILL_SECONDS)
            try:
                stamp = _stamp(self._database.stat())
            except OSError:
                return
            if stamp == last:
                return
            last = stamp

    def _is_in_place(self, suffix: str) -> bool:
        try:
            return os.path.samestat(os.stat(f"{self._database}{suffix}"), os.fstat(self._files[suffix]))
        except FileNotFoundError:
            return False
        except OSError:
            return True

    def _was_overwritten(self) -> bool:
        checkpoints, stamp = self._read_checkpoints(), _stamp(os.fstat(self._files[""]))
        if (checkpoints, stamp) == (self._checkpoints, self._stamp):
            return False
        content = stamp[0], zlib.crc32(os.pread(self._files[""], _COMPARED_BYTES, 0))
        none_since = self._checkpoints == checkpoints == self._read_checkpoints()
        if none_since and checkpoints.copied == checkpoints.attempted and content != self._content:
            return True
        self._checkpoints, self._stamp, self._content = checkpoints, stamp, content
        return False

    def _read_checkpoints(self) -> _Checkpoints:
        index = os.pread(self._files[_INDEX], 136, 0)
        return _Checkpoints(index[32:40], index[96:100], index[128:132])


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
