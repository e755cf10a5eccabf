import pytest

from tests.support import chat
from tests.support.known_calls import OTHER_URL, call, limited, store_known_calls
from wiretape.db.connection import open_database
from wiretape.db.reports.failures import (
    causes,
    latest_failures,
    normalize_cause,
    progress,
    retry_counts,
    retry_of,
)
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
    commonest, *others = causes(known, FAILED)
    assert vars(commonest) == {
        "outcome": "http_error",
        "status": 429,
        "text": "Try again in 20 s",
        "calls": 2,
        "first_seen": "2026-03-01T13:10:00.000000Z",
        "last_seen": "2026-03-01T13:11:00.000000Z",
    }
    assert [each.text for each in others] == ["connect_failed", "upstream_cut", chat.NOTICE_TEXT]


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("Try again in {}.", ["3s", "20s", "1.5s", "6m0s", "120ms"]),
        ("Limit 30000, Requested {}", ["512", "31,002"]),
        ("Failed (request {})", ["req_011CSHoEeqs5C35K2UUqR7Fy", "req_8f3a1c", "chatcmpl-AbCdEfGh"]),
        ("Trace {} failed", ["8a1b2c3d4e5f-SJC", "deadbeef-aaaa-4bbb-8ccc-0123456789ab", "fe12ab34"]),
        ("Request ID: {}", ["abcdef", "Zm9vYmFy=", "17"]),
        ("in organization org-{}", ["aB3dE5fG7hI9jK1lM2nO", "Zz9yX8wV7uT6sR5qP4oN"]),
        ("{} is empty", ["messages.3.content.0", "messages.41.content.2"]),
        ("Cannot reach {}", ["10.0.0.1:443", "192.0.2.17:8443"]),
    ],
)
def test_ids_and_quantities_do_not_split_a_cause(template, values):
    assert len({normalize_cause(template.format(value)) for value in values}) == 1


def test_names_with_digits_are_causes_of_their_own():
    names = [
        "gpt-4",
        "gpt-5",
        "gpt-4.1",
        "gpt-4o",
        "gpt-4o-2024-08-06",
        "gpt-4o-2024-11-20",
        "o1",
        "o3",
        "llama3.1:8b",
        "llama3.1:70b",
        "claude-3-5-sonnet-20241022",
        "claude-3-5-sonnet-20240620",
        "mixtral-8x7b",
        "mixtral-8x22b",
        "us-east-1",
        "us-east-2",
        "Qwen/Qwen2.5-72B-Instruct",
        "Qwen/Qwen2.5-7B-Instruct",
        "request_timeout",
        "request_too_large",
    ]
    assert len({normalize_cause(f"`{name}` is overloaded.") for name in names}) == len(names)


def test_progress_counts_the_events_of_silent_failures(known):
    assert progress(known, FAILED) == {(1, "incomplete"): 1, (5, "notice"): 1}


def test_only_the_latest_failures_are_read_when_there_are_too_many(known):
    assert totals(known, latest_failures(known, Filters(), 3)).calls == 3
    assert latest_failures(known, Filters(), 5) == FAILED


def test_retries_are_counted_even_of_a_pruned_failure(known):
    drop_bodies(known, 10)
    assert [tuple(row) for row in retry_counts(known, FAILED)] == [
        ("http_error", 2, 2, 1),
        ("incomplete", 1, 0, 0),
        ("notice", 1, 0, 0),
        ("unreachable", 1, 0, 0),
    ]


@pytest.mark.parametrize(
    ("later", "is_retry"),
    [
        (call(0.01, prompt="Same"), True),
        (call(10, prompt="Same"), True),
        (
            chat.recording(
                body=chat.question("Same", stream=False), session="one", started_us=call(1).started_us
            ),
            True,
        ),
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
