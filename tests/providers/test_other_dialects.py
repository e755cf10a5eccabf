import base64
import json

import pytest

from tests.support.chat import sse
from tests.support.dialects import (
    HOST,
    STREAMS,
    TEXT,
    anthropic_events,
    aws_frames,
    dumps,
    gemini_payload,
    named,
    text_block,
)
from tests.support.judging import calls_of, judge
from wiretape.core.recording import Ending


def chunks_of(name):
    return [chunk.data for chunk in STREAMS[name].chunks]


def lines(*payloads):
    return [dumps(payload) + b"\n" for payload in payloads]


def stopping(name, reason):
    return {
        "anthropic": anthropic_events(text_block(["Hi"]), reason=reason),
        "gemini": [sse(gemini_payload({"text": "Hi"}, reason=reason))],
        "ollama": lines({"response": "Hi", "done": False}, {"done": True, "done_reason": reason}),
        "cohere": named({"type": "message-end", "delta": {"finish_reason": reason}}),
        "bedrock": aws_frames(("messageStop", {"stopReason": reason})),
    }[name]


STOP_REASONS = {
    "anthropic": {
        "complete": "end_turn stop_sequence pause_turn some_future_reason",
        "defective": "tool_use",
        "token_limit": "max_tokens model_context_window_exceeded",
        "filtered": "refusal",
        "stream_error": "schema_enforcement_failed server_timeout",
    },
    "gemini": {
        "complete": "STOP",
        "token_limit": "MAX_TOKENS CONTINUATION",
        "filtered": "SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY MODEL_ARMOR ESCALATION",
        "stream_error": "MALFORMED_FUNCTION_CALL OTHER NO_IMAGE IMAGE_OTHER PUP_LIMITED_DISABLED",
        "incomplete": "FINISH_REASON_UNSPECIFIED",
    },
    "ollama": {"complete": "stop", "token_limit": "length"},
    "cohere": {
        "complete": "COMPLETE STOP_SEQUENCE",
        "defective": "TOOL_CALL",
        "token_limit": "MAX_TOKENS",
        "stream_error": "ERROR TIMEOUT",
        "client_aborted": "USER_CANCEL",
    },
    "bedrock": {
        "complete": "end_turn stop_sequence",
        "defective": "tool_use",
        "token_limit": "max_tokens",
        "filtered": "content_filtered guardrail_intervened",
    },
}


@pytest.mark.parametrize("name", STOP_REASONS)
def test_each_stop_reason_has_its_outcome(name):
    expected = {
        reason: outcome for outcome, reasons in STOP_REASONS[name].items() for reason in reasons.split()
    }
    assert {reason: judge(stopping(name, reason), name).outcome for reason in expected} == expected


def test_anthropics_usage_keeps_the_last_of_each_field_and_adds_the_cache():
    opening = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 100}
    closing = {
        "input_tokens": 40,
        "output_tokens": 7,
        "cache_creation_input_tokens": 5,
        "cache_read_input_tokens": None,
    }
    events = named(
        {"type": "message_start", "message": {"usage": opening}}, {"type": "message_delta", "usage": closing}
    )
    result = judge(events, "anthropic")
    assert (result.input_tokens, result.output_tokens) == (145, 7)
    assert (result.cached_tokens, result.cache_write_tokens) == (100, 5)


def test_anthropics_server_tools_and_citations_add_nothing():
    arguments = {"type": "input_json_delta", "partial_json": '{"x":1}'}
    events = anthropic_events(
        [{"type": "server_tool_use", "name": "web_search", "input": {}}, arguments],
        [*text_block(["Hi"]), {"type": "citations_delta", "citation": {"cited_text": "Hello"}}],
        [{"type": "tool_use", "id": "a", "name": "repeated", "input": {"x": 1}}, arguments],
        [
            {"type": "tool_use", "id": "b", "name": "whole", "input": {"y": 2}},
            {**arguments, "partial_json": ""},
        ],
        [{"type": "tool_use", "id": "c", "name": "bare", "input": {}}],
        reason="tool_use",
    )
    tools = [{"name": name} for name in ("repeated", "whole", "bare")]
    result = judge(events, "anthropic", body={"model": "m", "tools": tools})
    assert (result.text, result.warnings) == ("Hi", ())
    assert calls_of(result) == [("repeated", '{"x":1}'), ("whole", '{"y":2}'), ("bare", "{}")]


