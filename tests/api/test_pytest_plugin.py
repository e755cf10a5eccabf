import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import python_with_wiretape, run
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


def test_cases_that_share_a_tape_keep_it_whole_under_xdist_and_when_selected(provider, monkeypatch):
    def asking(version):
        return f"""
@pytest.mark.wiretape("shared.jsonl")
@pytest.mark.parametrize("case", "abc")
def test_answer(case):
    assert "blue" in ask(case + "{version}")
"""

    def on_tape():
        calls = read_tape(Path("shared.jsonl"))
        return {json.loads(call.request.body)["messages"][0]["content"]: call.tests for call in calls}

    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    save_tape([chat.recording(body=chat.question(f"{case}1")) for case in "abc"], Path("shared.jsonl"))
    a, b, c = (f"test_app.py::test_answer[{case}]" for case in "abc")
    run_tests(asking(2), "--wiretape-mode=update", "-k", "b", expect="1 passed, 2 deselected")
    assert on_tape() == {"a1": (a, c), "b1": (a, c), "c1": (a, c), "b2": (b,)}
    xdist = {"python": sys.executable, "expect": "3 passed"}
    run_tests(asking(2), "--wiretape-mode=update", "-p", "xdist", "-n", "2", **xdist)
    assert on_tape() == {"a2": (a,), "b2": (b,), "c2": (c,)}
    assert len(provider.requests) == 3


def test_marked_tests_run_offline_and_leave_the_others_alone():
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

def test_unmarked():
    assert not {"OPENAI_BASE_URL", "OPENAI_API_KEY", "HTTPS_PROXY"} & os.environ.keys()
"""
    run_tests(code, expect="4 passed")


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
    assert "--wiretape-mode=update records the call" in output
    assert "record it with --wiretape-mode=once" in output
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


CLIENTS = """
import asyncio, http.client, json, os, socket, ssl, urllib.request
import httpx, requests

os.environ["no_proxy"] = "*"
KEY, URL = os.environ["OPENAI_API_KEY"], os.environ["GATEWAY"] + "/chat/completions"
BODY = {"model": "tai-4.1", "messages": [{"role": "user", "content": "Why?"}], "stream": True}
TRUST = ssl.create_default_context(cafile=os.environ["GATEWAY_CA"])
HTTPX, REQUESTS = httpx.Client(verify=TRUST), requests.Session()
URLLIB = urllib.request.build_opener(urllib.request.HTTPSHandler(context=TRUST))

async def with_async_httpx():
    async with httpx.AsyncClient(verify=TRUST, trust_env=False) as client:
        return (await client.post(URL, json=BODY)).text

async def with_aiohttp():
    import aiohttp
    async with aiohttp.ClientSession() as session, session.post(URL, json=BODY, ssl=TRUST) as response:
        return await response.text()

ASK = {
    "httpx": lambda: HTTPX.post(URL, json=BODY).text,
    "requests": lambda: REQUESTS.post(URL, json=BODY, verify=os.environ["GATEWAY_CA"]).text,
    "urllib": lambda: URLLIB.open(URL, json.dumps(BODY).encode()).read().decode(),
    "async httpx": lambda: asyncio.run(with_async_httpx()),
    "aiohttp": lambda: asyncio.run(with_aiohttp()),
}

def with_a_socket():
    url = httpx.URL(URL)
    with TRUST.wrap_socket(socket.create_connection((url.host, url.port)), server_hostname=url.host) as tls:
        tls.sendall(f"POST {url.path} HTTP/1.1\\r\\nHost: {url.netloc.decode()}\\r\\n\\r\\n".encode())
"""


def test_a_client_is_replayed_in_a_taped_test_and_live_in_others_however_it_was_made(
    tls_provider, private_ca, monkeypatch
):
    monkeypatch.setenv("GATEWAY", tls_provider.url)
    monkeypatch.setenv("GATEWAY_CA", str(private_ca.path))
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    save_tape([chat.recording([chat.content("taped"), chat.DONE])], Path("t.jsonl"))
    Path("clients.py").write_text(CLIENTS)
    Path("test_a_first.py").write_text(
        "import clients\ndef test_live(): assert 'blue' in clients.ASK['httpx']()"
    )
    code = """
import clients

@pytest.fixture(scope="session")
def key():
    return os.environ["OPENAI_API_KEY"]

@pytest.mark.wiretape("t.jsonl")
@pytest.mark.parametrize("library", clients.ASK)
def test_taped(library, key):
    assert "taped" in clients.ASK[library]() and os.environ["OPENAI_API_KEY"] == "offline"

@pytest.mark.wiretape("t.jsonl")
def test_another_library():
    with pytest.raises(OSError):
        clients.with_a_socket()

def test_live_again(key):
    assert "blue" in clients.ASK["httpx"]() and "blue" in clients.ASK["requests"]()
    assert key == clients.KEY == os.environ["OPENAI_API_KEY"] == "the-real-key"
"""
    output = run_tests(code, expect="1 failed, 7 passed")
    assert "FAILED test_app.py::test_another_library - Failed: wiretape: POST" in output
    assert len(tls_provider.requests) == 3


def test_fixtures_have_tapes_of_their_own_and_modules_load_without_a_key(provider, monkeypatch):
    Path("conftest.py").write_text("import os\nassert os.environ['OPENAI_API_KEY']")
    Path("test_needs_a_key.py").write_text("import os\nos.environ['OPENAI_API_KEY']")
    Path("test_plain.py").write_text("import os\nassert os.getenv('OPENAI_API_KEY') != 'offline'")
    code = """
@pytest.fixture(scope="session")
def shared(wiretape_tape):
    with wiretape_tape("tapes/shared.jsonl"):
        yield ask("Shared")

def test_that_is_first_to_ask(shared):
    assert "blue" in shared

@pytest.mark.wiretape(match="conversation")
def test_answer(shared):
    assert "blue" in ask("Own")
"""
    with monkeypatch.context() as live:
        live.setenv("OPENAI_BASE_URL", provider.url)
        live.setenv("OPENAI_API_KEY", "the-real-key")
        assert run_tests(code, "--wiretape-mode=once", expect="2 passed").count("recorded 1 call") == 2
    save_tape([chat.recording()], TAPE.with_name("test_gone.yaml"))
    output = run_tests(code, expect="2 passed")
    assert len(provider.requests) == 2
    assert [line for line in output.splitlines() if line.startswith("wiretape:")] == [
        f"wiretape: no test uses {TAPE.with_name('test_gone.yaml').absolute()}"
    ]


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


def test_a_failed_subtest_keeps_the_tape_from_being_written(provider, monkeypatch):
    code = """
def test_answer(wiretape, subtests):
    with subtests.test():
        assert "red" in ask("Why?")
"""
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    assert "did not write" in run_tests(code, "--wiretape-mode=once", expect="2 failed")
