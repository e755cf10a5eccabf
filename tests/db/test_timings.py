from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import chat
from tests.support.known_calls import JSON, call
from wiretape.db.connection import open_database
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.statistics import Distribution, exact_timings, sample_timings


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 4)), min_size=1), st.integers(1, 100))
def test_a_percentile_is_the_nearest_rank_among_the_calls_that_the_values_stand_for(weighted, percent):
    distribution = Distribution()
    for value, weight in weighted:
        distribution.add([value, None], weight)
    calls = sorted(value for value, weight in weighted for _ in range(weight))
    assert distribution.percentile(percent) == calls[ceil(percent * len(calls) / 100) - 1]


def test_a_body_that_came_whole_has_no_first_token(database):
    whole = (
        b'{"object": "chat.completion", "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'
    )
    chat.store(database, call(0, [whole], headers=JSON))
    with open_database(database) as connection:
        assert connection.execute("SELECT first_token_ms FROM calls").fetchone()[0] == 100
        assert exact_timings(connection, Filters(), None).overall.first_token_ms.percentile(50) is None


@pytest.mark.slow
def test_a_sample_is_close_for_a_busy_model_and_exact_for_a_rare_one(database):
    # Every other call is slow, which taking every nth call would get all wrong.
    busy = [call(n, chat.WORDS[:1], first_ms=n + 2000 * (n % 2)) for n in range(1500)]
    rare = [call(n, chat.WORDS[:1], first_ms=9000 + n, model="rare") for n in range(10)]
    chat.store(database, *busy, *rare)
    with open_database(database) as connection:
        sample = sample_timings(connection, Filters(), None, 400)
        exact = exact_timings(connection, Filters(), None)
        assert not sample_timings(connection, Filters(), None, 2000).estimated
    assert sample.estimated
    assert sample.models["rare"].first_token_ms.percentile(99) == 9009
    assert sample.overall.first_token_ms.calls == pytest.approx(1510, rel=0.02)
    for percent in (25, 75, 99):
        expected = exact.overall.first_token_ms.percentile(percent)
        assert sample.overall.first_token_ms.percentile(percent) == pytest.approx(expected, rel=0.05)