def test_geminis_parts_are_sorted_and_thoughts_count_as_output():
    parts = [{"text": "Hm", "thought": True}, {"text": "Hi", "thoughtSignature": "c2ln"}]
    parts += [{"functionCall": {"name": "a", "args": {"x": 1}}}, {"functionCall": {"name": "b"}}]
    usage = {
        "promptTokenCount": 9,
        "cachedContentTokenCount": 6,
        "candidatesTokenCount": 1,
        "thoughtsTokenCount": 35,
    }
    payload = gemini_payload(*parts, reason="STOP", usageMetadata=usage)
    for sent in (payload, {"response": payload}):
        result = judge([sse(sent)], "gemini")
        assert (result.reasoning, result.text, calls_of(result)) == (
            "Hm",
            "Hi",
            [("a", '{"x":1}'), ("b", "{}")],
        )
        assert (result.input_tokens, result.cached_tokens, result.output_tokens) == (9, 6, 36)


def test_vertex_arguments_streamed_by_path_are_joined():
    values = [
        {"jsonPath": "$.stops[0].city", "stringValue": "İz", "willContinue": True},
        {"jsonPath": "$.stops[0].city", "stringValue": "mir"},
        {"jsonPath": "$.stops[1]['night count']", "numberValue": 0},
        {"jsonPath": "$.direct", "boolValue": False},
        {"jsonPath": "$.note", "nullValue": None},
    ]
    calls = [{"name": "book"}, *({"partialArgs": [value]} for value in values)]
    events = [sse(gemini_payload({"functionCall": {**call, "willContinue": True}})) for call in calls]
    (call,) = judge([*events, sse(gemini_payload({"functionCall": {}}, reason="STOP"))], "gemini").tool_calls
    assert json.loads(call.arguments) == {
        "stops": [{"city": "İzmir"}, {"night count": 0}],
        "direct": False,
        "note": None,
    }


@pytest.mark.parametrize(
    ("number", "fields", "reason"),
    [
        (1, {}, "STOP"),
        (2, {}, "MAX_TOKENS"),
        (9, {}, "SPII"),
        (9, {"createTime": "2026"}, "MALFORMED_FUNCTION_CALL"),
    ],
)
def test_geminis_numbered_reasons_are_named(number, fields, reason):
    assert (
        judge([sse(gemini_payload({"text": "Hi"}, reason=number, **fields))], "gemini").finish_reason
        == reason
    )


def test_a_blocked_gemini_prompt_is_filtered():
    assert judge([sse({"promptFeedback": {"blockReason": "OTHER"}})], "gemini").outcome == "filtered"
    unblocked = gemini_payload({"text": "Hi"}, promptFeedback={"blockReason": "BLOCKED_REASON_UNSPECIFIED"})
    assert judge([sse(unblocked)], "gemini").outcome == "incomplete"


def test_an_image_from_gemini_is_not_an_empty_answer():
    assert (
        judge([sse(gemini_payload({"inlineData": {"data": "AA=="}}, reason="STOP"))], "gemini").warnings == ()
    )


def test_geminis_array_must_be_closed():
    assert "before its JSON array was closed" in judge(chunks_of("gemini-array")[:-1], "gemini-array").reason


def test_ollama_gives_thinking_and_whole_tool_calls():
    message = {
        "thinking": "Hm",
        "tool_calls": [{"function": {"index": 0, "name": "a", "arguments": {"x": 1}}}],
    }
    result = judge(lines({"message": message, "done": False}, {"done": True}), "ollama")
    assert (result.outcome, result.reasoning, calls_of(result)) == ("complete", "Hm", [("a", '{"x":1}')])


def test_ollamas_error_line_is_a_stream_error():
    assert (
        judge([*chunks_of("ollama")[:2], *lines({"error": "out of memory"})], "ollama").error
        == "out of memory"
    )


def test_loading_an_ollama_model_is_not_an_empty_answer():
    assert (
        judge(lines({"model": "m", "response": "", "done": True, "done_reason": "load"}), "ollama").warnings
        == ()
    )


