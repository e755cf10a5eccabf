"""WebSockets through either engine, and again from replay, with the official SDKs."""

import asyncio
import json
import socket
import ssl
import sys
import threading
import uuid
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import wiretape
from tests.support import sockets
from tests.support.command import calls, invoke, run
from tests.support.servers import Running, files_holding, judged, query, wait_until
from tests.support.sockets import TEXT, SocketProvider, by_path, heard, realtime_events, socket_url


class SocketRig:
    def __init__(self, folder, engine):
        self.database = folder / "calls.db"
        self.provider = SocketProvider(
            subprotocols=["chat"], select_subprotocol=lambda _, offered: next(iter(offered), None)
        )
        options = ("--upstream", self.provider.url, "--db", self.database, "--engine", engine)
        self.recorder = Running("record", *options, cwd=folder)
        self.url = self.recorder.url

    def begin(self, script=by_path):
        self.provider.script = script
        self.session = uuid.uuid4().hex
        self.headers = {"X-Wiretape-Session": self.session}

    def calls(self, count):
        if count:
            judged(self.database, count, f"session = '{self.session}'")
        return calls("--db", self.database, "--session", self.session, "--full")

    def wait_for_close(self):
        sql = (
            "SELECT 1 FROM _socket_notes JOIN calls ON id = call_id WHERE session = ? AND kind GLOB '*c[lu]*'"
        )
        wait_until(lambda: query(self.database, sql, self.session))

    def replaying(self, **options):
        return wiretape.replaying(self.session, db=self.database, **{"speed": 0, **options})


@pytest.fixture(scope="module")
def socket_rigs(tmp_path_factory):
    rigs = {
        engine: SocketRig(tmp_path_factory.mktemp("sockets"), engine) for engine in ("relay", "mitmproxy")
    }
    yield rigs
    for rig in rigs.values():
        assert "could not" not in rig.recorder.stop()
        rig.recorder.close()
        rig.provider.stop()


@pytest.fixture
def rig(socket_rigs, engine):
    socket_rigs[engine].begin()
    return socket_rigs[engine]


@pytest.fixture
def relay(socket_rigs):
    socket_rigs["relay"].begin()
    return socket_rigs["relay"]


def sdk(url):
    import openai

    return openai.OpenAI(
        base_url=f"{url}/v1", websocket_base_url=socket_url(url, "/v1"), api_key="sk-canary-1234567"
    )


def events_until(connection, *kinds):
    events = []
    try:
        while not (events and events[-1]["type"] in kinds):
            events.append(json.loads(connection.recv_bytes()))
    except ConnectionClosed as closed:
        events.append({"closed": closed.rcvd and (closed.rcvd.code, closed.rcvd.reason)})
    return events


def responses_run(url, *prompts, headers=None):
    with sdk(url).responses.connect(extra_headers=headers or {}) as connection:
        connection.send({"type": "response.create", "model": "gpt-5", "input": [], "generate": False})
        turns = [events_until(connection, "response.completed", "error")]
        for prompt in prompts:
            connection.response.create(model="gpt-5", input=prompt)
            turns.append(events_until(connection, "response.completed", "error"))
    return turns


def realtime_run(url, headers=None, prompt="Why?"):
    with sdk(url).realtime.connect(model="gpt-realtime", extra_headers=headers or {}) as connection:
        events = events_until(connection, "session.created")
        connection.session.update(
            session={"type": "realtime", "instructions": "Be brief."}, event_id=uuid.uuid4().hex
        )
        events += events_until(connection, "session.updated")
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt}]}
        connection.conversation.item.create(item=item)
        connection.response.create()
        events += events_until(connection, "rate_limits.updated", "error")
        if events[-1]["type"] != "error":
            connection.input_audio_buffer.append(audio="AAAA")
            connection.input_audio_buffer.commit()
            events += events_until(connection, "response.done")
    return events[1:]


def test_each_responses_turn_is_a_call_and_replays(rig):
    live = responses_run(rig.url, "Why?", "How?", headers=rig.headers)
    assert live == responses_run(rig.provider.origin, "Why?", "How?")
    stored = rig.calls(3)
    assert [(call["outcome"], call["prompt"], call["text"], call["output_tokens"]) for call in stored] == [
        ("complete", "", "", 0),
        ("complete", "Why?", TEXT, 4),
        ("complete", "How?", TEXT, 4),
    ]
    assert {(call["transport"], call["connection"], call["dialect"]) for call in stored} == {
        ("websocket", stored[0]["connection"], "openai-responses")
    }
    assert not any(set(call["warnings"]) - {"recorder_lag"} or call["side_call"] for call in stored)
    assert stored[1]["cost_usd"] > 0
    assert stored[1]["chunk_count"] == len(live[1])
    shown = invoke("show", stored[1]["id"], "--db", rig.database).stdout
    assert "a turn on the WebSocket at" in shown
    assert f"events in {len(live[1])} messages" in shown
    assert "X-Wiretape-Session" not in rig.provider.requests[-2].headers
    with rig.replaying(strict=True) as replay:
        assert responses_run(replay.url, "Why?", "How?") == live


