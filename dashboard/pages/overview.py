"""How many answers failed, which of them looked like success, and what it all cost."""

from dataclasses import replace
from sqlite3 import Connection
from typing import Any

from wiretape.core.rules import Outcome
from wiretape.dashboard.charts import Periods
from wiretape.dashboard.scope import Scope
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.guard import count_let_through, guard_totals
from wiretape.db.reports.listing import last_to_end, page_of_calls
from wiretape.db.reports.statistics import sample_timings
from wiretape.db.reports.totals import counts_by, totals, totals_by
from wiretape.formats.html.messages import top

ROWS = 8
# Enough for a median.
SAMPLE_SIZE = 4000


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    filters = scope.filters
    periods = Periods(connection, scope)
    outcomes = counts_by(connection, filters, "outcome")
    in_flight = outcomes.get((Outcome.IN_PROGRESS,), 0)
    open_calls = replace(filters, outcomes=(Outcome.IN_PROGRESS,))
    models = totals_by(connection, filters, "model").items()
    return {
        "current": _figures(connection, filters),
        "previous": _previous_figures(connection, scope),
        "guard": guard_figures(connection, filters),
        "periods": periods,
        "chart": periods.by_outcome(counts_by(connection, filters, periods.step, "outcome")),
        "outcomes": outcomes,
        "failures": last_to_end(connection, replace(filters, failed=True), ROWS),
        "in_flight": in_flight,
        "open_calls": page_of_calls(connection, open_calls, ROWS) if in_flight else [],
        "models": top(sorted(models, key=lambda each: -each[1].calls), ROWS),
    }


def guard_figures(connection: Connection, filters: Filters) -> dict[str, Any] | None:
    """Returns what the guard did and what it let through, or None if it met no broken answer."""
    actions, let_through = guard_totals(connection, filters), count_let_through(connection, filters)
    if not (actions or let_through):
        return None
    retries = totals(connection, replace(filters, guard_retry=True))
    return {"actions": actions, "let_through": let_through, "retries": retries}


def _figures(connection: Connection, filters: Filters) -> dict[str, Any]:
    survey = sample_timings(connection, filters, None, SAMPLE_SIZE)
    first_token = survey.overall.first_token_ms
    return {
        "totals": totals(connection, filters),
        "p50": first_token.percentile(50),
        "p95": first_token.percentile(95),
        "tokenless": survey.overall.tokenless,
        "estimated": survey.estimated,
    }


def _previous_figures(connection: Connection, scope: Scope) -> dict[str, Any] | None:
    """Returns the figures of the equally long period just before, if it had any calls."""
    since, until = scope.filters.since, scope.filters.until or scope.now
    if since is None or since >= until:
        return None
    figures = _figures(connection, replace(scope.filters, since=since - (until - since), until=since))
    if not figures["totals"].calls:
        return None
    return figures | {"seconds": (until - since).total_seconds()}
