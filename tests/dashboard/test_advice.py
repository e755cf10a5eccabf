"""Side calls, hosts without [DONE] and verdicts of older rules, in the terminal and on the dashboard."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.command import calls, invoke
from tests.support.judging import judge
from tests.support.provider import stream
from tests.support.raw import fetch
from wiretape.capture.health import Health
from wiretape.capture.metrics import Metrics

JSON = (("Content-Type", "application/json"),)
NO_DONE = chat.HEALTHY[:-1]
SETTING = 'hosts_without_done = ["llm.invalid"]'


def listing_models():
    call = chat.recording([b"Not found"], url="https://llm.invalid/v1/models", body=b"", status=404)
    return replace(call, request=replace(call.request, method="GET"))


@pytest.mark.parametrize(
    ("path", "body", "side"),
    [
        ("/v1/messages/count_tokens", chat.question(), True),
        ("/api/show", {"model": "m"}, True),
        ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}, True),
        ("/api/event_logging", {"events": []}, True),
        ("/v1/chat/completions", chat.question(), False),
        ("/v1/embeddings", {"model": "m"}, False),
        ("/wrong/path", chat.question(), False),
        ("/invocations", {"inputs": "Why?"}, False),
    ],
)
def test_a_failed_post_is_a_side_call_if_it_asked_for_no_answer(path, body, side):
    result = judge([b'{"error":"no"}'], url=f"https://llm.invalid{path}", body=body, status=404, headers=JSON)
    assert (result.outcome, result.side_call) == ("http_error", side)


def test_a_failed_side_call_is_shown_and_stays_out_of_every_rate(database, visit):
    chat.store(database, listing_models(), chat.recording())
    summary = json.loads(invoke("stats", "--json", "--fail-above", "0").stdout)
    assert [summary[key] for key in ("failure_rate", "failed", "side_calls", "failed_side_calls")] == [
        0,
        1,
        1,
        1,
    ]
    assert "Side calls       1, of which 1 failed" in invoke("stats").stdout
    assert [[call["id"] for call in calls(flag)] for flag in ("--side-calls", "--no-side-calls")] == [
        [1],
        [2],
    ]
    page = visit("?since=all")
    assert page.tile("Failure rate").startswith("0.0% 0 of 1 failed The rate leaves out 1 side call")
    assert visit(page.link("1 failed")).call_ids() == [1]
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT max(failure_rate) FROM daily_usage").fetchone() == (0,)
    metrics = Metrics(Health())
    metrics.observe(calls("--failed")[0])
    labels = {"outcome": "http_error", "failed": "neither", "model": "unknown", "host": "llm.invalid"}
    assert metrics.registry.get_sample_value("wiretape_calls_total", labels) == 1


@pytest.mark.parametrize(
    ("streams", "advised"),
    [
        ([NO_DONE, NO_DONE, chat.WORDS], True),
        ([NO_DONE], False),
        ([NO_DONE, NO_DONE, chat.HEALTHY], False),
        ([chat.WORDS, chat.WORDS], False),
    ],
)
def test_the_dashboard_names_a_host_whose_every_stream_lacks_done(database, visit, streams, advised):
    chat.store(database, *map(chat.recording, streams))
    assert (SETTING in visit("failures?since=all&outcome=incomplete").text) is advised


def test_a_possible_notice_that_ends_different_answers_gets_a_pattern_that_works(database, visit, tmp_path):
    def ending(last, prompt):
        chunks = [*chat.WORDS, chat.content(last), chat.finish(), chat.usage(), chat.DONE]
        return chat.recording(chunks, body=chat.question(prompt))

    chat.store(database, *(ending("\n\nAnd <b>that</b> is all.", "Why?") for _ in range(3)))
    page = visit("failures?since=all").text
    assert ("3 1 And <b>that</b>" in page, "notice_patterns" in page) == (True, False)
    chat.store(database, *(ending(f'\n\nPalvelu "lepää" (vuoro {n}).', f"Why {n}?") for n in (17, 204)))
    (line,) = re.findall(r"notice_patterns = .*?\]", visit("failures?since=all").text)
    (tmp_path / "wiretape.toml").write_text(line, encoding="utf-8")
    assert "complete → notice: 2 calls" in invoke("reanalyze").stdout
    assert "Palvelu" not in visit("failures?since=all").text.partition("Possible notices")[2]


def test_record_gives_the_line_for_the_settings_and_it_works(start, provider, database, monkeypatch):
    provider.script = stream(NO_DONE)
    recorder = start("record", "--upstream", provider.url)
    fetch(recorder.url)
    fetch(recorder.url)
    (line,) = [each for each in recorder.stop().splitlines() if "hosts_without_done" in each]
    database.with_name("own.toml").write_text(line)
    monkeypatch.setenv("WIRETAPE_SETTINGS", str(database.with_name("own.toml")))
    assert "incomplete → complete: 2 calls" in invoke("reanalyze").stdout


def test_verdicts_of_older_rules_are_pointed_out_until_they_are_renewed(database, visit):
    def mentions():
        said = [invoke(*command).stderr for command in (["stats"], ["calls"], ["show", 1])]
        return ["Older rules" in text for text in (*said, visit("").text, visit("calls/1").text)]

    chat.store(database, chat.recording())
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE calls SET analyzer_version = 1")
    assert all(mentions())
    invoke("reanalyze")
    assert not any(mentions())
