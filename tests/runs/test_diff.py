import json
import uuid
from pathlib import Path
from random import Random

import pytest

from tests.support import chat
from tests.support.command import invoke, refusal
from tests.support.runs import Agent, said
from wiretape.cli.demo.history_agent import agent_run

RULES = "\n".join(f"Rule {number}: be kind." for number in range(50))


def run(
    session,
    rules=RULES,
    task="Fix the failing test",
    path="a.py",
    result="1 passed",
    last="Fixed.",
    meddle=None,
):
    agent = Agent(task, rules, session=session)
    agent.settings = {"tools": [{"function": {"name": "read"}}], "metadata": {"user_id": uuid.uuid4().hex}}
    agent.use(("read", {"path": path}, f"job {uuid.uuid4()}\nWall time: 0.{uuid.uuid4().int % 999} seconds"))
    if meddle:
        meddle(agent)
    agent.use(("test", {}, result))
    agent.answer(last)
    return agent.calls


def diff(*arguments, status=1):
    return json.loads(invoke("diff", *arguments, "--json", status=status).stdout)


def test_ids_timings_chunking_and_the_order_of_conversations_are_no_difference(database):
    chat.store(database, *run("a"), *run("a", task="Name it"), *run("b", task="Name it"), *run("b"))
    chat.store(
        database, chat.recording(session="a"), chat.recording([b"".join(chat.HEALTHY)], session="b", gap_us=7)
    )
    assert diff("a", "b", status=0)["shared_turns"] == 7
    invoke("export", "--session", "a", "-o", "a.jsonl")
    assert "alike: 7 turns in 3 conversations" in invoke("diff", "a.jsonl", "--session", "b").stdout


def test_a_changed_line_of_the_instructions_is_told_once(database):
    chat.store(database, *run("a"), *run("b", RULES.replace("Rule 7: be kind", "Rule 7: be quick")))
    (change,) = diff("a", "b")["changes"]
    assert (change["subject"], change["lines"]) == (
        "instructions",
        ["- Rule 7: be kind.", "+ Rule 7: be quick."],
    )
    assert invoke("diff", "a", "b", status=1).stdout.startswith(
        "The runs part at turn 1 of conversation 1: the request changed first, in its instructions."
    )


def forget(agent):
    agent.history[1] = said("user", "[cleared]")


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"task": "Fix the failing tests"}, [(1, "request", "question")]),
        ({"path": "b.py", "last": "No."}, [(1, "answer", "tool_calls"), (3, "answer", "text")]),
        ({"result": "1 failed", "last": "No."}, [(3, "request", "tool_results"), (3, "answer", "text")]),
        ({"meddle": Agent.fail}, [(2, "answer", "outcome")]),
        ({"meddle": forget}, [(2, "request", "history")]),
        ({"meddle": lambda agent: agent.settings.update(temperature=1)}, [(2, "request", "settings")]),
        ({"meddle": lambda agent: agent.settings.update(model="tai-5")}, [(2, "request", "model")]),
        ({"meddle": lambda agent: agent.settings.update(tools=[])}, [(2, "request", "tools")]),
        (
            {"meddle": lambda agent: agent.use(("ls", {}, "a.py"))},
            [(2, "answer", "tool_calls"), (3, "request", "turn")],
        ),
    ],
)
def test_it_leads_with_what_changed_first(database, changed, expected):
    chat.store(database, *run("a"), *run("b", **changed))
    assert [(each["turn"], each["side"], each["subject"]) for each in diff("a", "b")["changes"]] == expected


def test_a_conversation_that_only_one_run_has(database):
    extra = Agent("Translate this", "You translate.", session="b").answer("Voilà.")
    chat.store(database, *run("a"), *run("b"), extra)
    (change,) = diff("a", "b")["changes"]
    assert (change["subject"], change["a"], change["lines"]) == ("conversation", None, ["+ Translate this"])


def test_two_calls_are_compared_whatever_they_ask(database):
    chat.store(database, Agent("Hello", "One.").answer("Hi."), Agent("Bye", "Two.").answer("Later."))
    assert [each["subject"] for each in diff(1, 2)["changes"]] == ["instructions", "question", "text"]


def test_runs_that_cannot_be_compared_say_why(database):
    chat.store(database, *run("a"), Agent("Translate this", "You translate.", session="b").answer("Voilà."))
    assert "nothing in common" in invoke("diff", "a", "b", status=1).stderr
    assert "there is no session 'zzz'" in refusal("diff", "a", "zzz")
    assert "there is no call 99" in refusal("diff", "a", 99)
    Path("bad.jsonl").write_text('{"type":"wiretape","version":1,"more":true}\n{oops\n')
    assert "bad.jsonl, line 2" in refusal("diff", "a", "bad.jsonl")
    assert "gone.jsonl" in refusal("diff", "gone.jsonl", "a")
    assert "Name two runs" in invoke("diff", "a", status=2).stderr


def test_a_history_that_the_provider_keeps_is_no_difference_from_one_that_is_resent(database):
    for session, on_socket in (("resent", False), ("kept", True)):
        chat.store(
            database, *agent_run(Random(1), session, chat.STARTED_US, on_socket=on_socket, breaks=False)
        )
    assert diff("resent", "kept", status=0)["shared_turns"] == 5


@pytest.mark.parametrize(
    ("ours", "theirs", "differ"),
    [
        ("Today is 21 September 2026, 14:13", "Today is 22 September 2026, 14:13", False),
        ("It is Monday. See /tmp/tmpab12cd34/a", "It is Tuesday. See /tmp/tmpzz98yy76/a", False),
        ("Ticket T-1", "Ticket T-2", False),
        ("Due on 2026-03-01", "Due on 2026-03-02", True),
        ("Meet at 09:30", "Meet at 10:30", True),
        ("Order 1234567890", "Order 1234567891", True),
    ],
)
def test_what_matching_passes_over_is_no_difference(database, ours, theirs, differ):
    Path("wiretape.toml").write_text(r"volatile = ['T-\d+']")
    for days, text in enumerate((ours, theirs)):
        started_us = chat.STARTED_US + days * 86_400 * 10**6
        chat.store(
            database, chat.recording(body=chat.question(text), session="ab"[days], started_us=started_us)
        )
    assert bool(diff("a", "b", status=int(differ))["changes"]) == differ


def test_a_changed_line_of_a_tools_code_is_shown_alone(database):
    for session, line in (("a", "return 1"), ("b", "return 2")):
        agent = Agent("Write it", session=session)
        chat.store(database, agent.use(("write", {"code": f"def f():\n    {line}\n"}, "")))
    first = json.loads(invoke("diff", "a", "b", "--json", status=1).stdout)["first"]
    assert first["lines"] == ["-       return 1", "+       return 2"]
