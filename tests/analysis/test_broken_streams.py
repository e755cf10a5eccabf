"""Garbled events, errors in odd places, and the ways in which real servers differ from their format."""

import base64
import json

import pytest

from tests.support.chat import DONE, HEALTHY, WORDS, content, delta, event, finish, question, sse, usage
from tests.support.dialects import HOST, STREAMS, anthropic_events, dumps, named, text_block
from tests.support.judging import bytewise, judge
from tests.support.rarer_dialects import invoke_frames, rarer
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Ending
from wiretape.core.rules import Rules

TOOL_USE = [{"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}}]
CLAUDE = question(model="m", tools=[{"name": "f"}])
OFFERING = question(tools=[{"type": "function", "function": {"name": "f"}}])


@pytest.mark.parametrize("garbled", [b'{"id":"c1","choi', b'ces":[{"index":0}]}', b"\xff\x00\x07", b"{}{}"])
def test_a_garbled_event_makes_a_finished_answer_defective(garbled):
    result = judge([*WORDS, b"data: " + garbled + b"\n\n", *HEALTHY[3:]])
    assert (result.outcome, result.warnings, result.text) == (
        "defective",
        ("malformed_event",),
        "The sky is blue.",
    )
    assert result.reason == "The answer finished, but an event is not valid JSON (event 4)."


def test_a_garbled_event_is_harmless_after_the_end_and_a_keep_alive_is_none():
    assert judge([*HEALTHY, b"data: {oops\n\n"]).warnings == ()
    assert judge([*WORDS, b"data: keep-alive\n\n", b"data: null\n\n", *HEALTHY[3:]]).warnings == ()
    assert judge([*WORDS, b"data: {oops\n\n"]).outcome == "incomplete"


@pytest.mark.parametrize("last", [b"", b"\n"])
@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
def test_events_one_newline_apart_are_read_and_defective(dialect, last):
    sample = STREAMS[dialect]
    result = judge(bytewise(sample.body.replace(b"\n\n", b"\n") + last), dialect)
    assert (result.outcome, result.text) == ("defective", analyze(sample, Rules()).text)
    assert "malformed_event" in result.warnings


def with_odd_types(value):
    """Yield the value with each of its inner objects and arrays replaced in turn, and the key of that."""
    for key, inner in value.items() if type(value) is dict else enumerate(value):
        if type(inner) in (dict, list):
            for path, changed in [((), "odd"), ((), 7), *with_odd_types(inner)]:
                copy = value.copy()
                copy[key] = changed
                yield (key, *path), copy


@pytest.mark.parametrize("dialect", ["openai-chat", "openai-responses", "anthropic", "gemini", "cohere"])
def test_a_field_of_an_unexpected_type_costs_only_what_it_held(dialect):
    chunks = [chunk.data for chunk in STREAMS[dialect].chunks]
    healthy = judge(chunks, dialect)
    for number, chunk in enumerate(chunks):
        head, _, data = chunk.partition(b"data: ")
        for path, payload in with_odd_types(json.loads(data)) if data.startswith(b"{") else ():
            result = judge([*chunks[:number], head + sse(payload), *chunks[number + 1 :]], dialect)
            assert result.outcome != "unknown" and "malformed_event" not in result.warnings, path  # noqa: PT018
            if "usage" in str(path).lower():
                assert (result.outcome, result.text) == ("complete", healthy.text), path


@pytest.mark.parametrize(
    "error",
    [
        {"detail": "No capacity."},
        {"code": "Throttling", "message": "No capacity."},
        {"success": False, "errors": [{"code": 3040, "message": "No capacity."}]},
        {"error_code": 18, "error_msg": "No capacity."},
        {"response": {"error": {"code": 503, "message": "No capacity."}}},
        {"data": {"result": {"error": "No capacity."}}},
        {"choices": [{"delta": {"error": {"message": "No capacity."}}}]},
        {"modelStreamErrorException": {"message": "No capacity."}},
    ],
)
def test_an_error_is_found_in_any_envelope(error):
    result = judge([*WORDS, sse(error), finish(), DONE])
    assert (result.outcome, result.error) == ("stream_error", "No capacity.")


@pytest.mark.parametrize("status", [{"message": "processing"}, {"code": 0, "message": "ok"}, {"errors": []}])
def test_a_status_event_is_no_error(status):
    assert judge([*WORDS, sse(status), *HEALTHY[3:]]).outcome == "complete"


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("upstream-error", "stream_error"),
        ("Proxy failure (HTTP 502)", "stream_error"),
        ("idle_timeout", "stream_error"),
        ("GENERATED_AUDIO_SAFETY", "filtered"),
        ("tea_break", "complete"),
    ],
)
def test_an_unlisted_stop_reason_means_what_its_words_say(reason, outcome):
    assert judge([*WORDS, finish(reason), usage(), DONE]).outcome == outcome


def tool_call(index, **fields):
    return delta(tool_calls=[{"index": index, "function": {"name": "f", "arguments": "{}"}, **fields}])


