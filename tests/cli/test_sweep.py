import json
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import chat, clients
from tests.support.command import command_line, run
from tests.support.dialects import STREAMS, WHOLE
from tests.support.forking import warm_python
from tests.support.servers import wait_until
from wiretape.analysis.faults.apply import last_open_boundary, notable_boundaries
from wiretape.analysis.parsed import ParsedCall
from wiretape.replay.sweep import MAX_BOUNDARIES, sample

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORT = [chat.content("Blue"), chat.finish(), chat.DONE]


def shell(script):
    """An app in a shell starts much faster than one in Python. `ask` prints the answer to a prompt."""
    body = json.dumps(chat.question("$1")).replace('"', '\\"')
    return [
        "sh",
        "-c",
        f'ask() {{ curl -sNf "$OPENAI_BASE_URL/chat/completions" --json "{body}"; }}; {script}',
    ]


def results(*arguments, status):
    findings = json.loads(run("sweep", "--json", "--jobs", 2, *arguments, status=status).stdout)
    return {(each["call"], each["fault"]): each["result"] for each in findings}


def test_each_fault_is_tried_at_each_boundary_of_each_call_that_is_made(database):
    unused = chat.recording(SHORT, body=chat.question("Never"))
    chat.store(database, unused, chat.recording(SHORT))
    found = results("test", "--", *shell("ask 'Why?'"), status=1)
    assert found == {
        (2, f"{kind}@{boundary}"): "noticed" if kind == "cut" else "accepted"
        for kind in ("cut", "end", "notice", "error")
        for boundary in range(3)
    }


def test_a_scripted_call_is_swept_in_the_format_that_the_app_asks_for():
    Path("t.yaml").write_text("wiretape: 3\ncalls:\n- reply: Blue\n")
    app = shell("ask 'Why?' | grep -q message_stop")
    app[-1] = app[-1].replace("chat/completions", "messages")
    # Anthropic's stream has five events before its last, and OpenAI's fewer.
    assert results("t.yaml", "--fault", "end", "--", *app, status=0) == {
        (1, f"end@{boundary}"): "noticed" for boundary in range(6)
    }


def test_a_retry_counts_as_noticing(database):
    chat.store(database, chat.recording(SHORT))
    app = shell("ask 'Why?' | grep -q DONE || ask 'Why?'")
    assert set(results("test", "--fault", "end", "--fault", "CUT", "--", *app, status=0).values()) == {
        "noticed"
    }


def test_an_agent_that_passes_half_an_answer_on_has_accepted_it(database):
    size = len(b"".join(SHORT))
    chat.store(database, chat.recording(SHORT), chat.recording(SHORT, body=chat.question(f"Got {size}")))
    app = shell("""ask "Got $(ask 'Why?' | wc -c | tr -d ' ')" """)
    printed = run("sweep", "test", "--fault", "end", "--", *app, status=1).stdout
    assert [line.split() for line in printed.splitlines()[:2]] == [
        ["call", "1", "@", "0", "1", "2"],
        ["end", "A", "A", "A"],
    ]
    (reproduction,) = (line for line in printed.splitlines() if "wiretape replay" in line)
    shown = subprocess.run(command_line(*shlex.split(reproduction)[1:]), capture_output=True, text=True)
    assert shown.returncode == 0
    assert "call 1 with end@1" in shown.stderr


def test_half_an_answer_is_told_from_a_whole_one_under_conversation_too(database):
    chat.store(database, chat.recording(SHORT, body=chat.question("Today is 2026-01-30. Why?")))
    app = shell("""ask 'Today is 2026-02-01. Why?' | grep -c Blue; echo "took 0.$$s" """)
    swept = run("sweep", "test", "--json", "--match", "conversation", "--fault", "end", "--", *app, status=1)
    assert [each["same_output"] for each in json.loads(swept.stdout)] == [False, True, True]
    assert swept.stderr.count("real tools") == 1


def test_a_hung_run_is_ended_with_all_that_it_started(database):
    chat.store(database, chat.recording([chat.DONE]))
    app = shell("ask 'Why?' | grep -q DONE || { sleep 600 & echo $! > pid; wait; }")
    assert results("test", "--fault", "end", "--timeout", 3, "--", *app, status=1) == {(1, "end@0"): "hung"}
    pid = int(Path("pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo broken app; exit 3", "exited with 3"),
        ("ask 'How?'; true", "had a miss"),
        ("true", "none of the"),
    ],
)
def test_the_intact_run_has_to_pass_and_make_a_call(database, script, cause):
    chat.store(database, chat.recording())
    assert cause in run("sweep", "test", "--", *shell(script), status=1).stderr.splitlines()[-1]


def test_faults_that_do_not_fit_are_named_and_the_rest_tried(database):
    whole = WHOLE["openai-chat"]
    chat.store(database, whole)
    result = run("sweep", whole.session, "--match", "order", "--", *shell("ask x"))
    assert "not tried with end, notice, error, because it is not a stream" in result.stderr
    assert "1 run: 1 noticed" in result.stderr


def test_a_long_stream_is_sampled_around_its_telling_points():
    arguments = [chat.delta(tool_calls=[{"index": 0, "function": {"arguments": "1"}}])] * 10
    events = [*[chat.delta(role="assistant")] * 3, *chat.WORDS * 100, *arguments, *chat.HEALTHY[-3:]]
    call = ParsedCall(chat.recording(events))
    boundaries = sample(last_open_boundary(call), notable_boundaries(call))
    assert {0, 3, 308, 313, 315} <= set(boundaries)
    assert (len(boundaries), max(boundaries)) == (MAX_BOUNDARIES, 315)
    assert len(notable_boundaries(ParsedCall(STREAMS["anthropic-tool"]))) == 5


@pytest.mark.parametrize(("client", "status"), [("careless", 1), ("careful", 0)])
def test_the_sweep_catches_the_careless_example_and_passes_the_careful_one(client, status, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    app = [warm_python(*clients.OPENAI_MODULES), EXAMPLES / f"{client}.py"]
    found = results(EXAMPLES / "tapes/healthy.jsonl", "--", *app, status=status)
    accepted = {fault.partition("@")[0] for (_, fault), result in found.items() if result != "noticed"}
    assert (len(found), accepted) == (24, {"end", "notice"} if status else set())


@pytest.mark.parametrize(
    ("words", "own_key", "expected"),
    [
        (["sweep", "--fault", "cut"], "", "offline|"),
        (["replay"], "", "offline|"),
        (["replay"], "mine", "offline|"),
        (["replay", "--record-missing"], "", "|"),
        (["replay", "--allow-host", "api.openai.com"], "mine", "mine|"),
    ],
)
def test_an_offline_app_gets_a_key_for_the_recorded_api(database, monkeypatch, words, own_key, expected):
    chat.store(database, chat.recording(SHORT))
    monkeypatch.setenv("OPENAI_API_KEY", own_key)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    run(*words, "test", "--", *shell("""echo "$OPENAI_API_KEY|$ANTHROPIC_API_KEY" > keys; ask 'Why?'"""))
    assert Path("keys").read_text().strip() == expected


def test_the_command_that_shows_a_finding_has_the_sweeps_guard(database):
    chat.store(database, chat.recording(SHORT))
    guard = "--guard retry --guard-attempts 1"
    swept = run("sweep", "test", "--fault", "end", *guard.split(), "--", *shell("ask 'Why?'; true"), status=1)
    assert guard in swept.stdout
