"""How much room a database takes, and giving back what it no longer needs."""

import os
from pathlib import Path
from sqlite3 import Connection

from wiretape.core.steps import Steps
from wiretape.db.connection import WAL_LIMIT_BYTES, busy_timeout

PAGES_PER_STEP = 500
_WAL_ATTEMPTS = 20


def file_bytes(connection: Connection) -> int:
    return _bytes_of(connection, "page_count")


def used_bytes(connection: Connection) -> int:
    return file_bytes(connection) - _bytes_of(connection, "freelist_count")


def wal_bytes(database: Path | str) -> int:
    try:
        return os.path.getsize(f"{database}-wal")
    except OSError:
        return 0


def wal_is_overgrown(database: Path | str) -> bool:
    """Whether the WAL is far past its limit, as when readers always overlap and it is never restarted."""
    return wal_bytes(database) > 2 * WAL_LIMIT_BYTES


def shrink(connection: Connection) -> Steps[bool]:
    """Give the free pages back and empty the WAL. Returns False if a reader holds the WAL."""
    for _ in range(0, connection.execute("PRAGMA freelist_count").fetchone()[0], PAGES_PER_STEP):
        connection.executescript(f"PRAGMA incremental_vacuum({PAGES_PER_STEP})")
        yield
    for _ in range(_WAL_ATTEMPTS):
        if empty_wal(connection):
            return True
        yield
    return False


def empty_wal(connection: Connection) -> bool:
    """Checkpoint and truncate the WAL. Writers wait while this waits for readers, so it gives up quickly."""
    with busy_timeout(connection, 100):
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _bytes_of(connection: Connection, counter: str) -> int:
    query = f"SELECT {counter} * page_size FROM pragma_{counter}, pragma_page_size"
    return int(connection.execute(query).fetchone()[0])
