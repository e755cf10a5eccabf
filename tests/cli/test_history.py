from datetime import UTC, datetime, timedelta

import pytest

from wiretape.cli.demo.history import DEMO_RULES, add_history
from wiretape.core.rules import Outcome
from wiretape.db.connection import open_database
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import counts_by, totals


@pytest.mark.slow
def test_the_made_up_week_is_labelled_and_shows_every_kind_of_failure(database):
    now = datetime(2026, 3, 8, tzinfo=UTC)
    week = Filters(since=now - timedelta(days=7), until=now)
    with open_database(database, create=True) as connection:
        added = add_history(connection, now, DEMO_RULES)
        names = {
            key: [name for (name,) in counts_by(connection, week, key)]
            for key in ("session", "host", "outcome")
        }
        sums = totals(connection, week)
        retried = totals(connection, Filters(retry="worked"))
    assert sums.calls == added > 500
    assert min(sums.cost_usd, sums.without_price, retried.calls) > 0
    assert all(name.startswith("made-up-") for name in names["session"])
    assert all(host.partition(":")[0].endswith((".example", ".invalid")) for host in names["host"])
    assert {each for each in Outcome if each.failed} <= set(names["outcome"])
    assert "unknown" not in names["outcome"]
