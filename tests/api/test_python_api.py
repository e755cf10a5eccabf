import asyncio
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

import wiretape
from tests.support import chat
from tests.support.command import calls
from tests.support.provider import Provider, free_port, stream
from tests.support.raw import ask, fetch
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape


@pytest.mark.usefixtures("warm_children")
def test_two_recorders_and_a_replay_run_side_by_side(provider):
    other = Provider(stream(chat.NOTICE))
    environment = dict(os.environ)
    with (
        wiretape.recording(provider.url, session="first") as first,
        wiretape.recording(other.url, db="other.db") as second,
    ):
        assert ask(first.base_url) == ("The sky is blue.", None)
        (call,) = first.calls
        assert (call.outcome, call.text, call.request) == ("complete", "The sky is blue.", chat.question())
        ask(second.base_url)
        with wiretape.replaying("first", speed=0) as replay:
            assert ask(replay.base_url) == ("The sky is blue.", None)
        assert dict(os.environ) == environment
    other.stop()
    assert replay.calls == first.calls == [call]
    assert [(each.failed, each.notice) for each in second.calls] == [(True, chat.NOTICE_TEXT)]
    assert [row["session"] for row in calls("--db", "other.db")] == [second.session]


def test_a_fork_does_not_keep_a_recorder_from_stopping_and_its_death_is_told(provider):
    with wiretape.recording(provider.url) as recorder:
        holder = subprocess.Popen(["sleep", "600"], pass_fds=[recorder._channel._connection.fileno()])
    holder.kill()
    holder.wait()
    assert recorder.calls == []
    with wiretape.recording(provider.url) as recorder:
        recorder._process.kill()
        with pytest.raises(wiretape.WiretapeError, match="died"):
            recorder.calls  # noqa: B018


@pytest.mark.usefixtures("warm_children")
def test_they_work_from_async_code(provider):
    import openai

    async def text(base_url):
        async with openai.AsyncOpenAI(base_url=base_url, api_key="made-up") as client:
            chunks = await client.chat.completions.create(**chat.question())
            return "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])

    async def main():
        async with wiretape.recording(provider.url) as recorder:
            live = await text(recorder.base_url)
        async with (
            wiretape.replaying(speed=0) as intact,
            wiretape.replaying(speed=0, fault="end@1") as broken,
        ):
            return live, *await asyncio.gather(text(intact.base_url), text(broken.base_url)), broken.calls

    *texts, (call,) = asyncio.run(main())
    assert texts == ["The sky is blue.", "The sky is blue.", "The"]
    assert call.outcome == "incomplete"


def test_a_child_needs_only_the_environment(tls_provider, private_ca):
    curl = ["curl", "-sN", f"{tls_provider.url}/chat/completions", "--json", json.dumps(chat.question())]
    with wiretape.recording(upstream_ca=private_ca.path) as recorder:
        live = subprocess.check_output(curl, env=recorder.env)
    with wiretape.replaying(recorder.session, speed=0) as replay:
        assert subprocess.check_output(curl, env=replay.env) == live == b"".join(chat.HEALTHY)
    assert len(tls_provider.requests) == 1


def test_the_base_url_has_the_recorded_path_whatever_the_environment_says(database, monkeypatch):
    chat.store(database, chat.recording(url="https://llm.invalid/openai/v1/chat/completions"))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    with wiretape.replaying(speed=0) as replay:
        assert replay.env["OPENAI_BASE_URL"] == replay.base_url == f"{replay.url}/openai/v1"


def test_a_swallowed_miss_raises_at_the_end_and_an_unswallowed_one_is_explained(database):
    chat.store(database, chat.recording())
    with pytest.raises(wiretape.ReplayError, match="nearest is call 1"), wiretape.replaying() as replay:
        fetch(replay.url, "How?")
    with pytest.raises(KeyError, match="nearest is call 1"), wiretape.replaying() as replay:
        json.loads(fetch(replay.url, "How?").body)["choices"]
    with pytest.raises(wiretape.ReplayError, match="unplayed"), wiretape.replaying(strict=True):
        pass


@pytest.mark.usefixtures("warm_children")
def test_misses_are_added_to_a_tape(provider):
    tape = Path("app.jsonl")
    save_tape([chat.recording(url=f"{provider.url}/chat/completions")], tape)
    with wiretape.replaying(tape, record_missing=True, upstream=provider.url, speed=0) as replay:
        assert [fetch(replay.url, prompt).ending for prompt in ("Why?", "cut")] == ["end", "closed"]
    assert [call.outcome for call in replay.calls] == ["complete", "incomplete"]
    assert len(provider.requests) == 1
    assert [each.uid for each in read_tape(tape)] == [call.uid for call in replay.calls]
    assert os.listdir() == ["app.jsonl"]


@pytest.mark.usefixtures("warm_children")
def test_a_miss_is_not_sent_to_an_api_that_only_a_tape_names(provider):
    save_tape([chat.recording(url=f"{provider.url}/chat/completions")], Path("app.jsonl"))
    with (
        pytest.raises(wiretape.ReplayError, match="upstream="),
        wiretape.replaying("app.jsonl", record_missing=True) as replay,
    ):
        assert fetch(replay.url, "New").status == fetch(replay.url, target="/v1/messages").status == 404
    assert "ANTHROPIC_BASE_URL" not in replay.env
    assert provider.connections == []


def test_bad_arguments_raise_the_one_error_class_and_leave_logging_whole(database, caplog):
    for handle in (
        wiretape.recording("llm.invalid/v1"),
        wiretape.replaying("missing.jsonl"),
        wiretape.replaying(port=free_port()),
    ):
        with pytest.raises(wiretape.WiretapeError, match="not been started"):
            handle.base_url  # noqa: B018
        with pytest.raises(wiretape.WiretapeError, match=r"http://|missing\.jsonl|no database"), handle:
            pass
    with pytest.raises(wiretape.WiretapeError, match="exact"):
        wiretape.replaying(match="fuzzy")
    logging.getLogger().warning("still works")
    assert caplog.messages == ["still works"]
    assert not database.exists()


def test_importing_the_package_and_its_plugin_loads_nothing_else():
    code = "import sys, wiretape._pytest_plugin; print(*sorted(m for m in sys.modules if 'wiretape' in m))"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert [name for name in loaded if not name.startswith("__editable")] == [
        "wiretape",
        "wiretape._pytest_plugin",
        "wiretape._pytest_plugin.finding",
        "wiretape.core",
        "wiretape.core.errors",
    ]
    assert all(getattr(wiretape, name).__doc__ for name in wiretape.__all__)


def test_a_call_names_its_transport_and_the_call_that_it_continues(provider):
    first = chat.question("Why?")
    answered = [{"role": "assistant", "content": "The sky is blue."}, {"role": "user", "content": "And?"}]
    questions = [first, chat.question("Other?"), first | {"messages": first["messages"] + answered}]

    def converse(handle):
        with handle:
            for question in questions:
                fetch(handle.url, body=question)
        return [(call.id, call.previous, call.transport) for call in handle.calls]

    chat.store(Path("wiretape.db"), chat.recording(session="earlier"))
    recorded = converse(wiretape.recording(provider.url, session="run"))
    assert recorded == [(2, None, "http"), (3, None, "http"), (4, 2, "http")]
    assert converse(wiretape.replaying("run", speed=0)) == [
        (1, None, "http"),
        (2, None, "http"),
        (3, 1, "http"),
    ]
