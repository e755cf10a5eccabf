"""The guard, as real clients meet it."""

import json
import re
import threading
import urllib.request
import uuid
from itertools import chain, repeat
from pathlib import Path

import pytest
from websockets.sync.client import connect

import wiretape
from tests.support import chat, clients, sockets
from tests.support.command import calls, invoke, refusal, run
from tests.support.dialects import STREAMS, WHOLE, compress_pieces
from tests.support.forking import warm_python
from tests.support.provider import (
    CLOSE,
    UNTIL_CLIENT_LEAVES,
    Provider,
    by_prompt,
    free_port,
    head,
    stream,
    whole,
)
from tests.support.raw import Connection, fetch
from tests.support.servers import Running, judged, wait_until
from wiretape.core.recording import MB

EXAMPLES = Path(__file__).parents[2] / "examples"
KEEP_ALIVE = b": keep-alive\n\n"
BROKEN = [stream(chat.NOTICE), stream(chat.WORDS, CLOSE)]


def in_turn(*scripts):
    """The last is repeated."""
    remaining = chain(scripts, repeat(scripts[-1]))
    return lambda _: next(remaining)


def events(wire):
    return wire.body.replace(KEEP_ALIVE, b"")


class GuardRig:
    def __init__(self, folder, engine, mode):
        self.database = folder / "calls.db"
        self.provider = Provider()
        options = ("--upstream", self.provider.url, "--db", self.database, "--engine", engine)
        self.recorder = Running("record", *options, "--guard", mode, cwd=folder)
        self.url = self.recorder.url

    def expect(self, *scripts):
        self.provider.script = in_turn(*scripts) if scripts else by_prompt
        self.provider.requests.clear()
        self.session = uuid.uuid4().hex
        self.headers = {"X-Wiretape-Session": self.session}

    def fetch(self, *request):
        return fetch(self.url, *request, headers=self.headers)

    def calls(self, count):
        judged(self.database, count, f"session = '{self.session}'")
        return calls("--db", self.database, "--session", self.session)

    def actions(self, count):
        return [(call["outcome"], call["guard"]) for call in self.calls(count)]

    def replayed(self, **options):
        with wiretape.replaying(self.session, db=self.database, speed=0, **options) as replay:
            return fetch(replay.url)


@pytest.fixture(scope="module")
def guard_rigs(tmp_path_factory):
    rigs = {}

    def get(engine, mode):
        if (engine, mode) not in rigs:
            rigs[engine, mode] = GuardRig(tmp_path_factory.mktemp("guard"), engine, mode)
        return rigs[engine, mode]

    yield get
    for rig in rigs.values():
        assert not re.search("Warning: (?!the recorder fell)", rig.recorder.stop())
        rig.recorder.close()
        rig.provider.stop()


@pytest.mark.parametrize("mode", ["error", "retry"])
def test_a_healthy_stream_is_unchanged_and_its_connection_is_kept(guard_rigs, engine, mode):
    rig = guard_rigs(engine, mode)
    rig.expect(stream(chat.HEALTHY))
    direct = fetch(rig.provider.origin)
    with Connection(rig.url) as connection:
        for _ in range(2):
            wire = connection.send(headers=rig.headers).read()
            assert (wire.head, wire.body, wire.ending) == (direct.head, direct.body, "end")
    assert rig.actions(2) == [("complete", None)] * 2


@pytest.mark.parametrize(("script", "outcome"), [(BROKEN[0], "notice"), (BROKEN[1], "incomplete")])
def test_an_error_replaces_the_ending_and_the_providers_bytes_are_stored(guard_rigs, engine, script, outcome):
    rig = guard_rigs(engine, "error")
    rig.expect(script)
    wire = rig.fetch()
    (call,) = rig.calls(1)
    text, error = wire.body.split(b'data: {"error"')
    assert (text, wire.ending, call["outcome"], call["guard"]) == (
        b"".join(chat.WORDS),
        "end",
        outcome,
        "raised",
    )
    assert f"wiretape: call {call['uid']} gave no whole answer".encode() in error
    assert rig.replayed().body == fetch(rig.provider.origin).body
    assert rig.replayed(guard="error").body == wire.body
    assert "gave the app an error" in invoke("show", call["uid"], "--db", rig.database).stdout


def test_text_arrives_while_the_stream_is_open(guard_rigs, engine):
    rig, go_on = guard_rigs(engine, "error"), threading.Event()
    rig.expect(stream([chat.HEALTHY[0], go_on, *chat.HEALTHY[1:]]))
    with Connection(rig.url) as connection:
        connection.send().read_head()
        assert connection.read_chunk() == chat.HEALTHY[0]
        go_on.set()


