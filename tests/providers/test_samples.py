"""The made-up samples and the real corpus, each read to its known values."""

import httpx2
import openai
import pytest

from tests.support.corpus import CASES
from tests.support.dialects import ARGUMENTS, CODINGS, STREAMS, TEXT, THOUGHTS, TOOL, WHOLE, compressed
from wiretape.analysis.analyze import ToolCall, analyze
from wiretape.core.rules import Rules

SAMPLES = {
    (name, streamed): table[name] for table, streamed in ((STREAMS, True), (WHOLE, False)) for name in table
}


@pytest.mark.parametrize(("name", "streamed"), SAMPLES)
def test_a_healthy_call_of_any_dialect_is_complete(name, streamed):
    result = analyze(SAMPLES[name, streamed], Rules())
    calls_tool, speaks = name.endswith("-tool"), name not in ("generic", "embeddings")
    assert (result.outcome, result.failed, result.warnings) == ("complete", False, ())
    assert (result.dialect, result.streamed) == (name.removesuffix("-tool").removesuffix("-array"), streamed)
    assert result.text == (TEXT if speaks and not calls_tool else "")
    assert result.reasoning == ("".join(THOUGHTS) if name == "anthropic" else "")
    assert result.tool_calls == ((ToolCall(TOOL, ARGUMENTS),) if calls_tool else ())
    assert result.input_tokens == (None if name == "generic" else 9)
    assert result.output_tokens == (4 if speaks else None)
    assert result.prompt == ("" if name == "generic" else "Why?")
    assert (result.request_model is None) == (name == "generic")


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("name", STREAMS)
def test_compression_changes_only_the_byte_count(name, coding):
    plain, packed = analyze(STREAMS[name], Rules()), analyze(compressed(STREAMS[name], coding), Rules())
    changed = [field for field in plain.__struct_fields__ if getattr(plain, field) != getattr(packed, field)]
    assert changed in (["byte_count"], [])


@pytest.mark.parametrize("name", CASES)
def test_a_real_response_gives_its_expected_values(name):
    result = analyze(CASES[name].recording, Rules())
    found = {key: getattr(result, key) for key in CASES[name].expect}
    assert {**found, "tool_calls": [call.name for call in result.tool_calls]} == CASES[name].expect
    assert not {"possible_notice", "broken_tool_arguments"} & set(result.warnings)


def sdk(kind, name):
    call = STREAMS[name]
    answer = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=call.response.headers, content=call.body)
    )
    return kind(api_key="test", base_url="http://127.0.0.1:1", http_client=httpx2.Client(transport=answer))


@pytest.mark.slow
def test_the_openai_sdk_reads_the_chat_samples():
    messages = []
    for name in ("openai-chat", "openai-chat-tool"):
        with sdk(openai.OpenAI, name).chat.completions.stream(model="m", messages=[]) as stream:
            messages.append(stream.get_final_completion().choices[0].message)
    assert (messages[0].content, messages[1].tool_calls[0].function.arguments) == (TEXT, ARGUMENTS)


def test_the_openai_sdk_reads_the_responses_samples():
    responses = []
    for name in ("openai-responses", "openai-responses-tool"):
        with sdk(openai.OpenAI, name).responses.stream(model="m", input="") as stream:
            responses.append(stream.get_final_response())
    assert (responses[0].output_text, responses[1].output[0].arguments) == (TEXT, ARGUMENTS)


def test_the_anthropic_sdk_reads_the_anthropic_samples():
    import anthropic  # here, or every worker would spend seconds on it

    blocks = []
    for name in ("anthropic", "anthropic-tool"):
        with sdk(anthropic.Anthropic, name).messages.stream(model="m", messages=[], max_tokens=1) as stream:
            blocks += stream.get_final_message().content
    assert (blocks[0].thinking, blocks[1].text, blocks[2].input) == (
        "".join(THOUGHTS),
        TEXT,
        {"city": "İzmir"},
    )
