"""`record -- COMMAND` and `replay -- COMMAND`, on real clients that nobody has changed."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import chat, clients
from tests.support.command import WIRETAPE, calls, run
from tests.support.forking import warm_python
from tests.support.provider import Provider, free_port, whole

PYTHON = [sys.executable, clients.__file__]
NODE = ["node", Path(clients.__file__).with_name("node") / "client.js"]
CURL = """for prompt in 'Why?' notice cut; do
    curl -sN -o body "$0/chat/completions" \\
        --json "{\\"model\\": \\"tai-4.1\\", \\"prompt\\": \\"$prompt\\"}" \\
        && wc -c < body || echo " raised $?"
done"""
# The command, and whether its URL is fixed in it instead of set in the environment.
APPS = {
    "openai with a fixed URL": ([*PYTHON, "openai"], True),
    "openai": ([*PYTHON, "openai"], False),
    "anthropic": ([*PYTHON, "anthropic"], False),
    "requests": ([*PYTHON, "requests"], True),
    "aiohttp with trust_env": ([*PYTHON, "aiohttp"], True),
    "aiohttp": ([*PYTHON, "aiohttp"], False),
    "node with a fixed URL": (NODE, True),
    "node": (NODE, False),
    "curl": (["sh", "-c", CURL], True),
}


def python(code):
    return [sys.executable, "-c", code]


def curl(url, prompt="Why?"):
    return ["curl", "-sN", url, "--json", json.dumps(chat.question(prompt))]


@pytest.mark.parametrize("name", APPS)
def test_an_app_is_recorded_and_gets_the_same_offline(name, tls_provider, private_ca, monkeypatch):
    command, fixed = APPS[name]
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    for variable, url in {
        "OPENAI_BASE_URL": tls_provider.url,
        "ANTHROPIC_BASE_URL": tls_provider.origin,
    }.items():
        # Where the app's URL is fixed, these lead nowhere.
        monkeypatch.setenv(variable, "http://127.0.0.1:9" if fixed else url)
    command = [*command, *[tls_provider.url] * fixed]
    if name.startswith("openai"):
        command[0] = warm_python(*clients.OPENAI_MODULES)
    elif name == "anthropic":
        command[0] = warm_python("anthropic")

    live = run("record", "--upstream-ca", private_ca.path, "--", *command)
    assert [" raised " in line for line in live.stdout.splitlines()] == [False, False, True]
    recorded = calls()
    second = "complete" if name == "anthropic" else "notice"
    assert [call["outcome"] for call in recorded] == ["complete", second, "incomplete"]
    assert len(tls_provider.requests) == 3
    assert {call["host"] for call in recorded} == {f"localhost:{tls_provider.port}"}
    assert len({call["session"] for call in recorded}) == 1

    connections = len(tls_provider.connections)
    assert run("replay", "--speed", 0, "--", *command).stdout == live.stdout
    assert len(tls_provider.connections) == connections


def test_a_local_model_server_is_recorded_once_and_replayed_when_it_is_gone(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    script = f'{" ".join(map(repr, curl(provider.url + "/chat/completions")))}; node "$0"'
    live = run("record", "--", "sh", "-c", script, NODE[1], cold=True)
    assert len(calls()) == len(provider.requests) == 4
    provider.stop()
    assert run("replay", "--speed", 0, "--", "sh", "-c", script, NODE[1], cold=True).stdout == live.stdout


def test_with_an_upstream_the_app_gets_base_urls_and_the_run_a_readable_name(provider):
    Path("checkout.py").write_text(Path(clients.__file__).read_text())
    live = run("record", "--upstream", provider.url, "--", sys.executable, "checkout.py", "aiohttp")
    assert re.fullmatch(r"checkout-\d{8}-\d{6}", calls()[0]["session"])
    assert "3 calls (1 complete, 1 notice, 1 incomplete): 2 failed" in live.stderr
    assert run("replay", "--speed", 0, "--", sys.executable, "checkout.py", "aiohttp").stdout == live.stdout


def test_a_host_that_does_not_resolve_is_replayed_over_tls(database):
    chat.store(database, chat.recording())
    assert run("replay", "--speed", 0, "--", *curl(chat.URL), cold=True).stdout.encode() == b"".join(
        chat.HEALTHY
    )


def test_a_miss_fails_the_run_though_the_app_swallowed_it(database):
    chat.store(database, chat.recording())
    result = run("replay", "--", *curl(chat.URL, "How?"), status=1)
    assert "messages[0].content" in json.loads(result.stdout)["error"]["message"]
    assert 'recorded "Why?", sent "How?"' in result.stderr.split("Served 0 requests, with 1 miss")[1]


def test_the_child_keeps_its_input_output_and_status():
    code = "import sys; print(sys.stdin.read().upper()); print('note', file=sys.stderr); sys.exit(7)"
    result = run("record", "--", *python(code), input="hello", status=7, cold=True)
    assert result.stdout == "HELLO\n"
    assert result.stderr.startswith("note\n")
    assert "made no LLM calls" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_child_and_shows_in_the_status(database, number):
    chat.store(database, chat.recording())
    command = [WIRETAPE, "replay", "--", "sh", "-c", "echo ready; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 128 + number


def test_on_a_terminal_the_child_has_the_screen_and_one_ctrl_c(provider):
    code = f"""
