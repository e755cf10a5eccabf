"""What failed calls have in common. These read each failure, so callers bound how many there are."""

from dataclasses import replace
from datetime import datetime
from sqlite3 import Connection, Row

from wiretape.db.reports.filters import CAUSE, Filters, wording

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


def causes(connection: Connection, failures: Filters, limit: int) -> list[Row]:
    """The commonest causes, each with the text of its latest call, and with how many causes there are."""
    where, values = failures.where()
    return connection.execute(
        f"""
        WITH texts AS (
            SELECT outcome, status, {CAUSE} AS text, count(*) AS calls,
                   min(started_at) AS first_seen, max(started_at) AS last_seen
            FROM {failures.source} WHERE {where} GROUP BY 1, 2, 3
        )
        SELECT outcome, status, substr(max(last_seen || text), length(last_seen) + 1) AS text,
               sum(calls) AS calls, min(first_seen) AS first_seen, max(last_seen) AS last_seen,
               count(*) OVER () AS causes
        FROM texts GROUP BY outcome, status, {wording("texts.text")}
        ORDER BY sum(calls) DESC, max(last_seen) DESC LIMIT {limit:d}
        """,
        values,
    ).fetchall()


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
