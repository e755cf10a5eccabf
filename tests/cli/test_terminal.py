"""The lines that record and replay print for each call, and how they fit a terminal."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress
from random import Random

from tests.cli.test_wrapping import curl
from tests.support import chat
from tests.support.command import command_line, run
from wiretape.cli.demo.history_agent import agent_run

WIDTH = 80


def on_a_terminal(*arguments):
    terminal, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, WIDTH))
    variables = {name: value for name, value in os.environ.items() if name != "COLUMNS"} | {"TERM": "xterm"}
    screen = b""
    command = command_line(*arguments, cold=True)
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=variables):
        os.close(theirs)
        # Linux reports a closed terminal as an error.
        with suppress(OSError):
            while piece := os.read(terminal, 4096):
                screen += piece
    os.close(terminal)
    return re.sub(r"\x1b\[[\d;]*m", "", screen.decode()).splitlines()


def test_verdicts_fit_and_only_commands_are_left_unwrapped(provider):
    session = "a-long-name-" * 5
    app = [*curl(provider.url + "/chat/completions", "cut"), "-o", os.devnull]
    lines = on_a_terminal("record", "--guard", "error", "--session", session, "--", *app)
    assert [line for line in lines if len(line) > WIDTH] == [f"  wiretape replay {session} -- COMMAND"]
    assert re.fullmatch(r"  1 ✗ incomplete +tai-4.1 +[\d.]+ m?s", lines[0])
    told = " ".join(" ".join(lines).split())
    assert "without [DONE]. The guard gave the app an error." in told
    assert "The guard raised 1 error." in told


def test_a_replay_says_what_the_guard_did(database):
    chat.store(database, chat.recording(chat.NOTICE))
    app = curl(chat.recording(chat.NOTICE).request.url)
    told = run("replay", "--speed", 0, "--guard", "retry", "--guard-attempts", 2, "--", *app).stderr
    assert re.findall("✗ notice  The guard (.*)", told) == ["sent it again.", "gave the app an error."]


def test_a_transcript_fits_and_breaks_no_figure(database):
    chat.store(database, *agent_run(Random(1), "fix", chat.STARTED_US, on_socket=False, breaks=True))
    lines = on_a_terminal("show", "--session", "fix")
    assert max(map(len, lines)) <= WIDTH
    assert any("10,600 tokens in (10,200 cached), 40 out" in line for line in lines)