def test_tool_calls_need_ids_of_their_own():
    ending = [finish("tool_calls"), usage(), DONE]
    assert judge([tool_call(0, id="a"), tool_call(1, id="b"), *ending], body=OFFERING).warnings == ()
    assert "share an id" in judge([tool_call(0, id="a"), tool_call(1, id="a"), *ending], body=OFFERING).reason
    assert "has no id" in judge([tool_call(0), *ending], body=OFFERING).reason
    legacy = delta(function_call={"name": "f", "arguments": "{}"})
    assert judge([legacy, finish("function_call"), usage(), DONE], body=OFFERING).warnings == ()
    item = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    whole = {"object": "response", "status": "completed", "output": [item, item]}
    assert "share an id" in judge([dumps(whole)], url=HOST + "/v1/responses", headers=()).reason


def test_what_anthropics_clients_misread_is_a_violation():
    healthy = anthropic_events(TOOL_USE, reason="tool_use")
    broken = {
        "stopped twice": [*healthy[:4], *healthy[3:]],
        "stops with end_turn": anthropic_events(TOOL_USE),
        "has no name": [chunk.partition(b"\n")[2] for chunk in healthy],
    }
    assert judge(healthy, "anthropic", body=CLAUDE).warnings == ()
    for words, chunks in broken.items():
        result = judge(chunks, "anthropic", body=CLAUDE)
        assert (result.warnings, words in result.reason) == (("protocol_violation",), True)


def test_a_client_that_leaves_after_a_violation_is_not_to_blame():
    result = judge([tool_call(None, id="a")], ending=Ending.CLIENT_CLOSED)
    assert (result.outcome, result.warnings) == ("defective", ("protocol_violation",))
    assert result.reason.endswith("rules: a tool call has no index, so an SDK raises (event 1).")
    assert judge([*WORDS, b"data: {oops\n\n"], ending=Ending.CLIENT_CLOSED).outcome == "defective"
    assert judge([tool_call(0, id="a")], ending=Ending.CLIENT_CLOSED).outcome == "client_aborted"


def test_a_control_token_in_a_tools_name_is_leaked_markup():
    call = {"index": 0, "id": "a", "function": {"name": "f<|channel|>final", "arguments": "{}"}}
    assert "leaked_markup" in judge([delta(tool_calls=[call]), finish("tool_calls"), DONE]).warnings


@pytest.mark.parametrize(
    ("ending", "outcome"), [(Ending.CLEAN, "complete"), (Ending.UPSTREAM_CUT, "incomplete")]
)
def test_streams_that_are_meant_to_end_without_a_marker(ending, outcome):
    values = [sse({"value": "The"}), sse({"value": " sky"})]
    result = judge(values, url=HOST + "/v1/completions", body={"model": "palmyra"}, ending=ending)
    assert (result.outcome, result.text, result.warnings) == (outcome, "The sky", ())
    resumable = [b"id: 7\nretry: 500\ndata:\n\n"]
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    assert judge(resumable, url=HOST + "/mcp", body=asked, ending=ending).outcome == outcome
    assert judge([b"data:\n\n"], url=HOST + "/mcp", body=asked, ending=ending).outcome == "incomplete"


def test_a_guardrail_that_answers_for_a_bedrock_model_is_a_filter():
    blocked = {"outputText": "This input was blocked.", "amazon-bedrock-guardrailAction": "INTERVENED"}
    result = analyze(rarer("bedrock-text", invoke_frames(blocked)), Rules())
    assert (result.outcome, result.warnings) == ("filtered", ())


def test_answers_without_text_that_are_not_empty():
    image = {"image": {"format": "png", "source": {"bytes": base64.b64encode(b"png").decode()}}}
    drawn = {"output": {"message": {"content": [image]}}, "stopReason": "end_turn"}
    assert "empty_answer" not in judge([dumps(drawn)], url=HOST + "/model/m/converse", headers=()).warnings
    warmed = {"object": "response", "status": "completed", "output": []}
    asked = {"model": "m", "prompt_cache_options": {"prewarm": True}}
    assert judge([dumps(warmed)], url=HOST + "/v1/responses", body=asked, headers=()).warnings == ()
    compacted = {"object": "response.compaction", "output": [{"type": "compaction"}]}
    compacted["usage"] = {"input_tokens": 900, "output_tokens": 20}
    result = judge([dumps(compacted)], url=HOST + "/v1/responses/compact", headers=())
    assert (result.outcome, result.warnings, result.input_tokens) == ("complete", (), 900)


def test_anthropics_placeholder_counts_are_not_kept():
    events = anthropic_events(text_block(["The", " sky"]))
    cut = judge(events[:-2], "anthropic")
    assert (cut.input_tokens, cut.output_tokens) == (9, None)
    zeroed = {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 0, "output_tokens": 4}}
    result = judge([*events[:-2], *named(zeroed), events[-1]], "anthropic")
    assert (result.input_tokens, result.output_tokens) == (9, 4)


@pytest.mark.parametrize("before", [[], [usage()]], ids=["alone", "after the tokens"])
def test_a_reported_cost_needs_no_tokens(before):
    assert judge([content("Hi"), finish(), *before, event([], usage={"cost": 0.25}), DONE]).cost_usd == 0.25
