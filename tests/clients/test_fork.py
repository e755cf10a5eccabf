"""Real coding agents, forked at their second turn in another folder."""

import json

import pytest

from tests.clients import stand_in
from tests.clients.agents import claude_code, codex_over_http, codex_over_websocket, run_agent
from tests.support.command import calls
from tests.support.provider import Provider
from tests.support.sockets import SocketProvider

TASK = "Say where you are, and make a file."


@pytest.mark.parametrize("agent", [claude_code, codex_over_http, codex_over_websocket])
def test_only_the_turns_from_the_fork_reach_the_provider(agent, tmp_path):
    provider = (
        SocketProvider(stand_in.converse) if agent is codex_over_websocket else Provider(stand_in.answer)
    )
    database = ["--db", tmp_path / "run.db"]
    run_agent(agent, TASK, tmp_path / "first", provider.origin, "record", "--session", "first", *database)
    source = sorted(calls(*database), key=lambda call: call["started_at"])
    second_turn = [place for place, call in enumerate(source, 1) if call["output_tokens"]][1]
    stand_in.forget()

    options = ["--at", second_turn, "--model", "another", "--session", "second", *database]
    second = tmp_path / "second"
    run = run_agent(agent, TASK, second, provider.origin, "fork", "first", *options)
    provider.stop()

    assert (run.returncode, run.stdout.strip()) == (0, stand_in.FINAL), run.stderr
    assert (second / "work/made.txt").read_text().strip() == str(second / "home")
    assert [asked["model"] for asked in stand_in.ASKED] == ["another"] * 2
    assert TASK in json.dumps(stand_in.ASKED[0])
    assert [call["outcome"] for call in calls("--session", "second", *database)] == [
        call["outcome"] for call in reversed(source)
    ]
