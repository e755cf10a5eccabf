"""Real coding agents, recorded in one folder and replayed in another. `make test-clients` runs these."""

import re

import pytest

from tests.clients import stand_in
from tests.clients.agents import claude_code, codex_over_http, codex_over_websocket, run_agent
from tests.support.command import calls, invoke
from tests.support.provider import Provider
from tests.support.sockets import SocketProvider

TASK = "Say where you are, and make a file."


@pytest.fixture(
    scope="module",
    params=[claude_code, codex_over_http, codex_over_websocket],
    ids=lambda agent: agent.__name__,
)
def replay(request, tmp_path_factory):
    """Records the agent, stops its provider, and gives a function that runs it against the tape."""
    folder = tmp_path_factory.mktemp("recorded")
    on_a_socket = request.param is codex_over_websocket
    provider = SocketProvider(stand_in.converse) if on_a_socket else Provider(stand_in.answer)
    database, tape = folder / "run.db", folder / "run.jsonl"
    recorded = run_agent(request.param, TASK, folder, provider.origin, "record", "--db", database)
    provider.stop()
    assert (recorded.returncode, recorded.stdout.strip()) == (0, stand_in.FINAL), recorded.stderr
    stored = [(call["transport"], call["outcome"]) for call in calls("--db", database)]
    assert not on_a_socket or stored == [("websocket", "complete")] * 4
    invoke("export", "--db", database, "-o", tape)

    def replay(task, place, *options):
        return run_agent(request.param, task, place, provider.origin, "replay", tape, "--speed", 0, *options)

    return replay


@pytest.fixture
def elsewhere(tmp_path):
    """A folder with a name of its own, since matching passes over that of a temporary one."""
    (folder := tmp_path / "elsewhere").mkdir()
    return folder


def test_it_finishes_its_task_in_another_folder(replay, elsewhere):
    run = replay(TASK, elsewhere, "--match", "conversation", "--strict")
    assert (run.returncode, run.stdout.strip()) == (0, stand_in.FINAL), run.stderr
    assert (elsewhere / "work/made.txt").read_text().strip() == str(elsewhere / "home")
    assert f"+ {elsewhere / 'work'}" in run.stderr.partition("Requests drifted")[2]


def test_another_task_is_a_miss_that_the_agent_shows(replay, tmp_path):
    run = replay(TASK.replace("file", "folder"), tmp_path, "--match", "conversation")
    assert run.returncode == 1
    assert "wiretape: No recording matches" in run.stdout + run.stderr
    assert re.search("Served (0 requests|1 request),", run.stderr)  # a warm-up fits any task
    assert "differs in what the user asked" in run.stderr


def test_the_default_matching_points_to_conversation(replay, elsewhere):
    run = replay(TASK, elsewhere)
    assert run.returncode == 1
    assert re.search("--match conversation would serve call [12]", run.stderr), run.stderr


def test_it_recovers_from_a_stream_that_stops_at_once(replay, tmp_path):
    """Claude Code then asks again without streaming."""
    run = replay(TASK, tmp_path, "--match", "conversation", "--fault", "end@0", "--fault-call", 2)
    assert (run.returncode, run.stdout.strip()) == (0, stand_in.FINAL), run.stderr
