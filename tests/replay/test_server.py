import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.provider import CLOSE, stream
from tests.support.raw import PATH, Connection, fetch
from wiretape.analysis.faults.reshaping import at_speed
from wiretape.core.recording import Chunk, Ending, Mark, Request, Response
from wiretape.core.rules import Rules
from wiretape.replay.script import Afterwards, write_script


def script(recording, speed=1, headers=()):
    written = write_script(at_speed(recording, speed), Request("POST", chat.URL, headers), Rules())
    return written._replace(writes=list(written.writes))


@pytest.mark.parametrize(("speed", "times"), [(1, [5, 10, 20, 21]), (4, [1.25, 2.5, 5, 5.25]), (0, [0] * 3)])
def test_writes_are_scheduled_from_the_start_at_the_chosen_speed(speed, times):
    assert [at_us / 1000 for at_us, _ in script(chat.recording(chat.WORDS[:2]), speed).writes] == times


def test_a_recording_without_times_is_served_at_once():
    untimed = chat.recording([Chunk(None, data) for data in chat.HEALTHY], gap_us=0)
    assert {at_us for at_us, _ in script(untimed).writes} == {0}


@pytest.mark.parametrize(
    ("chunks", "ending", "terminated", "afterwards"),
    [
        (chat.WORDS, Ending.CLEAN, True, Afterwards.KEEP_ALIVE),
        (chat.HEALTHY, Ending.UPSTREAM_CUT, False, Afterwards.CLOSE),
        (chat.WORDS, Ending.TIMED_OUT, False, Afterwards.CLOSE),
        (chat.HEALTHY, Ending.CLIENT_CLOSED, True, Afterwards.KEEP_ALIVE),
        (chat.WORDS, Ending.CLIENT_CLOSED, False, Afterwards.HOLD),
        (chat.WORDS, Ending.RECORDER_STOPPED, False, Afterwards.CLOSE),
    ],
)
def test_each_ending_replays_as_it_happened(chunks, ending, terminated, afterwards):
    recording = chat.recording(chunks, ending=ending, silence_us=5_000_000)
    written = script(recording)
    assert (written.writes[-1][1] == b"0\r\n\r\n", written.afterwards) == (terminated, afterwards)
    assert afterwards is Afterwards.HOLD or written.writes[-1][0] == recording.end.at_us


@pytest.mark.parametrize("mark", [Mark.LOST, Mark.CAPPED])
def test_a_partial_recording_is_cut_with_a_warning(serve, mark):
    replay = serve(chat.recording(chat.WORDS, marks=frozenset([mark])))
    assert fetch(replay.url).ending == "closed"
    assert "call 1 is served as far as it goes" in replay.events[0]


@pytest.mark.parametrize(
    ("version", "headers", "framing"),
    [
        ("HTTP/2.0", (), b"Transfer-Encoding: chunked"),
        ("HTTP/1.1", (("content-length", "999"),), b"Content-Length: 2"),
        ("HTTP/1.1", (("X", "a\r\nSet-Cookie: b"),), b"X: a Set-Cookie: b"),
    ],
)
def test_the_head_always_fits_the_body(version, headers, framing):
    recording = replace(chat.recording([b"{}"]), response=Response(200, "OK", headers, 0, version))
    assert script(recording).writes[0][1] == b"HTTP/1.1 200 OK\r\n" + framing + b"\r\n\r\n"


def test_a_connection_is_kept_or_closed_as_it_was(serve):
    closing = chat.recording(body=chat.question("Bye"), headers=(*chat.SSE, ("Connection", "close")))
    with Connection(serve(chat.recording(), closing).url) as client:
        # Both at once, as a pipelining client sends them.
        client.send().send("Bye")
        for _ in range(2):
            assert client.read().chunks == chat.HEALTHY
        assert client.file.read() == b""


def test_an_old_client_and_one_that_waits_to_continue_are_served(serve):
    replay = serve(chat.recording())
    assert fetch(replay.url, version="HTTP/1.0").chunks == [b"".join(chat.HEALTHY)]
    body = json.dumps(chat.question()).encode()
    with Connection(replay.url).send(
        b"", headers={"Content-Length": len(body), "Expect": "100-continue"}
    ) as client:
        assert client.read_head() == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.socket.sendall(body)
        assert client.read().chunks == chat.HEALTHY


