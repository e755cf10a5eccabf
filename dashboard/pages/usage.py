"""Tokens and cost, and how many calls they leave out."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta
from sqlite3 import Connection
from typing import Any, TypeAlias

from wiretape.dashboard.charts import Chart, Periods, Series
from wiretape.dashboard.scope import Scope, url_time
from wiretape.db.reports.totals import Key, Totals, costliest, is_quick, totals, totals_by, totals_by_name
from wiretape.formats.html.messages import Top, top

ROWS = 20
DAYS = 31
MAX_PRICES_SUGGESTED = 3

#: A table row: its name, the filters that lead to its calls, and their totals.
Row: TypeAlias = tuple[str | None, dict[str, Any], Totals]


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    filters = scope.filters
    periods = Periods(connection, scope)
    over_time = {start: sums for (start,), sums in totals_by(connection, filters, periods.step).items()}
    by_model = totals_by(connection, filters, periods.step, "model")
    costs = {key: sums.cost_usd for key, sums in by_model.items()}
    pairs = totals_by(connection, filters, "model", "response_model").items()
    return {
        "totals": totals(connection, filters),
        "periods": periods,
        "cost_chart": periods.by_name(costs, "model", "dollars"),
        "input_chart": _split_chart(periods, over_time, "input", "cached", "not cached"),
        "output_chart": _split_chart(periods, over_time, "output", "reasoning", "answer"),
        "models": _costliest_rows(connection, scope, "model", "counted_model"),
        "hosts": _costliest_rows(connection, scope, "host", "host"),
        "sessions": _session_rows(connection, scope),
        "unpriced": _price_settings(name for (name, _), sums in pairs if name and sums.without_price),
        "tags": _costliest_rows(connection, scope, "tag", "tag"),
        "days": _day_rows(connection, scope),
        "pairs": top(sorted(pairs, key=lambda each: -each[1].calls), 2 * ROWS),
    }


def _price_settings(models: Iterable[str]) -> str:
    names = [json.dumps(name, ensure_ascii=False) for name in dict.fromkeys(models)]
    return "\n\n".join(
        f"[prices.{name}]\ninput = 0.00\noutput = 0.00" for name in names[:MAX_PRICES_SUGGESTED]
    )


def _split_chart(periods: Periods, over_time: dict[int, Totals], whole: str, part: str, rest: str) -> Chart:
    parts, rests = {}, {}
    for start, sums in over_time.items():
        whole_tokens, part_tokens = (getattr(sums, f"{kind}_tokens") or 0 for kind in (whole, part))
        parts[start] = part_tokens or None
        rests[start] = max(whole_tokens - part_tokens, 0) or None
    series = [Series(rest, whole, periods.values(rests)), Series(part, part, periods.values(parts))]
    return periods.chart(series)


def _costliest_rows(connection: Connection, scope: Scope, key: Key, parameter: str) -> Top[Row] | None:
    if (groups := totals_by_name(connection, scope.filters, key)) is None:
        return None
    rows: list[Row] = [
        (name, {parameter: (name,) if key == "tag" else name or ""}, sums) for name, sums in groups.items()
    ]
    return top(sorted(rows, key=lambda row: (-(row[2].cost_usd or 0), -row[2].calls)), ROWS)


def _session_rows(connection: Connection, scope: Scope) -> Top[Row] | None:
    if not is_quick(connection, scope.filters, "session"):
        return None
    names, total = costliest(connection, scope.filters, "session", ROWS)
    rows: list[Row] = [
        (name, {"session": name}, totals(connection, replace(scope.filters, session=name))) for name in names
    ]
    return Top(rows, total)


def _day_rows(connection: Connection, scope: Scope) -> Top[Row]:
    since, until = (each and url_time(each) for each in (scope.filters.since, scope.filters.until))
    rows: list[Row] = []
    for (day,), sums in list(totals_by(connection, scope.filters, "day").items())[::-1]:
        following = str(date.fromisoformat(day) + timedelta(days=1))
        bounds = {"since": max(day, since or day), "until": min(following, until or following)}
        rows.append((day, bounds, sums))
    return top(rows, DAYS)
