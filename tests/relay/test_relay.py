"""The corners of HTTP/1.1, on real sockets."""

import json
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import calls
from tests.support.provider import (
    CLOSE,
    RESET,
    TERMINATOR,
    UNTIL_CLIENT_LEAVES,
    framed,
    free_port,
    head,
    stream,
    whole,
)
from tests.support.raw import PATH, Connection, ask, fetch
from tests.support.servers import judged, wait_until

MB = 2**20
BODY = json.dumps(chat.question()).encode()


def raw(url, data):
    connection = Connection(url)
    connection.sent_at = 0
    connection.socket.sendall(data)
    return connection


def peek(connection):
    connection.recv(1, socket.MSG_PEEK)


def test_a_client_that_half_closes_after_its_request_gets_the_answer(rig):
    half_closed = threading.Event()
    rig.expect([half_closed, 0.05, *stream(chat.HEALTHY)])
    with Connection(rig.url) as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # so that both leave together
        client.send().socket.shutdown(socket.SHUT_WR)
        half_closed.set()
        assert client.read().chunks == chat.HEALTHY
    assert rig.call()["ending"] == "clean"


def test_a_client_that_gives_up_before_any_answer_has_left(relay):
    relay.expect([UNTIL_CLIENT_LEAVES])
    assert ask(f"{relay.url}/v1", timeout=0.5)[1] == "APITimeoutError"
    assert relay.call()["ending"] == "client_closed"


def test_two_equal_lengths_are_one(relay):
    relay.expect([head(headers=[("Content-Length", 2)] * 2) + b"{}"])
    with Connection(relay.url) as client:
        assert client.send(BODY, headers={"content-length": len(BODY)}).read().body == b"{}"
    assert relay.provider.requests[-1].body == BODY
    assert relay.call()["ending"] == "clean"


@pytest.mark.parametrize(("method", "status"), [("HEAD", "200 OK"), ("GET", "204 None"), ("GET", "304 Same")])
@pytest.mark.parametrize("framing", [("Content-Length", 9), chat.SSE[1]], ids=["length", "chunked"])
def test_a_response_without_a_body_ends_at_its_head(relay, method, status, framing):
    relay.expect([head(status, [framing])])
    with Connection(relay.url) as client:
        assert client.send(b"", "/v1/empty", method).read_head() == head(status, [framing])
        assert (relay.call()["ending"], relay.call()["byte_count"]) == ("clean", 0)
        relay.expect(stream(chat.HEALTHY))
        assert client.send().read().chunks == chat.HEALTHY
    assert relay.call()["outcome"] == "complete"


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ("Content-Length: 1\r\nContent-Length: 2", 400),
        ("Content-Length: +1", 400),
        ("Transfer-Encoding: gzip, chunked", 400),
        ("Transfer-Encoding : chunked", 400),
        ("X-Long: " + "x" * 140_000, 431),
        ("\r\n".join(["X-Many: " + "x" * 100] * 9000), 431),
    ],
    ids=range(6),
)
def test_a_request_that_is_ambiguous_or_too_large_goes_nowhere(relay, lines, status):
    asked = len(relay.provider.requests)
    with raw(relay.url, f"POST {PATH} HTTP/1.1\r\nHost: a\r\n{lines}\r\n\r\n0\r\n\r\n".encode()) as client:
        assert client.read().status == status
    assert len(relay.provider.requests) == asked


@pytest.mark.parametrize(
    "headers",
    [
        [("Content-Length", 1), ("Content-Length", 2)],
        [("Content-Length", "-1")],
        [("Transfer-Encoding", "chunked, chunked")],
        [("X-Long", "x" * 140_000)],
    ],
    ids=range(4),
)
def test_a_response_that_is_ambiguous_or_too_large_is_not_passed_on(relay, headers):
    relay.expect([head(headers=headers), TERMINATOR])
    assert fetch(relay.url).head == b""
    assert relay.call()["outcome"] == "unreachable"
    assert "the response's headers" in relay.call()["reason"]


def test_a_malformed_chunk_is_a_cut(relay):
    relay.expect([head() + framed(chat.WORDS[0]) + b"zz\r\n", UNTIL_CLIENT_LEAVES])
    wire = fetch(relay.url)
    assert (wire.chunks, wire.ending, relay.call()["ending"]) == (chat.WORDS[:1], "closed", "upstream_cut")


@pytest.mark.parametrize("first", [whole({"n": 1}), stream([b"{}"])], ids=["length", "chunked"])
def test_bytes_after_a_response_reach_no_other_call(relay, first):
    relay.expect([b"".join([*first, *whole({"n": "smuggled"})])])
    with Connection(relay.url) as client:
        assert client.send().read().ending == "end"
        relay.call()
        relay.expect(stream(chat.HEALTHY))
        assert client.send().read().chunks == chat.HEALTHY
    relay.call()


def test_a_connection_that_sent_more_than_its_response_is_not_used_again(relay):
    heard = queue.Queue()
    relay.expect([whole({})[0] + b"HTTP/1.1", lambda connection: heard.put(connection.recv(1)), CLOSE])
    fetch(relay.url)
    relay.call()
    relay.expect(stream(chat.HEALTHY))
    assert (fetch(relay.url).chunks, heard.get(timeout=30)) == (chat.HEALTHY, b"")
    relay.call()


