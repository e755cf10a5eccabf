"""The list of sessions or, for one session, a waterfall of its calls."""

from dataclasses import dataclass, replace
from datetime import datetime
from sqlite3 import Connection, Row
from typing import Any

from wiretape.dashboard.scope import Scope
from wiretape.db.reports.browsing import extent, page_of_calls
from wiretape.db.reports.totals import latest_sessions, totals

SESSIONS = 50
CALLS = 200
#: A longer time with no call open is folded away, or hours of it would leave no room for calls.
MAX_IDLE_SECONDS = 2


@dataclass
class Bar:
    """Its start, the wait for its first token and its length, in seconds on the folded axis."""

    call: Row
    start: float
    wait: float
    length: float
    #: The idle time before it, if that was folded.
    idle: float | None


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    if scope.filters.session is not None:
        return _waterfall(connection, scope)
    offset = scope.position or 0
    names = latest_sessions(connection, scope.filters, SESSIONS + 1, offset)
    rows = [
        (name, extent(connection, name), totals(connection, replace(scope.filters, session=name)))
        for name in names[:SESSIONS]
    ]
    return {"sessions": rows, "following": offset + SESSIONS if len(names) > SESSIONS else None}


def _waterfall(connection: Connection, scope: Scope) -> dict[str, Any]:
    calls = page_of_calls(connection, scope.filters, CALLS + 1, after=scope.position, newest_first=False)
    bars = lay_out(calls[:CALLS], scope.now)
    return {
        "totals": totals(connection, scope.filters),
        "bars": bars,
        "width": max((bar.start + bar.length for bar in bars), default=0) or 1,
        "following": calls[CALLS - 1]["id"] if len(calls) > CALLS else None,
    }


def lay_out(calls: list[Row], now: datetime) -> list[Bar]:
    bars: list[Bar] = []
    origin = busy_until = 0.0
    for call in calls:
        started = datetime.fromisoformat(call["started_at"]).timestamp()
        if not bars:
            origin = busy_until = started
        idle = started - busy_until
        folded = idle if idle > MAX_IDLE_SECONDS else None
        origin += folded or 0
        length = max(now.timestamp() - started, 0)
        if call["ending"]:
            length = (call["duration_ms"] or 0) / 1000
        wait = min((call["first_token_ms"] or 0) / 1000, length)
        bars.append(Bar(call, started - origin, wait, length, folded))
        busy_until = max(busy_until, started + length)
    return bars
