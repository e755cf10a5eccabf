"""Whatever a server does reaches the app unchanged through either engine, and again from replay."""

import gzip
import json
import threading
import uuid

import pytest
from msgspec.structs import replace

from tests.support import chat, corpus
from tests.support.provider import (
    CLOSE,
    RESET,
    TERMINATOR,
    UNTIL_CLIENT_LEAVES,
    framed,
    head,
    stream,
    whole,
)
from tests.support.raw import Connection, ask, fetch
from tests.support.servers import query, wait_until
from wiretape.analysis.analyze import analyze
from wiretape.core.rules import Rules

UNFRAMED = (("Content-Type", "text/event-stream"), ("Connection", "close"))


ENDINGS = {
    "healthy": (stream(chat.HEALTHY), "clean", "complete"),
    "notice": (stream(chat.NOTICE), "clean", "notice"),
    "clean end without [DONE]": (stream(chat.WORDS), "clean", "incomplete"),
    "FIN": (stream(chat.WORDS, CLOSE), "upstream_cut", "incomplete"),
    "half an event": (stream([*chat.WORDS, b'data: {"cho'], CLOSE), "upstream_cut", "incomplete"),
    "headers only": (stream([], CLOSE), "upstream_cut", "incomplete"),
    "close-delimited": ([head(headers=UNFRAMED), *chat.WORDS, CLOSE], "clean", "incomplete"),
    "short of its length": ([whole({"id": "x" * 50})[0][:-20], CLOSE], "upstream_cut", "incomplete"),
    "hang-up before headers": ([CLOSE], "connect_failed", "unreachable"),
    "429": (whole({"error": "slow"}, "429 Too Many", [("Retry-After", "1")]), "clean", "http_error"),
    "no content type": (stream(chat.HEALTHY, headers=chat.SSE[1:]), "clean", "complete"),
    "in-band error": (stream([*chat.WORDS, chat.sse({"error": "gone"})]), "clean", "stream_error"),
    "not streamed": (
        whole({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}),
        "clean",
        "complete",
    ),
    "chunked under HTTP/1.0": (
        [head().replace(b"1.1", b"1.0"), *stream(chat.HEALTHY)[1:], CLOSE],
        "clean",
        "complete",
    ),
    "odd bytes and headers": (
        stream(
            [b'data: {"cho', b'ices":[],  "a":1.0}   \r\n\r\n', b": \xff\n\n", *chat.HEALTHY],
            headers=(("X-Twice", "1"), *chat.SSE, ("x-twice", "caf\xe9"), ("Connection", "close")),
        ),
        "clean",
        "complete",
    ),
}


@pytest.mark.parametrize(("script", "ending", "outcome"), ENDINGS.values(), ids=ENDINGS)
def test_the_wire_is_the_same_direct_recorded_and_replayed(rig, script, ending, outcome):
    rig.expect(script)
    direct = fetch(rig.provider.origin)
    assert fetch(rig.url) == direct
    assert (rig.call()["ending"], rig.call()["outcome"]) == (ending, outcome)
    with rig.replaying() as replay:
        assert fetch(replay.url) == direct


@pytest.mark.parametrize(
    "name", ["healthy", "notice", "FIN", "hang-up before headers", "429", "in-band error"]
)
def test_the_sdk_gets_the_same_text_and_exception(rig, name):
    script, _, outcome = ENDINGS[name]
    rig.expect(script)
    direct = ask(rig.provider.url)
    assert (direct[1] is None) == (outcome in ("complete", "notice"))
    assert ask(f"{rig.url}/v1") == direct
    assert rig.call()["outcome"] == outcome
    with rig.replaying() as replay:
        assert ask(replay.base_url) == direct


def test_a_reset_is_a_cut(rig):
    received = threading.Event()
    rig.expect(stream([chat.WORDS[0], received], RESET))
    with Connection(rig.url).send() as client:
        client.read_head()
        assert client.read_chunk() == chat.WORDS[0]
        received.set()
        assert client.read_chunk() is None
    assert (rig.call()["ending"], rig.call()["outcome"]) == ("upstream_cut", "incomplete")


@pytest.mark.parametrize("kind", ["text/event-stream", "application/x-ndjson", "application/octet-stream"])
def test_a_chunk_is_forwarded_and_stored_while_its_stream_is_open(rig, kind):
    go_on = threading.Event()
    rig.expect(
        stream([chat.WORDS[0], go_on, *chat.HEALTHY[1:]], headers=[("Content-Type", kind), chat.SSE[1]])
    )
    with Connection(rig.url).send() as client:
        client.read_head()
        assert client.read_chunk() == chat.WORDS[0]
        call = rig.call("outcome = 'in_progress'")
        stored = wait_until(
            lambda: query(rig.database, "SELECT data FROM chunks WHERE call_id = ?", call["id"])
        )
        assert [row["data"] for row in stored] == chat.WORDS[:1]
        go_on.set()
        assert list(iter(client.read_chunk, b"")) == chat.HEALTHY[1:]
    assert rig.call()["chunk_count"] == len(chat.HEALTHY)


