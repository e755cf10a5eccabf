"""`wiretape fork` without a command."""

import itertools
import json
import os
import signal
import subprocess
import threading

import pytest

from tests.support import agent, chat
from tests.support.command import calls, command_line, invoke, refusal, run
from tests.support.provider import stream
from tests.support.servers import wait_until
from tests.support.sockets import SocketProvider
from wiretape._forking.destination import choose_destination
from wiretape._forking.resending import CONCURRENCY
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Mark
from wiretape.net.upstreams import Upstreams

KEY = "made-up-key-1234567890"
WITH_KEY = {"OPENAI_API_KEY": KEY}


def test_a_call_is_sent_again_a_few_at_once_and_summed_up(database, provider):
    headers = [("Authorization", "Bearer REDACTED"), ("Idempotency-Key", "1"), ("X-App", "mine")]
    chat.store(database, chat.recording(chat.NOTICE, request_headers=headers))
    numbers, two_at_once = itertools.count(), threading.Barrier(2)

    def script(_):
        two_at_once.wait(30)
        return stream(chat.HEALTHY if next(numbers) % 3 else chat.NOTICE)

    provider.script = script
    options = ["--times", 6, "--model", "gpt-5", "--session", "again", "--upstream", provider.url]
    result = run("fork", "test", "--at", 1, *options, env=os.environ | WITH_KEY)

    assert "6 calls (4 complete, 2 notice): 2 failed." in result.stdout
    assert "2 distinct answers" in result.stdout
    assert f"{chat.NOTICE_TEXT} (as recorded)" in result.stdout
    assert "First token: median" in result.stdout
    request = provider.requests[0]
    assert json.loads(request.body) == chat.question(model="gpt-5")
    sent = {name.lower(): value for name, value in request.headers.items()}
    assert (sent["authorization"], sent["x-app"]) == (f"Bearer {KEY}", "mine")
    assert not [name for name in sent if name.startswith(("idempotency", "x-wiretape"))]
    assert sorted(call["tags"]["sample"] for call in calls("--session", "again")) == list("123456")
    assert len(calls("--session", "test")) == 1


def test_a_turn_on_a_socket_is_sent_with_the_history_behind_its_id():
    old, new = (SocketProvider(agent.Model(name).converse) for name in ("old", "new"))
    run("record", "--upstream", old.url, "--session", "today", *agent.command("socket"))
    result = run("fork", "today", "--at", 3, "--times", 2, "--upstream", new.url)
    old.stop()
    new.stop()
    assert "2 calls (2 complete)" in result.stdout
    assert "new small 5" in result.stdout


def test_it_says_before_sending_that_the_request_was_masked_or_changes_state(database, provider):
    body = chat.question("My key is ************.", conversation_id="c1")
    chat.store(database, chat.recording(body=body, marks=frozenset([Mark.REDACTED])))
    said = run("fork", "test", "--at", 1, "--upstream", provider.url).stderr.partition("Sending")[0]
    assert "were masked" in said
    assert "changes state at the provider" in said


def test_ctrl_c_cuts_the_open_calls_and_sends_no_more(database, provider):
    chat.store(database, chat.recording(body=chat.question("hang")))
    line = command_line("fork", "test", "--at", 1, "--times", 50, "--upstream", provider.url)
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as fork:
        wait_until(lambda: len(provider.requests) == CONCURRENCY)
        fork.send_signal(signal.SIGINT)
        assert f"{CONCURRENCY} calls" in fork.communicate(timeout=30)[0]
    assert (fork.returncode, len(provider.requests)) == (130, CONCURRENCY)


def test_a_pruned_call_is_refused(database, provider):
    chat.store(database, chat.recording(marks=frozenset([Mark.PRUNED])))
    assert "its bytes were pruned" in refusal("fork", "test", "--at", 1, "--upstream", provider.url)


def test_a_tape_cannot_choose_the_host(database, provider, monkeypatch):
    chat.store(database, chat.recording(url=f"{provider.url}/chat/completions"))
    invoke("export", "-o", "theirs.jsonl")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert "not trusted with your key" in refusal("fork", "theirs.jsonl", "--at", 1)
    assert provider.requests == []


def destination_of(url, environ, *upstreams):
    recording = chat.recording(url=url)
    server, target, login = choose_destination(recording, Upstreams(upstreams), environ, is_own_session=False)
    return server.origin + target, dict(login)


OPENAI = "https://api.openai.com/v1/chat/completions"
TAI = "https://api.artfical.com/v1/chat/completions"
GATEWAY = "https://gateway.invalid/openai"
BEARER = {"Authorization": f"Bearer {KEY}"}


@pytest.mark.parametrize(
    ("url", "environ", "upstreams", "expected"),
    [
        (OPENAI, WITH_KEY, [], (OPENAI, BEARER)),
        (TAI, {"TAI_API_KEY": KEY, "OPENAI_API_KEY": "another"}, [], (TAI, BEARER)),
        (OPENAI, WITH_KEY | {"OPENAI_BASE_URL": GATEWAY}, [], (f"{GATEWAY}/chat/completions", BEARER)),
        (chat.URL, WITH_KEY, [GATEWAY], (f"{GATEWAY}/chat/completions", BEARER)),
        (
            chat.URL,
            {},
            ["anthropic=https://llm.invalid", f"openai={GATEWAY}"],
            (f"{GATEWAY}/chat/completions", {}),
        ),
        (chat.URL, {}, ["a=https://a.invalid", "b=https://llm.invalid/v1"], (chat.URL, {})),
        (
            "https://api.anthropic.com/v1/messages",
            WITH_KEY | {"ANTHROPIC_API_KEY": "its own"},
            [],
            ("https://api.anthropic.com/v1/messages", {"x-api-key": "its own"}),
        ),
    ],
)
def test_the_host_and_the_key(url, environ, upstreams, expected):
    assert destination_of(url, environ, *upstreams) == expected


@pytest.mark.parametrize(
    "url",
    [
        TAI,
        chat.URL,
        OPENAI.replace("https", "http"),
        OPENAI.replace(".com", ".com:8443"),
        OPENAI.replace(".com", ".com@llm.invalid"),
        "https://theirs.openai.azure.com/openai/deployments/x/chat/completions",
    ],
)
def test_no_key_goes_to_a_host_that_is_not_its_providers_own(url):
    with pytest.raises(WiretapeError):
        destination_of(url, WITH_KEY | {"AZURE_OPENAI_API_KEY": KEY})


def test_no_key_goes_to_an_upstream_that_is_named_for_another_provider():
    with pytest.raises(WiretapeError, match="name one anthropic"):
        destination_of(
            "https://llm.invalid/v1/messages", {"ANTHROPIC_API_KEY": KEY}, "openai=https://llm.invalid"
        )
