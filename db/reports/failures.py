"""Groups failed calls by cause, progress and retry. These read each failure, so callers bound how many."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import starmap
from sqlite3 import Connection, Row

from wiretape.db.reports.filters import CAUSE, NORMALIZE_CAUSE, Filters

#: The lowest number of events in each step of `progress`.
EVENT_STEPS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)
_LABELLED_ID = re.compile(
    r"\b((?:request|trace|correlation|activity|ray|error)[ _-]?id\b[\"':= ]+)[\w.:=-]+", re.I
)
_WORD = re.compile(r"\w+(?:[-.,:]\w+)*")
_ID = re.compile(
    r"""
    ^\d                                                  # A quantity, time or address.
    | ^(?:req|msg|resp|rs|fc|call|toolu|item|event|sess|chatcmpl|cmpl)[_-].*[\dA-Z]
    | (?<![^\W_]) (?=[a-fA-F]*\d) (?=\d*[a-fA-F]) [0-9a-fA-F]{8,} (?![^\W_])   # Hex, but no date.
    | -[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}
    | (?<![^\W_]) (?=[a-zA-Z]*\d) [a-zA-Z0-9]{16,}
    """,
    re.VERBOSE,
)
# An index, as in messages.12.content, or a port.
_INDEX = re.compile(r"(?<=[a-zA-Z])[.:]\d+\b")


@lru_cache(maxsize=10_000)
def normalize_cause(text: str) -> str:
    """Replace ids and quantities with "#". Digits in a name, such as gpt-4o-2024-08-06, stay."""
    return _WORD.sub(_normalize_word, _LABELLED_ID.sub(r"\1#", text))


def _normalize_word(found: re.Match[str]) -> str:
    word = found[0]
    if word.isalpha():
        return word
    return "#" if _ID.search(word) else _INDEX.sub("#", word)


def add_functions(connection: Connection) -> None:
    connection.create_function(NORMALIZE_CAUSE, 1, normalize_cause, deterministic=True)


def latest_failures(connection: Connection, filters: Filters, limit: int) -> Filters:
    """Narrow the filters to failures and, if there are more than `limit`, to the latest."""
    filters = replace(filters, failed=True)
    where, values = filters.where()
    rows = connection.execute(
        f"SELECT started_at FROM {filters.source} WHERE {where}"
        f" ORDER BY started_at DESC LIMIT 2 OFFSET {limit - 1:d}",
        values,
    ).fetchall()
    if len(rows) < 2:
        return filters
    return replace(filters, since=datetime.fromisoformat(rows[0][0]))


@dataclass
class Cause:
    outcome: str
    status: int | None
    #: That of its latest call.
    text: str
    calls: int
    first_seen: str
    last_seen: str


def causes(connection: Connection, failures: Filters) -> list[Cause]:
    """Group failures whose texts differ only in ids and quantities. The commonest cause comes first."""
    where, values = failures.where()
    rows = connection.execute(
        f"SELECT outcome, status, {CAUSE}, count(*), min(started_at), max(started_at)"
        f" FROM {failures.source} WHERE {where} GROUP BY 1, 2, 3 ORDER BY 6 DESC",
        values,
    )
    found: dict[tuple[str, int | None, str], Cause] = {}
    for text in starmap(Cause, rows):
        cause = found.setdefault((text.outcome, text.status, normalize_cause(text.text)), text)
        if cause is not text:
            cause.calls += text.calls
            cause.first_seen = min(cause.first_seen, text.first_seen)
    return sorted(found.values(), key=lambda cause: -cause.calls)


def progress(connection: Connection, failures: Filters) -> dict[tuple[int, str], int]:
    """Count the broken answers, by the step of EVENT_STEPS that they reached and by outcome."""
    where, values = replace(failures, broken=True).where()
    steps = " ".join(f"WHEN event_count >= {step} THEN {step}" for step in reversed(EVENT_STEPS))
    query = f"SELECT CASE {steps} END, outcome, count(*) FROM {failures.source} WHERE {where} GROUP BY 1, 2"
    return {(step, outcome): calls for step, outcome, calls in connection.execute(query, values)}


def retry_counts(connection: Connection, failures: Filters) -> list[Row]:
    """Count, by outcome, the failures that still have their request, were retried, and then worked."""
    where, values = failures.where()
    return connection.execute(
        f"""
        WITH pairs AS MATERIALIZED (
            SELECT outcome, retry_id
            FROM (SELECT id FROM {failures.source} WHERE {where}) CROSS JOIN retries ON call_id = id
        )
        SELECT pairs.outcome, count(*) AS calls, count(retry_id) AS retried,
               count(*) FILTER (WHERE failed = 0) AS recovered
        FROM pairs LEFT JOIN calls ON id = retry_id GROUP BY 1 ORDER BY 2 DESC, 1
        """,
        values,
    ).fetchall()


def retry_of(connection: Connection, call_id: int) -> Row | None:
    """Find the id and outcome of the call that sent a failed or abandoned call's request again."""
    query = """SELECT id, outcome FROM calls WHERE id = coalesce(
        (SELECT min(id) FROM calls WHERE retry_of = :id), (SELECT retry_id FROM retries WHERE call_id = :id)
    )"""
    row: Row | None = connection.execute(query, {"id": call_id}).fetchone()
    return row
