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
from tests.support.servers import judged

MB = 2**20
BODY = json.dumps(chat.question()).encode()


def raw(url, data):
    connection = Connection(url)
    connection.sent_at = 0
    connection.socket.sendall(data)
    return connection


@pytest.mark.parametrize("status", ["100 Continue", "102 Processing", "103 Early Hints"])
def test_an_interim_response_is_passed_on_and_the_final_one_recorded(relay, status):
    interim = head(status, [("Link", "</a>")])
    relay.expect([interim, interim + head(), *stream(chat.HEALTHY)[1:]])
    with Connection(relay.url).send() as client:
        assert [client.read_head(), client.read_head()] == [interim] * 2
        assert client.read().chunks == chat.HEALTHY
    assert (relay.call()["status"], relay.call()["outcome"]) == (200, "complete")
    assert ask(f"{relay.url}/v1") == ("The sky is blue.", None)


def test_trailers_pass_both_ways(start):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        recorder = start("record", "--upstream", f"http://127.0.0.1:{listener.getsockname()[1]}")
        tail = framed(BODY) + b"0\r\nX-Sum: asked\r\n\r\n"
        opening = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        with raw(recorder.url, opening + tail) as client, listener.accept()[0] as server:
            received = b""
            while not received.endswith(tail):
                received += server.recv(9999)
            answer = b"".join(stream(chat.HEALTHY, b"0\r\nX-Sum: answered\r\n\r\n"))
            server.sendall(answer)
            assert client.file.read(len(answer)) == answer
    recorder.stop()
    assert [(call["ending"], call["request"]) for call in calls("--full")] == [("clean", chat.question())]


def test_a_client_that_half_closes_after_its_request_gets_the_answer(relay):
    half_closed = threading.Event()
    relay.expect([half_closed, 0.05, *stream(chat.HEALTHY)])
    with Connection(relay.url) as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # so that both leave together
        client.send().socket.shutdown(socket.SHUT_WR)
        half_closed.set()
        assert client.read().chunks == chat.HEALTHY
    assert relay.call()["ending"] == "clean"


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
        [("Content-Length", 5), chat.SSE[1]],
        [("Content-Length", "-1")],
        [("Transfer-Encoding", "chunked, chunked")],
        [("X-Long", "x" * 140_000)],
    ],
    ids=range(5),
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


def test_connections_are_kept_and_a_stale_one_is_neither_blamed_nor_sent_to_twice(start, provider, database):
    recorder = start("record", "--upstream", provider.url)
    for _ in range(3):
        assert fetch(recorder.url).chunks == chat.HEALTHY
    assert len(provider.connections) == 1
    provider.connections[0].shutdown(socket.SHUT_RDWR)
    # As a server's keep-alive timeout does if the next request is on its way already.
    provider.script = [*stream(chat.HEALTHY), lambda connection: connection.recv(1, socket.MSG_PEEK), RESET]
    assert fetch(recorder.url).chunks == chat.HEALTHY
    assert fetch(recorder.url).head == b""
    assert (len(provider.connections), len(provider.requests)) == (2, 4)
    *healthy, stale = judged(database, 5)
    assert [call["outcome"] for call in healthy] == ["complete"] * 4
    assert (stale["outcome"], stale["failed"]) == ("unknown", None)
    assert "wiretape could not carry the call" in stale["reason"]


def test_a_request_that_a_closing_server_never_read_takes_a_new_connection(relay):
    relay.expect([*stream(chat.HEALTHY), lambda connection: connection.recv(1, socket.MSG_PEEK), CLOSE])
    asked = len(relay.provider.requests)
    assert [fetch(relay.url).chunks for _ in range(3)] == [chat.HEALTHY] * 3
    relay.expect(stream(chat.HEALTHY))
    assert fetch(relay.url).chunks == chat.HEALTHY
    assert len(relay.provider.requests) == asked + 4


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
