"""The sums that triggers keep must equal those made afresh from the calls, whatever has been done to them."""

import json
from collections import Counter
from dataclasses import astuple
from datetime import datetime, timedelta
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import chat
from tests.support.known_calls import OTHER_URL, RULES, START, answer, call, limited, store_known_calls
from wiretape.core.recording import End, Ending, Mark
from wiretape.core.rules import Outcome, Price, Rules
from wiretape.core.steps import run_steps
from wiretape.db.connection import open_database, transaction
from wiretape.db.judging import reanalyze, recover_orphans
from wiretape.db.leases import lease_call
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import (
    HOUR,
    costliest,
    counts_by,
    known_tags,
    latest_sessions,
    totals,
    totals_by,
    totals_by_name,
)
from wiretape.db.retention import Retention, prune
from wiretape.db.store import delete_call, set_end

MINUTES = 4 * 1440


def random_call(random):
    minutes = random.choice([random.uniform(0, MINUTES), random.randrange(0, MINUTES, 30)])
    options = {
        "session": random.choice("abc"),
        "model": random.choice(["tai-4.1", "tai-mini", None]),
        "url": random.choice([chat.URL, OTHER_URL, chat.URL + "/count_tokens"]),
        "marks": frozenset(random.choice([(), (), (), (Mark.REPLAYED,)])),
        "tags": random.choice(
            [(), (("team", "a"),), (("team", "b=c"), ("user", "1")), (("team", "a"), ("user", "1"))]
        ),
    }
    return random.choice(
        [
            call(minutes, answer(random.randrange(100), random.randrange(9)), **options),
            call(minutes, chat.NOTICE, **options),
            call(minutes, chat.WORDS, ending=random.choice([*Ending, None, None]), **options),
            limited(minutes, 1, **options),
        ]
    )


@pytest.fixture(scope="module")
def worn(tmp_path_factory):
    """A database whose calls have been added, judged, judged again and deleted."""
    path, random = tmp_path_factory.mktemp("worn") / "worn.db", Random(1)
    ids = chat.store(path, *(random_call(random) for _ in range(400)), rules=RULES)
    with open_database(path) as connection:
        for (call_id,) in connection.execute(
            "SELECT id FROM calls WHERE ending IS NULL AND id % 2"
        ).fetchall():
            lease_call(connection, call_id, "-")
            set_end(connection, call_id, End(Ending.UPSTREAM_CUT, 10**6))
        recover_orphans(connection, path, RULES)
        rules = Rules(prices={"tai-4*": Price(input=0.7, output=0.1)}, notice_patterns=("is",))
        assert reanalyze(connection, random.sample(ids, 100), rules).outcomes
        with transaction(connection):
            for call_id in random.sample(ids, 100):
                delete_call(connection, call_id)
        yield connection


def by_hand(rows):
    live = [row for row in rows if "replayed" not in row["marks"]]

    def total(name):
        known = [row[name] for row in live if row[name] is not None]
        return sum(known) if known else None

    return (
        len(rows),
        sum(row["failed"] == 1 for row in rows),
        sum(row["failed"] == 0 for row in rows),
        sum(row["failed"] == 1 and row["status"] == 200 for row in rows),
        sum(row["side_call"] for row in rows),
        sum(row["side_call"] and row["failed"] == 1 for row in rows),
        sum(not row["side_call"] and row["failed"] is not None for row in rows),
        len(rows) - len(live),
        sum(row["input_tokens"] is None and row["output_tokens"] is None for row in live),
        sum(row["cost_usd"] is None for row in live),
        *map(
            total,
            ["input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens"],
        ),
        total("cost_usd"),
    )


