"""Each stated limit is reached at its real size."""

import tracemalloc
import zlib

import pytest

from tests.support.chat import DONE, HEALTHY, SSE, content, delta, event, finish, question, sse
from tests.support.dialects import CODINGS, compress_pieces
from tests.support.judging import cut_at, judge
from wiretape.analysis.analyze import MAX_PROMPT_CHARACTERS
from wiretape.analysis.reader import MAX_BRACKETS, MAX_EVENTS
from wiretape.core.compression import MAX_CODINGS, MAX_DECODED_BYTES
from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.framing.base import MAX_EVENT_BYTES
from wiretape.core.jsontext import MAX_DEPTH, MAX_NODES, MAX_VALUES
from wiretape.core.recording import MB
from wiretape.providers.answer import MAX_CHOICES, MAX_LABEL_CHARACTERS, MAX_TOOL_CALLS
from wiretape.providers.errors import MAX_MESSAGE_CHARACTERS


def test_an_event_of_megabytes_in_small_chunks_is_read():
    body = content("x" * 8 * MB) + finish() + DONE
    result = judge(cut_at(body, range(0, len(body), 1024)))
    assert (result.outcome, len(result.text)) == ("complete", 8 * MB)


@pytest.mark.parametrize(
    ("name", "opening"), [("openai-chat", b"data: "), ("ollama", b"{"), ("gemini-array", b'[{"')]
)
@pytest.mark.slow
def test_a_line_without_end_meets_the_event_limit(name, opening):
    result = judge([opening, *[b"x" * MB] * (MAX_EVENT_BYTES // MB + 1)], name)
    assert (result.outcome, result.reason) == ("unknown", "The body holds an event of more than 32 MB.")


def test_a_binary_frame_is_refused_by_its_stated_size():
    prelude = AwsEventStream.frame("metadata", bytes(MAX_EVENT_BYTES))[:12]
    assert judge([prelude], "bedrock").reason == "The body holds an event of more than 32 MB."


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.slow
def test_a_decompression_bomb_stops_at_the_limit_in_little_memory(coding):
    bomb = b"".join(compress_pieces([bytes(MB)] * (MAX_DECODED_BYTES // MB + 1), coding))
    tracemalloc.start()
    result = judge([bomb], "generic", headers=[("Content-Encoding", coding)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.outcome, result.reason) == ("unknown", "The body decompresses to more than 64 MB.")
    assert peak < 4 * MB


def test_codings_stack_only_so_far():
    outcomes, body = [], b"".join(HEALTHY)
    for count in range(1, MAX_CODINGS + 2):
        body = zlib.compress(body)
        outcomes.append(judge([body], headers=[*SSE, *[("Content-Encoding", "deflate")] * count]).outcome)
    assert outcomes == ["complete"] * MAX_CODINGS + ["unknown"]


@pytest.mark.slow
def test_events_are_counted_only_so_far():
    result = judge([b"data: \n\n" * 1000] * (MAX_EVENTS // 1000 + 1), "generic")
    assert (result.reason, result.event_count) == ("The body holds more than 1,000,000 events.", MAX_EVENTS)


@pytest.mark.parametrize("frame", [b"data: %s\n\n" + DONE, b"%s", b"%s\n"])
def test_json_nests_only_so_deep(frame):
    def nested(depth):
        return judge([frame % (b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}")])

    assert nested(MAX_DEPTH).outcome == "complete"
    for depth in (MAX_DEPTH + 1, 200_000):
        assert nested(depth).reason == "The body holds JSON nested more than 200 deep."


def test_a_small_body_that_expands_to_millions_of_objects_is_not_parsed():
    bomb = zlib.compress(b'{"choices":[' + b"{}," * 3 * MB + b"{}]}")
    tracemalloc.start()
    result = judge([bomb], headers=[("Content-Encoding", "deflate")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.reason == "The body holds JSON with more than 1,000,000 objects, arrays and strings."
    assert peak < 50 * MB


def test_values_are_counted_only_so_far_and_text_does_not_count():
    numbers = judge([b'{"a":[' + b"0," * MAX_VALUES + b"0]}"])
    assert numbers.reason == "The body holds JSON with more than 4,000,000 values."
    assert judge([content("{}," * (MAX_NODES + 1)), finish(), DONE]).outcome == "complete"


def test_a_streams_brackets_are_counted_only_so_far():
    result = judge([b"data: %b\n\n" % (b"x{" * (MAX_BRACKETS // 4))] * 5, "generic")
    assert result.reason == "The body holds more than 5,000,000 opening brackets."


def test_a_request_that_is_too_deep_costs_only_its_own_fields():
    result = judge(HEALTHY, body=b'{"model":"m","messages":' + b"[" * 5000 + b"]" * 5000 + b"}")
    assert (result.outcome, result.request_model, result.prompt) == ("complete", None, "")


def test_choices_are_kept_only_so_far():
    def choices(count):
        return judge([event([{"index": index, "delta": {"content": "a"}} for index in range(count)]), DONE])

    assert choices(MAX_CHOICES).outcome == "complete"
    assert choices(MAX_CHOICES + 1).reason == "The body holds more than 256 choices."


def test_tool_calls_are_kept_only_so_far():
    def calls(count):
        return judge([delta(tool_calls=[{"function": {"name": "f"}}] * count), DONE])

    assert len(calls(MAX_TOOL_CALLS).tool_calls) == MAX_TOOL_CALLS
    assert calls(MAX_TOOL_CALLS + 1).reason == "The body holds more than 4,096 tool calls."


def test_long_labels_messages_and_prompts_are_shortened():
    result = judge([sse({"error": "e" * MB})], body=question("p" * MB + "?", model="m" * MB))
    assert (len(result.error), len(result.request_model)) == (MAX_MESSAGE_CHARACTERS, MAX_LABEL_CHARACTERS)
    assert result.prompt == "p" * (MAX_PROMPT_CHARACTERS - 1) + "?"
