"""Packs the chunks of judged calls, or makes rows of them again.

A call's rows and its packed value change places within one transaction, so this can be killed anywhere, and
a reader sees one or the other. Compressing is done between transactions, while a recorder can write.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from sqlite3 import Connection, Row

from wiretape.core.recording import MB, Chunk
from wiretape.core.steps import Steps
from wiretape.db.bodies import MAX_PACKED_BYTES, pack
from wiretape.db.connection import transaction
from wiretape.db.load import load_chunks
from wiretape.db.space import file_bytes, shrink
from wiretape.db.store import add_chunks

_BYTES_PER_BATCH = 2 * MB
_BYTES_PER_ROW = 100
_CHOSEN = """SELECT id, chunk_count, byte_count FROM calls
    WHERE started_at < ? AND id NOT IN (SELECT call_id FROM _leases) AND byte_count <= ?
    AND EXISTS (SELECT 1 FROM {table} WHERE call_id = calls.id) ORDER BY started_at"""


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
    query = _CHOSEN.format(table="_packed_chunks" if undo else "chunks")
    chosen = connection.execute(query, [before or "~", MAX_PACKED_BYTES]).fetchall()
    change = _restore_rows if undo else _pack_rows
    for call_ids in _batches(chosen):
        result.calls += change(connection, dict(_readable(connection, call_ids, result)))
        yield
    # Also with nothing to pack, since an earlier run may have been killed before this step.
    yield from shrink(connection)
    result.bytes_after = file_bytes(connection)
    return result


def _batches(calls: Iterable[Row]) -> Iterator[list[int]]:
    batch, size = [], 0
    for call in calls:
        batch.append(call["id"])
        size += call["byte_count"] + _BYTES_PER_ROW * call["chunk_count"]
        if size >= _BYTES_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _readable(
    connection: Connection, call_ids: list[int], result: Compacted
) -> Iterator[tuple[int, list[Chunk]]]:
    for call_id in call_ids:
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