def test_recorded_times_keep_a_pause_and_replay_never_runs_ahead_of_them(rig):
    stored = threading.Event()
    rig.expect(stream([chat.WORDS[0], stored, 0.3, *chat.HEALTHY[1:]]))
    with Connection(rig.url).send() as client:
        client.read_head()
        client.read_chunk()
        stored.set()
        list(iter(client.read_chunk, b""))
    times = [chunk.at_us / 1e6 for chunk in rig.recording().chunks]
    assert times[1] - times[0] >= 0.3
    with rig.replaying(speed=1) as replay:
        assert all(seen >= recorded for seen, recorded in zip(fetch(replay.url).times, times, strict=True))


def test_a_client_that_leaves_after_done_had_a_complete_call(rig):
    rig.expect(stream(chat.HEALTHY, UNTIL_CLIENT_LEAVES))
    with Connection(rig.url).send() as client:
        client.read_head()
        list(iter(client.read_chunk, chat.DONE))
    assert (rig.call()["ending"], rig.call()["outcome"]) == ("client_closed", "complete")
    with rig.replaying() as replay:
        assert fetch(replay.url).ending == "end"


def test_a_client_that_leaves_early_aborted_and_is_held_in_replay(rig):
    rig.expect(stream(chat.WORDS, UNTIL_CLIENT_LEAVES))
    with Connection(rig.url).send() as client:
        client.read_head()
        list(iter(client.read_chunk, chat.WORDS[-1]))
    call = rig.call()
    assert (call["outcome"], call["failed"], call["output_tokens"]) == ("client_aborted", None, None)
    assert call["first_token_ms"] is not None
    with rig.replaying() as replay:
        assert ask(replay.base_url, timeout=1)[1] in ("ReadTimeout", "APITimeoutError")


def test_a_response_without_a_body_is_recorded(rig):
    rig.expect([head("204 No Content", [])])
    with Connection(rig.url).send(b"", "/v1/files/1", "PUT") as client:
        assert client.read_head() == head("204 No Content", [])
    assert (rig.call()["status"], rig.call()["outcome"]) == (204, "complete")


def test_compressed_bytes_are_stored_as_they_came_and_decoded_only_for_who_needs_it(rig):
    packed = gzip.compress(b"".join(chat.HEALTHY))
    rig.expect(stream([packed[:3], packed[3:]], headers=(*chat.SSE, ("Content-Encoding", "gzip"))))
    live = fetch(rig.url, headers={"Accept-Encoding": "gzip"})
    assert rig.recording().body == live.body == packed
    assert rig.call()["outcome"] == "complete"
    with rig.replaying() as replay:
        assert fetch(replay.url, headers={"Accept-Encoding": "br, GZIP;q=0.5"}) == live
        for refusal in ({}, {"Accept-Encoding": "*, gzip;q=0"}):
            plain = fetch(replay.url, headers=refusal)
            assert (plain.body, plain.ending) == (b"".join(chat.HEALTHY), "end")
            assert b"gzip" not in plain.head


def test_credentials_reach_the_server_but_no_file(rig):
    names = ["Authorization", "x-api-key", "Api-Key", "x-goog-api-key", "Cookie", "X-Acme-Token"]
    secrets = {name: f"canary{uuid.uuid4().hex}" for name in [*names, "query", "Set-Cookie"]}
    echo = f'{{"error": "bad key {secrets["query"]}"}}'.encode()
    headers = (("Set-Cookie", secrets["Set-Cookie"]), chat.SSE[1])
    rig.expect([head("401 Unauthorized", headers), framed(echo[:30]), 0.1, framed(echo[30:]), TERMINATOR])
    live = fetch(
        rig.url, target=f"/v1/chat/completions?key={secrets['query']}", headers={n: secrets[n] for n in names}
    )
    assert live.body == echo
    assert [rig.provider.requests[-1].headers[name] for name in names] == [secrets[name] for name in names]
    assert "redacted" in json.loads(rig.call()["warnings"])
    assert [len(chunk.data) for chunk in rig.recording().chunks] == [30, len(echo) - 30]
    wait_until(lambda: "bad key" in rig.recorder.stderr)
    everything = b"".join(path.read_bytes() for path in rig.database.parent.iterdir())
    assert b"canary" not in everything + rig.recorder.stderr.encode()


