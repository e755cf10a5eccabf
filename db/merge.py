"""Adds calls from a file or from another recorder's database, each once, by uid.

Calls are read between transactions and written a small batch at a time. So the source's recorder is never
blocked, the target's only briefly, and a merge that is interrupted leaves whole calls and can be run again.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple, TypeAlias

from wiretape.analysis.analyze import Analysis
from wiretape.core.batching import batched, batched_by_weight
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MB, Mark, Recording
from wiretape.db.connection import database_path, open_database, snapshot, transaction
from wiretape.db.leases import yield_to_recorders
from wiretape.db.load import UnknownCallError, holds_uid, load_analysis, load_recording
from wiretape.db.store import add_call, delete_call

BATCH_CALLS = 100
BATCH_CHUNKS = 10_000
BATCH_BYTES = 4 * MB

JudgedCall: TypeAlias = tuple[Recording, Analysis]
#: May change a call, or refuse it with a ValueError.
Validator: TypeAlias = Callable[[Recording], Recording]


class ListedCall(NamedTuple):
    id: int
    uid: str
    #: It is neither scrubbed nor pruned.
    has_text: bool


@dataclass
class Imported:
    """Counts what became of one file's calls."""

    path: Path
    added: int = 0
    #: How many of those added had failed.
    failed: int = 0
    #: How many of those added took the place of their own scrubbed copy.
    unscrubbed: int = 0
    already_there: int = 0
    still_open: int = 0
    #: Traffic that is neither an LLM call nor a stream.
    left_out: int = 0
    #: Why each call that could not be read was not.
    damaged: list[str] = field(default_factory=list)


def list_source(path: Path) -> tuple[list[ListedCall], int]:
    """List the judged calls, oldest first, and count those that are still open."""
    with open_database(path, read_only=True) as source, snapshot(source):
        rows = source.execute(
            "SELECT id, uid, marks NOT LIKE '%scrubbed%' AND marks NOT LIKE '%pruned%' FROM calls"
            " WHERE id NOT IN (SELECT call_id FROM _leases) AND ending IS NOT NULL ORDER BY started_at, id"
        )
        calls = list(starmap(ListedCall, rows))
        return calls, source.execute("SELECT count(*) FROM calls").fetchone()[0] - len(calls)


def missing_calls(target: Connection, calls: list[ListedCall], result: Imported) -> list[int]:
    missing = [
        call.id
        for call in calls
        if not holds_uid(target, call.uid) or (call.has_text and _scrubbed_copy(target, call.uid))
    ]
    result.already_there += len(calls) - len(missing)
    return missing


def add_calls(target: Connection, calls: Iterable[JudgedCall], result: Imported, ids: list[int]) -> None:
    """Store the calls that are not there yet. `ids` gains the id of each, once it is committed."""
    for batch in batched_by_weight(calls, _share_of_batch, 1):
        added = []
        with transaction(target):
            for recording, analysis in batch:
                has_text = recording.marks.isdisjoint([Mark.SCRUBBED, Mark.PRUNED])
                if has_text and (copy := _scrubbed_copy(target, recording.uid)):
                    # It stays out of `ids`: undoing the import must not cost a call that was there.
                    delete_call(target, copy)
                    add_call(target, recording, analysis)
                    result.added += 1
                    result.unscrubbed += 1
                elif holds_uid(target, recording.uid):
                    result.already_there += 1
                    continue
                else:
                    added.append(add_call(target, recording, analysis))
                result.failed += bool(analysis.failed)
        ids += added
        result.added += len(added)
        yield_to_recorders(database_path(target))


def _scrubbed_copy(target: Connection, uid: str) -> int | None:
    row = target.execute("SELECT id FROM calls WHERE uid = ? AND marks LIKE '%scrubbed%'", [uid]).fetchone()
    return row[0] if row else None


def delete_calls(target: Connection, ids: list[int]) -> None:
    for batch in batched(ids, BATCH_CALLS):
        with transaction(target):
            for call_id in batch:
                delete_call(target, call_id)
        yield_to_recorders(database_path(target))


def source_calls(
    path: Path, call_ids: Iterable[int], result: Imported, validate: Validator
) -> Iterator[JudgedCall]:
    with open_database(path, read_only=True) as source:
        for call_id in call_ids:
            try:
                with snapshot(source):
                    if not source.execute("SELECT 1 FROM calls WHERE id = ?", [call_id]).fetchone():
                        continue  # pruned meanwhile
                    recording, analysis = load_recording(source, call_id), load_analysis(source, call_id)
                yield _check_complete(validate(recording), analysis), analysis
            except UnknownCallError:
                result.damaged.append(f"call {call_id}: its request is missing")
            # One bad page should not cost the calls after it.
            except (sqlite3.DatabaseError, WiretapeError, ValueError, TypeError) as error:
                result.damaged.append(f"call {call_id}: {error}")


def _check_complete(recording: Recording, analysis: Analysis) -> Recording:
    """Refuse a call that lacks chunks. SQLite keeps no checksums, so damage can show as missing rows."""
    if not recording.marks and len(recording.chunks) < analysis.chunk_count:
        raise ValueError(f"only {len(recording.chunks):,} of its {analysis.chunk_count:,} chunks are there")
    return recording


def _share_of_batch(call: JudgedCall) -> float:
    recording, analysis = call
    size = len(recording.request.body) + analysis.byte_count
    return max(1 / BATCH_CALLS, len(recording.chunks) / BATCH_CHUNKS, size / BATCH_BYTES)
