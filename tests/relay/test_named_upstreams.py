"""Several APIs on one port, recorded and replayed."""

import json
from pathlib import Path

import pytest
from websockets.sync.client import connect

import wiretape
from tests.support import chat, sockets
from tests.support.command import calls, refusal
from tests.support.provider import Provider, stream
from tests.support.raw import PATH, ask, fetch


@pytest.fixture
def other():
    server = Provider(stream(chat.NOTICE))
    yield server
    server.stop()


def take_a_turn(url):
    with connect(sockets.socket_url(url, "/live/v1/responses"), proxy=None) as connection:
        connection.send(json.dumps({"type": "response.create", "model": "gpt-5", "input": "Why?"}))
        return [json.loads(connection.recv()) for _ in sockets.responses_events(1)]


def test_each_name_leads_to_its_own_api_live_and_in_replay(start, provider, other, engine, request):
    def answer(connection):
        for _ in connection:
            for event in sockets.responses_events(1):
                connection.send(json.dumps(event))

    live = sockets.SocketProvider(answer)
    request.addfinalizer(live.stop)
    upstreams = {"openai": provider.url, "b": other.url, "live": live.origin}
    flags = [word for name, url in upstreams.items() for word in ("--upstream", f"{name}={url}")]
    recorder = start("record", *flags, "--engine", engine)
    assert f"{recorder.url}/b/v1 go on to {other.url}." in " ".join(recorder.stderr.split())
    seen = [
        ask(recorder.variables["OPENAI_BASE_URL"], key="sk-for-the-first"),
        ask(f"{recorder.url}/b/v1", "How?"),
    ]
    assert seen[0] != seen[1]
    assert take_a_turn(recorder.url) == sockets.responses_events(1)
    assert [fetch(recorder.url, target=name + PATH).status for name in ("", "/typo")] == [404, 404]
    recorder.stop()
    assert [(each.path, each.headers["Authorization"]) for each in provider.requests] == [
        (PATH, "Bearer sk-for-the-first")
    ]
    assert [call["url"] for call in calls()][:2] == [provider.origin + PATH, other.origin + PATH]
    with wiretape.replaying(upstream=upstreams, speed=0) as replay:
        assert [ask(f"{replay.url}/b/v1", "How?"), ask(replay.env["OPENAI_BASE_URL"])] == seen[::-1]
        assert take_a_turn(replay.url) == sockets.responses_events(1)
    assert (len(provider.requests), len(other.requests)) == (1, 1)


def test_a_replay_records_a_miss_from_the_named_api_and_sends_an_unknown_name_nowhere(start, provider, other):
    Path("wiretape.toml").write_text(f'[upstream]\na = "{provider.url}"\nb = "{other.url}"')
    replay = start("replay", "new", "--record-missing", env={"OPENAI_BASE_URL": provider.url})
    assert replay.variables["OPENAI_BASE_URL"] == f"{replay.url}/a/v1"
    assert fetch(replay.url, target=f"/b{PATH}").chunks == chat.NOTICE
    assert fetch(replay.url, target=f"/typo{PATH}").status == 404
    assert (len(provider.requests), len(other.requests)) == (0, 1)


def test_the_settings_table_serves_unless_a_flag_says_otherwise(provider):
    Path("wiretape.toml").write_text(f'[upstream]\nTeam = "{provider.url}"')
    with wiretape.recording() as recorder:
        assert recorder.base_url == f"{recorder.url}/team/v1"
        assert ask(recorder.base_url) == ("The sky is blue.", None)
    with wiretape.recording(provider.url) as recorder:
        assert recorder.base_url == f"{recorder.url}/v1"


@pytest.mark.parametrize("command", ["record", "replay"])
def test_two_unnamed_upstreams_are_refused(command):
    line = refusal(command, "--upstream", "https://a.invalid", "--upstream", "https://b.invalid")
    assert "--upstream NAME=URL" in line
