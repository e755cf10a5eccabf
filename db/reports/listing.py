"""Calls and sessions as the plain objects that `--json` prints."""

import json
from collections.abc import Iterator
from sqlite3 import Connection, Row
from typing import Any, TypeAlias

import msgspec

from wiretape.analysis.analyze import analyze
from wiretape.core.jsontext import storable
from wiretape.core.recording import Request
from wiretape.core.rules import Outcome, Rules
from wiretape.db.connection import snapshot
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.filters import Filters
from wiretape.providers.requests import request_json

#: A row of `calls`, with JSON columns parsed and flags as booleans.
CallRow: TypeAlias = dict[str, Any]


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
