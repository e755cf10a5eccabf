"""How long streams take to start, how long they pause, and how fast they flow."""

from sqlite3 import Connection
from typing import Any

from wiretape.dashboard.charts import Chart, Periods, Series
from wiretape.dashboard.scope import Scope
from wiretape.db.reports.statistics import Survey, sample_timings
from wiretape.formats.html.messages import top

ROWS = 50
SAMPLE_SIZE = 20_000
PERCENTILES = (50, 95, 99)


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    periods = Periods(connection, scope)
    survey = sample_timings(connection, scope.filters, periods.step, SAMPLE_SIZE)
    models = [each for each in survey.models.items() if each[1].max_gap_ms.calls]
    return {
        "survey": survey,
        "sample_size": SAMPLE_SIZE,
        "percentiles": PERCENTILES,
        "periods": periods,
        "first_token_chart": _chart(periods, survey, "first_token_ms", "min_first_token_ms"),
        "gap_chart": _chart(periods, survey, "max_gap_ms", "min_gap_ms"),
        "models": top(sorted(models, key=lambda each: -each[1].max_gap_ms.calls), ROWS),
    }


def _chart(periods: Periods, survey: Survey, measure: str, threshold: str) -> Chart:
    distributions = {start: getattr(timings, measure) for start, timings in survey.groups.items()}
    series = []
    for percent in PERCENTILES:
        by_start = {start: each.percentile(percent) for start, each in distributions.items()}
        series.append(Series(f"p{percent}", f"p{percent}", periods.values(by_start), threshold=threshold))
    return periods.chart(series, unit="ms", kind="lines")
