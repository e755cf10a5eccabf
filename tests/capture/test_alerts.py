import json
import os
import shlex
import sqlite3
import threading
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import invoke, refusal, run
from tests.support.provider import CLOSE, Provider, free_port, whole
from tests.support.raw import fetch
from tests.support.servers import files_holding, judged, wait_until
from wiretape.capture.alerts import AlertRules, AlertWatch
from wiretape.capture.health import Health


class Watched:
    def __init__(self, **rules):
        self.alerts, self.health, self.now = [], Health(), 0
        self.watch = AlertWatch(AlertRules(**rules), "calls.db", "box", self.alerts.append)

    def calls(self, results, **fields):
        """Each letter is a call: x failed, and o succeeded."""
        for letter in results:
            call = {"host": "llm.invalid", "request_model": "m", "side_call": False, "failed": letter == "x"}
            call |= {
                "outcome": "notice" if letter == "x" else "complete",
                "started_at": "2026-01-31T14:00:00",
            }
            self.watch.add_call(call | fields, self.now)

    def wait(self, seconds):
        self.now += seconds
        self.watch.tick(self.health, self.now)

    @property
    def events(self):
        return [alert["event"] for alert in self.alerts]


@pytest.mark.parametrize(
    ("results", "events"),
    [
        ("xx", []),
        ("o" * 57 + "xxx", []),
        ("o" * 56 + "xxx", ["failing"]),
        ("x" * 50, ["failing"]),
        ("xxx" + "o" * 56, ["failing"]),
        ("xxx" + "o" * 57, ["failing", "recovered"]),
        ("xxx" + "o" * 57 + ("x" + "o" * 19) * 9, ["failing", "recovered", "failing"]),
    ],
)
def test_a_host_is_reported_once_when_it_fails_and_once_when_it_recovers(results, events):
    watched = Watched()
    watched.calls(results)
    assert watched.events == events


def test_only_one_hosts_recent_verdicts_count():
    watched = Watched()
    watched.calls("xx")
    watched.calls("xx", host="other.invalid")
    watched.calls("xxx", side_call=True)
    watched.calls("xxx", failed=None)
    watched.wait(301)
    watched.calls("xx")
    assert watched.events == []


def test_silence_is_no_recovery_but_a_success_is_once_the_failures_are_old():
    watched = Watched()
    watched.calls("xxx")
    watched.wait(3600)
    assert watched.events == ["failing"]
    watched.calls("oxxxo")
    assert watched.events == ["failing", "recovered", "failing"]
    watched.wait(301)
    assert watched.events[3:] == ["recovered"]


@pytest.mark.parametrize(
    "name",
    [
        "<!channel>",
        "@everyone",
        "<https://evil.invalid|x>",
        "[x](https://evil.invalid)",
        "` www.evil.invalid",
    ],
)
def test_a_recorded_name_becomes_no_mention_or_link(name):
    watched = Watched()
    watched.calls("xxx", request_model=name, host=name)
    body = json.dumps(watched.alerts)
    assert not any(sign in body for sign in ("<", "@", "://", "](", "www.", "``"))


def test_a_lasting_problem_or_a_loss_is_reported_and_so_is_its_end():
    watched = Watched()
    for problem, seconds in [
        ("restarting", 1),
        (None, 1),
        ("disk is full", 1),
        ("disk is full", 2),
        (None, 1),
    ]:
        watched.health.problem = problem
        watched.wait(seconds)
    watched.health.lost_calls = 2
    watched.wait(1)
    watched.wait(60)
    assert watched.events == ["storage_failing", "storage_recovered"] * 2
    assert "disk is full" in watched.alerts[0]["text"]
    assert "2 calls" in watched.alerts[3]["text"]


@pytest.fixture
def webhook():
    server = Provider(whole(b"ok"))
    server.secret_url = f"{server.origin}/hooks/canary-path?token=canary-query"
    server.alerts = lambda: [json.loads(request.body) for request in server.requests]
    yield server
    server.stop()


def test_an_alert_is_posted_and_its_command_lists_the_failures(start, provider, webhook, tmp_path):
    Path("wiretape.toml").write_text('[alerts]\nmin_failures = 2\nfailure_rate = "50%"')
    webhook.script = lambda request: whole(b"", "503 Busy" if len(webhook.requests) == 1 else "200 OK")
    recorder = start("record", "--upstream", provider.url, env={"WIRETAPE_ALERT_URL": webhook.secret_url})
    for prompt in ("private", "private notice", "private limit", "private"):
        fetch(recorder.url, prompt)
    wait_until(lambda: len(webhook.requests) == 3)
    refused, failing, recovered = webhook.alerts()
    assert (refused, recovered["event"]) == (failing, "recovered")
    assert webhook.requests[0].path == "/hooks/canary-path?token=canary-query"
    assert failing["outcomes"] == {"complete": 1, "notice": 1, "http_error": 1}
    for words in (f"127.0.0.1:{provider.port}", chat.question()["model"], "1 notice", failing["command"]):
        assert words in failing["text"]
    assert not any(words in json.dumps(failing) for words in ("private", "sky", "Slow down", "timed out"))
    assert len(json.loads(invoke(*shlex.split(failing["command"])[1:], "--json").stdout)) == 2
    assert "canary" not in recorder.stop() + recorder.stdout
    assert files_holding("canary", tmp_path) == []


def test_a_locked_database_is_posted_and_a_webhook_that_hangs_delays_nothing(
    start, provider, webhook, database
):
    webhook.script = [answer := threading.Event(), CLOSE]
    recorder = start("record", "--upstream", provider.url, "--alert", webhook.secret_url)
    lock = sqlite3.connect(database)
    lock.execute("BEGIN IMMEDIATE")
    fetch(recorder.url)
    wait_until(lambda: webhook.requests)
    lock.close()
    assert fetch(recorder.url).chunks == chat.HEALTHY
    judged(database, 2)
    assert [alert["event"] for alert in webhook.alerts()] == ["storage_failing"]
    answer.set()


def test_the_url_is_neither_printed_nor_given_to_the_command(provider):
    assert "canary" not in refusal("record", "--upstream", provider.url, "--alert", "hooks.invalid/canary")
    app = "env; for n in 1 2 3; do curl -s $OPENAI_BASE_URL/chat/completions -d limit; done"
    secret = {"WIRETAPE_ALERT_URL": f"http://127.0.0.1:{free_port()}/canary"}
    result = run("record", "--upstream", provider.url, "--", "sh", "-c", app, env=os.environ | secret)
    assert "could not post an alert: connection refused" in result.stderr
    assert "canary" not in result.stdout + result.stderr
