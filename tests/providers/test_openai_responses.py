import pytest

from tests.support.chat import DONE, sse
from tests.support.dialects import dumps
from tests.support.judging import calls_of, judge


def event(kind, position=None, **fields):
    return sse({"type": f"response.{kind}", "output_index": position, **fields})


def ending(kind="completed", **response):
    return event(kind, response={"usage": {"input_tokens": 3, "output_tokens": 2}, **response})


def message(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def call(name, arguments=""):
    return {"type": "function_call", "call_id": name, "name": name, "arguments": arguments}


def read(*events):
    return judge([event("created", response={}), *events], "openai-responses")


THOUGHT = {"type": "reasoning", "summary": [{"text": "Hm"}]}
TEXTS = {
    "deltas under another position": [
        *(event("reasoning.delta", 0, delta="Hm"), event("output_item.done", 0, item=THOUGHT)),
        *(event("output_text.delta", 0, delta="Hi"), event("output_item.done", 1, item=message("Hi"))),
    ],
    "items without deltas or positions": [
        event("output_item.done", item=each) for each in (THOUGHT, message("Hi"))
    ],
    "deltas of an unknown kind": [
        event("reasoning_summary_text.delta", 0, delta="Hm"),
        *(event("content_part.delta", 1, delta="Hi"), event("output_item.done", 1, item=message("Hi"))),
    ],
    "interleaved messages": [
        event("reasoning_text.delta", 0, delta="Hm"),
        *(event("output_text.delta", position, delta=text) for position, text in ((1, "H"), (2, "i"))),
        *(event("output_item.done", position, item=message(text)) for position, text in ((1, "H"), (2, "i"))),
    ],
    "text only in the final response": [event("reasoning_text.delta", 0, delta="Hm")],
    "nothing but the final response": [],
}


@pytest.mark.parametrize("case", TEXTS)
def test_text_is_counted_once_wherever_it_comes(case):
    result = read(*TEXTS[case], ending(output=[THOUGHT, message("Hi")]), DONE)
    assert (result.outcome, result.text, result.reasoning) == ("complete", "Hi", "Hm")
    assert set(result.warnings) <= {"protocol_violation"}


def test_calls_that_share_a_position_are_kept_apart():
    events = [
        each
        for name in "ab"
        for each in (
            event("output_item.added", 0, item=call(name)),
            event("function_call_arguments.delta", 0, delta="1}"),
            event("output_item.done", 0, item=call(name, '{"x":1}')),
        )
    ]
    assert calls_of(read(*events, ending(output=[call("a"), call("b")]))) == [
        ("a", '{"x":1}'),
        ("b", '{"x":1}'),
    ]


def test_a_cut_call_keeps_the_arguments_so_far():
    result = read(
        event("output_item.added", 0, item=call("a")), event("function_call_arguments.delta", 0, delta="{")
    )
    assert (result.outcome, calls_of(result)) == ("incomplete", [("a", "{")])


def test_only_the_clients_tools_are_tool_calls():
    items = [
        {"type": "web_search_call"},
        {"type": "custom_tool_call", "name": "sh", "input": "ls", "call_id": "c"},
    ]
    result = read(ending(output=items))
    assert (calls_of(result), result.warnings) == ([("sh", "ls")], ("unknown_tool",))


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        ([ending("incomplete", incomplete_details={"reason": "max_output_tokens"})], "token_limit"),
        ([ending("incomplete", incomplete_details=None)], "token_limit"),
        ([ending("incomplete", incomplete_details={"reason": "content_filter"})], "filtered"),
        ([event("refusal.delta", 0, delta="No."), ending()], "filtered"),
        ([ending(output=[{"type": "message", "content": [{"refusal": "No."}]}])], "filtered"),
        ([ending("failed", error={"code": "server_error", "message": "busy"})], "stream_error"),
        ([ending("failed", status="in_progress")], "stream_error"),
        ([event("output_text.delta", 0, delta="Hi"), DONE], "incomplete"),
    ],
)
def test_each_ending_has_its_outcome(events, outcome):
    assert read(*events).outcome == outcome


def test_usage_already_includes_cached_and_reasoning_tokens():
    details = {"input_tokens_details": {"cached_tokens": 7}, "output_tokens_details": {"reasoning_tokens": 2}}
    result = read(ending(usage={"input_tokens": 9, "output_tokens": 4, **details}))
    assert (result.input_tokens, result.cached_tokens, result.output_tokens, result.reasoning_tokens) == (
        9,
        7,
        4,
        2,
    )


def test_a_queued_background_response_is_not_an_empty_answer():
    result = judge([dumps({"object": "response", "status": "queued", "output": []})], "openai-responses")
    assert (result.outcome, result.warnings) == ("complete", ())


@pytest.mark.parametrize(
    ("item", "calls"),
    [
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, [("shell", '{"commands":["ls"]}')]),
        (
            {"type": "local_shell_call", "action": {"command": ["ls"]}},
            [("local_shell", '{"command":["ls"]}')],
        ),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, [("apply_patch", '{"path":"a"}')]),
        ({"type": "computer_call", "actions": [{"type": "wait"}]}, [("computer", '[{"type":"wait"}]')]),
        (
            {"type": "tool_search_call", "execution": "client", "arguments": {"q": 1}},
            [("tool_search", '{"q":1}')],
        ),
        ({"type": "tool_search_call", "execution": "server", "arguments": {"q": 1}}, []),
        ({"type": "shell_call", "environment": {"type": "container_reference"}}, []),
    ],
)
def test_a_built_in_tool_is_a_call_if_the_client_is_to_run_it(item, calls):
    item = {**item, "call_id": "call_1"}
    streamed = [event("output_item.added", 0, item=item), event("output_item.done", 0, item=item)]
    for events in (streamed, []):
        result = read(*events, ending(output=[item]))
        assert (result.outcome, calls_of(result)) == ("complete", calls)
