"""Tokens and cost, and how many calls they leave out."""

from dataclasses import replace
from datetime import date, timedelta
from sqlite3 import Connection
from typing import Any

from wiretape.dashboard.charts import Chart, Periods, Series
from wiretape.dashboard.scope import Scope, url_time
from wiretape.db.reports.totals import Key, Totals, costliest, totals, totals_by

ROWS = 20
DAYS = 31

#: A table row: its name, the filters that lead to its calls, and their totals.
type Row = tuple[str | None, dict[str, str], Totals]


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    filters = scope.filters
    periods = Periods(connection, scope)
    over_time = {start: sums for (start,), sums in totals_by(connection, filters, periods.step).items()}
    by_model = totals_by(connection, filters, periods.step, "model")
    costs = {key: sums.cost_usd for key, sums in by_model.items()}
    pairs = totals_by(connection, filters, "model", "response_model").items()
    sessions = costliest(connection, filters, "session", ROWS)
    return {
        "totals": totals(connection, filters),
        "periods": periods,
        "cost_chart": periods.by_name(costs, "model", "dollars"),
        "input_chart": _split_chart(periods, over_time, "input", "cached", "not cached"),
        "output_chart": _split_chart(periods, over_time, "output", "reasoning", "answer"),
        "models": _costliest_rows(connection, scope, "model", "counted_model"),
        "hosts": _costliest_rows(connection, scope, "host", "host"),
        "sessions": [
            (name, {"session": name}, totals(connection, replace(filters, session=name))) for name in sessions
        ],
        "days": _day_rows(connection, scope),
        "pairs": sorted(pairs, key=lambda each: -each[1].calls)[: 2 * ROWS],
        "limits": {"rows": ROWS, "days": DAYS},
    }


def _split_chart(periods: Periods, over_time: dict[int, Totals], whole: str, part: str, rest: str) -> Chart:
    parts, rests = {}, {}
    for start, sums in over_time.items():
        whole_tokens, part_tokens = (getattr(sums, f"{kind}_tokens") or 0 for kind in (whole, part))
        parts[start] = part_tokens or None
        rests[start] = max(whole_tokens - part_tokens, 0) or None
    series = [Series(rest, whole, periods.values(rests)), Series(part, part, periods.values(parts))]
    return periods.chart(series)


def _costliest_rows(connection: Connection, scope: Scope, key: Key, parameter: str) -> list[Row]:
    groups = totals_by(connection, scope.filters, key).items()
    rows: list[Row] = [(name, {parameter: name or ""}, sums) for (name,), sums in groups]
    return sorted(rows, key=lambda row: (-(row[2].cost_usd or 0), -row[2].calls))[:ROWS]


def _day_rows(connection: Connection, scope: Scope) -> list[Row]:
    since, until = (each and url_time(each) for each in (scope.filters.since, scope.filters.until))
    rows: list[Row] = []
    for (day,), sums in list(totals_by(connection, scope.filters, "day").items())[::-1][:DAYS]:
        following = str(date.fromisoformat(day) + timedelta(days=1))
        bounds = {"since": max(day, since or day), "until": min(following, until or following)}
        rows.append((day, bounds, sums))
    return rows
