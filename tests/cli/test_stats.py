import json

import pytest

from tests.support import chat
from tests.support.command import invoke, refusal
from tests.support.known_calls import call, store_known_calls


@pytest.fixture(autouse=True)
def _known_calls(database):
    store_known_calls(database)


def stats(*arguments):
    return json.loads(invoke("stats", "--json", *arguments).stdout)


def test_the_figures_are_those_worked_out_on_paper():
    summary = stats()
    assert summary.pop("tokens_per_second")["p50"] == pytest.approx(4 / 0.051)
    assert summary == {
        "calls": 12,
        "failed": 5,
        "silent_failures": 2,
        "failure_rate": 0.5,
        "calls_without_verdict": 2,
        "guard": {"raised": 0, "retried": 0, "healed": 0, "retry_cost_usd": None, "retries_without_cost": 0},
        "side_calls": 0,
        "failed_side_calls": 0,
        "replayed_calls": 0,
        "outcomes": {
            "complete": 5,
            "http_error": 2,
            "client_aborted": 1,
            "in_progress": 1,
            "incomplete": 1,
            "notice": 1,
            "unreachable": 1,
        },
        "input_tokens": 407,
        "output_tokens": 43,
        "cached_tokens": None,
        "cache_write_tokens": None,
        "reasoning_tokens": None,
        "calls_without_usage": 6,
        "cost_usd": 0.48,
        "calls_without_cost": 7,
        "first_token_ms": {"p50": 400, "p95": 800, "p99": 800},
        "max_gap_ms": {"p50": 10, "p95": 10, "p99": 10},
    }


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("model", [("free", 1, 0, None, 700), ("tai-4.1", 11, 5, 0.48, 400)]),
        ("host", [("llm.invalid", 6, 3, 0.432, 200), ("other.invalid", 6, 2, 0.048, 600)]),
        ("session", [("one", 6, 3, 0.432, 200), ("two", 6, 2, 0.048, 600)]),
        ("day", [("2026-03-01", 6, 3, 0.432, 200), ("2026-03-02", 6, 2, 0.048, 600)]),
    ],
)
def test_each_group_has_its_own_figures(by, expected):
    rows = stats("--by", by)
    found = [
        (row[by], row["calls"], row["failed"], row["cost_usd"], row["first_token_ms"]["p50"]) for row in rows
    ]
    assert found == expected
    assert [sum(row["outcomes"].values()) for row in rows] == [row["calls"] for row in rows]


@pytest.mark.parametrize(
    ("filters", "calls", "input_tokens"),
    [
        (["--failed"], 5, 50),
        (["--outcome", "http_error"], 2, None),
        (["--model", "tai-4.0.6P"], 8, 400),
        (["--session", "two"], 6, 47),
        (["--since", "2026-03-01T12:31", "--until", "2026-03-02T12:33"], 8, 267),
        (["--grep", "marmalade"], 1, 200),
        (["--since", "2027-01-01"], 0, None),
    ],
)
def test_filters_narrow_the_figures(filters, calls, input_tokens):
    summary = stats(*filters)
    assert (summary["calls"], summary["input_tokens"]) == (calls, input_tokens)


def test_the_summary_says_what_its_totals_leave_out():
    text = invoke("stats").stdout
    assert "5, of which 2 under a 2xx status" in text
    assert "50.0%  (the rate leaves out 2 calls" in text
    assert "407  (tokens leave out 6 calls without usage)" in text
    assert "$0.4800  (the cost leaves out 7 calls" in text


def test_a_table_spells_out_what_could_steer_a_terminal(database):
    chat.store(database, call(5, model="[red]\x1b[2Jmodel"))
    result = invoke("stats", "--by", "model")
    assert "[red]\\x1b[2Jmodel" in result.stdout
    assert result.stdout.splitlines()[-1].split()[:5] == ["all", "13", "5", "2", "45.5%"]
    assert "Tokens leave out 6 calls" in result.stderr


@pytest.mark.parametrize(("limit", "status"), [("0.49", 1), ("49.9 %", 1), ("0.5", 0), ("50%", 0), ("0", 1)])
def test_fail_above_sets_the_exit_status_and_still_prints(limit, status):
    result = invoke("stats", "--json", "--fail-above", limit, status=status)
    assert json.loads(result.stdout)["failure_rate"] == 0.5
    assert ("is above" in result.stderr) == bool(status)


def test_with_by_any_group_above_the_limit_fails_and_a_host_can_be_filtered(database):
    chat.store(database, chat.recording(chat.NOTICE, url="https://Down.invalid:8443/v1/chat/completions"))
    invoke("stats", "--fail-above", "90%")
    result = invoke("stats", "--by", "host", "--fail-above", "90%", status=1)
    assert "The failure rate of down.invalid:8443, 100%, is above 90%." in result.stderr
    for host in ("DOWN.invalid:8443", "https://down.invalid:8443/v1"):
        assert stats("--host", host)["calls"] == 1


def test_fail_above_says_when_there_was_nothing_to_check():
    assert "no failure rate to check" in invoke("stats", "--fail-above", "0", "--since", "2027-01-01").stderr


@pytest.mark.parametrize("limit", ["5", "-1", "nan", "150%", "few", "%"])
def test_a_rate_that_could_mean_two_things_or_none_is_refused(limit):
    assert "such as 0.05" in invoke("stats", f"--fail-above={limit}", status=2).stderr


def test_an_unknown_session_is_refused():
    assert "did you mean 'two'?" in refusal("stats", "--session", "Two")