def test_an_unstreamed_answer_with_a_notice_or_a_cut_is_a_502(guard_rigs, engine):
    rig = guard_rigs(engine, "error")
    (healthy,) = whole(WHOLE["openai-chat"].body)
    rig.expect([healthy[:-20], CLOSE], [healthy])
    asked = chat.question(stream=False)
    broken, sound = rig.fetch(asked), rig.fetch(asked)
    assert (broken.status, sound.body) == (502, WHOLE["openai-chat"].body)
    assert rig.calls(2)[0]["uid"] in broken.error


def test_two_broken_attempts_are_healed_and_replay_as_they_ran(guard_rigs, engine):
    rig = guard_rigs(engine, "retry")
    rig.expect(*BROKEN, stream(chat.HEALTHY))
    assert events(rig.fetch()) == b"".join(chat.HEALTHY)
    assert rig.actions(3) == [("notice", "retried"), ("incomplete", "retried"), ("complete", None)]
    first, second, third = rig.calls(3)
    assert (second["retry_of"], third["retry_of"]) == (first["id"], second["id"])
    assert len({(each.body, str(each.headers)) for each in rig.provider.requests}) == 1
    assert rig.replayed().body == b"".join(chat.NOTICE)
    assert rig.replayed(guard="retry").body == b"".join(chat.HEALTHY)
    for mode, actions in {None: [None], "error": ["raised"], "retry": ["retried", "retried", None]}.items():
        with wiretape.replaying(rig.session, db=rig.database, speed=0, guard=mode) as replay:
            fetch(replay.url)
        assert [call.guard for call in replay.calls] == actions
    invoke("export", "--db", rig.database, rig.session, "-o", "run.jsonl")
    invoke("import", "run.jsonl")
    assert [call["guard"] for call in calls()] == ["retried", "retried", None]
    assert re.search("Guard +retried 2 times .*, which healed 1 request", invoke("stats").stdout)


def test_the_attempts_go_on_while_a_server_that_crashed_does_not_answer(guard_rigs, engine):
    rig = guard_rigs(engine, "retry")
    rig.expect(stream(chat.WORDS, CLOSE), [CLOSE], stream(chat.HEALTHY))
    assert events(rig.fetch()) == b"".join(chat.HEALTHY)
    assert rig.actions(3) == [("incomplete", "retried"), ("unreachable", "retried"), ("complete", None)]
    assert rig.replayed(guard="retry").body == b"".join(chat.HEALTHY)


def test_a_first_attempt_without_a_response_reaches_the_app_as_that(guard_rigs):
    rig = guard_rigs("relay", "retry")
    rig.expect([CLOSE])
    assert rig.fetch().head == b""
    assert rig.actions(1) == [("unreachable", None)]


def test_after_the_last_attempt_the_stream_ends_in_an_error(guard_rigs):
    rig = guard_rigs("relay", "retry")
    rig.expect(stream(chat.WORDS), stream(chat.WORDS), whole({"error": {"message": "Busy"}}, "503 Busy"))
    for wire in (rig.fetch(), rig.calls(3) and rig.replayed(guard="retry")):
        assert (wire.status, wire.ending) == (200, "end")
        assert events(wire).startswith(b'data: {"error"')
        assert b"in 3 attempts. The server answered HTTP 503: Busy" in wire.body
    attempts = [(call["guard_attempt"], call["guard"]) for call in rig.calls(3)]
    assert attempts == [(1, "retried"), (2, "retried"), (3, "raised")]


def test_an_http_error_and_a_stateful_request_are_sent_once(guard_rigs, engine):
    rig = guard_rigs(engine, "retry")
    rig.expect()
    assert rig.fetch("limit").error == "Slow down"
    assert b"gave no whole answer" in rig.fetch(chat.question("cut", conversation="conv_1")).body
    assert [guard for _, guard in rig.actions(2)] == [None, "raised"]
    assert len(rig.provider.requests) == 2


def test_nothing_is_sent_again_for_a_client_that_has_left(guard_rigs, engine):
    rig, left = guard_rigs(engine, "retry"), threading.Event()
    rig.expect(stream([*chat.WORDS, left]), *BROKEN, stream(chat.HEALTHY))
    with Connection(rig.url) as connection:
        connection.send("Leaving", headers=rig.headers)
        wait_until(lambda: rig.provider.requests)
    left.set()
    rig.calls(1)
    # This takes longer than the first pause would.
    assert rig.fetch().ending == "end"
    assert [b"Leaving" in each.body for each in rig.provider.requests] == [True, False, False, False]


