"""`wiretape fork` with a command."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import agent, chat
from tests.support.command import calls, invoke, refusal, run
from tests.support.provider import Provider, stream
from tests.support.sockets import SocketProvider
from wiretape.core.recording import Mark

QUESTIONS = ("One?", "Two?", "Three?")
# Posts each argument as a question of its own, and prints the status and the body.
ASK = """
import http.client, json, os, sys, urllib.parse
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
for prompt in sys.argv[1:]:
    body = {"model": "tai-4.1", "messages": [{"role": "user", "content": prompt}], "stream": True}
    connection = http.client.HTTPConnection(url.netloc)
    headers = {"X-Wiretape-Session": "test"}
    connection.request("POST", url.path + "/chat/completions", json.dumps(body), headers)
    answer = connection.getresponse()
    print(json.dumps([answer.status, answer.read().decode()]), flush=True)
"""


def asking(*prompts):
    return ["--", sys.executable, "-c", ASK, *prompts]


def store_questions(database, *prompts, **fields):
    """Stores session "test": one call for each prompt, a second apart."""
    for number, prompt in enumerate(prompts):
        started_us = chat.STARTED_US + number * 1_000_000
        chat.store(database, chat.recording(body=chat.question(prompt), started_us=started_us, **fields))


@pytest.fixture
def serve():
    servers = []

    def serve(api, name):
        model = agent.Model(name)
        servers.append(SocketProvider(model.converse) if api == "socket" else Provider(model.answer))
        return model, servers[-1].url

    yield serve
    for server in servers:
        server.stop()


@pytest.mark.parametrize("api", ["chat", "responses", "socket"])
def test_the_turns_before_the_fork_are_replayed_and_the_rest_are_live(api, serve):
    run("record", "--upstream", serve(api, "old")[1], "--session", "today", *agent.command(api))
    source = calls("--session", "today")
    live, url = serve(api, "new")
    options = ["--model", "large", "--session", "forked", "--upstream", url, "--tag", "try=1"]
    changed = os.environ | {"INSTRUCTIONS": "Be kind."}

    result = run("fork", "today", "--at", 2, *options, *agent.command(api), env=changed)

    answers = ["old small 1", "new large 3", "new large 5"]
    assert result.stdout.splitlines() == answers
    assert len(live.asked) == 2
    assert "tools really run again" in result.stderr
    assert "The runs part at turn" in result.stderr
    assert "Replayed 1 call, and made 2 live calls." in result.stderr
    assert calls("--session", "today") == source
    forked = sorted(calls("--session", "forked"), key=lambda call: call["started_at"])
    assert [(Mark.REPLAYED in each["marks"], each["request_model"], each["outcome"]) for each in forked] == [
        (True, "small", "complete"),
        (False, "large", "complete"),
        (False, "large", "complete"),
    ]
    assert forked[0]["first_token_ms"] is None
    assert forked[0]["tags"] == {"fork_at": "2", "fork_of": "today", "try": "1"}
    transcript = json.loads(invoke("show", "--session", "forked", "--json").stdout)
    assert (len(transcript["conversations"]), transcript["totals"]["input_tokens"]) == (1, 18)
    # The new session is a whole run, which replays and forks with the app as it is.
    replayed = run("replay", "forked", "--speed", 0, *agent.command(api), env=changed)
    assert replayed.stdout.splitlines() == answers
    again = run(
        "fork", "forked", "--at", 3, "--upstream", serve(api, "newer")[1], *agent.command(api, "tiny")
    )
    assert again.stdout.splitlines() == [*answers[:2], "newer tiny 5"]
    assert [each["request_model"] for each in calls("--tag", "fork_of=forked")].count("large") == 1


def test_an_app_that_leaves_the_recording_early_is_stopped_before_any_live_call(database, provider):
    store_questions(database, *QUESTIONS)
    command = asking("One?", "Something else?", "Three?")
    result = run("fork", "test", "--at", 3, "--upstream", provider.url, *command, status=1)
    assert provider.requests == []
    assert "left the recording before the fork, where call 2 of test was due" in result.stderr
    assert 'recorded "Two?", sent "Something else?"' in result.stderr
    assert "No live call was made." in result.stderr


def test_a_later_call_is_held_until_the_earlier_ones_have_come(database, provider):
    for number, prompt in enumerate([*QUESTIONS, "Four?"]):
        chat.store(
            database, chat.recording(body=chat.question(prompt), started_us=chat.STARTED_US + number * 10**5)
        )
    result = run("fork", "test", "--at", 3, "--upstream", provider.url, *asking("One?", "Four?"), status=1)
    assert provider.requests == []
    assert "It made a call from after the fork instead." in result.stderr


def test_a_changed_question_at_the_fork_goes_live_and_no_later_recording_is_served(database, provider):
    store_questions(database, *QUESTIONS)
    invoke("export", "-o", "run.yaml")
    tape = Path("run.yaml").read_bytes()
    command = asking("One?", "Something else?", "Three?", "One?")
    run("fork", "run.yaml", "--at", 2, "--upstream", provider.url, *command)
    sent = [json.loads(request.body)["messages"][0]["content"] for request in provider.requests]
    assert sent == ["Something else?", "Three?", "One?"]
    assert Path("run.yaml").read_bytes() == tape
    assert len(calls("--session", "test")) == 3


def test_a_call_that_was_still_open_at_the_fork_is_served_but_not_waited_for(database, provider):
    slow = chat.recording(body=chat.question("Slow?"), gap_us=1_000_000)
    chat.store(database, slow, chat.recording(body=chat.question("Two?"), started_us=chat.STARTED_US + 1))
    run("fork", "test", "--at", 2, "--upstream", provider.url, *asking("New?", "Slow?"))
    assert len(provider.requests) == 1


def test_the_key_goes_to_no_host_that_only_the_recording_names(database, provider):
    store_questions(database, *QUESTIONS, url=f"{provider.url}/chat/completions")
    result = run("fork", "test", "--at", 2, *asking(*QUESTIONS), status=1)
    assert provider.requests == []
    assert "give --upstream URL" in result.stderr


def test_the_guard_watches_the_live_calls_and_leaves_the_replayed_ones_as_they_were(database, provider):
    chat.store(database, chat.recording(chat.NOTICE, body=chat.question("One?")))
    chat.store(database, chat.recording(body=chat.question("Two?"), started_us=chat.STARTED_US + 10**6))
    scripts = iter([stream(chat.NOTICE), stream(chat.HEALTHY)])
    provider.script = lambda _: next(scripts)
    result = run(
        "fork", "test", "--at", 2, "--upstream", provider.url, "--guard", "retry", *asking(*QUESTIONS[:2])
    )
    first, second = (json.loads(line)[1] for line in result.stdout.splitlines())
    assert chat.NOTICE_TEXT in first
    assert " blue." in second
    assert len(provider.requests) == 2


def test_a_command_that_never_reaches_the_fork_fails(database, provider):
    store_questions(database, *QUESTIONS)
    result = run("fork", "test", "--at", 3, "--upstream", provider.url, *asking("One?"), status=1)
    assert "ended before it made call 3" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["test", "--at", 4], "--at counts from 1, and test has 3 calls"),
        (["test", "--at", 0], "--at counts from 1"),
        (["tset", "--at", 1], "did you mean 'test'?"),
        (["gone.yaml", "--at", 1], "gone.yaml"),
        (["test", "--at", 1, "--session", "test"], "a fork needs a new name"),
        (["wiretape.db", "--at", 1], "is a database"),
        (["2", "--at", 1], "`wiretape show 2` gives"),
        (["test", "--at", 1, "--times", 2], "takes no command"),
        (["test", "--at", 1, "--model", " "], "needs a model's name"),
    ],
)
def test_bad_input_is_refused_before_the_command_runs(database, arguments, cause):
    store_questions(database, *QUESTIONS)
    assert cause in refusal("fork", *arguments, "--", "touch", "ran")
    assert not Path("ran").exists()


def test_a_thread_that_the_provider_keeps_is_forked_only_where_it_begins(database):
    for number, prompt in enumerate(QUESTIONS):
        body = {"model": "small", "input": prompt, "conversation": "conv_1"}
        url, started_us = "https://llm.invalid/v1/responses", chat.STARTED_US + number * 10**6
        chat.store(database, chat.recording(body=body, url=url, started_us=started_us))
    assert "fork where that begins, with --at 1" in refusal("fork", "test", "--at", 3, "--", "true")


def test_show_gives_each_calls_number_and_offers_the_command(database):
    store_questions(database, "Earlier?", session="another")
    store_questions(database, *QUESTIONS, session="my run")
    transcript = invoke("show", "--session", "my run")
    assert "call 3 (--at 2)" in transcript.stdout
    assert "wiretape fork 'my run' --at 3 -- COMMAND" in transcript.stderr
    assert "wiretape fork 'my run' --at 2" in invoke("show", 3).stdout


def test_a_model_that_cannot_be_replaced_is_refused(database):
    chat.store(
        database, chat.recording(body={"assistant_id": "a"}, url="https://llm.invalid/v1/threads/runs")
    )
    assert "names no model" in refusal("fork", "test", "--at", 1, "--model", "large", "--", "true")
