"""The ways in which servers that copy OpenAI's chat format differ from it."""

import pytest

from tests.support.chat import DONE, WORDS, content, delta, event, finish, sse, usage
from tests.support.judging import calls_of, judge


def fragment(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = ("a", '{"x":1}'), ("b", '{"y":2}')
TOOL_CALLS = {
    "interleaved": (
        [
            *(fragment("a", "", index=0, id="1"), fragment("b", '{"y"', index=1, id="2")),
            *(fragment(None, A[1], index=0), fragment(None, ":2}", index=1)),
        ],
        [A, B],
    ),
    "every index is 0": ([fragment(*A, index=0, id="1"), fragment(*A, index=0, id="2")], [A, A]),
    "no index": ([fragment("a", '{"x"', id="1"), fragment(None, ":1}"), fragment(*B, id="2")], [A, B]),
    "no index or id": ([fragment(*A, id=""), fragment(*A, id=""), fragment(*B, id="")], [A, A, B]),
    "one id for all": ([fragment(*A, index=0, id="0"), fragment(*B, index=0, id="0")], [A, B]),
    "later id is blank": ([fragment("a", '{"x"', index=0, id="1"), fragment("", ":1}", index=0, id="")], [A]),
    "later id is new": (
        [fragment("a", '{"x"', index=0, id="1"), fragment(None, ":1}", index=0, id="2")],
        [A],
    ),
    "name repeats": ([fragment("a", '{"x"', index=0, id="1"), fragment("a", ":1}", index=0, id="1")], [A]),
    "name in pieces": ([fragment("a", index=0, id="1"), fragment(*B, index=0)], [("ab", B[1])]),
    "name comes last": ([fragment(None, A[1], index=0), fragment("a", index=0, id="1")], [A]),
    "index drifts": ([fragment("a", '{"x"', index=0, id="1"), fragment(None, ":1}", index=1)], [A]),
    "routed by id": (
        [
            *(fragment("a", id="1"), fragment("b", id="2")),
            *(fragment(None, A[1], id="1"), fragment(None, B[1], id="2")),
        ],
        [A, B],
    ),
    "object arguments": ([fragment("a", {"x": 1}, index=0)], [A]),
    "no arguments": ([fragment("a", "", index=0, id="1")], [("a", "{}")]),
    "free-form input": (
        [{"index": 0, "id": "1", "custom": {"name": "a", "input": "ls -l"}}],
        [("a", "ls -l")],
    ),
}


@pytest.mark.parametrize("case", TOOL_CALLS)
def test_tool_call_fragments_find_their_call(case):
    fragments, expected = TOOL_CALLS[case]
    result = judge([*(delta(tool_calls=[each]) for each in fragments), finish("tool_calls"), usage(), DONE])
    assert (calls_of(result), result.outcome) == (expected, "complete")
    assert set(result.warnings) <= {"protocol_violation", "unknown_tool"}


def test_several_whole_calls_can_share_the_last_event():
    last = event([{"delta": {"tool_calls": [fragment(*A), fragment(*B)]}, "finish_reason": "tool_calls"}])
    assert calls_of(judge([last, DONE])) == [A, B]


def test_a_legacy_function_call_is_a_tool_call():
    pieces = [{"name": "a", "arguments": '{"x"'}, {"arguments": ":1}"}]
    assert calls_of(judge([*(delta(function_call=piece) for piece in pieces), finish(), DONE])) == [A]


def test_blank_fields_beside_text_mean_nothing():
    blanks = {
        "role": "",
        "refusal": "",
        "function_call": {"name": "", "arguments": ""},
        "tool_calls": [fragment()],
    }
    result = judge([event([{"delta": {"content": "Hi", **blanks}, "finish_reason": "null"}]), usage(), DONE])
    assert (result.outcome, result.text, result.tool_calls, result.finish_reason) == (
        "complete",
        "Hi",
        (),
        None,
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm"},
        {"reasoning_text": "Hm", "reasoning": {"effort": "low"}},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}, {"data": "opaque"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}]},
    ],
)
def test_reasoning_is_read_once_and_kept_out_of_the_text(fields):
    result = judge([delta(**fields), content([{"type": "text", "text": "Hi"}]), finish(), DONE])
    assert (result.reasoning, result.text) == ("Hm", "Hi")


