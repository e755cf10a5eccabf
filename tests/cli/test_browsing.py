import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import WIRETAPE, calls, invoke, refusal
from tests.support.raw import Connection, fetch
from wiretape.cli.output import say, warn
from wiretape.core.recording import to_unix_us

PUBLIC_FIELDS = """id uid session started_at method url host status request_id dialect streamed request_model
response_model ending outcome failed reason warnings notice finish_reason input_tokens output_tokens
cached_tokens cache_write_tokens reasoning_tokens cost_usd headers_ms first_byte_ms first_token_ms duration_ms
max_gap_ms chunk_count byte_count"""


@pytest.fixture
def stored(database):
    now = to_unix_us(datetime.now(UTC))
    return chat.store(
        database,
        chat.recording(chat.NOTICE, session="new", started_us=now, body=chat.question("About gpt-4o's 退款")),
        chat.recording(uid="0123456789abcdef"),
        chat.recording(
            [b"{}"], status=429, body=chat.question(model="other"), started_us=chat.STARTED_US + 1
        ),
    )


def test_json_has_the_public_fields_oldest_first(stored):
    healthy, limited, notice = calls()
    assert healthy.keys() >= set(PUBLIC_FIELDS.split())
    assert (healthy["failed"], healthy["streamed"], healthy["warnings"]) == (False, True, [])
    assert (healthy["headers_ms"], healthy["first_token_ms"], healthy["duration_ms"]) == (5, 10, 71)
    assert (limited["input_tokens"], limited["cost_usd"], notice["notice"]) == (None, None, chat.NOTICE_TEXT)
    full = json.loads(invoke("show", "01234567", "--json").stdout)
    assert full == calls("--full")[0]
    assert (full["request"], full["text"], full["tool_calls"]) == (chat.question(), "The sky is blue.", [])
    assert full["chunks"][0] == {"at_ms": 10, "size": len(chat.HEALTHY[0])}


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ("--session test", [2, 3]),
        ("--failed", [3, 1]),
        ("--outcome NOTICE --outcome complete", [2, 1]),
        ("--warning missing_usage", [1]),
        ("--model other", [3]),
        ("--model tai-4.0.6P --failed", [1]),
        ("--since 1h", [1]),
        ("--until 1h", [2, 3]),
        ("--grep BLUE", [2]),
        ("--grep gpt-4o's", [1]),
        ("--grep 退款", [1]),
        ('--grep "OR(', []),
        ("--limit 2", [3, 1]),
    ],
)
def test_filters(stored, filters, ids):
    assert [call["id"] for call in calls(*filters.split())] == ids


def test_sessions_say_what_their_totals_leave_out(stored):
    test, new = json.loads(invoke("sessions", "--json").stdout)
    assert [test[key] for key in ("name", "calls", "failed", "input_tokens", "calls_without_usage")] == [
        "test",
        2,
        1,
        9,
        1,
    ]
    assert new["input_tokens"] is None
    assert "2 calls without usage" in invoke("sessions").stderr


def test_show_gives_the_verdict_first_and_the_replay_command_last(stored, database):
    lines = invoke("show", 1).stdout.splitlines()
    assert lines[0].split()[-1] == "notice"
    assert chat.NOTICE_TEXT in lines[1]
    assert lines[-1].strip() == "wiretape replay --call 1"
    database.rename("my calls.db")
    assert invoke("show", 1, "--db", "my calls.db").stdout.endswith("--call 1 --db 'my calls.db'\n")
    assert invoke("show", 1, "--raw", "--db", "my calls.db").stdout_bytes == b"".join(chat.NOTICE)


@pytest.mark.parametrize("command", ["calls", "sessions", "show 1", "calls --json --full"])
def test_recorded_text_cannot_steer_the_terminal(database, command):
    hostile = "[bold]\x1b]0;title\x07\x9b2J\u202e[/nothing]"
    events = [chat.event([{"delta": {"content": hostile}}], model=hostile), chat.sse({"error": hostile})]
    chat.store(
        database,
        chat.recording(events, session=hostile, body=chat.question(hostile, model=hostile, x=float("nan"))),
    )
    output = invoke(*command.split()).output
    assert "[bold]" in output
    assert "[/nothing]" in output
    assert not set(output) & set("\x1b\x07\x9b\u202e")
    assert ": NaN" not in output


@pytest.mark.parametrize("tell", [say, warn])
def test_a_message_that_quotes_recorded_text_cannot_steer_the_terminal(capsys, tell):
    tell("session \x1b[2J\u202e")
    assert capsys.readouterr().err.endswith("session \\x1b[2J\\u202e\n")


def test_follow_lists_each_call_once_when_it_has_ended(start, provider):
    recorder = start("record", "--upstream", provider.url)
    fetch(recorder.url, "notice")
    with (
        Connection(recorder.url).send("hang") as unfinished,
        subprocess.Popen([WIRETAPE, "calls", "--follow", "--json"], stdout=subprocess.PIPE) as following,
    ):
        try:
            outcomes = (json.loads(line)["outcome"] for line in following.stdout)
            assert next(outcomes) == "notice"
            fetch(recorder.url)
            assert next(outcomes) == "complete"
            unfinished.close()
            assert next(outcomes) == "client_aborted"
        finally:
            following.kill()


def test_reanalyze_applies_new_settings_and_says_what_changed(database):
    chat.store(database, chat.recording(chat.HEALTHY[:-1]), chat.recording(chat.NOTICE))
    Path("wiretape.toml").write_text(
        'hosts_without_done = ["llm.invalid"]\n[prices."tai-4.1"]\ninput = 1e6\noutput = 0'
    )
    report = invoke("reanalyze").stdout
    assert "of which 1 changed" in report
    assert "incomplete → complete: 1 call" in report
    assert [(call["outcome"], call["cost_usd"]) for call in calls()] == [("complete", 9), ("notice", None)]
    assert "of which 0 changed" in invoke("reanalyze").stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("show 9", "there is no call 9"),
        ("show 99999999999999999999", "there is no call"),
        ("calls --session Test", "did you mean 'test'?"),
        ("replay nothing", "there is no session 'nothing'"),
        ("calls --full", "--json"),
    ],
)
def test_an_unknown_name_is_one_clear_line(stored, command, cause):
    assert cause in refusal(*command.split(), *["--port", 0] * command.startswith("replay"))


def test_the_middle_of_a_long_answer_is_shown_only_in_full(database):
    chat.store(database, chat.recording([chat.content(f"{'a' * 4000} the middle {'z' * 4000}")]))
    assert "the middle" not in invoke("show", 1).stdout
    assert "the middle" in invoke("show", 1, "--full").stdout