def test_coheres_plan_is_reasoning_and_its_calls_are_joined():
    def piece(kind, **message):
        return {"type": kind, "index": 0, "delta": {"message": message}}

    events = named(
        piece("tool-plan-delta", tool_plan="Hm"),
        piece("tool-call-start", tool_calls={"function": {"name": "a", "arguments": ""}}),
        piece("tool-call-delta", tool_calls={"function": {"arguments": '{"x":1}'}}),
    )
    first, *_, last, _ = chunks_of("cohere")
    result = judge([first, *events, last], "cohere")
    assert (result.outcome, result.reasoning, result.text) == ("complete", "Hm", "")
    assert calls_of(result) == [("a", '{"x":1}')]


def test_bedrock_gives_reasoning_tool_calls_and_cached_tokens():
    frames = aws_frames(
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"reasoningContent": {"text": "Hm"}}}),
        (
            "contentBlockStart",
            {"contentBlockIndex": 1, "start": {"toolUse": {"name": "a", "toolUseId": "1"}}},
        ),
        ("contentBlockDelta", {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"x":1}'}}}),
        ("messageStop", {"stopReason": "tool_use"}),
        ("metadata", {"usage": {"inputTokens": 2, "cacheReadInputTokens": 30, "cacheWriteInputTokens": 400}}),
    )
    result = judge(frames, "bedrock")
    assert (result.reasoning, calls_of(result), result.input_tokens) == ("Hm", [("a", '{"x":1}')], 432)
    assert result.request_model == "amazon.nova-lite-v1:0"


@pytest.mark.parametrize(
    ("name", "marker"), [("anthropic", "message_stop"), ("openai-chat", "invocationMetrics")]
)
def test_a_models_own_events_are_read_inside_bedrocks_wrapper(name, marker):
    payloads = [json.loads(data.partition(b"data: ")[2]) for data in chunks_of(name) if b"{" in data]
    payloads = [payload for payload in payloads if payload.get("choices") != []]
    payloads[-1]["amazon-bedrock-invocationMetrics"] = {"inputTokenCount": 9, "outputTokenCount": 4}
    frames = aws_frames(*(("chunk", {"bytes": base64.b64encode(dumps(each)).decode()}) for each in payloads))
    url = HOST + "/model/some.model/invoke-with-response-stream"
    result = judge(frames, "bedrock", url=url)
    assert (result.dialect, result.outcome, result.text, result.output_tokens) == (name, "complete", TEXT, 4)
    assert marker in result.reason
    assert judge(frames[:-1], "bedrock", url=url).outcome == "incomplete"


@pytest.mark.parametrize(
    ("path", "payload"),
    [
        ("/v1/embeddings", {"data": [{"embedding": "AA=="}], "usage": {"total_tokens": 7}}),
        ("/api/embed", {"embeddings": [[0.5]], "prompt_eval_count": 7}),
        ("/v2/embed", {"embeddings": {"float": [[0.5]]}, "meta": {"billed_units": {"input_tokens": 7}}}),
        ("/model/titan/invoke", {"embedding": [0.5], "inputTextTokenCount": 7}),
    ],
)
def test_embeddings_give_usage(path, payload):
    result = judge([dumps(payload)], url=HOST + path, headers=())
    assert (result.dialect, result.outcome, result.input_tokens, result.warnings) == (
        "embeddings",
        "complete",
        7,
        (),
    )
    assert judge([dumps(payload)[:-1]], url=HOST + "/v1/embeddings", headers=()).outcome == "incomplete"


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (Ending.CLEAN, "complete"),
        (Ending.UPSTREAM_CUT, "incomplete"),
        (Ending.CLIENT_CLOSED, "client_aborted"),
    ],
)
@pytest.mark.parametrize("body", [b"data: {not json\n\n", b"ID3\x04\x00", b"[INFO] started", b""])
def test_an_unknown_body_is_judged_by_its_ending_alone(body, ending, outcome):
    result = judge([body], "generic", headers=(), ending=ending)
    assert (result.dialect, result.outcome, result.warnings) == ("generic", outcome, ())