def test_pipelined_old_and_waiting_clients_are_served(relay):
    relay.expect(stream(chat.HEALTHY))
    with Connection(relay.url) as client:
        client.send().send()
        assert [client.read().chunks, client.read().chunks] == [chat.HEALTHY] * 2
        client.send(b"", headers={"Content-Length": len(BODY), "Expect": "100-continue"})
        assert client.read_head() == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.socket.sendall(BODY)
        assert client.read().chunks == chat.HEALTHY
    assert fetch(relay.url, version="HTTP/1.0").chunks == [b"".join(chat.HEALTHY)]
    fetch(
        relay.url, headers={"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "A"}
    )
    assert "Upgrade" not in relay.provider.requests[-1].headers


def test_a_connection_is_reused_only_where_the_client_reuses_its_own(rig):
    # As a server's keep-alive timeout does, if the next request is on its way already.
    rig.expect([*stream(chat.HEALTHY), lambda connection: connection.recv(1), CLOSE])
    before = len(rig.provider.connections)
    assert [fetch(rig.url).chunks for _ in range(3)] == [chat.HEALTHY] * 3
    assert len(rig.provider.connections) == before + 3
    rig.expect(stream(chat.HEALTHY))
    with Connection(rig.url) as client:
        assert [client.send().read().chunks for _ in range(3)] == [chat.HEALTHY] * 3
    assert len(rig.provider.connections) == before + 4
    wait_until(lambda: rig.provider.connections[-1].fileno() == -1)


def test_a_stale_connection_is_neither_blamed_nor_sent_to_twice(start, provider, database):
    with Connection(start("record", "--upstream", provider.url).url) as client:
        assert client.send().read().chunks == chat.HEALTHY
        provider.connections[0].shutdown(socket.SHUT_RDWR)
        provider.script = [*stream(chat.HEALTHY), peek, RESET]
        assert client.send().read().chunks == chat.HEALTHY
        assert client.send().read().head == b""
    assert (len(provider.connections), len(provider.requests)) == (2, 2)
    *healthy, stale = judged(database, 3)
    assert [call["outcome"] for call in healthy] == ["complete"] * 2
    assert (stale["outcome"], stale["failed"]) == ("unknown", None)
    assert "wiretape could not carry the call" in stale["reason"]


def test_a_request_that_a_closing_server_never_read_takes_a_new_connection(relay):
    relay.expect([*stream(chat.HEALTHY), peek, CLOSE])
    asked = len(relay.provider.requests)
    with Connection(relay.url) as client:
        assert [client.send().read().chunks for _ in range(3)] == [chat.HEALTHY] * 3
    assert len(relay.provider.requests) == asked + 3


def test_a_client_that_is_slow_over_its_headers_is_told_so(start, provider):
    Path("wiretape.toml").write_text("idle_seconds = 1")
    with raw(start("record", "--upstream", provider.url).url, b"POST / HTTP/1.1\r\nHost") as client:
        assert client.read().status == 408


def test_a_relay_never_loops_into_itself(start):
    port = free_port()
    # A name for this machine that only the resolver sees through.
    assert fetch(start("record", "--upstream", f"http://127.1:{port}", "--port", port).url).status == 508


def test_an_upload_waits_for_a_server_that_does_not_read_and_an_early_answer_gets_through(start):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        recorder = start("record", "--upstream", f"http://127.0.0.1:{listener.getsockname()[1]}")
        with Connection(recorder.url).send(b"", headers={"Content-Length": 2**30}) as client:
            client.socket.settimeout(0.5)
            sent = 0
            with listener.accept()[0] as server:
                with suppress(TimeoutError):
                    while sent < 100 * MB:
                        sent += client.socket.send(bytes(MB))
                assert sent < 40 * MB
                server.sendall(whole({"error": "too large"}, "413 Too Large")[0])
                client.socket.settimeout(30)
                assert client.read().status == 413
                # On that connection, the server would take the next request for more of the upload.
                listener.settimeout(10)
                with Connection(recorder.url).send():
                    listener.accept()[0].close()
    recorder.stop()
    assert (calls()[0]["outcome"], calls()[0]["marks"]) == ("http_error", ["request_dropped"])


def test_large_uploads_at_once_are_streamed(start, database):
    size, count = 50 * MB, 6
    together = threading.Barrier(count)

    def swallow(listener):
        with listener.accept()[0] as server, server.makefile("rb") as file:
            list(iter(file.readline, b"\r\n"))
            for _ in range(size // MB):
                file.read(MB)
            server.sendall(whole({"ok": True})[0])

    def upload(url):
        with Connection(url).send(b"", headers={"Content-Length": size}) as client:
            for _ in range(size // MB - 1):
                client.socket.sendall(bytes(MB))
            together.wait(60)
            peak = recorder.memory()
            together.wait(60)
            client.socket.sendall(bytes(MB))
            assert client.read().status == 200
        return peak

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2 * count) as pool:
        recorder = start("record", "--upstream", f"http://127.0.0.1:{listener.getsockname()[1]}", cold=True)
        before = recorder.memory()
        for _ in range(count):
            pool.submit(swallow, listener)
        assert max(pool.map(upload, [recorder.url] * count)) - before < 150 * MB
    assert {call["status"] for call in judged(database, count)} == {200}
