"""Deletes old calls, or only their bytes, and gives the space back.

A call that a recorder still holds is never touched. Calls go oldest first, each within one transaction, so
a prune can stop anywhere. Deleted text is gone only once the search index is merged and the WAL emptied.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection, Row
from typing import Any, Literal

from msgspec import Struct

from wiretape.db.connection import impatient, transaction
from wiretape.db.store import delete_call, drop_bodies
from wiretape.streams.errors import WiretapeError
from wiretape.streams.recording import to_timestamp, to_unix_us
from wiretape.streams.units import parse_duration, parse_size

# Each transaction stays short, so that a recorder can write in between.
_WEIGHT_PER_TRANSACTION = 2_000_000
_PAGES_PER_STEP = 500
# Roughly the bytes that a call takes. Only the proportions matter.
_WEIGHT = "(iif(instr(marks, 'pruned'), 0, byte_count + 40 * chunk_count + 1000) + 1000)"


class Retention(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    older_than: str | None = None
    keep_failures: str | None = None
    max_size: str | None = None
    bodies_only: bool = False
    #: The rest are for a recorder only.
    keep_bodies: Literal["all", "failed"] = "all"
    every: str = "10m"

    def __post_init__(self) -> None:
        for name in ("older_than", "keep_failures", "max_size", "every"):
            parse = parse_size if name == "max_size" else parse_duration
            try:
                if (value := getattr(self, name)) is not None:
                    parse(value)
            except WiretapeError as error:
                raise ValueError(f"{name}: {error}") from None

    @property
    def has_limits(self) -> bool:
        return bool(self.older_than or self.max_size)


@dataclass(frozen=True)
class Pruned:
    calls: int
    failed: int
    bytes_before: int
    #: In a dry run, an estimate.
    bytes_after: int
    #: False if a reader kept the WAL from being emptied, so that pruned text may still be in it.
    wiped: bool = True


def prune(
    connection: Connection,
    retention: Retention,
    now: datetime,
    *,
    sessions: tuple[str, ...] = (),
    dry_run: bool = False,
    pause: Callable[[], None],
) -> Pruned:
    """`sessions` narrows the limits to those sessions or, if there are no limits, prunes them whole."""
    before = _size(connection, "page_count")
    doomed = _choose(connection, retention, now, sessions)
    if dry_run:
        freed = sum(row["weight"] for row in doomed) * _bytes_per_weight(connection)
        return Pruned(len(doomed), _failures(doomed), before, max(before - int(freed), 0))
    calls = failed = 0
    wiped = True
    # Sizes are estimates, so one round can fall short of a size limit.
    while doomed:
        doomed = _delete(connection, doomed, retention, pause)
        wiped = _reclaim(connection, pause)
        calls += len(doomed)
        failed += _failures(doomed)
        if not retention.max_size:
            break
        doomed = _choose(connection, retention, now, sessions)
    if not calls:
        wiped = _shrink(connection, pause)
    return Pruned(calls, failed, before, _size(connection, "page_count"), wiped)


def _failures(rows: list[Row]) -> int:
    return sum(row["failed"] == 1 for row in rows)


def _choose(
    connection: Connection, retention: Retention, now: datetime, sessions: tuple[str, ...]
) -> list[Row]:
    def cutoff(age: str | None) -> str | None:
        return age and to_timestamp(to_unix_us(now - parse_duration(age)))

    conditions = ["id NOT IN (SELECT call_id FROM _leases)"]
    values: list[Any] = []
    if sessions:
        conditions.append(f"session IN ({', '.join('?' * len(sessions))})")
        values += sessions
    if retention.keep_failures:
        conditions.append("(failed IS NOT 1 OR started_at < ?)")
        values.append(cutoff(retention.keep_failures))
    if retention.bodies_only:
        conditions.append("NOT instr(marks, 'pruned')")
    old = cutoff(retention.older_than) or ""
    excess = 0.0
    if retention.max_size and (over := _used_bytes(connection) - parse_size(retention.max_size)) > 0:
        excess = over / _bytes_per_weight(connection)
    doomed = []
    rows = connection.execute(
        f"SELECT id, failed, started_at < ? AS expired, {_WEIGHT} AS weight FROM calls"
        f" WHERE {' AND '.join(conditions)} ORDER BY started_at",
        [old, *values],
    )
    for row in rows:
        if retention.has_limits and not row["expired"] and excess <= 0:
            break
        doomed.append(row)
        excess -= row["weight"]
    rows.close()
    return doomed


def _delete(
    connection: Connection, doomed: list[Row], retention: Retention, pause: Callable[[], None]
) -> list[Row]:
    """Returns those that went, which are fewer if a size limit is met sooner than was estimated."""
    remove = drop_bodies if retention.bodies_only else delete_call
    max_bytes = parse_size(retention.max_size) if retention.max_size else -1
    done = 0
    while done < len(doomed):
        weight = 0
        with transaction(connection):
            while done < len(doomed) and weight < _WEIGHT_PER_TRANSACTION:
                row = doomed[done]
                if not row["expired"] and _used_bytes(connection) <= max_bytes:
                    return doomed[:done]
                remove(connection, row["id"])
                weight += row["weight"] + 5000
                done += 1
        pause()
    return doomed


def _reclaim(connection: Connection, pause: Callable[[], None]) -> bool:
    # The search index keeps a deleted row's words until its segments are merged. A negative count asks
    # for all of them to be, and SQLite counts two changes or more while there was work to do.
    pages = -_PAGES_PER_STEP
    while True:
        changes = connection.total_changes
        with transaction(connection):
            connection.execute("INSERT INTO answers_fts (answers_fts, rank) VALUES ('merge', ?)", [pages])
        if connection.total_changes - changes < 2:
            return _shrink(connection, pause)
        pages = _PAGES_PER_STEP
        pause()


def _shrink(connection: Connection, pause: Callable[[], None]) -> bool:
    for _ in range(0, connection.execute("PRAGMA freelist_count").fetchone()[0], _PAGES_PER_STEP):
        connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
        pause()
    for _ in range(20):
        if empty_wal(connection):
            return True
        pause()
    return False


def empty_wal(connection: Connection) -> bool:
    """Writers wait while this waits for readers, so it gives up quickly."""
    with impatient(connection, 100):
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _size(connection: Connection, counter: str) -> int:
    query = f"SELECT {counter} * page_size FROM pragma_{counter}, pragma_page_size"
    return int(connection.execute(query).fetchone()[0])


def _used_bytes(connection: Connection) -> int:
    return _size(connection, "page_count") - _size(connection, "freelist_count")


def _bytes_per_weight(connection: Connection) -> float:
    total: float = connection.execute(f"SELECT total({_WEIGHT}) FROM calls").fetchone()[0]
    return _used_bytes(connection) / max(total, 1)
