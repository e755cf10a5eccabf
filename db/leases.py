"""Tells a live recorder's open calls from those of one that died.

A recorder holds a lock on a small file beside the database. The system releases it the moment the process
dies, so there is no heartbeat to miss while the database is locked, and no process id to confuse between
containers.
"""

import errno
import glob
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection, Row

from filelock import FileLock, Timeout

from wiretape.db.connection import transaction
from wiretape.db.store import set_end
from wiretape.streams.errors import WiretapeError
from wiretape.streams.recording import End, Ending

_STALE_SECONDS = 60


class Lease:
    """Held by a recorder for as long as it runs."""

    def __init__(self, database: Path) -> None:
        self.recorder = uuid.uuid4().hex[:12]
        self._lock = _lock(database, self.recorder)
        try:
            if not os.access(database, os.W_OK):
                raise PermissionError(errno.EACCES, "it is read-only")
            _clear_stale_locks(database)
            self._lock.acquire()
        except OSError as error:
            raise WiretapeError(f"cannot record into {database}: {error.strerror}") from error

    def release(self) -> None:
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)


def lease_call(connection: Connection, call_id: int, recorder: str) -> None:
    connection.execute("INSERT INTO _leases VALUES (?, ?)", [call_id, recorder])


def leased_calls(connection: Connection, recorder: str) -> list[Row]:
    query = "SELECT id, uid, ending FROM _leases CROSS JOIN calls ON id = call_id WHERE recorder = ?"
    return connection.execute(query, [recorder]).fetchall()


def stop_calls(connection: Connection, recorder: str) -> list[int]:
    """End a recorder's open calls as `recorder_stopped`. Returns all its calls that await a verdict."""
    with transaction(connection):
        calls = leased_calls(connection, recorder)
        for call in calls:
            if call["ending"] is None:
                set_end(connection, call["id"], End(Ending.RECORDER_STOPPED))
    return [call["id"] for call in calls]


def dead_recorders(connection: Connection, database: Path) -> list[str]:
    recorders = [row[0] for row in connection.execute("SELECT DISTINCT recorder FROM _leases")]
    return [recorder for recorder in recorders if not _is_alive(database, recorder)]


def _clear_stale_locks(database: Path) -> None:
    """A recorder that was killed with no call open leaves a file that nothing else would look at."""
    real = database.resolve()
    for path in real.parent.glob(f"{glob.escape(real.name)}-recorder-*"):
        # A new one may be about to be locked.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                _is_alive(database, path.name.rpartition("-")[2])


def _is_alive(database: Path, recorder: str) -> bool:
    # The name comes from the database, which may be a stranger's.
    if not recorder.isalnum():
        return False
    lock = _lock(database, recorder)
    path = Path(lock.lock_file)
    try:
        if path.exists():
            with lock.acquire(blocking=False):
                path.unlink(missing_ok=True)
    except (Timeout, OSError):
        return True
    return False


def _lock(database: Path, recorder: str) -> FileLock:
    return FileLock(f"{database.resolve()}-recorder-{recorder}", thread_local=False)
