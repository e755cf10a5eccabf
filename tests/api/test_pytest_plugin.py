import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import python_with_wiretape, run
from tests.support.provider import free_port
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape

APP = """
import json, os, urllib.request, pytest

def ask(prompt, base_url=None):
    body = {"model": "tai-4.1", "messages": [{"role": "user", "content": prompt}], "stream": True}
    url = (base_url or os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
    try:
        return urllib.request.build_opener().open(url, json.dumps(body).encode()).read().decode()
    except OSError:
        return "swallowed"
"""
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "wiretape._pytest_plugin"]
TAPE = Path("tapes/test_app/test_answer.jsonl")


@pytest.fixture(autouse=True)
def _no_other_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def run_tests(code, *options, expect, python=None):
    Path("test_app.py").write_text(APP + code)
    command = [python or python_with_wiretape(), *PYTEST, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1].startswith(expect + " in "), result.stdout + result.stderr
    return result.stdout


def test_the_modes_record_only_what_they_should(provider, monkeypatch):
    def asking(*prompts, passes=True):
        return f"""
@pytest.mark.wiretape
def test_answer():
    assert all("[DONE]" in ask(prompt) for prompt in {prompts!r}) and {passes}
"""

    def state():
        return len(provider.requests), len(list(read_tape(TAPE)))

    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    assert "--wiretape-mode=once" in run_tests(asking("A"), expect="1 error")
    run_tests(asking("A"), "--wiretape-mode=once", expect="1 passed")
    assert state() == (1, 1)
    assert "--wiretape-mode=new_episodes" in run_tests(
        asking("A", "B"), "--wiretape-mode=once", expect="1 failed"
    )
    run_tests(asking("A", "B"), "--wiretape-mode=new_episodes", expect="1 passed")
    assert state() == (2, 2)
    good = TAPE.read_bytes()
    run_tests(asking("A", passes=False), "--wiretape-mode=rewrite", expect="1 failed")
    assert (TAPE.read_bytes(), len(provider.requests)) == (good, 3)
    assert "in place of what it held" in run_tests(asking("B"), "--wiretape-mode=rewrite", expect="1 passed")
    assert state() == (4, 1)
    monkeypatch.delenv("OPENAI_BASE_URL")
    run_tests(asking("B"), expect="1 passed")
    assert state() == (4, 1)


def test_marked_tests_run_offline_under_xdist_and_leave_the_others_alone():
    slow = chat.recording(gap_us=3600 * 10**6)
    for tape in ("shared.jsonl", "tapes/test_app/TestAnswer.test_own_tape[a].jsonl"):
        save_tape([slow], Path(tape))
    code = """
@pytest.fixture
def base_url():
    return os.environ["OPENAI_BASE_URL"]

@pytest.mark.wiretape("shared.jsonl", fault="notice@1")
def test_an_earlier_fixture_sees_the_variables(base_url, wiretape):
    assert base_url == wiretape.base_url and "[Error" in ask("Why?")
    assert [call.outcome for call in wiretape.calls] == ["notice"]

@pytest.mark.wiretape(tape="shared.jsonl", ignore="messages")
def test_a_fixed_url_goes_through_the_proxy():
    assert "blue" in ask("Other", "https://llm.invalid/v1")

class TestAnswer:
    @pytest.mark.parametrize("case", "a")
    def test_own_tape(self, wiretape, case):
        assert "blue" in ask("Why?")

@pytest.mark.parametrize("repeat", range(4))
def test_unmarked(repeat):
    assert not {"OPENAI_BASE_URL", "OPENAI_API_KEY", "HTTPS_PROXY"} & os.environ.keys()
"""
    run_tests(code, "-p", "xdist", "-n", "2", expect="7 passed", python=sys.executable)


