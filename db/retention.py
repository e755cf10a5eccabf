"""Gives space back: deletes old calls or only their bytes, and packs the chunks of those that stay.

A call that a recorder still holds is never touched. Each call changes within one transaction, so a job can
be killed anywhere. Deleted text is gone only once the search index is merged and the WAL emptied.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from sqlite3 import Connection, Row
from typing import Literal

from msgspec import Struct

from wiretape.core.batching import batched_by_weight
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Chunk, to_timestamp, to_unix_us
from wiretape.core.steps import Steps
from wiretape.core.units import parse_duration, parse_size
from wiretape.db.bodies import MAX_PACKED_BYTES, pack
from wiretape.db.connection import PAGES_PER_STEP, database_path, file_bytes, shrink, transaction, used_bytes
from wiretape.db.leases import has_live_recorder
from wiretape.db.load import load_chunks
from wiretape.db.reports.filters import ALL_CALLS, Filters
from wiretape.db.store import add_chunks, delete_call, drop_bodies

# Each transaction stays short, so that a recorder can write in between.
_BYTES_PER_TRANSACTION = 2_000_000
# Roughly the bytes that a call takes. Only the proportions matter.
_WEIGHT = """(1000 + iif(instr(marks, 'pruned'), 0, 1000 + coalesce(
    (SELECT length(packed) FROM _packed_chunks WHERE call_id = calls.id), byte_count + 40 * chunk_count)))"""
_PACKABLE = """SELECT id, byte_count + 100 * chunk_count AS size FROM calls
    WHERE started_at < ? AND id NOT IN (SELECT call_id FROM _leases) AND byte_count <= ?
    AND EXISTS (SELECT 1 FROM {table} WHERE call_id = calls.id) ORDER BY started_at"""


class Retention(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    older_than: str | None = None
    keep_failures: str | None = None
    max_size: str | None = None
    bodies_only: bool = False
    #: The rest are for a recorder only.
    keep_bodies: Literal["all", "failed"] = "all"
    compact_after: str | None = None
    every: str = "10m"

    def __post_init__(self) -> None:
        for name in ("older_than", "keep_failures", "max_size", "compact_after", "every"):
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
    filters: Filters = ALL_CALLS,
    dry_run: bool = False,
) -> Steps[Pruned]:
    """Delete the calls that are past the limits. A step is one short transaction.

    `sessions` and `filters` narrow the limits to some calls or, without limits, prune all of those.
    """
    before = file_bytes(connection)
    chosen = _choose(connection, retention, now, sessions, filters)
    if dry_run:
        freed = sum(row["weight"] for row in chosen) * _bytes_per_weight(connection)
        return Pruned(len(chosen), _failures(chosen), before, max(before - int(freed), 0))
    calls = failed = 0
    wiped = True
    # Sizes are estimates, so one round can fall short of a size limit.
    while chosen:
        chosen = yield from _delete(connection, chosen, retention)
        wiped = yield from wipe_deleted_text(connection)
        calls += len(chosen)
        failed += _failures(chosen)
        if not retention.max_size:
            break
        chosen = _choose(connection, retention, now, sessions, filters)
    if not calls:
        wiped = yield from shrink(connection)
    return Pruned(calls, failed, before, file_bytes(connection), wiped)


def cutoff(now: datetime, age: str | None) -> str | None:
    """The timestamp before which a call is older than `age`."""
    return None if age is None else to_timestamp(to_unix_us(now - parse_duration(age)))


def _failures(rows: list[Row]) -> int:
    return sum(row["failed"] == 1 for row in rows)


def _choose(
    connection: Connection, retention: Retention, now: datetime, sessions: tuple[str, ...], filters: Filters
) -> list[Row]:
    where, values = filters.where()
    conditions = ["id NOT IN (SELECT call_id FROM _leases)", where]
    if sessions:
        conditions.append("session IN (SELECT value FROM json_each(:sessions))")
        values["sessions"] = json.dumps(sessions)
    if retention.keep_failures:
        conditions.append("(failed IS NOT 1 OR started_at < :kept)")
        values["kept"] = cutoff(now, retention.keep_failures)
    if retention.bodies_only:
        conditions.append("NOT instr(marks, 'pruned')")
    old = cutoff(now, retention.older_than) or ""
    excess = 0.0
    if retention.max_size and (over := used_bytes(connection) - parse_size(retention.max_size)) > 0:
        excess = over / _bytes_per_weight(connection)
    chosen = []
    rows = connection.execute(
        f"SELECT id, failed, started_at < :old AS expired, {_WEIGHT} AS weight FROM calls"
        f" WHERE {' AND '.join(conditions)} ORDER BY started_at",
        values | {"old": old},
    )
    for row in rows:
        if retention.has_limits and not row["expired"] and excess <= 0:
            break
        chosen.append(row)
        excess -= row["weight"]
    rows.close()
    return chosen


def _delete(connection: Connection, chosen: list[Row], retention: Retention) -> Steps[list[Row]]:
    """Delete calls, and return those that went: fewer if a size limit is met sooner than was estimated."""
    remove = drop_bodies if retention.bodies_only else delete_call
    max_bytes = parse_size(retention.max_size) if retention.max_size else -1
    done = 0
    while done < len(chosen):
        weight = 0
        with transaction(connection):
            while done < len(chosen) and weight < _BYTES_PER_TRANSACTION:
                row = chosen[done]
                if not row["expired"] and used_bytes(connection) <= max_bytes:
                    return chosen[:done]
                remove(connection, row["id"])
                weight += row["weight"] + 5000
                done += 1
        yield
    return chosen


def wipe_deleted_text(connection: Connection) -> Steps[bool]:
    """Clear deleted text from the search index, free pages and WAL. False if a reader holds the WAL."""
    # The search index keeps a deleted row's words until its segments are merged. A negative count asks
    # for all of them to be, and SQLite counts two changes or more while there was work to do.
    pages = -PAGES_PER_STEP
    while True:
        changes = connection.total_changes
        with transaction(connection):
            connection.execute("INSERT INTO answers_fts (answers_fts, rank) VALUES ('merge', ?)", [pages])
        if connection.total_changes - changes < 2:
            return (yield from shrink(connection))
        pages = PAGES_PER_STEP
        yield


def wipe_file(connection: Connection) -> Steps[bool]:
    """Do as `wipe_deleted_text` does and, unless a recorder would have to wait, also rebuild the file.

    SQLite zeroes what it deletes, but a row that it once moved can have left a copy between other rows.
    """
    yield from wipe_deleted_text(connection)
    if not has_live_recorder(database_path(connection)):
        connection.execute("VACUUM")
    return (yield from shrink(connection))


def _bytes_per_weight(connection: Connection) -> float:
    total: float = connection.execute(f"SELECT total({_WEIGHT}) FROM calls").fetchone()[0]
    return used_bytes(connection) / max(total, 1)


@dataclass
class Compacted:
    bytes_before: int
    bytes_after: int = 0
    calls: int = 0
    #: The ids of the calls that could not be read, and were left as they were.
    damaged: list[int] = field(default_factory=list)


def compact(connection: Connection, before: str | None, *, undo: bool = False) -> Steps[Compacted]:
    """Pack, or with `undo` unpack, the calls that started before a timestamp. A step is one transaction."""
    result = Compacted(file_bytes(connection))
    query = _PACKABLE.format(table="_packed_chunks" if undo else "chunks")
    chosen = connection.execute(query, [before or "~", MAX_PACKED_BYTES]).fetchall()
    change = _restore_rows if undo else _pack_rows
    for batch in batched_by_weight(chosen, lambda call: call["size"], _BYTES_PER_TRANSACTION):
        result.calls += change(connection, dict(_readable(connection, batch, result)))
        yield
    # Also with nothing to pack, since an earlier run may have been killed before this step.
    yield from shrink(connection)
    result.bytes_after = file_bytes(connection)
    return result


def _readable(
    connection: Connection, calls: list[Row], result: Compacted
) -> Iterator[tuple[int, list[Chunk]]]:
    for call_id, _ in calls:
        try:
            if chunks := load_chunks(connection, call_id):
                yield call_id, chunks
        except ValueError:
            result.damaged.append(call_id)


def _pack_rows(connection: Connection, calls: dict[int, list[Chunk]]) -> int:
    packed = {call_id: pack(chunks) for call_id, chunks in calls.items()}
    done = 0
    with transaction(connection):
        for call_id, chunks in calls.items():
            # There are no rows if the call was pruned meanwhile, and its bytes must not come back.
            if connection.execute(
                "DELETE FROM chunks WHERE call_id = ? AND seq < ?", [call_id, len(chunks)]
            ).rowcount:
                values = [call_id, chunks[-1].at_us, packed[call_id]]
                connection.execute("REPLACE INTO _packed_chunks VALUES (?, ?, ?)", values)
                done += 1
    return done


def _restore_rows(connection: Connection, calls: dict[int, list[Chunk]]) -> int:
    done = 0
    with transaction(connection):
        for call_id, chunks in calls.items():
            if connection.execute("DELETE FROM _packed_chunks WHERE call_id = ?", [call_id]).rowcount:
                add_chunks(connection, [(call_id, 0, chunks)])
                done += 1
    return done
