"""Sets each call's `previous` and `retry_of`. Call these inside a transaction.

- Links stay within a session, and lead only to a call that is earlier, so they make no loop.
- The guard's attempts are linked by their group. Any other retry is guessed, from a call that had failed.
- Calls can be stored in any order: one that comes late is offered to the later ones that may want it.
- Each look-up reads at most MAX_CANDIDATES rows of an index, so a session of any length links in linear time.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec

from wiretape.analysis.analyze import Analysis
from wiretape.analysis.link_keys import MAX_EARLY_US, AnswerDigest, LinkKeys
from wiretape.core.recording import Recording, to_unix_us
from wiretape.core.rules import Outcome
from wiretape.db.migrations import migration_scripts
from wiretape.providers.usage import Usage

MAX_CANDIDATES = 64
RETRY_WITHIN_US = 600_000_000

_EARLIER = "session = :session AND (started_us, call_id) < (:started_us, :call_id)"
_LATER = "session = :session AND (started_us, call_id) > (:started_us, :call_id)"
_LATEST = f"ORDER BY started_us DESC, call_id DESC LIMIT {MAX_CANDIDATES}"
_NEXT = f"ORDER BY started_us, call_id LIMIT {MAX_CANDIDATES}"
_BY_NAME = f"SELECT call_id FROM _links WHERE name = :refers AND {_EARLIER} {_LATEST}"
# Conversations can be alike so far. Each then goes on from an answer that no other has taken.
_BY_JOINT = f"""SELECT call_id FROM (SELECT * FROM _links INDEXED BY _links_by_answer WHERE {{}})
    WHERE {_EARLIER} ORDER BY instructions != :instructions, ended_us > :started_us + {MAX_EARLY_US},
        EXISTS (SELECT 1 FROM calls WHERE previous = call_id AND id != :call_id),
        started_us DESC, call_id DESC LIMIT 1"""
_ANSWER = "session = :session AND answer = :answer"
_BY_HISTORY = _BY_JOINT.format(f"{_ANSWER} AND lead = :lead AND history = :history AND {_EARLIER} {_LATEST}")
_BY_LEAD = _BY_JOINT.format(f"{_ANSWER} AND lead = :lead LIMIT {MAX_CANDIDATES}")
_BY_ANSWER = _BY_JOINT.format(f"{_ANSWER} LIMIT {MAX_CANDIDATES}")
_RETRIED = f"""SELECT call_id, (SELECT previous FROM calls WHERE id = call_id)
    FROM (SELECT * FROM _links WHERE request = :request AND {_EARLIER} {_LATEST})
    WHERE gave_up AND :started_us - ended_us BETWEEN -early_us AND {RETRY_WITHIN_US}
        AND NOT EXISTS (SELECT 1 FROM calls WHERE retry_of = call_id AND id != :call_id)
    ORDER BY ended_us DESC LIMIT 1"""
_ATTEMPT = "FROM _links WHERE session = :session AND attempt_group = :attempt_group AND attempt = :attempt"
_ATTEMPT_BEFORE = f"""SELECT call_id, (SELECT previous FROM calls WHERE id = call_id)
    {_ATTEMPT} - 1 AND {_EARLIER} {_LATEST}"""
_ATTEMPT_AFTER = f"SELECT * {_ATTEMPT} + 1 {_NEXT}"
_AWAITING = f"SELECT * FROM _links WHERE awaits = :offered AND {_LATER} {_NEXT}"
_SENT_AGAIN = f"SELECT * FROM _links WHERE request = :request AND {_LATER} {_NEXT}"
#: The figures of a call that only fetches a background response again.
REFETCHED: dict[str, Any] = {"side_call": True, "cost_usd": None, **dict.fromkeys(asdict(Usage()))}
_COUNT_ONCE = f"""UPDATE calls SET {", ".join(f"{name} = :{name}" for name in REFETCHED)}
    WHERE NOT side_call AND id IN (
        SELECT call_id FROM _links WHERE background = :background ORDER BY call_id LIMIT -1 OFFSET 1
    )"""
_decode_keys = msgspec.json.Decoder(LinkKeys).decode


class Links(NamedTuple):
    previous: int | None
    retry_of: int | None


class _CallPlace(NamedTuple):
    call_id: int
    session: int
    started_us: int


def link_call(connection: Connection, call_id: int, analysis: Analysis) -> None:
    """Link a stored call that has ended, or link it anew."""
    session, started_at = connection.execute(
        "SELECT sessions.id, calls.started_at FROM calls JOIN sessions ON name = session WHERE calls.id = ?",
        [call_id],
    ).fetchone()
    _add(connection, _CallPlace(call_id, session, to_unix_us(datetime.fromisoformat(started_at))), analysis)
    if analysis.link_keys and analysis.link_keys.background:
        connection.execute(_COUNT_ONCE, REFETCHED | {"background": analysis.link_keys.background})


def stored_keys(connection: Connection, call_id: int) -> LinkKeys | None:
    row = connection.execute("SELECT keys FROM _links WHERE call_id = ?", [call_id]).fetchone()
    return _decode_keys(row[0]) if row else None


def link_in_memory(calls: Iterable[tuple[int, Recording, Analysis]]) -> dict[int, Links]:
    """Compute the links that these calls would get in a database of their own, under these ids."""
    sessions: dict[str, int] = {}
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        connection.executescript("\n".join(migration_scripts().values()))
        # It hides the real table, whose other columns play no part.
        connection.executescript(
            "CREATE TEMP TABLE calls (id INTEGER PRIMARY KEY, previous INTEGER, retry_of INTEGER);"
            "CREATE INDEX temp.by_previous ON calls (previous);"
            "CREATE INDEX temp.by_retry_of ON calls (retry_of);"
        )
        for call_id, recording, analysis in calls:
            session = sessions.setdefault(recording.session, len(sessions))
            connection.execute("INSERT INTO calls (id) VALUES (?)", [call_id])
            _add(connection, _CallPlace(call_id, session, recording.started_us), analysis)
        return {row[0]: Links(*row[1:]) for row in connection.execute("SELECT * FROM calls")}


def _add(connection: Connection, place: _CallPlace, analysis: Analysis) -> None:
    if (keys := analysis.link_keys) is None:
        return
    offers = keys.offers
    failed = bool(analysis.failed) or analysis.outcome is Outcome.CLIENT_ABORTED
    row = place._asdict() | {
        "ended_us": place.started_us + round((analysis.duration_ms or 0) * 1000),
        "early_us": keys.early_us,
        # An attempt that the guard sent again has its retry, and no other call is taken for that.
        "gave_up": failed and not keys.is_retried,
        "attempt_group": keys.attempt_group,
        "attempt": keys.attempt,
        "keys": msgspec.json.encode(keys).decode(),
        "request": keys.request,
        "instructions": keys.instructions,
        "answer": offers and offers.answer,
        "lead": offers and offers.lead,
        "history": offers and offers.history,
        "name": keys.name,
        "background": keys.background,
        "awaits": _link(connection, place, keys),
    }
    connection.execute(f"REPLACE INTO _links ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    waiting: list[sqlite3.Row] = []
    for offered in filter(None, (row["answer"], row["name"])):
        waiting += connection.execute(_AWAITING, row | {"offered": offered})
    if row["gave_up"]:
        waiting += connection.execute(_SENT_AGAIN, row)
    elif keys.is_retried:
        waiting += connection.execute(_ATTEMPT_AFTER, row)
    for later in waiting:
        awaits = _link(connection, _CallPlace(*later[:3]), _decode_keys(later["keys"]))
        connection.execute("UPDATE _links SET awaits = ? WHERE call_id = ?", [awaits, later["call_id"]])


def _link(connection: Connection, place: _CallPlace, keys: LinkKeys) -> int | None:
    """Set a call's links. Returns the digest of the earlier call that it still waits for, if any."""
    values = place._asdict() | {"request": keys.request, "instructions": keys.instructions}
    previous, awaits = _find_previous(connection, keys, values)
    values |= {"attempt_group": keys.attempt_group, "attempt": keys.attempt}
    retried = _ATTEMPT_BEFORE if keys.attempt > 1 else _RETRIED
    retry_of, continued = connection.execute(retried, values).fetchone() or (None, None)
    if keys.in_thread and retry_of != previous:
        # The thread has moved on since that failure, so the same words are a new question.
        retry_of = None
    if retry_of and (continued or keys.in_thread or not awaits):
        # A retry goes on from where the failed call did.
        previous = continued
    connection.execute(
        "UPDATE calls SET previous = :previous, retry_of = :retry_of"
        " WHERE id = :call_id AND (previous IS NOT :previous OR retry_of IS NOT :retry_of)",
        {"previous": previous, "retry_of": retry_of, "call_id": place.call_id},
    )
    return awaits