def test_a_token_sent_as_a_number_is_text():
    assert judge([content("It is "), content(1), content(0), finish(), DONE]).text == "It is 10"


def test_a_message_that_repeats_the_deltas_is_not_read_twice():
    running = [
        event([{"delta": {"content": a}, "message": {"content": b}}]) for a, b in (("H", "H"), ("i", "Hi"))
    ]
    closing = event([{"message": {"content": "Hi"}, "finish_reason": "stop"}], object="chat.completion")
    result = judge([*running, closing, DONE])
    assert (result.text, result.finish_reason) == ("Hi", "stop")


def test_a_whole_answer_with_a_blank_delta_is_read_from_its_message():
    result = judge(
        [b'{"choices":[{"delta":{"content":""},"message":{"content":"Hi"},"finish_reason":"stop"}]}']
    )
    assert (result.outcome, result.text, result.streamed) == ("complete", "Hi", False)


def test_events_without_choices_or_deltas_are_passed_over():
    opening = sse({"id": "", "model": "", "object": "", "choices": [], "prompt_filter_results": [{}]})
    annotation = event([{"index": 0, "content_filter_results": {"hate": {"filtered": False}}}])
    result = judge([opening, *WORDS, annotation, finish(), b'data:{"choices":null}\n\n', b"data:[DONE]\n\n"])
    assert (result.outcome, result.text, result.response_model) == ("complete", "The sky is", "tai-4.0.6P")


def test_choices_are_kept_apart():
    result = judge([content("a", 1), content("b"), content("c", 1), finish("length", 1), finish(), DONE])
    assert (result.text, result.finish_reason, result.outcome) == ("b", "stop", "token_limit")


@pytest.mark.parametrize(
    "failure",
    [
        event([{"delta": {}, "error": "busy", "finish_reason": "error"}]),
        event([], x_groq={"error": "busy"}),
        event(None, base_resp={"status_code": 1002, "status_msg": "busy"}),
    ],
)
def test_a_providers_own_error_field_is_read(failure):
    healthy = event([], base_resp={"status_code": 0, "status_msg": "success"})
    assert judge([healthy, *WORDS, failure, DONE]).error == "busy"


COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}
REASONED = {**COUNTS, "completion_tokens_details": {"reasoning_tokens": 3}}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([event([], usage=COUNTS)], (10, 5, None, None)),
        ([event([{"delta": {}, "usage": COUNTS}])], (10, 5, None, None)),
        ([event([], x_groq={"usage": COUNTS})], (10, 5, None, None)),
        ([event([], usage={"input_tokens": 10, "output_tokens": 5})], (10, 5, None, None)),
        ([usage(0, 0), usage(10, 1), usage(10, 5), usage(0, 0)], (10, 5, None, None)),
        ([event([], usage={**REASONED, "total_tokens": 15})], (10, 5, None, 3)),
        ([event([], usage={**REASONED, "total_tokens": 18})], (10, 8, None, 3)),
        ([event([], usage={**COUNTS, "total_tokens": 22})], (10, 12, None, 7)),
        (
            [event([], usage={**COUNTS, "cache_read_input_tokens": 90, "total_tokens": 105})],
            (100, 5, 90, None),
        ),
        ([event([], usage={**COUNTS, "prompt_tokens_details": {"cached_tokens": 4}})], (10, 5, 4, None)),
        ([event([], usage={**COUNTS, "prompt_cache_hit_tokens": 4})], (10, 5, 4, None)),
        ([event([], usage={"prompt_tokens": -1, "completion_tokens": "5"})], (None, None, None, None)),
        ([event([], usage={"prompt_tokens": 10**30, "completion_tokens": 5.0})], (None, 5, None, None)),
    ],
)
def test_usage_is_normalised(events, expected):
    result = judge([*WORDS, finish(), *events, DONE])
    assert (
        result.input_tokens,
        result.output_tokens,
        result.cached_tokens,
        result.reasoning_tokens,
    ) == expected


def test_legacy_completions_are_known_by_path_when_an_event_fits_both():
    both = event([{"text": "Hi", "delta": {"content": "Hi"}, "finish_reason": "length"}])
    for dialect in ("openai-chat", "openai-completions"):
        result = judge([both, DONE], dialect)
        assert (result.dialect, result.text, result.outcome) == (dialect, "Hi", "token_limit")