@pytest.mark.parametrize(("prompt", "closed"), [("cut", None), ("close", (1011, "out of memory"))])
def test_a_socket_that_dies_in_mid_answer_is_incomplete_and_dies_again(rig, prompt, closed):
    live = responses_run(rig.url, prompt, headers=rig.headers)
    assert live[1][-1] == {"closed": closed}
    call = rig.calls(2)[1]
    assert (call["outcome"], call["text"], call["ending"]) == ("incomplete", "The sky", "upstream_cut")
    assert closed is None or "1011 out of memory" in call["reason"]
    with rig.replaying() as replay:
        assert responses_run(replay.url, prompt) == live
    stats = json.loads(invoke("stats", "--json", "--db", rig.database, "--session", rig.session).stdout)
    assert stats["silent_failures"] == 1


def test_realtime_turns_asked_and_unasked_are_judged_and_replay(rig):
    live = realtime_run(rig.url, rig.headers)
    stored = rig.calls(2)
    assert [(call["outcome"], call["dialect"], call["prompt"], call["text"]) for call in stored] == [
        ("complete", "openai-realtime", "Why?", TEXT),
        ("complete", "openai-realtime", "", TEXT),
    ]
    assert (stored[0]["request_model"], stored[0]["input_tokens"]) == ("gpt-realtime", 100)
    assert stored[0]["cost_usd"] > 0
    assert files_holding("canary", rig.database.parent) == []
    with rig.replaying(strict=True) as replay:
        assert realtime_run(replay.url) == live


def test_a_miss_is_an_error_event_and_fails_the_run(relay):
    responses_run(relay.url, "Why?", headers=relay.headers)
    realtime_run(relay.url, relay.headers)
    relay.calls(4)
    with pytest.raises(wiretape.ReplayError, match="No recording matches"), relay.replaying() as replay:  # noqa: PT012
        (error,) = responses_run(replay.url, "What?")[1]
        other = realtime_run(replay.url, prompt="What?")[-1]
    assert (error["status"], other["type"]) == (400, "error")
    assert all("wiretape: No recording matches" in each["error"]["message"] for each in (error, other))
    with relay.replaying() as replay, pytest.raises(InvalidStatus, match="426"):
        connect(socket_url(replay.url, "/v1/other"))


@pytest.mark.parametrize(
    ("fault", "last", "outcome"),
    [
        ("cut@4", {"closed": None}, "incomplete"),
        ("end@4", {"closed": (1000, "")}, "incomplete"),
        ("notice@4", "response.completed", "notice"),
        ("error@4", "error", "stream_error"),
        ("http:429", "error", "stream_error"),
    ],
)
def test_faults_break_a_turn(relay, fault, last, outcome):
    responses_run(relay.url, "Why?", headers=relay.headers)
    with relay.replaying(fault=fault, fault_call=relay.calls(2)[1]["id"]) as replay:
        event = responses_run(replay.url, "Why?")[1][-1]
    assert event.get("type", event) == last
    assert [call.outcome for call in replay.calls] == ["complete", outcome]


APP = """
import json, os
from websockets.sync.client import connect
with connect(os.environ["WIRETAPE_URL"].replace("http", "ws") + "/v1/responses", proxy=None) as socket:
    socket.send(json.dumps({"type": "response.create", "model": "gpt-5", "input": "Why?"}))
    for message in socket:
        if "response.completed" in message:
            break
"""


def test_a_sweep_finds_that_an_app_takes_a_closed_socket_for_an_answer(relay):
    with connect(socket_url(relay.url, "/v1/responses"), additional_headers=relay.headers) as connection:
        connection.send(json.dumps({"type": "response.create", "model": "gpt-5", "input": "Why?"}))
        relay.calls(1)
    options = ("--db", relay.database, "--json", "--fault", "end", "--fault", "cut", "--jobs", 2)
    found = json.loads(
        run("sweep", relay.session, *options, "--", sys.executable, "-c", APP, status=1).stdout
    )
    assert {(each["fault"][:3], each["result"]) for each in found} == {
        ("cut", "noticed"),
        ("end", "accepted"),
    }