moments = st.none() | st.one_of(
    st.floats(-100, MINUTES + 100), st.integers(0, MINUTES // 30).map(lambda n: 30 * n)
).map(lambda minutes: START + timedelta(minutes=minutes))
filter_sets = st.builds(
    Filters,
    since=moments,
    until=moments,
    session=st.sampled_from([None, None, "a"]),
    failed=st.sampled_from([False, False, True]),
    outcomes=st.sampled_from([(), (), (), (Outcome.NOTICE, Outcome.IN_PROGRESS)]),
    model=st.sampled_from([None, None, None, "tai-mini", "tai-4.0.6P"]),
    counted_model=st.sampled_from([None, None, None, "", "tai-4.1"]),
    side_call=st.sampled_from([None, None, True, False]),
    host=st.sampled_from([None, None, "other.invalid"]),
    tags=st.sampled_from(
        [(), (), (("team", "b=c"),), (("team", "a"),), (("team", ""),), (("team", "a"), ("user", "1"))]
    ),
)
GROUPS = {
    "session": lambda row: row["session"],
    "model": lambda row: row["request_model"] or row["response_model"],
    "day": lambda row: row["started_at"][:10],
    300: lambda row: datetime.fromisoformat(row["started_at"]).timestamp() // 300 * 300,
    3 * HOUR: lambda row: datetime.fromisoformat(row["started_at"]).timestamp() // 10_800 * 10_800,
}


@given(filter_sets)
def test_the_totals_of_each_tag_equal_sums_over_its_calls(worn, filters):
    where, values = filters.where()
    tagged = {}
    for row in worn.execute(f"SELECT * FROM calls WHERE {where}", values):
        for key, value in json.loads(row["tags"]).items():
            tagged.setdefault(f"{key}={value}", []).append(row)
    found = {tag: astuple(sums) for tag, sums in totals_by_name(worn, filters, "tag").items()}
    assert found == {tag: pytest.approx(by_hand(rows)) for tag, rows in tagged.items()}


def test_a_key_with_many_values_does_not_crowd_out_the_others(worn):
    assert known_tags(worn, 5, 5) == (["team=a", "team=b=c", "user=1"], True)
    assert known_tags(worn, 5, 1) == (["team=a", "user=1"], False)


@settings(max_examples=2 * settings().max_examples)
@given(filter_sets, st.sampled_from(list(GROUPS)))
def test_totals_equal_sums_over_the_calls(worn, filters, grouping):
    where, values = filters.where()
    rows = worn.execute(f"SELECT * FROM calls WHERE {where}", values).fetchall()
    assert astuple(totals(worn, filters)) == pytest.approx(by_hand(rows))
    key = GROUPS[grouping]
    assert counts_by(worn, filters, grouping) == Counter((key(row),) for row in rows)
    for (name,), sums in totals_by(worn, filters, grouping).items():
        assert astuple(sums) == pytest.approx(by_hand([row for row in rows if key(row) == name]))


def test_sessions_are_ranked_by_cost_and_by_start(database):
    store_known_calls(database)
    with open_database(database) as connection:
        assert costliest(connection, Filters(), "session", 1) == (["one"], 2)
        assert latest_sessions(connection, Filters(), 5) == ["two", "one"]
        assert latest_sessions(connection, Filters(), 5, offset=1) == ["one"]
        assert latest_sessions(connection, Filters(model="free"), 5) == ["two"]


def test_the_daily_view_has_the_same_figures(database):
    store_known_calls(database)
    with open_database(database) as connection:
        assert [tuple(row) for row in connection.execute("SELECT * FROM daily_usage")] == [
            ("2026-03-02", "other.invalid", "free", 1, 0, 0.0, 7, 3, 0, None, 1),
            ("2026-03-02", "other.invalid", "tai-4.1", 4, 2, 2 / 3, 40, 4, 3, 0.048, 3),
            ("2026-03-01", "llm.invalid", "tai-4.1", 6, 3, 0.5, 360, 36, 2, 0.432, 2),
        ]


def test_pruned_calls_leave_nothing_in_the_file(database):
    traces = {"session": "SECRET-SESSION", "model": "SECRET-MODEL"}
    notice = answer(1, 1, chat.content("[SECRET error, please retry]"))
    chat.store(database, call(0, notice, **traces), call(2000, answer(1, 1)))
    assert b"SECRET error" in database.read_bytes()
    with open_database(database) as connection:
        run_steps(prune(connection, Retention(), START, sessions=("SECRET-SESSION",)))
        assert totals(connection, Filters()).calls == 1
    assert b"SECRET" not in database.read_bytes()
