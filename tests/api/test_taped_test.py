"""What a test with a tape records, what fails it, and what is left on its tape."""

import json
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

import wiretape
from tests.support import chat
from tests.support.provider import free_port
from tests.support.raw import fetch, said
from wiretape import ReplayError
from wiretape._replaying.shared_tape import SharedTape
from wiretape._replaying.taped_test import TapedTest
from wiretape.core.rules import Rules
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape

TAPE = Path("t.jsonl")


@pytest.fixture
def api(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    return provider


def call(prompt, *tests, **options):
    return chat.recording(body=chat.question(prompt), tests=tests, **options)


def prompts():
    return [json.loads(each.request.body)["messages"][-1]["content"] for each in read_tape(TAPE)]


def run(mode, *bodies, name="test", passes=True, **arguments):
    with TapedTest(TAPE, arguments, name=name, mode=mode) as test:
        test.answers = [said(fetch(test.url, body)) for body in bodies]
        test.passed = passes
    return test


def test_each_mode_pays_only_for_what_it_should(api):
    run("once", "A", "B")
    with pytest.raises(ReplayError, match='mode="update" records the call'):
        run("once", "C")
    run("new_episodes", "C", "A")
    assert (prompts(), len(api.requests)) == (["A", "B", "C"], 3)
    assert run("update", "A", "D", "C").notes == [f"recorded 1 call into {TAPE}, in place of 1 that it held"]
    assert (prompts(), len(api.requests)) == (["A", "D", "C"], 4)
    written = TAPE.stat().st_ino
    run("update", "A", "D", "C")
    assert "did not pass" in run("rewrite", "A", passes=False).notes[0]
    assert (TAPE.stat().st_ino, len(api.requests)) == (written, 5)
    run("rewrite", "E")
    assert prompts() == ["E"]


@pytest.mark.parametrize("mode", ["none", "once", "new_episodes", "update", "rewrite"])
def test_a_test_that_makes_no_call_fails_and_keeps_its_tape(api, mode):
    save_tape([call("A")], TAPE)
    with pytest.raises(ReplayError, match="made none"):
        run(mode)
    assert prompts() == ["A"]


@pytest.mark.parametrize("mode", ["update", "rewrite"])
def test_an_incident_is_replayed_in_every_mode(api, mode):
    save_tape([chat.recording(chat.NOTICE)], TAPE)
    before = TAPE.read_bytes()
    test = run(mode, "Why?")
    assert test.calls[0].notice == chat.NOTICE_TEXT
    assert "deleting the file records it anew" in test.notes[0]
    assert (TAPE.read_bytes(), api.requests) == (before, [])


def test_a_failure_that_a_retry_healed_can_be_dropped(api):
    save_tape([chat.recording(chat.NOTICE), chat.recording(), call("B")], TAPE)
    run("update", "B")
    assert prompts() == ["B"]


def test_recording_again_keeps_a_tape_unless_something_changed(monkeypatch):
    def converse(mode, answer, call_id, tool_result="Rain"):
        """The second request repeats an id from the first answer, which is new in every run."""
        tool_call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
        history = [
            {"role": "user", "content": "Why?"},
            {"role": "assistant", "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": call_id, "content": tool_result},
        ]
        calls = f"- reply: {{tool_calls: [{{name: look, id: {call_id}}}]}}\n- reply: {answer}"
        Path("api.yaml").write_text(f"wiretape: 3\ncalls:\n{calls}")
        with wiretape.replaying("api.yaml", speed=0) as api:
            monkeypatch.setenv("OPENAI_BASE_URL", api.base_url)
            with TapedTest(Path("t.yaml"), {}, name="test", mode=mode) as test:
                for count in (1, 3):
                    fetch(test.url, chat.question(messages=history[:count]))
        return Path("t.yaml").read_text()

    first = converse("once", "It is wet.", "call_Aa81Bb92Cc03")
    assert converse("rewrite", "It is wet.", "call_Dd14Ee25Ff36") == first
    assert "It is dry." in converse("rewrite", "It is dry.", "call_Dd14Ee25Ff36")
    assert "Snow" in converse("rewrite", "It is dry.", "call_Gg47Hh58Ii69", "Snow")


@pytest.mark.parametrize("tape", [TAPE, TAPE.with_suffix(".yaml")])
def test_the_local_time_matches_in_another_time_zone(api, tape):
    try:
        for zone, mode in (("EAST-13", "once"), ("WEST+11", "none")):
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TZ", zone)
                time.tzset()
                with TapedTest(tape, {}, name="test", mode=mode) as test:
                    assert fetch(test.url, f"It is {time.strftime('%A %Y-%m-%d %H:%M')}").status == 200
    finally:
        time.tzset()
    assert len(api.requests) == 1


def test_an_outage_is_not_saved(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    assert "could not connect" in run("once", "A").notes[0]
    assert not TAPE.exists()


def test_drift_fails_a_test_unless_it_is_accepted(api):
    def asking(instructions):
        return chat.question(
            messages=[{"role": "system", "content": instructions}, {"role": "user", "content": "A"}]
        )

    save_tape([chat.recording(body=asking("Be brief."))], TAPE)
    with pytest.raises(ReplayError, match=r'match="conversation" would serve call 1, but .* still fails'):
        run("none", asking(""))
    with pytest.raises(ReplayError, match=r"(?s)- Be brief.*fail_on_drift=False"):
        run("none", asking(""), match="conversation")
    assert (
        "drift in: instructions"
        in run("none", asking(""), match="conversation", fail_on_drift=False).notes[0]
    )
    Path("wiretape.toml").write_text("fail_on_drift = false")
    assert run("update", asking(""), match="conversation").drift
    assert api.requests == []


def test_a_test_is_served_its_own_calls_first_and_answers_only_for_those():
    calls = [call("A", name, chunks=[chat.content(name), chat.DONE]) for name in ("one", "two")]
    save_tape(calls, TAPE)
    assert run("none", "A", name="two", strict=True).answers == ["two"]
    assert run("none", "A", name="renamed").answers == ["one"]


@pytest.mark.parametrize(
    ("before", "users", "after"),
    [
        ({"used": "b", "stale": "a", "both": "ab"}, "ab", {"new": "a", "used": "ab", "both": "b"}),
        ({"used": "", "stale": ""}, "a", {"new": "a", "used": ""}),
        ({"used": "", "stale": ""}, "ab", {"new": "a", "used": "", "stale": "b"}),
        ({"used": "", "stale": ""}, None, {"new": "a", "used": "", "stale": ""}),
        ({"used": "z", "stale": "z"}, "ab", {"new": "a", "used": "z", "stale": "b"}),
    ],
    ids=["named", "sole user", "two users", "unknown users", "a test that is gone"],
)
def test_a_test_drops_only_its_own_calls(before, users, after):
    calls = [replace(call(prompt, *tests), uid=prompt) for prompt, tests in before.items()]
    save_tape(calls, TAPE)
    SharedTape(TAPE, "a", lambda _: users and set(users)).save(
        [call("new"), calls[0]], Rules(), drops_unused=True
    )
    assert dict(zip(prompts(), ("".join(each.tests) for each in read_tape(TAPE)), strict=True)) == after
