import pytest

from tests.support import chat
from tests.support.known_calls import OTHER_URL, call, limited, store_known_calls
from wiretape.db.connection import open_database
from wiretape.db.reports.failures import causes, latest_failures, progress, retry_counts, retry_of
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import totals
from wiretape.db.store import drop_bodies

FAILED = Filters(failed=True)


@pytest.fixture
def known(database):
    store_known_calls(database)
    with open_database(database) as connection:
        yield connection


def test_messages_that_differ_only_in_digits_are_one_cause(known):
    commonest, *others = causes(known, FAILED, 10)
    assert dict(commonest) == {
        "outcome": "http_error",
        "status": 429,
        "text": "Try again in 20 s",
        "calls": 2,
        "first_seen": "2026-03-01T13:10:00.000000Z",
        "last_seen": "2026-03-01T13:11:00.000000Z",
        "causes": 4,
    }
    assert [each["text"] for each in others] == ["connect_failed", "upstream_cut", chat.NOTICE_TEXT]


def test_progress_counts_the_events_of_silent_failures(known):
    assert progress(known, FAILED) == {(1, "incomplete"): 1, (5, "notice"): 1}


def test_only_the_latest_failures_are_read_when_there_are_too_many(known):
    assert totals(known, latest_failures(known, Filters(), 3)).calls == 3
    assert latest_failures(known, Filters(), 5) == FAILED


def test_retries_are_counted_and_a_pruned_failure_is_left_out(known):
    drop_bodies(known, 10)
    assert [tuple(row) for row in retry_counts(known, FAILED)] == [
        ("http_error", 2, 2, 1),
        ("incomplete", 1, 0, 0),
        ("notice", 1, 0, 0),
    ]


@pytest.mark.parametrize(
    ("later", "is_retry"),
    [
        (call(0.01, prompt="Same"), True),
        (call(10, prompt="Same"), True),
        (call(10.1, prompt="Same"), False),
        (call(0, prompt="Same"), False),
        (call(1, prompt="Other"), False),
        (call(1, prompt="Same", session="another"), False),
        (call(1, prompt="Same", url=OTHER_URL), False),
    ],
)
def test_a_retry_is_the_same_request_soon_after_the_failure_ended(database, later, is_retry):
    chat.store(database, limited(0, 1, prompt="Same"), later)
    with open_database(database) as connection:
        retry = retry_of(connection, 1)
    assert (retry and tuple(retry)) == ((2, "complete") if is_retry else None)
