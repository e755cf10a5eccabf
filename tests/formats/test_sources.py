import json
from pathlib import Path

import httpx
import pytest

from tests.support.chat import NOTICE, question, recording
from tests.support.command import calls, invoke, refusal
from wiretape import replaying
from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Rules
from wiretape.formats.sources import runs_alike
from wiretape.formats.tape.writing import save_tape

CALLS = [
    recording(uid="first", body=question("Why?")),
    recording(NOTICE, uid="second", body=question("How?")),
]


@pytest.fixture(params=["run.jsonl", "run.har"])
def file(request, database):
    save_tape(CALLS, Path("source.jsonl"))
    invoke("import", "source.jsonl")
    invoke("export", "-o", request.param)
    database.unlink()
    return request.param


def test_a_file_is_listed_and_shown_without_a_database(file, database):
    assert [(call["id"], call["outcome"]) for call in calls(file)] == [(1, "complete"), (2, "notice")]
    assert [call["id"] for call in calls(file, "--failed")] == [2]
    assert "How?" in invoke("show", file).stdout
    assert json.loads(invoke("show", file, "--json").stdout)["session"] == file
    assert f"wiretape replay {file} --call 2" in invoke("show", file, 2).stdout
    assert invoke("show", file, 2, "--raw").stdout_bytes == CALLS[1].body
    assert f"there is no call 3: `wiretape calls {file}` lists them" in refusal("show", file, 3)
    assert not database.exists()


def test_a_file_is_replayed(file):
    with replaying(file, speed=0) as replay:
        answer = httpx.post(f"{replay.url}/v1/chat/completions", json=question("How?"), trust_env=False)
    assert answer.content == CALLS[1].body


def test_misses_are_not_recorded_into_a_har_file():
    Path("run.har").write_text('{"log": {"entries": []}}')
    with pytest.raises(WiretapeError, match="only into a tape"), replaying("run.har", record_missing=True):
        pass


def test_a_session_is_named_as_an_argument():
    save_tape([*CALLS, recording(uid="other", session="other")], Path("source.jsonl"))
    invoke("import", "source.jsonl")
    assert [call["uid"] for call in calls("other")] == ["other"]
    assert invoke("show", "other").stdout == invoke("show", "--session", "other").stdout


def test_runs_are_alike_whatever_their_ids():
    assert runs_alike(CALLS[:1], [recording(uid="again", body=question("Why?"))], Rules())
    assert not runs_alike(CALLS[:1], CALLS[1:], Rules())