def test_keep_alives_reach_the_app_while_text_is_held(guard_rigs):
    rig, go_on = guard_rigs("relay", "error"), threading.Event()
    aside = chat.content("[Searching the web]")
    rig.expect(stream([*chat.WORDS, aside, b": ping\n\n", go_on, *chat.HEALTHY[3:]]))
    with Connection(rig.url) as connection:
        connection.send(headers=rig.headers).read_head()
        live = b"".join(iter(connection.read_chunk, KEEP_ALIVE))
        go_on.set()
        rest = b"".join(iter(connection.read_chunk, b"")).replace(KEEP_ALIVE, b"")
    assert (live, rest) == (b"".join(chat.WORDS), b"".join([aside, b": ping\n\n", *chat.HEALTHY[3:]]))


def test_a_replay_keeps_the_app_alive_as_a_live_call_does(database):
    chat.store(database, chat.recording(gap_us=110_000))
    with wiretape.replaying("test", guard="retry") as replay:
        assert fetch(replay.url).body == KEEP_ALIVE + b"".join(chat.HEALTHY)


def test_an_app_that_reads_slowly_holds_back_the_decoding(guard_rigs):
    rig = guard_rigs("relay", "error")
    padding = chat.event([], obfuscation="x" * 60_000)
    pieces = compress_pieces([chat.WORDS[0] + padding * 1200, b"".join(chat.HEALTHY[1:])], "gzip")
    rig.expect(stream(pieces, headers=(*chat.SSE, ("Content-Encoding", "gzip"))))
    before = rig.recorder.itself.memory_info().rss
    with Connection(rig.url) as connection:
        connection.send(headers=rig.headers).read_head()
        # The recorder's loop has come round once it has answered another request.
        assert fetch(rig.url, b"", "/health", "GET").status == 200
        assert rig.recorder.itself.memory_info().rss - before < 20 * MB
        size = sum(map(len, iter(connection.read_chunk, b"")))
    assert size == len(padding) * 1200 + len(b"".join(chat.HEALTHY))


@pytest.mark.parametrize("mode", ["error", "retry"])
def test_a_stall_without_chunked_framing_ends_in_an_error(provider, start, mode):
    Path("wiretape.toml").write_text("idle_seconds = 1\n")
    provider.script = [head(headers=chat.SSE[:1]), *chat.WORDS, UNTIL_CLIENT_LEAVES]
    attempts = ["--guard-attempts", 1] if mode == "retry" else []
    wire = fetch(start("record", "--upstream", provider.url, "--guard", mode, *attempts).url)
    assert (wire.ending, b"The idle limit closed the connection" in wire.body) == ("end", True)


def test_other_traffic_through_the_forward_proxy_is_sent_once_and_arrives_as_it_came(provider, start):
    mcp = STREAMS["generic"]
    sms = {"to": "+15550100", "message": "Hello"}
    recorder = start("record", "--guard", "retry")
    for path, body, script in [
        ("/v1/messages", sms, [head("204 No Content", ())]),
        ("/v1/messages", sms, whole({"error": "Queued"})),
        ("/v1/messages", chat.question(), whole(b"", "202 Accepted")),
        ("/api/chat", chat.question(), whole({"id": 1, "error": "Filtered"}, "201 Created")),
        ("/deploy", {"stream": True}, stream([chat.sse({"error": "The build failed"}, "error")])),
        ("/mcp", mcp.request.body, stream([b"id: 1\n" + mcp.chunks[0].data])),
    ]:
        provider.script, headers = script, {"Accept": "text/event-stream", "Connection": "close"}
        direct = fetch(provider.origin, body, path, headers=headers)
        provider.requests.clear()
        assert fetch(recorder.url, body, provider.origin + path, headers=headers) == direct
        assert len(provider.requests) == 1
    assert "Warning" not in recorder.stop()


def test_the_attempt_that_healed_is_kept_with_the_failed_ones(provider, start):
    Path("wiretape.toml").write_text('[retention]\nkeep_bodies = "failed"\n')
    provider.script = in_turn(BROKEN[0], stream(chat.HEALTHY))
    recorder = start("record", "--upstream", provider.url, "--guard", "retry", "--session", "run")
    for prompt in ("Why?", "How?"):
        fetch(recorder.url, prompt)
    recorder.stop()
    assert [call["marks"] for call in calls()] == [[], [], ["pruned"]]
    with wiretape.replaying("run", speed=0, guard="retry") as replay:
        assert fetch(replay.url).body == b"".join(chat.HEALTHY)


