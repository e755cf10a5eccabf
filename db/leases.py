"""Tells a live recorder's open calls from those of one that died.

A recorder holds a lock on a small file beside the database. The system releases it the moment the process
dies, so there is no heartbeat to miss while the database is locked, and no process id to confuse between
containers.
"""

import sqlite3
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from wiretape.db.connection import impatient, transaction
from wiretape.db.load import load_recording
from wiretape.db.store import drop_bodies, set_answer, set_end, set_figures
from wiretape.streams.analysis import analyze
from wiretape.streams.recording import End, Ending
from wiretape.streams.rules import Rules


class Lease:
    """Held by a recorder for as long as it runs."""

    def __init__(self, database: Path) -> None:
        self.recorder = uuid.uuid4().hex[:12]
        self._lock = _lock(database, self.recorder)
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)


def lease_call(connection: sqlite3.Connection, call_id: int, recorder: str) -> None:
    connection.execute("INSERT INTO _leases VALUES (?, ?)", [call_id, recorder])


def leased_calls(connection: sqlite3.Connection, recorder: str) -> list[sqlite3.Row]:
    return connection.execute(
        "SELECT id, uid, ending FROM _leases CROSS JOIN calls ON id = call_id WHERE recorder = ?", [recorder]
    ).fetchall()


def judge_call(
    connection: sqlite3.Connection,
    call_id: int,
    rules: Rules,
    *,
    keep_healthy_bodies: bool = True,
    pause: Callable[[], None] | None = None,
) -> None:
    """Store the verdict on a call that has ended, and end its lease."""
    analysis = analyze(load_recording(connection, call_id), rules, pause)
    with transaction(connection):
        # Of several processes that found the same orphan, the first one judges it.
        if connection.execute("DELETE FROM _leases WHERE call_id = ?", [call_id]).rowcount:
            set_figures(connection, call_id, analysis)
            if analysis.failed or keep_healthy_bodies:
                set_answer(connection, call_id, analysis)
            else:
                drop_bodies(connection, call_id)


def stop_calls(connection: sqlite3.Connection, recorder: str) -> list[int]:
    """End a recorder's open calls as `recorder_stopped`. Returns all its calls that await a verdict."""
    with transaction(connection):
        calls = leased_calls(connection, recorder)
        for call in calls:
            if call["ending"] is None:
                set_end(connection, call["id"], End(Ending.RECORDER_STOPPED))
    return [call["id"] for call in calls]


def dead_recorders(connection: sqlite3.Connection, database: Path) -> list[str]:
    recorders = [row[0] for row in connection.execute("SELECT DISTINCT recorder FROM _leases")]
    return [recorder for recorder in recorders if not _is_alive(database, recorder)]


def recover_orphans(connection: sqlite3.Connection, database: Path, rules: Rules) -> None:
    """Judge the calls of recorders that died. If the database is busy or read-only, they wait."""
    with suppress(sqlite3.OperationalError), impatient(connection, 500):
        for recorder in dead_recorders(connection, database):
            for call_id in stop_calls(connection, recorder):
                judge_call(connection, call_id, rules)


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
