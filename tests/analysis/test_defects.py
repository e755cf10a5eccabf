"""Each kind of defect, beside the healthy answers that look like it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import chat
from tests.support.chat import DONE, WORDS, content, delta, finish, question, sse, usage
from tests.support.dialects import STREAMS, anthropic_events, gemini_payloads, text_block
from tests.support.judging import judge
from wiretape.analysis import verdict
from wiretape.analysis.analyze import analyze
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.reader import BodyReader
from wiretape.core.rules import Rules

TOOLS = [{"type": "function", "function": {"name": "tides"}}]


def saying(text, reason="stop", **options):
    pieces = [text[start : start + 5] for start in range(0, len(text), 5)]
    return judge([*map(content, pieces), finish(reason), usage(), DONE], **options)


def call(index, arguments, name="tides"):
    return delta(
        tool_calls=[{"index": index, "id": f"c{index}", "function": {"name": name, "arguments": arguments}}]
    )


@pytest.mark.parametrize(
    "text",
    [
        'Looking.\n<tool_call>\n{"name": "tides"}\n</tool_call>',
        "<think>Hm, and it never closes.",
        "<think>Hm.</think>At six.</think>",
        "so I can answer.\n</think>\n\nAt six.",
        "At six.<|eot_id|>",
        "At six.<end_of_turn>\n",
        "At six.</s>",
        "<｜tool▁calls▁begin｜>tides",
        '[TOOL_CALLS]tides{"port": "Brest"}',
        '<minimax:tool_call>\n<invoke name="tides">',
        "<|channel>thought",
        "analysisThey want tides.assistantfinalAt six.",
        '{"name": "tides", "parameters": {"port": "Brest"}}',
        "It's 5\" deep, in `code`.<|im_end|>",
        "```\n<think>\n```\nDone.<|im_end|>",
    ],
)
def test_markup_that_a_server_should_have_parsed_is_a_leak(text):
    assert saying(text, body=question(tools=TOOLS)).warnings == ("leaked_markup",)


@pytest.mark.parametrize(
    "text",
    [
        "Like so:\n```xml\n<tool_call>{}</tool_call>\n```",
        "Like so:\n~~~\n<|im_start|>",
        "Like so:\n\n    <|im_start|>user",
        "It ends with `<|im_end|>`.",
        "It ends with \"<|im_end|>\" or '</think>' or “<|eot_id|>”.",
        "> <tool_call> was in the log",
        "The <think> tag opens its reasoning.",
        '{"template": "say \\"hi\\" <|im_end|>"}',
        "<thinking>A prompt can ask for this.</thinking>",
        "<p>It was <s>five</s>",
        "f <| x |> g, and a <|> b",
        '{"name": "Ada", "parameters": {"age": 36}}',
    ],
)
def test_markup_in_code_or_quotation_is_none(text):
    assert saying(text, body=question(tools=TOOLS)).warnings == ()


def test_markup_that_was_asked_for_is_none():
    assert (
        saying("Now: <tool_call>tides</tool_call>", body=question("Call it in <tool_call> tags.")).warnings
        == ()
    )


def test_reasoning_that_opens_the_text_is_a_leak_only_where_it_has_a_place_of_its_own():
    text = "<think>Hm.</think>At six."
    assert saying(text).warnings == saying("<think>Hm", "length").warnings == ()
    for result in (
        saying(text, body=question(include_reasoning=True)),
        judge([delta(reasoning="Hm."), content(text), finish(), usage(), DONE]),
        judge(anthropic_events(text_block([text])), "anthropic"),
    ):
        assert result.warnings == ("leaked_markup",)


PARAGRAPH = "".join(f"Step {number} is to look again. " for number in range(20))


@pytest.mark.parametrize(
    ("text", "reason", "loops"),
    [
        ("Tide" + "!" * 300, "stop", True),
        ('{"a": 1' + " \n" * 200, "length", True),
        ("Well. " + "I will check. " * 30 + "\n\n", "stop", True),
        (PARAGRAPH * 4 + PARAGRAPH[:99], "length", True),
        (
            "Sing along to the song of the sea, all you sailors, and me, and me, and me, and me!\n" * 4,
            "stop",
            False,
        ),
        ("Title\n" + "=" * 120, "stop", False),
        ("[" + "0, " * 400 + "0]", "stop", False),
        ("Ha" * 400 + ", and then it went on to say something else.", "stop", False),
        ("".join(f"| {number} | free | 0.00 |\n" for number in range(200)), "length", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_only_an_ending_that_goes_round_is_a_loop(text, reason, loops):
    assert saying(text, reason).warnings == ("repetition",) * loops


def test_a_loop_that_was_asked_for_is_none():
    assert (
        saying("I will be good.\n" * 50, body=question("Write 'I will be good' fifty times.")).warnings == ()
    )


@pytest.mark.parametrize(
    ("chunks", "what"),
    [
        ([delta(reasoning="Wait, let me check. " * 40)], "its reasoning ends in a loop"),
        ([call(0, '{"ports": [' + '"Brest", ' * 50)], "its tool call ends in a loop"),
        ([call(n, f'{{"day": {n % 2}}}') for n in range(9)], "a loop of the same tool calls"),
    ],
)
def test_reasoning_and_tool_calls_can_loop_too(chunks, what):
    assert what in judge([*chunks, finish("length"), usage(), DONE]).reason


def test_a_few_equal_tool_calls_are_no_loop():
    calls = [call(n, "{}") for n in range(3)]
    assert judge([*calls, finish("tool_calls"), usage(), DONE], body=question(tools=TOOLS)).warnings == ()


@pytest.mark.parametrize(
    ("pieces", "prompt", "garbled"),
    [
        ([b"caf\xe9"], "Why?", True),
        ([b"Owl \\ud83e"], "Why?", True),
        ([b"Owl \\ud83e", b"\\udd89"], "Why?", False),
        ([b"caf\\ufffd"], "Why caf\ufffd?", False),
    ],
)
def test_text_is_garbled_if_the_request_was_not(pieces, prompt, garbled):
    chunks = [content("@").replace(b"@", piece) for piece in pieces]
    result = judge([*chunks, finish(), usage(), DONE], body=question(prompt))
    assert result.warnings == ("garbled_text",) * garbled


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("openai-chat", lambda n: {"max_tokens": 99, "max_completion_tokens": n}),
        ("openai-responses", lambda n: {"max_output_tokens": n}),
        ("anthropic", lambda n: {"max_tokens": n}),
        ("gemini", lambda n: {"generationConfig": {"maxOutputTokens": n}}),
        ("ollama", lambda n: {"options": {"num_predict": n}}),
        ("cohere", lambda n: {"max_tokens": n}),
        ("bedrock", lambda n: {"inferenceConfig": {"maxTokens": n}}),
    ],
)
def test_a_normal_stop_at_exactly_the_limit_hides_it(name, limit):
    sample = STREAMS[name]
    for tokens, warnings in ((4, ("hidden_token_limit",)), (5, ())):
        assert (
            judge(sample.chunks, name, body=json.loads(sample.request.body) | limit(tokens)).warnings
            == warnings
        )


@pytest.mark.parametrize(
    ("pieces", "violates"),
    [
        (["High", "High tide", "High tide at six."], True),
        (["High tide", " is at ten", " past six.", "High tide is at ten past six."], True),
        (["High", "High", " tide", " tide", " now.", " now."], True),
        (["1", "10", "100", "1000"], False),
        (["Very", " very", " very", " high tide."], False),
    ],
)
def test_text_that_is_sent_again_is_a_violation_in_any_dialect(pieces, violates):
    for name, chunks in {
        "openai-chat": [*map(content, pieces), finish(), usage(), DONE],
        "anthropic": anthropic_events(text_block(pieces)),
        "gemini": [*map(sse, gemini_payloads(pieces))],
    }.items():
        assert judge(chunks, name).warnings == ("protocol_violation",) * violates


def test_a_stop_for_a_tool_that_the_provider_ran_lacks_nothing():
    block = [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}]
    assert judge(anthropic_events(block, reason="tool_use"), "anthropic").outcome == "complete"


def test_a_bare_line_feed_breaks_arguments_and_depth_does_not():
    for arguments, outcome in (('{"text": "a\nb"}', "defective"), ("[" * 300 + "]" * 300, "complete")):
        assert judge([call(0, arguments), finish("tool_calls"), usage(), DONE]).outcome == outcome


def test_a_call_that_a_fallback_cut_off_is_dropped():
    cut = [{"type": "tool_use", "name": "tides"}, {"type": "input_json_delta", "partial_json": '{"po'}]
    fallback = [{"type": "fallback", "to": {"model": "other"}}]
    result = judge(anthropic_events(cut, fallback, text_block(["At six."])), "anthropic")
    assert (result.outcome, result.tool_calls, result.response_model) == ("complete", (), "other")


def test_the_reason_names_the_defect_and_its_event():
    result = judge(
        [*WORDS, call(0, '{"port": "Br'), finish("tool_calls"), usage(), DONE], body=question(tools=TOOLS)
    )
    assert (result.outcome, result.failed) == ("defective", True)
    assert result.reason == "The answer finished, but the arguments for tides are not valid JSON (event 4)."
    leak = saying("High tide.</think> At six.", rules=Rules(fail_on=("leaked_markup",)))
    assert (leak.outcome, leak.reason) == (
        "defective",
        "The answer finished, but its text holds </think> (event 4).",
    )


@pytest.mark.parametrize(
    ("fields", "outcome", "warnings"),
    [
        ({"native_finish_reason": "MALFORMED_FUNCTION_CALL"}, "stream_error", ()),
        ({"native_finish_reason": "max_output_tokens"}, "token_limit", ()),
        ({"provider_specific_fields": {"native_finish_reason": "SAFETY"}}, "filtered", ()),
        ({"native_finish_reason": "all_done"}, "complete", ()),
        ({"finish_reason": "content_filter: OTHER"}, "filtered", ()),
        ({"finish_reason": "other"}, "complete", ("unknown_finish_reason",)),
        ({"finish_reason": "all_done"}, "complete", ("unknown_finish_reason",)),
    ],
)
def test_the_gravest_known_stop_reason_decides(fields, outcome, warnings):
    result = judge([*WORDS, chat.event([{"delta": {}, "finish_reason": "stop", **fields}]), usage(), DONE])
    assert (result.outcome, result.warnings) == (outcome, warnings)


@pytest.mark.parametrize(
    "chunks", [chat.HEALTHY, chat.NOTICE, [call(0, "{"), finish(), DONE], [*WORDS, finish("error"), DONE]]
)
def test_a_reader_that_is_still_open_gets_the_same_verdict(chunks):
    whole = chat.recording(chunks)
    reader = BodyReader(whole.request, whole.response)
    for chunk in chunks:
        reader.feed(chunk)
    result = analyze(whole, Rules())
    assert verdict.judge(ParsedCall(replace(whole, end=None), reader), Rules(), is_live=True)[:2] == (
        result.outcome,
        result.reason,
    )


@given(
    st.lists(
        st.sampled_from(["<think>", "`", "```", '"', "\n", "\ufffd", "\ud83e", "\udd89", "</s>", "a" * 99])
    )
)
def test_any_text_gets_a_verdict_that_names_a_real_event(pieces):
    chunks = [
        b"data: " + json.dumps({"choices": [{"delta": {"content": p}}]}).encode() + b"\n\n" for p in pieces
    ]
    result = judge([*chunks, finish(), usage(), DONE])
    assert result.outcome == "complete"
    assert f"(event {len(pieces) + 1})" not in result.reason
