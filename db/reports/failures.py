"""What failed calls have in common. These read each failure, so callers bound how many there are."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import starmap
from sqlite3 import Connection, Row

from wiretape.db.reports.causes import wording
from wiretape.db.reports.filters import CAUSE, Filters

#: The lowest number of events in each step of `progress`.
EVENT_STEPS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)


def latest_failures(connection: Connection, filters: Filters, limit: int) -> Filters:
    """The filters, narrowed to failures and, if there are more than `limit`, to the latest."""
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
    """The commonest first."""
    where, values = failures.where()
    rows = connection.execute(
        f"SELECT outcome, status, {CAUSE}, count(*), min(started_at), max(started_at)"
        f" FROM {failures.source} WHERE {where} GROUP BY 1, 2, 3 ORDER BY 6 DESC",
        values,
    )
    found: dict[tuple[str, int | None, str], Cause] = {}
    for text in starmap(Cause, rows):
        cause = found.setdefault((text.outcome, text.status, wording(text.text)), text)
        if cause is not text:
            cause.calls += text.calls
            cause.first_seen = min(cause.first_seen, text.first_seen)
    return sorted(found.values(), key=lambda cause: -cause.calls)


def progress(connection: Connection, failures: Filters) -> dict[tuple[int, str], int]:
    """How many responses failed under a 2xx, by the step of EVENT_STEPS that they reached and by outcome."""
    where, values = replace(failures, silent=True).where()
    steps = " ".join(f"WHEN event_count >= {step} THEN {step}" for step in reversed(EVENT_STEPS))
    query = f"SELECT CASE {steps} END, outcome, count(*) FROM {failures.source} WHERE {where} GROUP BY 1, 2"
    return {(step, outcome): calls for step, outcome, calls in connection.execute(query, values)}


def retry_counts(connection: Connection, failures: Filters) -> list[Row]:
    """By outcome: the failures that still have their request, those sent again, and those that worked."""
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
    """The id and outcome of the call that sent a failed call's request again."""
    query = "SELECT id, outcome FROM calls WHERE id = (SELECT retry_id FROM retries WHERE call_id = ?)"
    row: Row | None = connection.execute(query, [call_id]).fetchone()
    return row