import os, signal, subprocess, sqlite3, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
subprocess.run({curl(provider.url + "/chat/completions")!r}, stdout=subprocess.DEVNULL)
while not sqlite3.connect("wiretape.db").execute("select 1 from calls where failed = 0").fetchall():
    time.sleep(0.02)
print("ready", os.isatty(0), os.isatty(1), flush=True)
signal.sigwait([signal.SIGINT])
print("again" if signal.sigtimedwait([signal.SIGINT], 0.5) else "once", flush=True)
"""
    terminal, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", WIRETAPE, "record", "--", *python(code)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        screen = b""
        while b"Replay it all" not in screen:
            screen += (piece := os.read(terminal, 4096))
            if b"\n" in piece and screen.count(b"\n") == 1:
                os.write(terminal, b"\x03")
    os.close(terminal)
    os.close(theirs)
    assert process.returncode == 0
    before, _, after = screen.partition(b"once")
    assert before == b"ready True True\r\n^C"
    assert b"complete" in after


def test_a_client_that_refuses_the_ca_is_named_as_the_cause(tls_provider, private_ca):
    result = run("record", "--", *curl(tls_provider.url), "--cacert", private_ca.path, status=60)
    assert "localhost, so it probably refused wiretape's CA" in result.stderr


def test_no_base_url_is_guessed_for_an_app_that_may_have_its_own():
    shown = run(
        "record", "--", "sh", "-c", 'echo "$OPENAI_BASE_URL|$ANTHROPIC_BASE_URL|$WIRETAPE_URL"'
    ).stdout
    assert re.fullmatch(r"\|\|http://127.0.0.1:\d+\n", shown)


def test_a_command_that_does_not_exist_changes_nothing(database):
    assert run("record", "--", "no-such-app", status=127, cold=True).stderr.count("\n") == 1
    assert not database.exists()


def test_a_miss_that_never_reached_the_api_is_not_added(database):
    url = f"http://127.0.0.1:{free_port()}/v1/chat/completions"
    chat.store(database, chat.recording(chat.NOTICE, url=url))
    app = ["sh", "-c", f"{shlex.join(curl(url))}; {shlex.join(curl(url, 'How?'))}; true"]
    told = run("replay", "test", "--record-missing", "--", *app).stderr
    assert "call 1  ✗ notice" in told
    assert "a miss was not added to session test. No response came" in told
    assert len(calls()) == 1


def test_record_missing_sends_only_the_misses_and_adds_them(database, private_ca):
    provider = Provider(tls=private_ca.context)
    url = f"{provider.url}/chat/completions"
    chat.store(database, chat.recording(url=url))
    app = ["sh", "-c", f"{' '.join(map(repr, curl(url)))}; {' '.join(map(repr, curl(url, 'notice')))}"]
    live = run("replay", "test", "--record-missing", "--upstream-ca", private_ca.path, "--", *app)
    assert [json.loads(request.body) for request in provider.requests] == [chat.question("notice")]
    assert [(call["session"], call["outcome"]) for call in calls()] == [
        ("test", "complete"),
        ("test", "notice"),
    ]
    provider.stop()
    assert run("replay", "test", "--strict", "--", *app).stdout == live.stdout


def test_git_and_wget_trust_wiretape_and_wiretape_trusts_the_users_folder(
    tls_provider, private_ca, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_DIR", str(private_ca.path.parent))
    monkeypatch.setenv("WGETRC", "wgetrc")
    Path("wgetrc").write_text("user_agent = mine")
    tls_provider.script = whole(b"1" * 40 + b"\trefs/heads/main\n", headers=(("Content-Type", "text/plain"),))
    script = f"wget -qO- {tls_provider.origin}/file && git ls-remote {tls_provider.origin}/shop.git"
    assert run("record", "--", "sh", "-c", script).stdout.count("refs/heads/main") == 2
    assert tls_provider.requests[0].headers["User-Agent"] == "mine"
