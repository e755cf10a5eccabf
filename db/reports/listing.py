"""Lists calls and sessions: as the plain objects that `--json` prints, and a page at a time."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from sqlite3 import Connection, Row
from typing import Any, TypeAlias

import msgspec

from wiretape.analysis.analyze import analyze
from wiretape.core.jsontext import storable
from wiretape.core.recording import Request
from wiretape.core.rules import Outcome, Rules
from wiretape.db.connection import snapshot
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.filters import MODEL, Filters
from wiretape.db.reports.totals import is_summed, totals
from wiretape.providers.requests import request_json

#: A row of `calls`, with JSON columns parsed and flags as booleans.
CallRow: TypeAlias = dict[str, Any]
_SUMMARY = f"""*, {MODEL} AS model,
    (SELECT substr(prompt, 1, 200) FROM answers WHERE call_id = calls.id) AS prompt"""
_ENDED = "julianday(started_at) + coalesce(duration_ms, 0) / 86400000.0"
#: No index has a call's end, so the last to end are sought among those that started within this of the last.
LONGEST_CALL = timedelta(days=1)
#: A search reads each open call from its first byte, so it takes only the latest.
MAX_OPEN_CALLS = 200


def list_calls(connection: Connection, filters: Filters, limit: int = 0) -> Iterator[CallRow]:
    """The latest `limit` calls, or all if it is 0, oldest first."""
    where, values = filters.where()
    if limit:
        latest = f"SELECT id FROM calls WHERE {where} ORDER BY started_at DESC, id DESC LIMIT {limit:d}"
        where = f"id IN ({latest})"
    for row in connection.execute(f"SELECT * FROM calls WHERE {where} ORDER BY started_at, id", values):
        yield _call_row(connection, row)


def count_calls(connection: Connection, filters: Filters) -> int:
    where, values = filters.where()
    return int(connection.execute(f"SELECT count(*) FROM calls WHERE {where}", values).fetchone()[0])


def get_call(connection: Connection, call_id: int) -> CallRow:
    return _call_row(connection, connection.execute("SELECT * FROM calls WHERE id = ?", [call_id]).fetchone())


def call_details(connection: Connection, call_id: int) -> dict[str, Any]:
    """Load the request, text and chunk times that `--full` adds to a call."""
    recording = load_recording(connection, call_id)
    analysis = load_analysis(connection, call_id)
    if analysis.outcome is Outcome.IN_PROGRESS:
        analysis = analyze(recording, Rules())
    return {
        "request": _request_value(recording.request),
        "prompt": analysis.prompt,
        "text": analysis.text,
        "reasoning": analysis.reasoning,
        "tool_calls": [msgspec.structs.asdict(call) for call in analysis.tool_calls],
        "chunks": [
            {"at_ms": None if chunk.at_us is None else chunk.at_us / 1000, "size": len(chunk.data)}
            for chunk in recording.chunks
        ],
    }


def list_sessions(connection: Connection) -> list[dict[str, Any]]:
    """Every session with its totals, oldest first."""
    rows = connection.execute(
        """
        SELECT name, sessions.started_at, max(calls.started_at) AS last_call_at, count(*) AS calls,
               count(*) FILTER (WHERE failed) AS failed, sum(replayed) AS replayed_calls,
               sum(input_tokens) FILTER (WHERE NOT replayed) AS input_tokens,
               sum(output_tokens) FILTER (WHERE NOT replayed) AS output_tokens,
               sum(calls - replayed - known_usage) AS calls_without_usage,
               sum(cost_usd) FILTER (WHERE NOT replayed) AS cost_usd,
               sum(calls - replayed - known_cost_usd) AS calls_without_cost
        FROM sessions JOIN _figures AS calls ON session = name
        GROUP BY name ORDER BY sessions.started_at, sessions.id
        """
    )
    return [dict(row) for row in rows]


def _call_row(connection: Connection, row: Row) -> CallRow:
    call = dict(row)
    call["warnings"], call["marks"] = json.loads(call["warnings"]), json.loads(call["marks"])
    call["tags"] = json.loads(call["tags"])
    call["streamed"], call["side_call"] = bool(call["streamed"]), bool(call["side_call"])
    if call["failed"] is not None:
        call["failed"] = bool(call["failed"])
    if call["outcome"] == Outcome.IN_PROGRESS:
        call["chunk_count"], call["byte_count"], call["first_byte_ms"] = connection.execute(
            "SELECT count(*), coalesce(sum(length(data)), 0), min(at_us) / 1000.0"
            " FROM chunks WHERE call_id = ?",
            [call["id"]],
        ).fetchone()
    return call


def _request_value(request: Request) -> Any:
    """The request's body: its JSON value, or else its text, or None if it is empty."""
    if (value := request_json(request)) is not None:
        return value
    return storable(request.body.decode(errors="replace")) or None


class Follower:
    """Polls for the calls that have got their verdict since the last poll."""

    def __init__(self, connection: Connection, filters: Filters) -> None:
        self._connection = connection
        self._filters = filters
        self._last_id, self._open_ids = self._position()

    def newly_judged(self) -> list[CallRow]:
        where, values = self._filters.where()
        with snapshot(self._connection):
            rows = self._connection.execute(
                "SELECT * FROM calls WHERE id IN"
                " (SELECT id FROM calls WHERE id > :last_id UNION SELECT value FROM json_each(:open_ids))"
                f" AND outcome != 'in_progress' AND {where} ORDER BY id",
                values | {"last_id": self._last_id, "open_ids": self._open_ids},
            ).fetchall()
            self._last_id, self._open_ids = self._position()
        return [_call_row(self._connection, row) for row in rows]

    def _position(self) -> tuple[int, str]:
        last_id, open_ids = self._connection.execute(
            "SELECT (SELECT coalesce(max(id), 0) FROM calls), json_group_array(call_id) FROM _leases"
        ).fetchone()
        return last_id, open_ids


