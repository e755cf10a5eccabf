"""The two engines are one recorder."""

import gzip
import json
import random
import signal
import threading
import urllib.request
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.command import calls, invoke, refusal
from tests.support.provider import CLOSE, TERMINATOR, framed, free_port, head, stream, whole
from tests.support.raw import Connection, ask, fetch
from tests.support.servers import judged, wait_until
from wiretape.formats.tape.reading import read_tape


def random_response(seed):
    """A script, and whether its chunks have boundaries of their own."""
    chance = random.Random(seed)
    body = b"".join(chance.choice([chat.HEALTHY, chat.NOTICE, chat.WORDS, [chance.randbytes(3000)]]))
    cuts = sorted({0, len(body), *chance.sample(range(len(body)), chance.randrange(12))})
    pieces = [body[start:stop] for start, stop in pairwise(cuts)]
    framing = chance.choice([[chat.SSE[1]], [chat.SSE[1]], [("content-length", len(body))], []])
    extras = [chat.SSE[0], ("X-Twice", "1"), ("x-twice", "caf\xe9"), ("X-Empty", ""), ("Retry-After", "1")]
    headers = [*chance.sample(extras, chance.randrange(5)), *framing]
    status = chance.choice(["200 OK", "200 Fine", "429 Slow down", "500 "])
    chunked = framing == [chat.SSE[1]]
    writes = [*map(framed, pieces), TERMINATOR] if chunked else pieces
    if chance.random() < 0.4:
        writes = writes[: chance.randrange(len(writes))]
    return [head(status, headers), *writes, CLOSE], chunked


@pytest.mark.parametrize("seed", range(12))
def test_both_give_the_app_and_the_database_the_same(rigs, seed):
    script, chunked = random_response(seed)
    results = []
    for rig in rigs.values():
        rig.expect(script)
        wire = fetch(rig.url, headers={"Host": "app", "Connection": "close"})
        assert wire == fetch(rig.provider.origin)
        stored = rig.recording()
        sent = [each for each in stored.request.headers if each[0] != "Host"]
        chunks = [chunk.data for chunk in stored.chunks] if chunked else stored.body
        response = replace(stored.response, at_us=None)
        results.append((sent, stored.request.body, response, chunks, stored.end.ending, rig.call()["reason"]))
    assert results[0] == results[1]


def test_the_relay_needs_an_upstream():
    assert "--engine relay stands in for one API, so it needs --upstream" in refusal(
        "record", "--engine", "relay"
    )


def test_on_sigterm_an_upload_finishes_and_a_kept_connection_gets_no_new_call(start, provider, engine):
    Path("wiretape.toml").write_text("drain_seconds = 60")
    recorder = start("record", "--upstream", provider.url, "--engine", engine)
    body = json.dumps(chat.question()).encode()
    with Connection(recorder.url) as kept, Connection(recorder.url) as uploading:
        uploading.send(body[:9], headers={"Content-Length": len(body)})
        assert kept.send().read().ending == "end"
        recorder.process.terminate()
        wait_until(lambda: "stopping" in recorder.stderr)
        with suppress(ConnectionError):
            assert kept.send().read().head == b""
        uploading.socket.sendall(body[9:])
        assert uploading.read().chunks == chat.HEALTHY
    assert recorder.process.wait(30) == 0
    assert len(provider.requests) == 2
    assert [call["outcome"] for call in calls()] == ["complete", "complete"]


def test_a_call_during_which_the_recorder_was_held_up_is_marked(start, provider, database, engine):
    held_up = threading.Event()
    provider.script = stream([chat.WORDS[0], held_up, 0.2, lambda _: go_on(), *chat.HEALTHY[1:]])
    options = ("--upstream", provider.url, "--engine", engine, "--metrics-port", port := free_port())
    recorder = start("record", *options, cold=True)

    def go_on():
        recorder.process.send_signal(signal.SIGCONT)

    for _ in range(2):
        held_up.clear()
        with Connection(recorder.url).send() as client:
            client.read_head()
            recorder.process.send_signal(signal.SIGSTOP)
            held_up.set()
            assert list(iter(client.read_chunk, b"")) == chat.HEALTHY
    judged(database, 2)
    assert (
        b"wiretape_lagged_calls_total 2.0"
        in urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
    )
    assert recorder.stop().count("ms behind") == 1
    invoke("reanalyze")
    assert [(call["outcome"], call["warnings"]) for call in calls()] == [("complete", ["recorder_lag"])] * 2
    invoke("export", "-o", "lag.jsonl")
    assert [each.end.lagged for each in read_tape(Path("lag.jsonl"))] == [True, True]


def test_an_idle_stream_is_a_stall_under_either(start, provider, database, engine):
    Path("wiretape.toml").write_text("idle_seconds = 1")
    provider.script = stream(chat.WORDS, lambda connection: connection.recv(1))
    recorder = start("record", "--upstream", provider.url, "--engine", engine)
    assert fetch(recorder.url).ending == "closed"
    (call,) = judged(database, 1)
    assert (call["ending"], call["outcome"]) == ("timed_out", "stalled")
    assert call["max_gap_ms"] >= 750


def test_a_refused_connection_is_unreachable_and_keeps_its_request(start, database, engine):
    recorder = start("record", "--upstream", f"http://127.0.0.1:{free_port()}", "--engine", engine)
    assert ask(recorder.base_url) == ("", "APIConnectionError")
    assert judged(database, 1)[0]["ending"] == "connect_failed"
    assert calls("--full")[0]["request"] == chat.question()


def test_a_key_that_a_compressed_error_quotes_reaches_the_app_and_not_the_disk(rig):
    quoting = gzip.compress(b"Bad key canary-0123456789")
    rig.expect(whole(quoting, "401 Unauthorized", [("Content-Encoding", "gzip")]))
    assert fetch(rig.url, headers={"X-API-Key": "canary-0123456789"}).body == quoting
    with rig.replaying() as replay:
        assert (
            gzip.decompress(fetch(replay.url, headers={"Accept-Encoding": "gzip"}).body)
            == b"Bad key " + b"*" * 17
        )


def test_credentials_in_a_body_reach_the_upstream_and_not_the_disk_and_replay_matches(rig):
    def body(secret):
        tool = {"server_url": f"https://mcp.invalid/?api_key={secret}", "headers": {"X-API-Key": secret}}
        return gzip.compress(json.dumps(chat.question(tools=[tool])).encode(), mtime=0)

    def post(url, secret):
        request = urllib.request.Request(
            f"{url}/v1/chat/completions", body(secret), {"Content-Encoding": "gzip"}
        )
        with urllib.request.urlopen(request) as response:
            return response.read()

    rig.expect(stream(chat.HEALTHY))
    post(rig.url, "canary-0123456789")
    assert rig.provider.requests[-1].body == body("canary-0123456789")
    assert gzip.decompress(rig.recording().request.body) == gzip.decompress(body("*" * 17))
    with rig.replaying() as replay:
        assert post(replay.url, "another-key") == b"".join(chat.HEALTHY)


def test_tags_are_stored_and_not_passed_on_and_a_bad_one_costs_only_itself(rig):
    rig.expect(lambda request: stream(chat.HEALTHY))
    headers = {
        "X-Wiretape-Tags": "team=a%2Cb, bad tag, key=sk-1234567890",
        "Authorization": "Bearer sk-1234567890",
    }
    assert fetch(rig.url, headers=headers).body == b"".join(chat.HEALTHY)
    assert json.loads(rig.call()["tags"]) == {"key": "*" * 13, "team": "a,b"}
    assert "wiretape" not in str(rig.provider.requests[-1].headers).lower()
