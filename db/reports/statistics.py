"""Percentiles of the timings of streamed calls, and the summary that `stats --json` prints.

A body that came whole has no first token and no gaps, so it counts in none of them. Nor does a call that a
fork replayed.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from sqlite3 import Connection, Cursor
from typing import Any, TypeAlias

from wiretape.core.units import UNKNOWN
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.guard import guard_totals
from wiretape.db.reports.totals import (
    Group,
    Grouping,
    Key,
    TagKey,
    Totals,
    counts_by,
    group_sql,
    totals,
    totals_by,
)

_MIN_SAMPLE_PER_MODEL = 200
_MEASURES = """first_token_ms, max_gap_ms, iif(
    failed = 0 AND chunk_count > 1 AND output_tokens > 1 AND duration_ms > first_token_ms,
    output_tokens * 1000.0 / (duration_ms - first_token_ms), NULL
)"""


class Distribution:
    """Values that each stand for a number of calls: one, unless they were sampled."""

    def __init__(self) -> None:
        self._by_weight: defaultdict[int, list[float]] = defaultdict(list)

    def add(self, values: Iterable[float | None], weight: int) -> None:
        self._by_weight[weight] += [value for value in values if value is not None]

    @property
    def calls(self) -> int:
        return sum(weight * len(values) for weight, values in self._by_weight.items())

    def percentile(self, percent: int) -> float | None:
        """The smallest value that at least this share of the calls do not exceed."""
        for values in self._by_weight.values():
            values.sort()
        merged = sorted(chain.from_iterable(self._by_weight.values()))
        if not merged:
            return None

        def rank(value: float) -> int:
            return 100 * sum(weight * bisect_right(each, value) for weight, each in self._by_weight.items())

        return merged[bisect_left(merged, percent * self.calls, key=rank)]


@dataclass
class Timings:
    first_token_ms: Distribution = field(default_factory=Distribution)
    max_gap_ms: Distribution = field(default_factory=Distribution)
    tokens_per_second: Distribution = field(default_factory=Distribution)

    @property
    def tokenless(self) -> int:
        """The timed streams that never gave a token, and so are in no percentile of the first."""
        return self.max_gap_ms.calls - self.first_token_ms.calls

    def add(self, rows: list[tuple[Any, ...]], weight: int = 1) -> None:
        for column, distribution in enumerate(vars(self).values()):
            distribution.add([row[column] for row in rows], weight)


@dataclass
class Survey:
    overall: Timings = field(default_factory=Timings)
    groups: defaultdict[Any, Timings] = field(default_factory=lambda: defaultdict(Timings))
    #: Filled only by `sample_timings`.
    models: defaultdict[str | None, Timings] = field(default_factory=lambda: defaultdict(Timings))
    estimated: bool = False

    def add(self, rows: list[tuple[Any, ...]], weight: int = 1) -> None:
        self.overall.add(rows, weight)
        grouped = defaultdict(list)
        for row in rows:
            grouped[row[-1]].append(row)
        for key, members in grouped.items():
            self.groups[key].add(members, weight)


def exact_timings(connection: Connection, filters: Filters, grouping: Grouping | None) -> Survey:
    survey = Survey()
    cursor = _select(connection, filters, grouping, stride=1)
    while rows := cursor.fetchmany(10_000):
        survey.add(rows)
    return survey


def sample_timings(connection: Connection, filters: Filters, grouping: Grouping | None, size: int) -> Survey:
    """Collect timings, exactly up to `size` calls. Beyond that each model is sampled, a rare one fully."""
    survey = Survey()
    for model, stride in _strides(counts_by(connection, filters, "model"), size):
        rows = _select(connection, replace(filters, counted_model=model or ""), grouping, stride).fetchall()
        survey.add(rows, stride)
        survey.models[model].add(rows, stride)
        survey.estimated |= stride > 1
    return survey


def _strides(counts: dict[Group, int], size: int) -> Iterator[tuple[str | None, int]]:
    """Shares the sample among the models. What a small one does not need goes to the larger."""
    for done, ((model,), calls) in enumerate(reversed(counts.items())):
        stride = -(-calls // max(size // (len(counts) - done), _MIN_SAMPLE_PER_MODEL))
        size -= calls // stride
        yield model, stride


def _select(connection: Connection, filters: Filters, grouping: Grouping | None, stride: int) -> Cursor:
    where, values = filters.where()
    # Ids are hashed, so that an app which repeats itself every few calls is still sampled evenly.
    chosen = f"id * 2654435761 % {2**32} < {2**32 // stride}" if stride > 1 else "1"
    key = group_sql(grouping) if grouping else "NULL"
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor.execute(
        f"SELECT {_MEASURES}, {key} FROM _figures AS calls"
        f" WHERE {chosen} AND {where} AND streamed AND NOT replayed AND outcome != 'in_progress'",
        values,
    )


Summary: TypeAlias = dict[str, Any]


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
        "replayed_calls": sums.replayed,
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