def _find_previous(
    connection: Connection, keys: LinkKeys, values: dict[str, Any]
) -> tuple[int | None, int | None]:
    """Find the best earlier call so far, and the digest that a better one would have."""
    if keys.refers:
        found = _first(connection, _BY_NAME, values | {"refers": keys.refers})
        # In a thread, a turn between the two may yet be stored.
        if found and not keys.in_thread:
            return found, None
        return found, keys.refers
    if keys.seeks is None:
        return None, None
    found, awaits = _find_answer(connection, keys.seeks, values)
    if not found and keys.seeks_before_prefill:
        return _find_answer(connection, keys.seeks_before_prefill, values)
    return found, awaits


def _find_answer(
    connection: Connection, digest: AnswerDigest, values: dict[str, Any]
) -> tuple[int | None, int | None]:
    values = values | msgspec.structs.asdict(digest)
    if found := _first(connection, _BY_HISTORY, values):
        return found, None
    # The client has shortened or rewritten its history.
    found = _first(connection, _BY_LEAD, values)
    if not found and digest.telling:
        found = _first(connection, _BY_ANSWER, values)
    return found, digest.answer


def _first(connection: Connection, query: str, values: dict[str, Any]) -> int | None:
    row = connection.execute(query, values).fetchone()
    return row[0] if row else None
