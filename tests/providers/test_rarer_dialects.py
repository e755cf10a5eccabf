import pytest
from msgspec.structs import replace

from tests.support.chat import DONE, WORDS, finish, recording, sse, usage
from tests.support.dialects import ARGUMENT_PIECES, ARGUMENTS, HOST, TEXT, TOOL, dumps, named
from tests.support.judging import calls_of, judge
from tests.support.rarer_dialects import (
    JSON,
    RARER_STREAMS,
    RARER_WHOLE,
    interaction,
    interaction_event,
    invoke_frames,
    rarer,
    run,
)
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Chunk
from wiretape.core.rules import Rules
from wiretape.privacy.scrubbing import scrub

SAMPLES = [*RARER_STREAMS.items(), *RARER_WHOLE.items()]


def read(call):
    return analyze(call, Rules())


@pytest.mark.parametrize(("name", "call"), SAMPLES, ids=[name for name, _ in SAMPLES])
def test_a_healthy_call_gives_its_text_and_usage_and_keeps_its_verdict_when_scrubbed(name, call):
    result, scrubbed = read(call), read(scrub(call, Rules()))
    tokens = (None, None) if name == "anthropic-complete" else (9, 4)
    assert result.text == ("" if name in ("images", "speech") else TEXT)
    for each in (result, scrubbed):
        assert (each.dialect, each.outcome, each.warnings) == (name, "complete", ())
        assert (each.input_tokens, each.output_tokens) == tokens


@pytest.mark.parametrize("name", RARER_STREAMS)
def test_no_stream_that_ends_before_its_terminal_marker_is_complete(name):
    call = RARER_STREAMS[name]
    lengths = range(0, len(call.body.rstrip()), 3)
    assert {read(replace(call, chunks=(Chunk(0, call.body[:n]),))).outcome for n in lengths} == {"incomplete"}


FUNCTION = {"id": "call_1", "function": {"name": TOOL, "arguments": ARGUMENTS}}
ACTION = {"submit_tool_outputs": {"tool_calls": [FUNCTION]}}
COHERE_CALLS = {"tool_calls": [{"name": TOOL, "parameters": {"city": "İzmir"}}]}
TOOL_CALLS = {
    "openai-assistants": [sse(run("requires_action", required_action=ACTION), "thread.run.requires_action")],
    "gemini-interactions": [
        interaction_event(
            "step.start", index=0, step={"type": "function_call", "name": TOOL, "arguments": {}}
        ),
        *(
            interaction_event("step.delta", index=0, delta={"type": "arguments_delta", "arguments": piece})
            for piece in ARGUMENT_PIECES
        ),
        interaction_event("interaction.completed", interaction=interaction("requires_action")),
    ],
    "mistral-conversations": named(
        *(
            {"type": "function.call.delta", "tool_call_id": "c", "name": TOOL, "arguments": piece}
            for piece in ARGUMENT_PIECES
        ),
        {"type": "conversation.response.done"},
    ),
    "cohere-v1": [
        dumps({"event_type": "stream-start"}) + b"\n",
        dumps({"event_type": "tool-calls-generation", **COHERE_CALLS}) + b"\n",
        dumps({"event_type": "stream-end", "finish_reason": "COMPLETE", "response": COHERE_CALLS}) + b"\n",
    ],
}


@pytest.mark.parametrize("name", TOOL_CALLS)
def test_a_tool_call_is_read_once(name):
    result = read(rarer(name, TOOL_CALLS[name]))
    assert (result.outcome, calls_of(result)) == ("complete", [(TOOL, ARGUMENTS)])
    assert read(scrub(rarer(name, TOOL_CALLS[name]), Rules())).outcome == "complete"


CUT_RUN = run("incomplete", incomplete_details={"reason": "max_completion_tokens"})
LATE = {"results": [{"generated_text": "Hi", "stop_reason": "time_limit"}]}


@pytest.mark.parametrize(
    ("name", "chunks", "outcome"),
    [
        ("openai-assistants", [sse(CUT_RUN, "thread.run.incomplete")], "token_limit"),
        ("openai-assistants", [sse(run("expired"), "thread.run.expired")], "stream_error"),
        ("openai-assistants", [sse(run("cancelled"), "thread.run.cancelled")], "client_aborted"),
        ("openai-assistants", [sse(run("queued"), "thread.run.created"), DONE], "incomplete"),
        ("gemini-interactions", [dumps(interaction("incomplete", steps=[]))], "token_limit"),
        ("bedrock-text", invoke_frames({"generation": "Hi", "stop_reason": "length"}), "token_limit"),
        ("bedrock-text", invoke_frames({"outputs": [{"text": "Hi", "stop_reason": None}]}), "incomplete"),
        ("watsonx", [sse(LATE)], "stream_error"),
    ],
)
def test_each_ending_has_its_outcome(name, chunks, outcome):
    assert read(rarer(name, chunks)).outcome == outcome