@pytest.mark.parametrize(("script", "requests"), [(stream(chat.HEALTHY), 1), (BROKEN[0], 2)])
def test_an_attempt_that_is_not_recorded_goes_upstream_when_misses_do(provider, database, script, requests):
    chat.store(database, chat.recording(chat.NOTICE))
    provider.script = script
    with wiretape.replaying(
        "test", speed=0, guard="retry", record_missing=True, upstream=provider.url
    ) as replay:
        body = events(fetch(replay.url))
    assert len(provider.requests) == requests
    assert body == b"".join(chat.HEALTHY) if requests == 1 else b"no whole answer in 3 attempts" in body


def test_the_careless_example_accepts_no_fault_under_the_guard(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    app = [warm_python(*clients.OPENAI_MODULES), EXAMPLES / "careless.py"]
    swept = run("sweep", EXAMPLES / "tapes/healthy.jsonl", "--guard", "error", "--json", "--", *app)
    assert [each["result"] for each in json.loads(swept.stdout)] == ["noticed"] * 24


def test_the_careless_example_gets_the_whole_answer_and_the_user_is_told(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    Path("wiretape.toml").write_text('[prices."tai-4.0.6P"]\ninput = 1000\noutput = 1000\n')
    provider.script = in_turn(*BROKEN, stream(chat.HEALTHY))
    app = [warm_python(*clients.OPENAI_MODULES), EXAMPLES / "careless.py"]
    ran = run("record", "--guard", "retry", "--", *app)
    assert ran.stdout == "The sky is blue.\n"
    assert "retried 2 times for at least $0.0120, which healed 1 request" in " ".join(ran.stderr.split())
    totals = {"raised": 0, "retried": 2, "healed": 1, "retry_cost_usd": 0.012, "retries_without_cost": 1}
    assert json.loads(invoke("stats", "--json").stdout)["guard"] == totals


def test_the_metrics_count_what_the_guard_did_and_what_it_let_pass(provider, start):
    Path("wiretape.toml").write_text('guard_on = ["incomplete"]\n')
    port = free_port()
    recorder = start("record", "--upstream", provider.url, "--guard", "retry", "--metrics-port", port)
    provider.script = in_turn(
        stream(chat.WORDS), stream(chat.HEALTHY), stream(chat.NOTICE), stream([b"data: 1\n\n"])
    )
    assert [events(fetch(recorder.url)) for _ in range(2)] == [b"".join(chat.HEALTHY), b"".join(chat.NOTICE)]
    assert fetch(recorder.url, {"messages": []}).body == b"data: 1\n\n"
    wanted = [
        "guard_raised_total 0",
        "guard_retried_total 1",
        "guard_healed_total 1",
        "unguarded_calls_total 1",
    ]

    def all_are_shown():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            shown = response.read().decode()
        return all(f"wiretape_{line}.0" in shown for line in wanted)

    wait_until(all_are_shown)
    assert "a response passed unguarded, because its format is not known" in recorder.stop()


@pytest.mark.parametrize("mode", ["error", "retry"])
def test_a_socket_turn_that_breaks_ends_with_an_error_event(start, engine, mode):
    def turns(url):
        with connect(sockets.socket_url(url, "/v1/responses")) as connection:
            for prompt in ("Why?", "close"):
                connection.send(json.dumps({"type": "response.create", "model": "gpt-5", "input": prompt}))
                while prompt == "Why?" and "response.completed" not in (message := connection.recv(30)):
                    yield message
            yield from sockets.heard(connection)

    provider = sockets.SocketProvider()
    recorder = start("record", "--upstream", provider.url, "--guard", mode, "--engine", engine)
    *before, error, closure = guarded = list(turns(recorder.url))
    assert [*before, closure] == list(turns(provider.origin))
    recorder.stop()
    provider.stop()
    healthy, broken = calls()
    assert (healthy["guard"], broken["guard"], json.loads(error)["type"]) == (None, "raised", "error")
    assert broken["uid"] in error
    with wiretape.replaying(broken["session"], speed=0, guard=mode) as replay:
        assert list(turns(replay.url)) == guarded


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--guard-attempts", 2], "--guard-attempts needs --guard retry"),
        (["--guard", "retry", "--guard-attempts", 11], "from 1 to 10"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    assert message in refusal("record", *options)
