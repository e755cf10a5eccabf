"""Real coding agents' runs, read and compared. `make test-clients` runs these."""

import json
import shutil

import pytest

from tests.clients import stand_in
from tests.clients.agents import claude_code, codex_over_http, codex_over_websocket, run_agent
from tests.support.command import calls, invoke
from tests.support.provider import Provider, stream, whole
from tests.support.sockets import SocketProvider
from wiretape.analysis.user_text import question
from wiretape.core.parts import PartKind
from wiretape.providers.prompts import read_prompt

TASK = "Say where you are, and make a file."
INSTRUCTED = {
    claude_code: lambda rule: ["--append-system-prompt", rule],
    codex_over_http: lambda rule: ["-c", f'developer_instructions="{rule}"'],
    codex_over_websocket: lambda rule: ["-c", f'developer_instructions="{rule}"'],
}


@pytest.fixture(scope="module", params=INSTRUCTED, ids=lambda agent: agent.__name__)
def runs(request, tmp_path_factory):
    """A database with three runs in the same folder, the last under another rule."""
    folder = tmp_path_factory.mktemp("runs")
    on_a_socket = request.param is codex_over_websocket
    provider = SocketProvider(stand_in.converse) if on_a_socket else Provider(stand_in.answer)
    for session, rule in ("first", "Be brief."), ("again", "Be brief."), ("changed", "Be thorough."):

        def agent(*arguments, rule=rule):
            command, variables = request.param(*arguments)
            return [*command, *INSTRUCTED[request.param](rule)], variables

        options = "--db", folder / "runs.db", "--session", session
        run = run_agent(agent, TASK, folder / "place", provider.origin, "record", *options)
        assert run.returncode == 0, run.stderr
        shutil.rmtree(folder / "place")
    provider.stop()
    return "--db", folder / "runs.db"


def test_the_run_is_one_conversation_with_each_result_beside_its_command(runs):
    (conversation,) = json.loads(invoke("show", "--session", "first", "--json", *runs).stdout)[
        "conversations"
    ]
    asked = [part["text"] for turn in conversation["turns"] for part in turn["asked"]]
    where, made = (tool for turn in conversation["turns"] for tool in turn["tools"])
    assert (asked, "place/work" in where["result"], "place/home" in made["result"]) == ([TASK], True, True)
    assert TASK in [call["prompt"] for call in calls("--session", "first", "--full", *runs)]


def test_a_second_run_is_alike_and_a_changed_rule_is_all_that_differs(runs):
    invoke("diff", "first", "again", *runs)
    (change,) = json.loads(invoke("diff", "first", "changed", "--json", *runs, status=1).stdout)["changes"]
    assert (change["subject"], change["lines"]) == ("instructions", ["- Be brief.", "+ Be thorough."])


def test_claude_codes_sub_agent_stands_apart_and_its_retry_is_linked(tmp_path, database):
    errand = "Find out which folder this is."
    broken = []

    def answer(request):
        parts = read_prompt(json.loads(request.body or "{}")).parts
        has_results = any(part.kind is PartKind.TOOL_RESULT for part in parts)
        if request.method != "POST" or question(parts) == errand:
            return stand_in.answer(request)
        if has_results:
            return stream(stand_in.anthropic_events(None))
        if not broken:
            broken.append(request)
            return whole({"error": {"message": "Overloaded"}}, "529 Overloaded")
        arguments = {"description": "Look", "prompt": errand, "run_in_background": False}
        return stream(stand_in.anthropic_tool_events("Agent", arguments))

    provider = Provider(answer)
    options = "--db", database, "--session", "test"
    run = run_agent(claude_code, TASK, tmp_path / "place", provider.origin, "record", *options)
    provider.stop()
    assert run.returncode == 0, run.stderr
    lead, helper = json.loads(invoke("show", "--session", "test", "--json").stdout)["conversations"]
    assert [failure["outcome"] for failure in lead["turns"][0]["failures"]] == ["http_error"]
    assert (helper["started_by"], len(helper["turns"])) == (lead["turns"][0]["call"]["id"], 3)