def test_a_body_that_breaks_off_inside_a_credential_is_stored_to_its_end_and_masked(rig):
    rig.expect(stream([b"bad key broken-off-cre"], CLOSE))
    assert fetch(rig.url, headers={"x-api-key": "broken-off-credential"}).body == b"bad key broken-off-cre"
    assert rig.recording().body == b"bad key **************"


def test_an_app_names_its_session_in_a_header_that_goes_no_further(rig):
    rig.expect(stream(chat.HEALTHY))
    fetch(rig.url, headers={"x-WIRETAPE-session": "ödeme 7".encode().decode("latin-1")})
    assert rig.call()["session"] == "ödeme 7"
    assert "x-wiretape-session" not in rig.provider.requests[-1].headers


def test_a_login_that_was_meant_for_a_proxy_goes_no_further(rig):
    rig.expect(stream(chat.HEALTHY))
    fetch(rig.url, headers={"Proxy-Authorization": "Basic c3RhZmY6bGV0bWVpbg=="})
    assert rig.call()["outcome"] == "complete"
    assert "Proxy-Authorization" not in rig.provider.requests[-1].headers


def test_the_request_reaches_the_server_and_the_database_unchanged(rig):
    body = json.dumps(chat.question("ç" * 100_000), indent=1).encode()
    rig.expect(stream(chat.HEALTHY))
    fetch(rig.url, body, "/v1/chat/completions?api-version=2")
    arrived = rig.provider.requests[-1]
    assert (arrived.body, arrived.path) == (body, "/v1/chat/completions?api-version=2")
    assert arrived.headers["Host"] == f"127.0.0.1:{rig.provider.port}"
    assert rig.recording().request.body == body


def test_a_request_past_the_limit_flows_and_is_marked(rig):
    rig.expect(stream(chat.HEALTHY))
    assert fetch(rig.url, bytes(65 * 2**20)).chunks == chat.HEALTHY
    assert len(rig.provider.requests.pop().body) == 65 * 2**20
    assert (rig.call()["marks"], rig.call()["outcome"]) == ('["request_dropped"]', "complete")


def test_a_request_whose_length_is_in_doubt_goes_nowhere(rig):
    asked = len(rig.provider.requests)
    assert fetch(rig.url, b"0\r\n\r\n", headers={"Transfer-Encoding": "chunked"}).status == 400
    assert len(rig.provider.requests) == asked


def test_half_a_head_is_not_quoted(rig):
    rig.expect([b"HTTP/1.1 200 OK\r\nSet-Cookie: canary", CLOSE])
    assert fetch(rig.url).head == b""
    assert rig.call()["outcome"] == "unreachable"
    assert "canary" not in rig.call()["error"]


def test_a_reverse_proxy_reaches_only_its_upstream(rig, provider):
    rig.expect(whole({"from": "upstream"}))
    other = provider.origin.removeprefix("http://")
    for target in (f"{provider.origin}/v1/x", f"/-/http/{other}/v1/x"):
        assert fetch(rig.url, target=target, headers={"Host": other}).body == b'{"from": "upstream"}'
        assert other not in rig.provider.requests[-1].headers["Host"]
        assert rig.provider.requests[-1].path.startswith("/")
    assert fetch(rig.url, b"", other, "CONNECT").status != 200
    assert provider.connections == []
    wait_until(
        lambda: len(query(rig.database, "SELECT 1 FROM calls WHERE url LIKE '%/v1/x' AND status")) == 2
    )


@pytest.mark.parametrize("name", corpus.CASES)
def test_real_responses_are_judged_and_replayed_byte_for_byte(relay, name):
    rig = relay
    original, expect = corpus.CASES[name]
    request, response, body = original.request, original.response, original.body
    framing = ("content-length", "transfer-encoding", "connection")
    headers = [*(each for each in response.headers if each[0].lower() not in framing), chat.SSE[1]]
    pieces = [body[start : start + 997] for start in range(0, len(body), 997)]
    rig.expect([head(f"{response.status} OK", headers), *map(framed, pieces), TERMINATOR])
    sent = (request.body, request.path, request.method, {"Accept-Encoding": "*"})
    assert fetch(rig.url, *sent).body == body
    # Under its own URL, since one host is known to omit [DONE].
    stored = rig.recording()
    stored = replace(stored, request=replace(stored.request, url=request.url))
    assert analyze(stored, Rules()).outcome == expect["outcome"]
    with rig.replaying() as replay:
        assert fetch(replay.url, *sent).body == body