def test_gemini_live_over_tls_with_a_tool_call(start, private_ca, database, monkeypatch):
    from google import genai

    async def talk(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        client = genai.Client(api_key="canary-1234567", http_options={"base_url": provider.origin})
        said = []
        async with client.aio.live.connect(model="gemini-live-2.5-flash") as session:
            for prompt in ("Why?", "And the weather?"):
                await session.send_client_content(turns={"role": "user", "parts": [{"text": prompt}]})
                async for message in session.receive():
                    said.append(message.model_dump())
                    if message.tool_call:
                        result = {"id": "1", "name": "weather", "response": {"sky": "clear"}}
                        await session.send_tool_response(function_responses=[result])
        return said

    provider = SocketProvider(tls=private_ca.context)
    recorder = start("record", "--upstream-ca", private_ca.path)
    live = asyncio.run(talk(recorder.variables))
    judged(database, 2)
    provider.stop()
    assert [
        (call["outcome"], call["prompt"], call["text"], len(call["tool_calls"])) for call in calls("--full")
    ] == [
        ("complete", "Why?", TEXT, 0),
        ("complete", "And the weather?", TEXT, 1),
    ]
    assert {(call["dialect"], call["request_model"], call["output_tokens"]) for call in calls()} == {
        ("gemini-live", "gemini-live-2.5-flash", 4)
    }
    assert files_holding("canary", database.parent) == []
    with wiretape.replaying(speed=0, strict=True) as replay:
        assert asyncio.run(talk(replay.env)) == live


def other_protocol(connection):
    connection.send("hello")
    connection.send(["frag", "ments: ", connection.recv()])
    connection.ping()
    connection.send(b"\x00\xff" + connection.recv())
    connection.send("")
    connection.close(4001, "bye")


def other_client(url, compression="deflate", **options):
    with connect(
        socket_url(url, "/chat"), subprotocols=["chat"], compression=compression, **options
    ) as connection:
        first = connection.recv(30)
        with pytest.raises(TimeoutError):
            connection.recv(0.05)
        connection.send(["in ", "pieces"])
        second = connection.recv(30)
        assert connection.ping().wait(30)
        connection.send(b"\x01" * 70_000)
        return [connection.subprotocol, first, second, *heard(connection)]


@pytest.mark.parametrize("compression", ["deflate", None])
def test_any_other_protocol_is_one_call_replayed_in_its_order(rig, compression):
    rig.begin(other_protocol)
    live = other_client(rig.url, compression, additional_headers=rig.headers)
    assert live == other_client(rig.provider.origin)
    assert ("Sec-WebSocket-Extensions" in rig.provider.requests[-2].headers) == bool(compression)
    (call,) = rig.calls(1)
    assert (call["dialect"], call["chunk_count"]) == ("generic", 4)
    with rig.replaying() as replay:
        assert other_client(replay.url) == live


def test_credentials_stay_off_disk_wherever_they_stand(rig):
    rig.begin(lambda connection: [connection.send(json.dumps({"you said": each})) for each in connection])
    offered = ["chat", "openai-insecure-api-key.canary-in-protocol1"]
    headers = {**rig.headers, "Authorization": "Bearer canary-in-header1"}
    url = socket_url(rig.url, "/chat?access_token=canary-in-query1")
    with connect(url, subprotocols=offered, additional_headers=headers) as connection:
        connection.send('{"type": "login", "api_key": "canary-in-message1"}')
        assert "canary-in-message1" in connection.recv(30)
    assert rig.calls(1)[0]["outcome"] == "complete"
    assert files_holding("canary", rig.database.parent) == []


def test_an_idle_socket_is_no_failure(rig):
    with connect(socket_url(rig.url, "/v1/realtime"), additional_headers=rig.headers) as connection:
        greeting = json.loads(connection.recv(30))
    assert [(call["outcome"], call["failed"]) for call in rig.calls(1)] == [("complete", False)]
    with rig.replaying() as replay, connect(socket_url(replay.url, "/v1/realtime")) as connection:
        assert json.loads(connection.recv(30))["type"] == greeting["type"]


def test_replay_greets_only_as_the_server_did(rig):
    def without_greeting(connection):
        for _ in connection:
            for event in realtime_events(1):
                connection.send(json.dumps(event))

    def converse(url, headers=None):
        with connect(socket_url(url, "/v1/realtime"), additional_headers=headers) as connection:
            connection.send('{"type": "response.create"}')
            return [connection.recv(30) for _ in realtime_events(1)]

    rig.begin(without_greeting)
    live = converse(rig.url, rig.headers)
    rig.calls(1)
    with rig.replaying() as replay:
        assert converse(replay.url) == live


def test_a_refused_handshake_is_an_http_call(rigs, engine):
    rig = rigs[engine]
    rig.expect([b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n"])
    with pytest.raises(InvalidStatus, match="401"):
        connect(socket_url(rig.url, "/v1/responses"))
    assert (rig.call()["outcome"], rig.call()["transport"]) == ("http_error", "http")
    with rig.replaying() as replay, pytest.raises(InvalidStatus, match="401"):
        connect(socket_url(replay.url, "/v1/responses"))


def test_a_turn_can_be_read_while_it_is_open_and_a_late_close_is_kept(relay):
    go_on, events = threading.Event(), sockets.responses_events(1)

    def script(connection):
        connection.recv()
        for event in events:
            connection.send(json.dumps(event))
            assert event is not events[4] or go_on.wait(60)
        connection.send('{"type": "codex.rate_limits"}')
        connection.close(1001, "restarting")

    def ask(url, meanwhile=lambda: None):
        with connect(socket_url(url, "/v1/responses"), additional_headers=relay.headers) as connection:
            connection.send('{"type": "response.create", "model": "gpt-5"}')
            meanwhile()
            return heard(connection)

    def look():
        wait_until(lambda: query(relay.database, "SELECT 1 FROM calls WHERE session = ?", relay.session))
        wait_until(
            lambda: [(c["outcome"], c["text"]) for c in relay.calls(0)] == [("in_progress", "The sky")]
        )
        go_on.set()

    relay.begin(script)
    live = ask(relay.url, look)
    assert live[-2:] == ['{"type": "codex.rate_limits"}', (1001, "restarting")]
    relay.wait_for_close()
    assert relay.calls(1)[0]["outcome"] == "complete"
    with relay.replaying() as replay:
        assert ask(replay.url) == live


def test_a_message_past_the_limit_flows_and_marks_the_call(relay):
    relay.begin(lambda connection: connection.send(bytes(33 * 2**20)) or connection.send("after"))
    with connect(
        socket_url(relay.url, "/chat"), additional_headers=relay.headers, max_size=None
    ) as connection:
        assert [len(each) for each in heard(connection)[:2]] == [33 * 2**20, 5]
    assert [(call["outcome"], call["marks"]) for call in relay.calls(1)] == [("unknown", ["capped"])]


@pytest.mark.parametrize("name", ["run.jsonl", "run.har"])
def test_sockets_survive_an_export_and_an_import(relay, name):
    live = (
        responses_run(relay.url, "Why?", "close", headers=relay.headers),
        realtime_run(relay.url, relay.headers),
    )
    stored = relay.calls(5)
    invoke("export", relay.session, "--db", relay.database, "-o", name)
    for _ in range(2):
        invoke("import", name)
    fields = ("uid", "transport", "connection", "outcome", "text", "request", "ending", "chunk_count")
    assert [[call[each] for each in fields] for call in calls("--full")] == [
        [call[each] for each in fields] for call in stored
    ]
    with wiretape.replaying(speed=0) as replay:
        assert (responses_run(replay.url, "Why?", "close"), realtime_run(replay.url)) == live
    assert name.endswith("har") or Path(name).read_text().startswith('{"type":"wiretape","version":2')


def test_scrubbing_and_pruning_reach_every_message(relay):
    realtime_run(relay.url, relay.headers)
    relay.provider.script = other_protocol
    other_client(relay.url, additional_headers=relay.headers)
    outcomes = [call["outcome"] for call in relay.calls(3)]
    invoke("export", relay.session, "--db", relay.database, "--scrub", "-o", "scrubbed.jsonl")
    assert not any(
        word in Path("scrubbed.jsonl").read_text() for word in ("Why", "brief", "sky", "pieces", "hello")
    )
    invoke("import", "scrubbed.jsonl")
    assert [call["outcome"] for call in calls()] == outcomes
    invoke("prune", "--session", relay.session, "--bodies-only")
    assert query("wiretape.db", "SELECT * FROM _socket_notes") == []


def test_a_missing_socket_is_recorded_into_the_tape(relay):
    with wiretape.replaying("new.jsonl", record_missing=True, upstream=relay.provider.url) as replay:
        live = responses_run(replay.url, "Why?")
    with wiretape.replaying("new.jsonl", speed=0, strict=True) as replay:
        assert responses_run(replay.url, "Why?") == live


@pytest.mark.parametrize("secure", [True, False])
def test_a_client_of_http2_alone_is_tunnelled(start, private_ca, secure):
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    trusting = ssl.create_default_context(cafile=private_ca.path)
    trusting.set_alpn_protocols(["grpc-exp", "h2"])

    def echo(listener):
        with listener.accept()[0] as plain:
            server = private_ca.context.wrap_socket(plain, server_side=True) if secure else plain
            with server:
                server.sendall(server.recv(99))

    proxy = start("record")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(2):
            threading.Thread(target=echo, args=[listener], daemon=True).start()
            with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as plain:
                plain.sendall(b"CONNECT localhost:%d HTTP/1.1\r\n\r\n" % listener.getsockname()[1])
                assert b" 200 " in plain.recv(999)
                with trusting.wrap_socket(plain, server_hostname="localhost") if secure else plain as client:
                    client.sendall(preface)
                    assert client.recv(99) == preface
    assert proxy.stop().count("speaks only HTTP/2") == 1