@pytest.mark.parametrize("name", ["cohere-v1", "openai-assistants", "mistral-conversations", "bedrock-text"])
def test_another_format_on_a_shared_path_is_left_alone(name):
    result = read(rarer(name, [sse({"said": "hello"}), sse({"said": "bye"})]))
    assert (result.dialect, result.outcome, result.warnings) == ("generic", "complete", ())


@pytest.mark.parametrize("body", [b"", b"1\n00:00:00,000 --> 00:00:01,000\nHello\n"])
def test_a_transcription_as_plain_text_is_complete(body):
    assert (
        read(rarer("transcription", [body], headers=[("Content-Type", "text/plain")])).outcome == "complete"
    )


@pytest.mark.parametrize(
    "url",
    [
        "https://router.huggingface.co/v1/chat/completions",
        "https://api.writer.com/v1/chat",
        HOST + "/ml/v1/text/chat_stream?version=2024-05-01",
    ],
)
def test_a_server_without_done_is_finished_at_its_stop_reason(url):
    assert judge([*WORDS, finish(), usage()], url=url).outcome == "complete"
    assert judge(WORDS, url=url).outcome == "incomplete"


@pytest.mark.parametrize(
    ("path", "outcome"),
    [
        ("/v1/embeddings", "incomplete"),
        ("/v1/audio/speech", "incomplete"),
        ("/v1/messages/count_tokens", "incomplete"),
        ("/v1/publishers/anthropic/models/claude:streamRawPredict", "incomplete"),
        ("/model/m/invoke", "incomplete"),
        ("/rooms/1/messages", "complete"),
        ("/ping", "complete"),
    ],
)
def test_an_empty_200_fails_on_a_known_path(path, outcome):
    assert judge([], url=HOST + path, body={}, headers=JSON).outcome == outcome


def rpc(**fields):
    return sse({"jsonrpc": "2.0", **fields}, "message")


def task(state, **fields):
    return rpc(id=7, result={"kind": "status-update", "status": {"state": state}, **fields})


PROGRESS = rpc(method="notifications/progress", params={"progress": 1})


@pytest.mark.parametrize(
    ("method", "chunks", "outcome"),
    [
        ("tools/call", [b"id: 1\ndata:\n\n", PROGRESS, rpc(id=7, result={})], "complete"),
        ("tools/call", [PROGRESS], "incomplete"),
        ("tools/call", [], "incomplete"),
        ("tools/call", [rpc(id=7, method="sampling/createMessage"), rpc(id=8, result={})], "incomplete"),
        ("tools/call", [rpc(id=7, error={"code": -32601, "message": "No such tool"})], "stream_error"),
        ("message/stream", [task("working"), rpc(id=7, result={"artifact": {"parts": []}})], "incomplete"),
        ("message/stream", [task("working"), task("input-required", final=True)], "complete"),
        ("message/stream", [task("failed", final=True)], "stream_error"),
        ("message/stream", [rpc(id=7, result={"kind": "message", "parts": []})], "complete"),
        (
            "SendStreamingMessage",
            [rpc(id=7, result={"statusUpdate": {"status": {"state": "TASK_STATE_COMPLETED"}}})],
            "complete",
        ),
    ],
)
def test_a_json_rpc_stream_is_finished_by_its_answer(method, chunks, outcome):
    call = recording(chunks, url=HOST + "/rpc", body={"jsonrpc": "2.0", "id": 7, "method": method})
    for result in (read(call), read(scrub(call, Rules()))):
        assert (result.dialect, result.outcome, result.warnings) == ("generic", outcome, ())


@pytest.mark.parametrize(("fields", "status"), [({"id": 7}, 202), ({}, 200)])
def test_a_json_rpc_message_that_is_owed_no_answer_here_is_complete(fields, status):
    body = {"jsonrpc": "2.0", "method": "ping", **fields}
    assert judge([], url=HOST + "/v1/messages", body=body, status=status).outcome == "complete"