def page_of_calls(
    connection: Connection,
    filters: Filters,
    limit: int,
    *,
    after: int | None = None,
    newest_first: bool = True,
) -> list[Row]:
    """The calls that follow the one with the id `after`, or the first ones."""
    where, values = filters.where()
    direction, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
    order = f"ORDER BY started_at {direction}, id {direction}"
    if after is not None:
        where += f" AND (started_at, id) {beyond} (SELECT started_at, id FROM calls WHERE id = {after:d})"
    ids = f"SELECT id FROM {filters.source} WHERE {where} {order} LIMIT {limit:d}"
    return connection.execute(f"SELECT {_SUMMARY} FROM calls WHERE id IN ({ids}) {order}", values).fetchall()


def last_to_end(connection: Connection, filters: Filters, limit: int) -> list[Row]:
    """The calls that ended last, latest first, each with its `ended_at`."""
    if not (last_to_start := page_of_calls(connection, filters, limit)):
        return []
    since = datetime.fromisoformat(last_to_start[-1]["started_at"]) - LONGEST_CALL
    where, values = replace(filters, since=max(since, filters.since or since)).where()
    order = f"ORDER BY {_ENDED} DESC, id DESC"
    ids = f"SELECT id FROM {filters.source} WHERE {where} {order} LIMIT {limit:d}"
    ended_at = f"strftime('%Y-%m-%dT%H:%M:%fZ', {_ENDED}) AS ended_at"
    query = f"SELECT {_SUMMARY}, {ended_at} FROM calls WHERE id IN ({ids}) {order}"
    return connection.execute(query, values).fetchall()


def count_up_to(connection: Connection, filters: Filters, limit: int) -> int | None:
    """How many calls there are, or None if they are more than `limit` and would have to be counted singly."""
    if is_summed(filters):
        return totals(connection, filters).calls
    where, values = filters.where()
    query = f"SELECT count(*) FROM (SELECT 1 FROM {filters.source} WHERE {where} LIMIT {limit + 1:d})"
    (count,) = connection.execute(query, values).fetchone()
    return None if count > limit else int(count)


def extent(connection: Connection, session: str | None = None) -> tuple[datetime, datetime] | None:
    """When the first and the last call started."""
    where, values = Filters(session=session).where()
    earliest, latest = (f"SELECT {end}(started_at) FROM calls WHERE {where}" for end in ("min", "max"))
    first, last = connection.execute(f"SELECT ({earliest}), ({latest})", values).fetchone()
    if not first:
        return None
    return datetime.fromisoformat(first), datetime.fromisoformat(last)


def neighbours(connection: Connection, call_id: int, session: str) -> list[int | None]:
    """The ids of the calls before and after this one in its session."""
    pages = (
        page_of_calls(connection, Filters(session=session), 1, after=call_id, newest_first=backwards)
        for backwards in (True, False)
    )
    return [page[0]["id"] if page else None for page in pages]


def with_linked_calls(connection: Connection, call_ids: Iterable[int]) -> list[int]:
    """Add the later attempts at these calls, and the calls just before and after each. Oldest first."""
    query = """
        WITH RECURSIVE own AS (
            SELECT id, previous, retry_of FROM calls WHERE id IN (SELECT value FROM json_each(?))
            UNION SELECT calls.id, calls.previous, calls.retry_of
            FROM own JOIN calls ON calls.retry_of = own.id LIMIT 1000
        )
        SELECT id FROM calls WHERE id IN (
            SELECT id FROM own UNION SELECT previous FROM own UNION SELECT retry_of FROM own
            UNION SELECT (SELECT min(id) FROM calls WHERE previous = own.id) FROM own
        ) ORDER BY started_at, id"""
    return [row[0] for row in connection.execute(query, [json.dumps(list(call_ids))])]


def recent_session_names(connection: Connection, limit: int) -> list[str]:
    rows = connection.execute("SELECT name FROM sessions ORDER BY id DESC LIMIT ?", [limit])
    return [row[0] for row in rows]


def with_open_calls(connection: Connection, filters: Filters) -> Filters:
    """Extend the filters' `grep` to the text of open calls, which is in no index yet."""
    if not filters.grep or filters.only_failures:
        return filters
    where, values = replace(filters, grep=None).where()
    words = _folded(filters.words)
    found = []
    with snapshot(connection):
        rows = connection.execute(
            f"SELECT id FROM calls INDEXED BY calls_in_progress WHERE outcome = 'in_progress' AND {where}"
            f" ORDER BY started_at DESC LIMIT {MAX_OPEN_CALLS}",
            values,
        )
        for (call_id,) in rows.fetchall():
            said = analyze(load_recording(connection, call_id), Rules())
            if any(words in _folded(text) for text in (said.prompt, said.text, said.searchable)):
                found.append(call_id)
    return replace(filters, open_matches=tuple(found))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def place_in_session(connection: Connection, call_id: int) -> int:
    """Counts a call's session up to and including it, oldest first."""
    query = """
        SELECT count(*) FROM calls AS this JOIN calls AS other USING (session)
        WHERE this.id = ? AND (other.started_at, other.id) <= (this.started_at, this.id)
    """
    return int(connection.execute(query, [call_id]).fetchone()[0])