def test_misses_and_mistakes_are_explained_in_pytests_terms():
    save_tape([chat.recording()], TAPE)
    code = f"""
@pytest.mark.wiretape
def test_answer():
    ask("How?")

@pytest.mark.wiretape({str(TAPE)!r}, strict=True)
def test_unplayed():
    pass

@pytest.mark.wiretape({str(TAPE)!r}, sped=1)
def test_typo():
    pass

@pytest.mark.wiretape
@pytest.mark.parametrize("name", ["../../up", "../?./up"])
def test_odd_names(name):
    pass
"""
    output = run_tests(code, expect="2 failed, 3 errors")
    assert "--wiretape-mode=new_episodes records the call" in output
    assert "ignore=['messages[0].content'] accepts any prompt there" in output
    assert "1 recording went unplayed" in output
    assert "no option sped" in output
    tapes = {
        Path(line.split(" at ")[1].split(": ")[0])
        for line in output.splitlines()
        if line.startswith("wiretape: there is no")
    }
    assert [tape.parent for tape in tapes] == [TAPE.parent.absolute()] * 2


def test_a_marked_test_can_be_swept_and_the_finding_reproduced():
    save_tape([chat.recording([chat.content("Blue"), chat.DONE])], TAPE)
    Path("test_app.py").write_text(
        APP
        + '@pytest.mark.wiretape\ndef test_answer(wiretape): assert "Blue" in ask("Why?") and wiretape.calls'
    )
    swept = run(
        "sweep",
        TAPE,
        "--fault",
        "end",
        "--json",
        "--jobs",
        2,
        "--",
        python_with_wiretape(),
        *PYTEST,
        status=1,
    )
    assert [line.count("accepted") for line in swept.stdout.splitlines()[1:-1]] == [0, 1]
    run(
        "replay", TAPE, "--fault", "end@0", "--fault-call", 1, "--", python_with_wiretape(), *PYTEST, status=1
    )


def test_clients_and_fixtures_that_outlive_a_test_never_reach_the_real_api(provider, monkeypatch):
    Path("conftest.py").write_text("import os\nos.environ['EARLY'] = os.environ['OPENAI_BASE_URL']")
    code = f"""
BASE_URL = os.environ["OPENAI_BASE_URL"]
FIXED = urllib.request.build_opener()

@pytest.fixture(scope="session")
def shared(wiretape_tape):
    assert ask("Stray") == "swallowed"
    with wiretape_tape("tapes/shared.jsonl"):
        yield ask("Shared")

def test_without_a_tape():
    assert ask("Stray", BASE_URL) == ask("Stray", os.environ["EARLY"]) == "swallowed"
    assert FIXED.open("{provider.origin}/other").read()

def test_that_is_first_to_ask(shared):
    assert "blue" in shared

@pytest.mark.wiretape(match="conversation")
@pytest.mark.parametrize("prompt", "ab")
def test_answer(shared, prompt):
    assert "blue" in ask(prompt, BASE_URL)
"""
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    assert run_tests(code, "--wiretape-mode=once", expect="4 passed").count("recorded 1 call") == 3
    save_tape([chat.recording()], TAPE.with_name("test_gone.jsonl"))
    output = run_tests(code, expect="4 passed")
    assert [request.path for request in provider.requests].count("/v1/chat/completions") == 3
    assert [line for line in output.splitlines() if line.startswith("wiretape:")] == [
        f"wiretape: no test uses {TAPE.with_name('test_gone.jsonl').absolute()}"
    ]


def test_a_call_that_could_not_connect_is_not_saved(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    code = "@pytest.mark.wiretape\ndef test_answer(): ask('A')"
    assert "could not connect" in run_tests(code, "--wiretape-mode=once", expect="1 passed")
    assert not TAPE.exists()


def test_the_marker_puts_the_guard_in_front_of_a_tape():
    save_tape(
        [chat.recording(chat.NOTICE), chat.recording(started_us=chat.STARTED_US + 10**6)], Path("t.jsonl")
    )
    code = """
@pytest.mark.wiretape("t.jsonl", guard="retry")
def test_answer():
    assert "blue" in ask("Why?")
"""
    run_tests(code, expect="1 passed")
