"""What agents need of a replay besides matching: whole documents, misses that they show, and MCP."""

import json

import anthropic
import pytest

from tests.support import chat, corpus
from tests.support.dialects import HOST, STREAMS, TEXT, THOUGHTS, WHOLE
from tests.support.raw import Connection, fetch
from wiretape.analysis.analyze import analyze
from wiretape.capture.tap import RecordFilter
from wiretape.core.parts import PartKind
from wiretape.core.recording import Request
from wiretape.core.rules import Rules
from wiretape.replay.converting import as_document
from wiretape.replay.matching.positions import call_step

FINISHED_STREAMS = {name: call for name, call in STREAMS.items() if name != "generic"} | {
    name: case.recording
    for name, case in corpus.CASES.items()
    if case.expect["streamed"]
    and case.expect["outcome"] == "complete"
    and case.expect["dialect"] != "generic"
}


@pytest.mark.parametrize("name", FINISHED_STREAMS)
def test_a_converted_stream_says_the_same(name):
    streamed = analyze(FINISHED_STREAMS[name], Rules())
    whole = analyze(as_document(FINISHED_STREAMS[name]), Rules())
    assert not whole.streamed
    for field in ("outcome", "text", "reasoning", "finish_reason", "input_tokens", "output_tokens"):
        assert getattr(whole, field) == getattr(streamed, field)
    assert calls_in(as_document(FINISHED_STREAMS[name])) == calls_in(FINISHED_STREAMS[name])


def calls_in(recording):
    parts = chat.exchange_of(recording).reply.parts
    return [(part.call_id, call_step(part)) for part in parts if part.kind is PartKind.TOOL_CALL]


def test_a_retry_that_does_not_stream_gets_the_answer_as_one_document(serve):
    replay = serve(STREAMS["anthropic"], match="conversation", fault=("cut@2",), strict=True)
    body = json.loads(STREAMS["anthropic"].request.body)
    assert fetch(replay.url, body, "/v1/messages").ending == "closed"
    with anthropic.Anthropic(base_url=replay.url, api_key="made-up") as client:
        thought, text = client.messages.create(**{**body, "stream": False}).content
    assert (thought.thinking, thought.signature, text.text) == ("".join(THOUGHTS), "c2lnbmVk", TEXT)
    assert "call 1 was converted to one JSON document, for a request that does not stream" in replay.events
    assert replay.problems() == replay.player.drift == []


def test_gemini_is_converted_across_its_two_routes(serve):
    replay = serve(STREAMS["gemini"], match="conversation")
    wire = fetch(replay.url, WHOLE["gemini"].request.body, WHOLE["gemini"].request.path)
    assert json.loads(wire.body)["candidates"][0]["content"]["parts"] == [{"text": TEXT}]


@pytest.mark.parametrize(
    ("recorded", "streams", "why"),
    [(chat.recording(chat.WORDS), False, "did not finish"), (WHOLE["openai-chat"], True, "was not streamed")],
)
def test_what_cannot_be_converted_is_a_miss(serve, recorded, streams, why):
    assert why in fetch(serve(recorded, match="conversation").url, chat.question(stream=streams)).error


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("/v1/chat/completions", lambda body: body["error"]["code"] == "wiretape_miss"),
        ("/v1/messages", lambda body: (body["type"], body["error"]["type"]) == ("error", "not_found_error")),
        ("/v1/messages/count_tokens", lambda body: body["type"] == "error"),
        ("/v1beta/models/g:countTokens", lambda body: body["error"]["code"] == 404),
        ("/api/chat", lambda body: body["error"].startswith("wiretape: ")),
        ("/model/m/converse", lambda body: body["message"].startswith("wiretape: ")),
        ("/v2/chat", lambda body: body["message"].startswith("wiretape: ")),
    ],
)
def test_a_miss_has_the_shape_of_its_api(serve, path, shape):
    assert shape(json.loads(fetch(serve(chat.recording()).url, "Other", path).body))


def test_a_head_miss_has_no_body(serve):
    with Connection(serve(chat.recording()).url) as connection:
        assert b" 404 " in connection.send(b"", "/api/hello", "HEAD").read_head()
        assert connection.file.read() == b""


def mcp(number, **params):
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": "sum", **params}}


def test_mcp_matches_whatever_its_id_and_answers_under_it(serve):
    result = {"jsonrpc": "2.0", "id": 1, "result": {"id": 1}}
    progress = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": 1}}
    stream = chat.sse(progress) + chat.sse(result)
    replay = serve(
        chat.recording(
            [json.dumps(result).encode()], url=f"{HOST}/mcp", body=mcp(1), headers=(("Content-Length", "48"),)
        ),
        chat.recording(
            [stream[:-9], stream[-9:]], url=f"{HOST}/mcp", body=mcp(1, _meta={"progressToken": 1})
        ),
    )
    assert json.loads(fetch(replay.url, mcp("long-id"), "/mcp").body) == {**result, "id": "long-id"}
    assert fetch(replay.url, mcp(7, _meta={"progressToken": 7}), "/mcp").body == chat.sse(
        {**progress, "params": {"progressToken": 7}}
    ) + chat.sse({**result, "id": 7})
    miss = fetch(replay.url, mcp(8, name="other"), "/mcp")
    assert (miss.status, json.loads(miss.body)["id"]) == (404, 8)


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "is_stored"),
    [
        ("POST", "/mcp", mcp(1), (), True),
        ("POST", "/", {"jsonrpc": "2.0", "method": "notifications/initialized"}, (), True),
        ("DELETE", "/mcp", None, (("Mcp-Session-Id", "1"),), True),
        ("POST", "/", {"jsonrpc": "2.0", "id": 1, "method": "eth_sign"}, (), False),
        ("POST", "/v1/responses", {"background": True}, (), True),
        ("GET", "/v1/responses/resp_1", None, (), True),
        ("POST", "/v1/responses/resp_1/cancel", None, (), True),
        ("GET", "/survey/responses/12", None, (), False),
    ],
)
def test_a_forward_proxy_stores_mcp_and_background_jobs(method, path, body, headers, is_stored):
    request = Request(method, HOST + path, headers, json.dumps(body).encode() if body else b"")
    assert RecordFilter([]).takes_request(request) == is_stored
