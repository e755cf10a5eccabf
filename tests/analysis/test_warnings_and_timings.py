import pytest
from msgspec.structs import replace

from tests.support.chat import (
    DONE,
    HEALTHY,
    WORDS,
    content,
    delta,
    event,
    finish,
    question,
    recording,
    sse,
    usage,
)
from tests.support.dialects import STREAMS, WHOLE
from tests.support.judging import judge
from wiretape.analysis.analyze import analyze, analyze_in_steps
from wiretape.core.recording import Chunk, Ending, Mark
from wiretape.core.rules import CallWarning, Rules

ROLE = delta(role="assistant", content="")
COMMENT = b": waiting\n\n"
END = [finish(), usage(), DONE]
OTHER = [event([{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "other"), DONE]


def tool(arguments):
    return delta(tool_calls=[{"index": 0, "id": "1", "function": {"name": "f", "arguments": arguments}}])


def offering(**schema):
    return {"body": question(tools=[{"function": {"name": "f", "parameters": schema}}])}


def timed(*pairs):
    return [Chunk(milliseconds * 1000, data) for milliseconds, data in pairs]


EXAMPLES = [
    ("possible_notice", [*WORDS, content("[Applause]"), *END], {}),
    ("empty_answer", [ROLE, *END], {}),
    ("empty_answer", [delta(reasoning="Hm"), content("\n\n"), finish("length"), usage(), DONE], {}),
    ("no_finish_reason", [*WORDS, usage(), DONE], {}),
    ("no_finish_reason", [*WORDS, content("b", 1), *END], {"body": question(n=2)}),
    ("broken_tool_arguments", [tool('{"a":'), *END], offering()),
    ("broken_tool_arguments", [tool('{"a":')], {}),
    ("missing_usage", [*WORDS, finish(), DONE], {}),
    ("missing_usage", OTHER, {"body": question(model="other", stream_options={"include_usage": True})}),
    ("long_gap", timed((5, WORDS[0]), (10_005, b"".join(END))), {}),
    ("unterminated_event", [*HEALTHY[:-1], b"data: [DONE]"], {}),
    ("unterminated_event", [*HEALTHY[:-1], b"data: [DONE]\n"], {}),
    ("redacted", HEALTHY, {"marks": {Mark.REDACTED}}),
    ("missing_tool_call", [*WORDS, finish("tool_calls"), usage(), DONE], {}),
    ("unknown_finish_reason", [*WORDS, finish("tired"), usage(), DONE], {}),
    ("leaked_markup", [*WORDS, content("<|im_end|>"), *END], {}),
    ("repetition", [content("Let me see. " * 30), *END], {}),
    ("garbled_text", [content("caf\ufffd"), *END], {}),
    ("hidden_token_limit", HEALTHY, {"body": question(max_tokens=3)}),
    ("protocol_violation", [*HEALTHY, content(" More.")], {}),
    ("malformed_event", [*WORDS, b"data: {oops\n\n", *END], {}),
    ("invalid_json", HEALTHY, {"body": question(response_format={"type": "json_object"})}),
    ("unknown_tool", [tool("{}"), *END], {}),
    ("schema_mismatch", [tool("{}"), *END], offering(required=["city"])),
    (None, OTHER, {"body": question(model="other")}),
    (None, [tool(""), *END], offering()),
    (None, [ROLE], {}),
    (None, [tool('{"a":')[:-2]], {"ending": None}),
    (None, timed((60_000, WORDS[0]), (60_005, b"".join(END))), {}),
    (None, timed((5, b"\n "), (30_000, WHOLE["openai-chat"].body)), {"headers": ()}),
]


@pytest.mark.parametrize(("warning", "chunks", "options"), EXAMPLES, ids=lambda value: str(value)[:22])
def test_each_warning_comes_alone_and_only_when_it_should(warning, chunks, options):
    assert judge(chunks, **options).warnings == ((warning,) if warning else ())


def test_the_examples_cover_every_warning():
    assert {example[0] for example in EXAMPLES} == {*CallWarning, None} - {CallWarning.RECORDER_LAG}


def test_a_dialect_that_always_reports_usage_is_warned_without_being_asked():
    chunks = [chunk.data for chunk in STREAMS["bedrock"].chunks[:-1]]
    assert judge(chunks, "bedrock").warnings == ("missing_usage",)


def test_first_byte_first_token_and_first_text_are_told_apart():
    for key in ("reasoning", "reasoning_content"):
        result = judge(timed((10, ROLE), (300, delta(**{key: "Hm"})), (900, WORDS[0]), (950, b"".join(END))))
        assert (result.first_byte_ms, result.first_token_ms, result.first_text_ms) == (10, 300, 900)
        assert (result.headers_ms, result.duration_ms, result.max_gap_ms) == (5, 951, 600)


def test_a_tool_call_is_a_first_token_but_no_text():
    result = judge(timed((10, ROLE), (70, tool("{}")), (80, b"".join(END))))
    assert (result.first_token_ms, result.first_text_ms) == (70, None)


def test_a_token_counts_when_its_event_is_whole():
    result = judge(timed((10, WORDS[0][:20]), (40, WORDS[0][20:]), (50, b"".join(END))))
    assert (result.first_byte_ms, result.first_token_ms) == (10, 40)


def test_a_whole_answers_first_token_is_its_last_chunk():
    body = WHOLE["openai-chat"].body
    result = judge(timed((10, body[:50]), (40, body[50:])))
    assert (result.first_token_ms, result.first_text_ms) == (40, 40)


def test_comments_are_neither_events_nor_tokens():
    result = judge([COMMENT, COMMENT, COMMENT, content("a"), finish(), DONE, b": bye\n\n"])
    assert (result.outcome, result.event_count, result.chunk_count, result.first_token_ms) == (
        "complete",
        3,
        7,
        40,
    )


@pytest.mark.parametrize(
    ("name", "idle"),
    [
        ("openai-chat", COMMENT),
        ("openai-chat", content("")),
        ("openai-chat", event([{"delta": {}}], usage={"prompt_tokens": 1, "completion_tokens": 1})),
        ("anthropic", sse({"type": "ping"}, "ping")),
        ("openai-responses", sse({"type": "keepalive"}, "keepalive")),
        ("generic", b"event: ping\ndata: 12:00\n\n"),
        ("ollama", b"\n"),
    ],
)
def test_keep_alives_do_not_hide_a_stall(name, idle):
    opening = b"".join(chunk.data for chunk in STREAMS[name].chunks[:-1][:4])
    chunks = timed((100, opening), (5_000, idle), (11_000, idle))
    result = judge(chunks, name, ending=Ending.CLIENT_CLOSED, silence_us=100_000)
    assert (result.outcome, result.max_gap_ms) == ("stalled", 11_000)


def test_a_call_without_any_output_is_silent_from_its_request():
    result = judge(timed((9_000, COMMENT)), ending=Ending.CLIENT_CLOSED, silence_us=3_000_000)
    assert (result.outcome, result.reason) == ("stalled", "The client gave up after 12.0 s without output.")


def test_a_call_without_a_response_has_only_a_duration():
    result = judge([], status=None, ending=Ending.CONNECT_FAILED, silence_us=20_000_000)
    assert (result.headers_ms, result.first_byte_ms, result.max_gap_ms, result.warnings) == (
        None,
        None,
        None,
        (),
    )
    assert result.duration_ms == 20_010


def test_a_source_without_times_gives_no_timings():
    call = recording([Chunk(None, data) for data in HEALTHY])
    result = analyze(replace(call, response=replace(call.response, at_us=None)), Rules())
    assert result.outcome == "complete"
    assert {getattr(result, name) for name in result.__struct_fields__ if name.endswith("_ms")} == {None}


@pytest.mark.parametrize("chunks", [[WORDS[0]] * 2000, [WORDS[0] * 2000]], ids=["many chunks", "one"])
def test_a_long_analysis_yields_to_its_caller_and_gives_the_same_result(chunks):
    call = recording(chunks)

    def steps():
        assert (yield from analyze_in_steps(call, Rules())) == analyze(call, Rules())

    assert len(list(steps())) == len(call.body) // (16 * 1024)
