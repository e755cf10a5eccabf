"""What works directly works through wiretape, and what fails directly fails through it too."""

import json
import socket
import ssl

import httpx
import pytest

from tests.support import chat
from tests.support.provider import CLOSE, RESET, UNTIL_CLIENT_LEAVES, Provider, framed, head, stream, whole
from tests.support.raw import PATH, Connection, ask, fetch
from tests.support.servers import Running, query, wait_until

UNFRAMED = head(headers=[chat.SSE[0], ("Connection", "close")])
BODY = json.dumps(chat.question()).encode()


class Way:
    """A recorder in front of a TLS server."""

    def __init__(self, folder, is_forward, private_ca):
        self.database = folder / "calls.db"
        self.provider = Provider(tls=private_ca.context)
        options = () if is_forward else ("--upstream", self.provider.url)
        self.recorder = Running(
            "record", *options, "--db", self.database, "--upstream-ca", private_ca.path, cwd=folder
        )
        self.origin = self.provider.origin if is_forward else self.recorder.url
        self.proxy = self.recorder.url if is_forward else None
        self.trust = is_forward and ssl.create_default_context(
            cafile=self.recorder.variables["SSL_CERT_FILE"]
        )

    def client(self):
        return httpx.Client(base_url=self.origin, proxy=self.proxy, verify=self.trust, trust_env=False)

    def verdicts(self, path, count):
        sql = "SELECT outcome, ending FROM calls WHERE url LIKE ? AND outcome != 'in_progress'"
        wait_until(lambda: len(query(self.database, sql, f"%{path}")) == count)
        return {(call["outcome"], call["ending"]) for call in query(self.database, sql, f"%{path}")}


@pytest.fixture(scope="module", params=["reverse", "forward"])
def way(request, tmp_path_factory, private_ca):
    way = Way(tmp_path_factory.mktemp("way"), request.param == "forward", private_ca)
    yield way
    assert "could not" not in way.recorder.stop()
    assert "Traceback" not in way.recorder.stderr
    way.recorder.close()
    way.provider.stop()


@pytest.mark.parametrize("status", ["100 Continue", "102 Processing", "103 Early Hints"])
def test_an_interim_response_is_passed_on_and_the_final_one_recorded(rig, status):
    interim = head(status, [("Link", "</a>")])
    rig.expect([interim, interim + head(), *stream(chat.HEALTHY)[1:]])
    with Connection(rig.url).send() as client:
        assert [client.read_head(), client.read_head()] == [interim] * 2
        assert client.read().chunks == chat.HEALTHY
    assert (rig.call()["status"], rig.call()["outcome"]) == (200, "complete")
    assert ask(f"{rig.url}/v1") == ("The sky is blue.", None)


def test_trailers_pass_both_ways(start, engine, database):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        upstream = f"http://127.0.0.1:{listener.getsockname()[1]}"
        tail = framed(BODY) + b"0\r\nX-Sum: asked\r\n\r\n"
        opening = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        with Connection(start("record", "--upstream", upstream, "--engine", engine).url) as client:
            client.socket.sendall(opening + tail)
            with listener.accept()[0] as server:
                received = b""
                while not received.endswith(tail):
                    received += server.recv(9999)
                answer = b"".join(stream(chat.HEALTHY, b"0\r\nX-Sum: answered\r\n\r\n"))
                server.sendall(answer)
                assert client.file.read(len(answer)) == answer
    wait_until(lambda: query(database, "SELECT 1 FROM calls WHERE outcome = 'complete'"))


@pytest.mark.parametrize("path", ["/hints" + PATH, "/no/llm/path"])
def test_hints_and_trailers_hang_no_client_on_any_path(way, path):
    way.provider.script = [
        head("103 Early Hints", []),
        *stream([b"whole"], b"0\r\nX-Sum: 1\r\n\r\n", chat.SSE[1:]),
    ]
    with way.client() as client:
        assert [client.post(path, content=BODY).content for _ in range(2)] == [b"whole"] * 2


def test_a_refused_upload_gets_its_413(way, monkeypatch):
    def refuse(connection, address):
        with way.provider.tls.wrap_socket(connection, server_side=True) as secured:
            secured.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            secured.recv(4096)
            secured.sendall(whole({"error": "too large"}, "413 Too Large")[0])

    monkeypatch.setattr(way.provider, "finish_request", refuse)
    for _ in range(10):
        with way.client() as client:
            assert client.post("/large" + PATH, content=bytes(8 * 2**20)).status_code == 413
    assert way.verdicts("/large" + PATH, 10) == {("http_error", "clean")}


@pytest.mark.parametrize("pause", [[], [0.1]], ids=["with the data", "later"])
def test_a_reset_of_a_body_without_framing_is_an_error(way, pause):
    way.provider.script = [UNFRAMED + b"".join(chat.WORDS), *pause, RESET]
    path, received = f"/reset{len(pause)}{PATH}", []
    with way.client() as client, client.stream("POST", path, content=BODY) as response:
        pieces = response.iter_raw()
        with pytest.raises(httpx.ReadError):
            received.extend(pieces)
    assert b"".join(received) == b"".join(chat.WORDS)
    assert way.verdicts(path, 1) == {("incomplete", "upstream_cut")}


def test_a_close_of_a_body_without_framing_is_its_end(way):
    way.provider.script = [UNFRAMED, *chat.HEALTHY, CLOSE]
    with way.client() as client:
        assert client.post("/closed" + PATH, content=BODY).content == b"".join(chat.HEALTHY)
    assert way.verdicts("/closed" + PATH, 1) == {("complete", "clean")}


@pytest.mark.parametrize(
    ("script", "version"),
    [([UNFRAMED + chat.WORDS[0], RESET], "HTTP/1.1"), (stream(chat.WORDS, CLOSE), "HTTP/1.0")],
    ids=["reset", "chunks cut for an old client"],
)
def test_a_cut_never_looks_like_the_end_of_a_body(rig, script, version):
    rig.expect(script)
    with pytest.raises(ConnectionResetError):
        fetch(rig.url, version=version)
    assert rig.call()["ending"] == "upstream_cut"
    with rig.replaying() as replay, pytest.raises(ConnectionResetError):
        fetch(replay.url, version=version)


def test_a_killed_recorder_does_not_end_a_body_without_framing_cleanly(start, provider):
    provider.script = [UNFRAMED + chat.WORDS[0], UNTIL_CLIENT_LEAVES]
    recorder = start("record", "--upstream", provider.url, cold=True)
    with Connection(recorder.url).send() as client:
        client.read_head()
        recorder.process.kill()
        with pytest.raises(ConnectionResetError):
            client.file.read()


def test_a_response_with_both_a_length_and_chunks_is_passed_on_and_ends_its_connection(rig):
    rig.expect(stream(chat.HEALTHY, headers=[("Content-Length", 5), *chat.SSE]))
    with Connection(rig.url) as client:
        assert client.send().read() == fetch(rig.provider.origin)
        assert client.file.read() == b""
    assert rig.call()["outcome"] == "complete"


def test_a_blank_line_before_a_request_and_raw_utf8_in_its_query_are_accepted(rig):
    rig.expect(stream(chat.HEALTHY))
    with Connection(rig.url) as client:
        client.socket.sendall(b"\r\n")
        assert client.send(target=f"{PATH}?q=ç".encode().decode("latin-1")).read().chunks == chat.HEALTHY
    assert rig.call()["url"].endswith("?q=%C3%A7")
