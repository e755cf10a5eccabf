"""Opens a database, if it is wiretape's and from no later release, and manages its file."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sqlite3 import Connection
from tempfile import TemporaryDirectory

from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.recording import MB
from wiretape.core.steps import Steps
from wiretape.db.migrations import APPLICATION_ID, SCHEMA_VERSION, migrate

BUSY_TIMEOUT_SECONDS = 30
WAL_LIMIT_BYTES = 16 * MB
SQLITE_HEADER = b"SQLite format 3\0"
PAGES_PER_STEP = 500
_WAL_ATTEMPTS = 20


@contextmanager
def open_database(
    path: Path, *, create: bool = False, read_only: bool = False
) -> Iterator[sqlite3.Connection]:
    """Open a connection in autocommit mode. SQLite's errors leave the block as a WiretapeError.

    An older file is upgraded, unless it is opened `read_only`: see `in_current_format`.
    """
    try:
        with closing(_connect(path, create, read_only)) as connection:
            try:
                _prepare(connection, path, create, read_only)
            except UnicodeDecodeError as error:
                # SQLite's message quotes the damaged bytes, and Python fails to decode it.
                raise sqlite3.DatabaseError("its schema is damaged") from error
            yield connection
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            raise WiretapeError(f"{path} is not a wiretape database") from error
        raise WiretapeError(f"cannot use the database {path}: {error}") from error


@contextmanager
def in_current_format(path: Path) -> Iterator[Path]:
    """Yield the path or, if the file is older, an upgraded copy. Its own recorder may need it unchanged."""
    with TemporaryDirectory(prefix="wiretape-") as folder:
        with open_database(path, read_only=True) as source:
            if _stated_version(source) < SCHEMA_VERSION:
                path = Path(folder, path.name)
                with closing(sqlite3.connect(path)) as copy:
                    source.backup(copy)
                    _upgrade(copy, path)
        yield path


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """A write transaction. It takes the lock at once, since one that began by reading could not wait."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


@contextmanager
def snapshot(connection: sqlite3.Connection) -> Iterator[None]:
    """A read transaction: the block sees one state, whatever a recorder or a prune does meanwhile."""
    if connection.in_transaction:
        yield
        return
    connection.execute("BEGIN")
    with connection:
        yield


@contextmanager
def busy_timeout(connection: sqlite3.Connection, milliseconds: int) -> Iterator[None]:
    """Wait only this long for a lock, for work that can as well be done later."""
    usual = connection.execute("PRAGMA busy_timeout").fetchone()[0]
    connection.execute(f"PRAGMA busy_timeout = {milliseconds}")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout = {usual}")


def database_path(connection: sqlite3.Connection) -> Path:
    return Path(connection.execute("PRAGMA database_list").fetchone()["file"])


def is_wiretape(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID)


def _connect(path: Path, create: bool, read_only: bool) -> sqlite3.Connection:
    try:
        if path.is_dir():
            raise WiretapeError(f"{path} is a folder, not a wiretape database")
        if not path.exists():
            if not create:
                raise OptionError(
                    f"there is no database at {path}: record one, or name one with ", Option("db")
                )
            # Prompts and answers are private. SQLite gives its WAL the same mode.
            path.touch(mode=0o600)
    except OSError as error:
        raise WiretapeError(f"cannot create the database {path}: {error.strerror}") from error
    uri = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}"
    # Replay opens a database in one thread and then reads it in another.
    return sqlite3.connect(
        uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )


def _prepare(connection: sqlite3.Connection, path: Path, create: bool, read_only: bool) -> None:
    if _version(connection, path, create) < SCHEMA_VERSION and not read_only:
        _upgrade(connection, path)
    connection.row_factory = sqlite3.Row
    connection.execute("PRAGMA foreign_keys = ON")
    # With a WAL this can lose the last commits to a power cut, but cannot corrupt the file.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}")
    # On every connection, or pruned text could linger where an earlier write had moved it from.
    connection.execute("PRAGMA secure_delete = ON")


def _version(connection: sqlite3.Connection, path: Path, create: bool) -> int:
    with snapshot(connection):
        blank = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0
        if not (is_wiretape(connection) or (create and blank)):
            raise WiretapeError(f"{path} is not a wiretape database")
        version = _stated_version(connection)
        # Anyone's sqlite-utils may have added migrations of their own, under another set's name.
        applied = 0 if blank else connection.execute(_COUNT_MIGRATIONS).fetchone()[0]
    if max(version, applied) > SCHEMA_VERSION:
        raise WiretapeError(f"{path} is from a newer version of wiretape: upgrade wiretape to open it")
    return version


_COUNT_MIGRATIONS = "SELECT count(*) FROM _sqlite_migrations WHERE migration_set = 'wiretape'"


def _upgrade(connection: sqlite3.Connection, path: Path) -> None:
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this lock, and recorders that start together all want it.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    with transaction(connection):
        # Read again under the lock: another process may have upgraded the file, and begun to record.
        if 0 < _stated_version(connection) < SCHEMA_VERSION and _is_being_recorded_into(path):
            raise WiretapeError(
                f"an older wiretape is recording into {path}, and would lose calls if the file were upgraded:"
                " stop that recorder first"
            )
        migrate(connection)


def _stated_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _is_being_recorded_into(path: Path) -> bool:
    # Imported here because filelock is slow to load, and most commands have nothing to upgrade.
    from wiretape.db.leases import has_live_recorder

    return has_live_recorder(path)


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
