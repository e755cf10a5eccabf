"""Totals and timings as the plain objects that `stats --json` prints."""

from collections import defaultdict
from sqlite3 import Connection
from typing import Any

from wiretape.db.reports.filters import Filters
from wiretape.db.reports.guard import guard_totals
from wiretape.db.reports.timings import Timings, exact_timings
from wiretape.db.reports.totals import Key, TagKey, Totals, counts_by, totals, totals_by
from wiretape.streams.units import UNKNOWN

type Summary = dict[str, Any]


def format_rate(rate: float | None) -> str:
    if rate is None:
        return UNKNOWN
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"


def summarize(
    connection: Connection, filters: Filters, by: Key | TagKey | None
) -> tuple[Summary, dict[Any, Summary]]:
    """The summary of all the calls, and that of each group."""
    survey = exact_timings(connection, filters, by)
    overall = {outcome: calls for (outcome,), calls in counts_by(connection, filters, "outcome").items()}
    whole = _summary(totals(connection, filters), overall, survey.overall)
    whole["guard"] = vars(guard_totals(connection, filters))
    if by is None:
        return whole, {}
    outcomes: defaultdict[Any, dict[str, int]] = defaultdict(dict)
    for (key, outcome), calls in counts_by(connection, filters, by, "outcome").items():
        outcomes[key][outcome] = calls
    groups = totals_by(connection, filters, by).items()
    return whole, {key: _summary(sums, outcomes[key], survey.groups[key]) for (key,), sums in groups}


def _summary(sums: Totals, outcomes: dict[str, int], timings: Timings) -> Summary:
    return {
        "calls": sums.calls,
        "failed": sums.failed,
        "silent_failures": sums.silent,
        "failure_rate": sums.failure_rate,
        "calls_without_verdict": sums.unrated,
        "side_calls": sums.side_calls,
        "failed_side_calls": sums.failed_side_calls,
        "outcomes": outcomes,
        "input_tokens": sums.input_tokens,
        "output_tokens": sums.output_tokens,
        "cached_tokens": sums.cached_tokens,
        "cache_write_tokens": sums.cache_write_tokens,
        "reasoning_tokens": sums.reasoning_tokens,
        "calls_without_usage": sums.without_usage,
        "cost_usd": sums.cost_usd,
        "calls_without_cost": sums.without_cost,
        **{
            name: {f"p{percent}": distribution.percentile(percent) for percent in (50, 95, 99)}
            for name, distribution in vars(timings).items()
        },
    }
