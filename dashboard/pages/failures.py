"""What fails, when and why, how far it got, what it cost, and whether the app tried again."""

from dataclasses import replace
from functools import partial
from itertools import zip_longest
from sqlite3 import Connection
from typing import Any

from wiretape.dashboard.charts import OUTCOME_ORDER, Chart, Column, Periods, outcome_series
from wiretape.dashboard.pages.overview import guard_figures
from wiretape.dashboard.scope import Scope
from wiretape.db.reports.failures import (
    EVENT_STEPS,
    causes,
    latest_failures,
    patterns_line,
    possible_notices,
    progress,
    retry_counts,
)
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import Key, Totals, counts_by, totals, totals_by_name
from wiretape.formats.html.messages import Top, top

ROWS = 25
#: These are read one by one, so beyond this many the page looks at the latest, and says so.
MAX_FAILURES_READ = 100_000
MAX_RETRIES_TRACED = 2000


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    filters = scope.filters
    failed = replace(filters, failed=True)
    periods = Periods(connection, scope)
    read = latest_failures(connection, filters, MAX_FAILURES_READ)
    traced = latest_failures(connection, filters, MAX_RETRIES_TRACED)
    over_time = partial(counts_by, connection, failed, periods.step)

    return {
        "totals": totals(connection, filters),
        "wasted": totals(connection, failed),
        "guard": guard_figures(connection, filters),
        "periods": periods,
        "by_outcome": periods.by_outcome(over_time("outcome")),
        "by_model": periods.by_name(over_time("model"), "model", "count", failed=1),
        "by_host": periods.by_name(over_time("host"), "host", "count", failed=1),
        "models": _worst(connection, filters, "model"),
        "hosts": _worst(connection, filters, "host"),
        "tags": _worst(connection, filters, "tag"),
        "read": scope.narrowed_to(read.since),
        "causes": top(causes(connection, read), ROWS),
        "possible": top(possible_notices(connection, filters), ROWS),
        "patterns_line": lambda pattern: patterns_line([*scope.rules.notice_patterns, pattern]),
        "progress": _progress_chart(progress(connection, read), scope.narrowed_to(read.since)),
        "traced": scope.narrowed_to(traced.since),
        "retries": retry_counts(connection, traced),
    }


def _worst(connection: Connection, filters: Filters, key: Key) -> Top[tuple[Any, Totals]] | None:
    if (groups := totals_by_name(connection, filters, key)) is None:
        return None
    return top(sorted(groups.items(), key=lambda each: -each[1].failed), ROWS)


def _progress_chart(counts: dict[tuple[int, str], int], scope: Scope) -> Chart:
    columns = []
    for low, following in zip_longest(EVENT_STEPS, EVENT_STEPS[1:]):
        label, bounds = f"{low}+", {"min_events": low}
        if following is not None:
            label = f"{low}–{following - 1}" if low else "0"
            bounds["max_events"] = following - 1
        columns.append(Column(f"{label} events", bounds, label))
    series = [
        outcome_series(outcome, [counts.get((step, outcome)) for step in EVENT_STEPS], broken=1)
        for outcome in OUTCOME_ORDER
    ]
    return Chart(scope, columns, [each for each in series if any(each.values)])
