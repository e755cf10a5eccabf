"""Tells a live recorder's open calls from those of one that died, by the lock file that each holds.

A recorder holds a lock on a small file beside the database. The system releases it the moment the process
dies, so there is no heartbeat to miss while the database is locked, and no process id to confuse between
containers. A missing file proves nothing at once: a live recorder makes it again, and is given the time to.
"""

import errno
import fcntl
import glob
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection, Row
from uuid import uuid4

from filelock import FileLock, Timeout

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import End, Ending
from wiretape.db.connection import transaction
from wiretape.db.store import set_end


def has_live_recorder(database: Path) -> bool:
    return any(is_alive(database, path.name.rpartition("-")[2]) for path in lock_files(database))


def is_alive(database: Path, recorder: str) -> bool:
    # The name comes from the database, which may be a stranger's.
    if not recorder.isalnum():
        return False
    path = lock_file(database, recorder)
    try:
        if path.exists():
            with FileLock(path).acquire(blocking=False):
                path.unlink(missing_ok=True)
    except (Timeout, OSError):
        return True
    return False


def lock_file(database: Path, name: str) -> Path:
    return Path(f"{database.resolve()}-recorder-{name}")


def lock_files(database: Path) -> Iterator[Path]:
    real = database.resolve()
    return real.parent.glob(f"{glob.escape(real.name)}-recorder-*")


_STALE_SECONDS = 60
_RENEW_SECONDS = 0.1
_GRACE_SECONDS = 0.4
# Long enough for a recorder that is waiting for the write lock to get it.
_TURN_SECONDS = 0.05


class Lease:
    """The lock file that a recorder holds for as long as it runs."""

    def __init__(self, database: Path) -> None:
        self.recorder = uuid4().hex[:12]
        self._path = lock_file(database, self.recorder)
        try:
            if not os.access(database, os.W_OK):
                raise PermissionError(errno.EACCES, "it is read-only")
            _clear_stale_locks(database)
            self._lock = self._acquire()
        except OSError as error:
            raise WiretapeError(f"cannot record into {database}: {error.strerror}") from error
        self._released = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="wiretape-lease", daemon=True)
        self._keeper.start()

    def release(self) -> None:
        self._released.set()
        self._keeper.join()
        self._lock.release()
        self._path.unlink(missing_ok=True)

    def _acquire(self) -> FileLock:
        lock = FileLock(self._path, thread_local=False)
        lock.acquire()
        return lock

    def _keep(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):
                if not self._path.exists():
                    self._lock.release()
                    self._lock = self._acquire()


def lease_call(
    connection: Connection,
    call_id: int,
    recorder: str,
    *,
    drop_if_healthy: bool = False,
    fingerprints: bytes = b"",
) -> None:
    values = [call_id, recorder, drop_if_healthy, fingerprints]
    connection.execute("REPLACE INTO _leases VALUES (?, ?, ?, ?)", values)


def leased_calls(connection: Connection, recorder: str) -> list[Row]:
    query = "SELECT id, uid, ending FROM _leases CROSS JOIN calls ON id = call_id WHERE recorder = ?"
    return connection.execute(query, [recorder]).fetchall()


def leased_fingerprints(connection: Connection, call_id: int) -> bytes:
    row = connection.execute("SELECT fingerprints FROM _leases WHERE call_id = ?", [call_id]).fetchone()
    return row[0] if row else b""


def stop_calls(connection: Connection, recorder: str) -> list[int]:
    """End a recorder's open calls as `recorder_stopped`. Returns all its calls that await a verdict."""
    with transaction(connection):
        calls = leased_calls(connection, recorder)
        for call in calls:
            if call["ending"] is None:
                set_end(connection, call["id"], End(Ending.RECORDER_STOPPED))
    return [call["id"] for call in calls]


def dead_recorders(connection: Connection, database: Path, *, besides: str = "") -> list[str]:
    rows = connection.execute("SELECT DISTINCT recorder FROM _leases WHERE recorder != ?", [besides])
    recorders = [row[0] for row in rows]
    if not all(os.path.exists(lock_file(database, recorder)) for recorder in recorders if recorder.isalnum()):
        time.sleep(_GRACE_SECONDS)
    return [recorder for recorder in recorders if not is_alive(database, recorder)]


def yield_to_recorders(database: Path) -> None:
    """Wait a moment if a recorder may be running. A long job calls this between its transactions."""
    if any(lock_files(database)):
        time.sleep(_TURN_SECONDS)


@contextmanager
def crash_marker(database: Path, name: str) -> Iterator[int]:
    """Keep a marker file while the block runs. Yields how many processes died in a block of this name."""
    path = lock_file(database, name)
    with ExitStack() as stack:
        crashes = 0
        # If the note cannot be made, or another process is at it too, the attempt goes unnoted.
        with suppress(OSError):
            note = stack.enter_context(path.open("a+b", buffering=0))
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(path.unlink, missing_ok=True)
            stack.callback(note.truncate, 0)
            crashes = os.fstat(note.fileno()).st_size
            note.write(b"1")
        yield crashes


def _clear_stale_locks(database: Path) -> None:
    """Delete the files of recorders that were killed with no call open, which nothing else looks at."""
    for path in lock_files(database):
        # A new one may be about to be locked.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                is_alive(database, path.name.rpartition("-")[2])