def test_every_chunk_before_a_cut_arrives_for_many_clients_at_once(serve):
    chunks = [chat.content(f"{number} ") for number in range(1000)]
    replay = serve(chat.recording(chunks, ending=Ending.UPSTREAM_CUT))
    with ThreadPoolExecutor(20) as pool:
        wires = list(pool.map(fetch, [replay.url] * 20))
    assert all((wire.chunks, wire.ending) == (chunks, "closed") for wire in wires)


def test_what_it_cannot_serve_gets_a_clear_status(serve):
    replay = serve(chat.recording(), proxy=False)
    assert fetch(replay.url, b"", "/v1/responses", "GET", {"Upgrade": "websocket"}).status == 426
    assert "--proxy" in fetch(replay.url, b"", "llm.invalid:443", "CONNECT").error
    assert fetch(replay.url, headers={"Content-Length": "many"}).status == 400
    with Connection(replay.url) as client:
        client.send(bytes(64 * 2**20 + 1))
        assert client.read().status == 413
    assert fetch(replay.url).status == 200


def curl(replay, *words):
    env = os.environ | replay.endpoint.variables
    return subprocess.run(["curl", "-sN", *map(str, words)], env=env, capture_output=True)


def test_the_apps_other_loopback_services_still_work(serve, provider, tls_provider, private_ca):
    replay = serve(chat.recording())
    assert curl(replay, f"{provider.origin}/a", f"{provider.origin}/messages", "-d", "x").returncode == 0
    assert [(each.path, each.body) for each in provider.requests] == [("/a", b"x"), ("/messages", b"x")]
    assert curl(replay, tls_provider.url, "--cacert", private_ca.path).stdout == b'{"ok": true}'
    provider.script = stream(chat.WORDS, CLOSE)
    cut = curl(replay, f"{provider.origin}/events")
    assert (cut.stdout, cut.returncode) == (b"".join(chat.WORDS), 18)
    assert replay.problems() == []


def test_a_recorded_or_llm_server_on_loopback_is_never_contacted(serve, provider, tls_provider):
    replay = serve(chat.recording(url=f"{tls_provider.origin}{PATH}"), allow_hosts=("*localhost",))
    for url in (f"https://127.0.0.1:{tls_provider.port}/health", provider.origin + PATH):
        assert b"wiretape_miss" in curl(replay, url, "--json", json.dumps(chat.question("New"))).stdout
    assert provider.connections == tls_provider.connections == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_tunnel_to_a_loopback_gateway_is_read(
    serve, provider, tls_provider, private_ca, monkeypatch, scheme
):
    monkeypatch.setenv("SSL_CERT_FILE", str(private_ca.path))
    gateway = tls_provider if scheme == "https" else provider
    replay = serve(chat.recording())
    served = curl(replay, "--proxytunnel", gateway.origin + PATH, "--json", json.dumps(chat.question()))
    assert served.stdout == b"".join(chat.HEALTHY)
    assert curl(replay, "--proxytunnel", f"{gateway.origin}/health").stdout == b'{"ok": true}'
    assert [request.path for request in gateway.requests] == ["/health"]


def test_a_request_is_passed_on_only_to_a_server_whose_certificate_is_trusted(
    serve, tls_provider, private_ca, monkeypatch
):
    # With the whole URL in the request, it is the replay that makes the TLS connection.
    sent = (b"", f"{tls_provider.origin}/health", "GET")
    assert fetch(serve(chat.recording()).url, *sent).status != 200
    assert tls_provider.requests == []
    monkeypatch.setenv("SSL_CERT_FILE", str(private_ca.path))
    assert fetch(serve(chat.recording()).url, *sent).body == b'{"ok": true}'


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_any_other_host_is_refused(serve, scheme):
    replay = serve(chat.recording())
    assert b"--allow-host telemetry.invalid" in curl(replay, f"{scheme}://telemetry.invalid/event").stdout
    assert "was refused" in replay.events[0]
    assert replay.problems() == []
