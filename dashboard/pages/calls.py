"""The calls behind any figure."""

import re
from sqlite3 import Connection
from typing import Any
from urllib.parse import urlencode

from wiretape.dashboard.scope import Scope
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import count_up_to, page_of_calls

ROWS = 50
MAX_COUNTED = 1000
_ON_TIMINGS = ("min_first_token_ms", "min_gap_ms", "tokenless")


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    count = count_up_to(connection, scope.filters, MAX_COUNTED)
    limit = ROWS + 1 if count is None else min(count, ROWS + 1)
    rows = page_of_calls(connection, scope.filters, limit, after=scope.position)
    return {
        "calls": rows[:ROWS],
        "more": len(rows) > ROWS,
        "count": count,
        "max_counted": MAX_COUNTED,
        "timed": bool(scope.arguments.keys() & _ON_TIMINGS),
        "sql_query": _sql_query(scope.filters),
    }


def _sql_query(filters: Filters) -> str:
    """Returns the URL query that lists the same calls on Datasette's SQL page."""
    where, values = filters.where()
    named = {name: values[name] for name in re.findall(r":(\w+)", where)}
    # Datasette binds every parameter as text, which a number would never equal.
    for name, value in list(named.items()):
        if isinstance(value, int | float):
            where = re.sub(rf":{name}\b", str(named.pop(name)), where)
    return urlencode({"sql": f"SELECT * FROM calls\nWHERE {where}\nORDER BY started_at DESC", **named})
