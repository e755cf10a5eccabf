"""What a chart shows, and where each of its points leads. static/charts.js draws it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from sqlite3 import Connection
from typing import Any, Literal

from wiretape.core.rules import Outcome
from wiretape.core.units import format_cost, format_count, format_ms
from wiretape.dashboard.scope import Scope, url_time
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import extent
from wiretape.db.reports.totals import DAY, HOUR, MAX_CALLS_READ, Group, Key, counts_by, totals

MAX_PERIODS = 60
MAX_SERIES = 7
_STEPS = {1: "second", 5: "5 seconds", 15: "15 seconds", 60: "minute", 300: "5 minutes", 900: "15 minutes"}
_STEPS |= {HOUR: "hour", 3 * HOUR: "3 hours", 6 * HOUR: "6 hours", DAY: "day"}
#: How a column is labelled, by the shortest step that the format suits.
_LABELS = {DAY: "%b %d, %Y", 60: "%b %d, %H:%M", 1: "%b %d, %H:%M:%S"}
_FORMATS: dict[str, Callable[[Any], str]] = {"count": format_count, "dollars": format_cost, "ms": format_ms}
#: From the bottom of a stack to its top. Failures come first, so that they share a baseline.
OUTCOME_ORDER = sorted(Outcome, key=lambda each: [True, None, False].index(each.failed))


@dataclass(frozen=True)
class Column:
    label: str
    #: The filters that narrow a series' link to this column.
    filters: Mapping[str, object]
    x: str


@dataclass(frozen=True)
class Series:
    name: str
    #: The name of a colour in the style sheet.
    colour: str
    values: list[Any]
    #: The filters that pick its calls.
    filters: Mapping[str, object] = field(default_factory=dict)
    #: A filter that takes the point's own value, so that a percentile leads to the calls at or above it.
    threshold: str | None = None


@dataclass(frozen=True)
class Chart:
    scope: Scope
    columns: list[Column]
    series: list[Series]
    unit: Literal["count", "dollars", "ms"] = "count"
    kind: Literal["bars", "lines"] = "bars"
    #: The seconds in a column, if the columns are periods.
    step: int | None = None

    def text(self, value: Any) -> str:
        return _FORMATS[self.unit](value)

    @cached_property
    def links(self) -> list[list[str | None]]:
        """The URL of the calls behind each point of each series."""
        return [self._links(series) for series in self.series]

    def _links(self, series: Series) -> list[str | None]:
        def link(column: Column, value: Any) -> str | None:
            if not value:
                return None
            threshold = {series.threshold: value} if series.threshold else {}
            return self.scope.calls(**series.filters, **column.filters, **threshold)

        return [link(column, value) for column, value in zip(self.columns, series.values, strict=True)]

    @property
    def is_empty(self) -> bool:
        return not any(any(series.values) for series in self.series)

    def spec(self) -> dict[str, Any]:
        series = [
            {
                "name": each.name,
                "colour": each.colour,
                "values": each.values,
                "texts": [self.text(value) for value in each.values],
                "links": links,
            }
            for each, links in zip(self.series, self.links, strict=True)
        ]
        columns = [{"label": each.label, "x": each.x} for each in self.columns]
        return {"kind": self.kind, "unit": self.unit, "step": self.step, "columns": columns, "series": series}


class Periods:
    """The time range of a page, cut into columns."""

    def __init__(self, connection: Connection, scope: Scope) -> None:
        self._connection, self._scope = connection, scope
        since, until = scope.filters.since, scope.filters.until
        first, last = extent(connection, scope.filters.session) or (scope.now, scope.now)
        if until:
            last = until - timedelta(microseconds=1)
        elif since:
            last = max(last, scope.now)
        stop = int(last.timestamp() // 1)
        start = min(int((since or first).timestamp() // 1), stop)
        self.step = _step(stop - start)
        # Periods under an hour are summed from the calls themselves.
        if self.step < HOUR < (stop - start) / 3 and totals(connection, scope.filters).calls > MAX_CALLS_READ:
            self.step = HOUR
        self.starts = range(start - start % self.step, stop + 1, self.step)

    @property
    def name(self) -> str:
        return _STEPS.get(self.step) or f"{self.step // DAY} days"

    def values(self, by_start: Mapping[int, Any]) -> list[Any]:
        return [by_start.get(start) for start in self.starts]

    def chart(self, series: Iterable[Series], **options: Any) -> Chart:
        columns = [self._column(start) for start in self.starts]
        return Chart(self._scope, columns, list(series), step=self.step, **options)

    def by_outcome(self, counts: Mapping[Group, int]) -> Chart:
        split = _split(counts)
        outcomes = [each for each in OUTCOME_ORDER if each in split]
        return self.chart(outcome_series(each, self.values(split[each])) for each in outcomes)

    def by_name(self, amounts: Mapping[Group, Any], key: Key, unit: str, **filters: object) -> Chart:
        """Returns a chart with a series for each of the largest models or hosts, and one for the rest."""
        split = _split(amounts)
        names = sorted(split, key=lambda name: -sum(split[name].values()))
        parameter = "counted_model" if key == "model" else key
        series = [
            Series(name or "no model", colour, self.values(split[name]), {parameter: name or "", **filters})
            for name, colour in self._colours(names[:MAX_SERIES], key).items()
        ]
        rest: Counter[int] = Counter()
        for name in names[MAX_SERIES:]:
            rest.update(split[name])
        if rest:
            others = {f"not_{key}": tuple(name or "" for name in names[:MAX_SERIES]), **filters}
            series.append(Series(f"{len(names) - MAX_SERIES} more", "others", self.values(rest), others))
        return self.chart(series, unit=unit)

    def _colours(self, names: list[Any], key: Key) -> dict[Any, str]:
        """The database's busiest names keep one colour on every page. Others take those that are free."""
        busiest = [name for (name,) in counts_by(self._connection, Filters(), key)][:MAX_SERIES]
        numbers = {name: number for number, name in enumerate(busiest) if name in names}
        free = [number for number in range(MAX_SERIES) if number not in numbers.values()]
        numbers.update(zip([name for name in names if name not in numbers], free, strict=False))
        return {name: f"series-{numbers[name]}" for name in names}

    def _column(self, start: int) -> Column:
        filters = self._scope.filters
        begins, ends = (datetime.fromtimestamp(each, UTC) for each in (start, start + self.step))
        bounds = {"since": max(begins, filters.since or begins), "until": min(ends, filters.until or ends)}
        label = next(label for shortest, label in _LABELS.items() if self.step >= shortest)
        return Column(
            f"{begins:{label}}", {name: url_time(each) for name, each in bounds.items()}, url_time(begins)
        )


def outcome_series(outcome: Outcome, values: list[Any], **filters: object) -> Series:
    return Series(outcome.value, outcome.value, values, {"outcome": outcome.value, **filters})


def _step(seconds: int) -> int:
    steps = (each for each in _STEPS if seconds <= each * MAX_PERIODS)
    return next(steps, None) or -(-seconds // (DAY * MAX_PERIODS)) * DAY


def _split(amounts: Mapping[Group, Any]) -> dict[Any, dict[int, Any]]:
    split: defaultdict[Any, dict[int, Any]] = defaultdict(dict)
    for (start, name), amount in amounts.items():
        if amount:
            split[name][start] = amount
    return split
