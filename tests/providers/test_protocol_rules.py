"""`protocol_violation` is raised exactly where an official SDK raises, or assembles something else."""

import json

import httpx2
import openai
import pytest

from tests.support.chat import DONE, SSE, content, delta, finish, sse, usage
from tests.support.dialects import STREAMS, TEXT, anthropic_events, named, text_block
from tests.support.judging import calls_of, judge


def client(kind, chunks):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=SSE, content=b"".join(chunks)))
    return kind(api_key="test", base_url="http://127.0.0.1:1", http_client=httpx2.Client(transport=transport))


def by_chat_sdk(chunks):
    with client(openai.OpenAI, chunks).chat.completions.stream(model="m", messages=[]) as stream:
        (choice,) = stream.get_final_completion().choices
    calls = [(each.function.name, each.function.arguments) for each in choice.message.tool_calls or ()]
    return choice.message.content or "", calls


def by_responses_sdk(chunks):
    with client(openai.OpenAI, chunks).responses.stream(model="m", input="") as stream:
        return stream.get_final_response().output_text, []


def by_anthropic_sdk(chunks):
    import anthropic  # here, or every worker would spend seconds on it

    with client(anthropic.Anthropic, chunks).messages.stream(model="m", messages=[], max_tokens=1) as stream:
        blocks = stream.get_final_message().content
    calls = [(each.name, json.dumps(each.input)) for each in blocks if each.type == "tool_use"]
    return "".join(each.text for each in blocks if each.type == "text"), calls


def fragment(index, name=None, arguments="{}"):
    call = {"function": {"arguments": arguments}}
    if name:
        call |= {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": arguments}}
    return delta(tool_calls=[call if index is None else {"index": index, **call}])


def chat_stream(*events):
    return [delta(role="assistant"), *events, finish(), usage(), DONE]


def without(chunks, kind):
    return [chunk for chunk in chunks if not chunk.startswith(f"event: {kind}\n".encode())]


def tool_block(name, *more):
    opening = {"type": "tool_use", "id": name, "name": name, "input": {}}
    return [opening, {"type": "input_json_delta", "partial_json": '{"x": 1}'}, *more]


MESSAGE = anthropic_events(text_block(["High", " tide"]))
TWO_TOOLS = anthropic_events(tool_block("a"), tool_block("b"), reason="tool_use")
RESPONSE = [chunk.data for chunk in STREAMS["openai-responses"].chunks]
SDKS = {"openai-chat": by_chat_sdk, "anthropic": by_anthropic_sdk, "openai-responses": by_responses_sdk}

#: The stream, and how the reason ends, or None for one that the SDK reads as it was meant.
STREAMS_BY_DIALECT = {
    "openai-chat": [
        (chat_stream(fragment(0, "a", ""), fragment(1, "b", ""), fragment(0), fragment(1)), None),
        (chat_stream(fragment(0, "ti", ""), fragment(0, None, "{}")), None),
        (chat_stream(fragment(0, "a"), fragment(0, "b")), "share an index, so an SDK merges them (event 3)"),
        (chat_stream(fragment(None, "a")), "has no index, so an SDK raises (event 2)"),
        (chat_stream(fragment(1, "a")), "raises or splits them (event 2)"),
        (chat_stream(fragment(0, "a", "{"), fragment(0, "a", "}")), "so an SDK doubles it (event 3)"),
        (chat_stream(content("High"), content(" tide", 1)), "splits the answer (event 3)"),
        ([*chat_stream(content("High")), content(" tide")], "where an SDK stops reading (event 6)"),
    ],
    "anthropic": [
        (TWO_TOOLS, None),
        (without(MESSAGE, "content_block_stop"), None),
        ([*named({"type": "ping"}), *MESSAGE[:3], sse({"type": "news"}, "news"), *MESSAGE[3:]], None),
        (MESSAGE[1:], "before any message_start (event 2)"),
        ([*MESSAGE[:4], *MESSAGE[:1], *TWO_TOOLS[2:]], "a second message_start comes (event 5)"),
        (without(MESSAGE, "content_block_start"), "a block that never started (event 3)"),
        ([each.replace(b'"index":1', b'"index":0') for each in TWO_TOOLS], "next in order (event 6)"),
        (anthropic_events(tool_block("a", {"type": "text_delta", "text": "Hi"})), "another type (event 5)"),
        ([each.replace(b',"usage":{"output_tokens":4}', b"") for each in MESSAGE], "has no usage (event 7)"),
    ],
    "openai-responses": [
        (RESPONSE, None),
        (without(RESPONSE, "response.output_text.done"), None),
        (RESPONSE[1:], "does not open with response.created (event 1)"),
        (without(RESPONSE, "response.output_item.added"), "item that was never added (event 2)"),
        (without(RESPONSE, "response.content_part.added"), "part that was never added (event 3)"),
        ([*RESPONSE[:2], *RESPONSE[1:]], "share an output_index (event 3)"),
    ],
}
EXAMPLES = [(name, *example) for name, examples in STREAMS_BY_DIALECT.items() for example in examples]


@pytest.mark.parametrize(
    ("name", "chunks", "rule"), EXAMPLES, ids=[f"{each[0]}: {each[2]}" for each in EXAMPLES]
)
def test_a_violation_is_where_the_sdk_goes_wrong(name, chunks, rule):
    result = judge(chunks, name)
    try:
        sdk_agrees = SDKS[name](chunks) == (result.text, calls_of(result))
    except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        sdk_agrees = False
    assert (sdk_agrees, "protocol_violation" in result.warnings) == (rule is None, rule is not None)
    assert rule is None or rule in result.reason


def test_a_resumed_response_begins_where_the_client_asked():
    result = judge(RESPONSE[3:], "openai-responses", body=b"")
    assert (result.text, result.warnings) == (TEXT, ())
