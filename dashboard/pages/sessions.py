"""The list of sessions."""

from dataclasses import replace
from sqlite3 import Connection
from typing import Any

from wiretape.dashboard.scope import Scope
from wiretape.db.reports.browsing import extent
from wiretape.db.reports.totals import latest_sessions, totals

SESSIONS = 50


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    offset = scope.position or 0
    names = latest_sessions(connection, scope.filters, SESSIONS + 1, offset)
    rows = [
        (name, extent(connection, name), totals(connection, replace(scope.filters, session=name)))
        for name in names[:SESSIONS]
    ]
    return {"sessions": rows, "following": offset + SESSIONS if len(names) > SESSIONS else None}
