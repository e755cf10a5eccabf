"""Answers that break their request: invalid JSON, unknown tools, and values that miss a schema."""

import json
import socket

import pytest

from tests.support.chat import DONE, content, delta, finish, question, recording, usage
from tests.support.dialects import HOST, anthropic_events, dumps, gemini_payload, text_block
from tests.support.judging import judge
from wiretape.analysis.analyze import analyze
from wiretape.analysis.promises import SchemaChecker
from wiretape.core.rules import Rules
from wiretape.privacy.scrubbing import scrub

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FORECAST = {"name": "forecast", "parameters": CITY}
TOOLS = [{"type": "function", "function": FORECAST}]
JSON_MODE = {"response_format": {"type": "json_object"}}
GEMINI_CITY = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]}


def saying(text, /, reason="stop", **fields):
    return recording([content(text), finish(reason), usage(), DONE], body=question(**fields))


def verdict(call):
    result = analyze(call, Rules())
    return result.outcome, *result.warnings


def calling(name, arguments='{"city":"Oslo"}', then=(), reason="tool_calls", **fields):
    call = {"index": 0, "id": "call_1", "function": {"name": name, "arguments": arguments}}
    return recording(
        [delta(tool_calls=[call]), *then, finish(reason), usage(), DONE], body=question(**fields)
    )


def responding(*output, **fields):
    response = {"object": "response", "status": "completed", "output": output}
    response["usage"] = {"input_tokens": 9, "output_tokens": 4}
    asked = {"model": "m", "input": "Why?", **fields}
    return recording([dumps(response)], url=HOST + "/v1/responses", body=asked, headers=())


def message(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


@pytest.mark.parametrize(
    "demand",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": CITY}}},
        {"response_format": {"type": "json_object", "schema": CITY}},
        {"response_format": {"type": "text", "mime_type": "application/json", "schema": CITY}},
        {"text": {"format": {"type": "json_schema", "name": "n", "schema": CITY}}},
        {"output_config": {"format": {"type": "json_schema", "schema": CITY}}},
        {"generationConfig": {"responseMimeType": "application/json", "responseSchema": GEMINI_CITY}},
        {"format": CITY},
        {
            "outputConfig": {
                "textFormat": {
                    "type": "json_schema",
                    "structure": {"jsonSchema": {"schema": json.dumps(CITY)}},
                }
            }
        },
    ],
)
def test_each_apis_way_to_demand_json_is_held_against_the_text(demand):
    assert verdict(saying('{"city": "Oslo"}', **demand)) == ("complete",)
    assert verdict(saying('{"city": 3}', **demand)) == ("complete", "schema_mismatch")
    assert verdict(saying('{"city": "Os', **demand)) == ("defective", "invalid_json")


@pytest.mark.parametrize("text", ["It is Oslo.", '```json\n{"city": "Oslo"}\n```', "{}{}", '{"a": "b\nc"}'])
def test_text_that_an_apps_parser_refuses_is_invalid_json_only_if_json_was_demanded(text):
    assert (
        verdict(saying(text, **JSON_MODE))
        == verdict(saying(text, format="json"))
        == ("defective", "invalid_json")
    )
    assert verdict(saying(text, response_format={"type": "text"})) == ("complete",)


def test_what_need_not_be_json_by_itself_is_healthy():
    assert verdict(saying('{"city": "Os', "length", **JSON_MODE)) == ("token_limit",)
    assert verdict(calling("forecast", then=[content("One moment.")], tools=TOOLS, **JSON_MODE)) == (
        "complete",
    )
    prefilled = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "{"}]
    assert verdict(saying('"city": "Oslo"}', messages=prefilled, **JSON_MODE)) == ("complete",)
    demand = {"text": {"format": {"type": "json_schema", "schema": CITY}}}
    assert verdict(responding(message('{"city": "Rome"}'), message('{"city": "Oslo"}'), **demand)) == (
        "complete",
    )
    asked = question(model="m", output_config=demand["text"])
    paused = judge(anthropic_events(text_block(["Searching."]), reason="pause_turn"), "anthropic", body=asked)
    assert paused.warnings == ()


@pytest.mark.parametrize(
    ("text", "outcome"), [("[1, 2]", "complete"), ('{"a": 1}', "complete"), ('{"a', "defective")]
)
def test_scrubbing_keeps_the_verdict_on_json(text, outcome):
    call = saying(text, **JSON_MODE)
    assert verdict(call)[0] == verdict(scrub(call, Rules()))[0] == outcome


def test_a_tool_that_was_never_offered_is_a_warning():
    assert verdict(calling("forecast", tools=TOOLS)) == ("complete",)
    assert verdict(calling("moon", tools=TOOLS)) == verdict(calling("moon")) == ("complete", "unknown_tool")


def test_a_tool_from_elsewhere_than_the_list_of_tools_is_not_unknown():
    call = {"type": "function_call", "call_id": "c", "name": "forecast", "arguments": '{"city":"Oslo"}'}
    found = {"type": "tool_search_output", "tools": [{"type": "function", **FORECAST}]}
    calls = [
        calling("forecast", functions=[FORECAST]),
        calling("forecast", messages=[{"role": "system", "tools": TOOLS}]),
        calling("browse", then=[content("I looked it up.")], reason="stop", tools=TOOLS),
        responding(call, input=[found]),
        responding(found, call),
        responding(call, tools=[{"type": "namespace", "name": "sky", "tools": [FORECAST]}]),
        responding(call, tools=[{"type": "x_search"}]),
        responding(call, previous_response_id="resp_0"),
        responding(call, prompt={"id": "pmpt_1"}),
    ]
    assert [verdict(each) for each in calls] == [("complete",)] * len(calls)


def test_arguments_are_held_against_the_tools_schema_without_being_quoted():
    result = analyze(calling("forecast", '{"city": ["private"]}', tools=TOOLS), Rules())
    assert result.warnings == ("schema_mismatch",)
    assert result.reason.endswith(
        'the arguments for forecast miss its schema: "type" fails at $.city (event 1).'
    )
    asked = {"tools": [{"functionDeclarations": [{"name": "forecast", "parameters": GEMINI_CITY}]}]}
    payload = gemini_payload({"functionCall": {"name": "forecast", "args": {}}}, reason="STOP")
    assert "schema_mismatch" in judge([b"data: " + dumps(payload) + b"\n\n"], "gemini", body=asked).warnings


def mismatch(value, schema):
    return SchemaChecker().mismatch(value, json.dumps(value), schema)


@pytest.mark.parametrize(
    ("schema", "fits", "misses"),
    [
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": CITY}}, {"city": "x"}, {}),
        ({"type": "array", "items": {"$ref": "#"}}, [[[[[[]]]]]], [[1]]),
        ({"type": "STRING", "nullable": True}, None, 1),
        ({"oneOf": [{"type": "string", "pattern": "a"}, {"type": "string", "pattern": "b"}]}, "a", 1),
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"minimum": 2, "exclusiveMinimum": True}, 3, 1),
        ({**CITY, "additionalProperties": False}, {"city": "x"}, {"city": "x", "more": 1}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False, "type": "object"}, {"x1": 1}, []),
        ({"type": ["integer", "null"], "enum": [1, None], "required": True}, 1.0, 2),
    ],
)
def test_schemas_as_apps_write_them(schema, fits, misses):
    assert mismatch(fits, schema) is None
    assert mismatch(misses, schema)


def test_a_schema_cannot_fetch_run_a_pattern_or_take_for_ever():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert mismatch(1, {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"}) is None
        with pytest.raises(BlockingIOError):
            server.accept()
    slow = {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": "^(a+)+$"}
    assert mismatch(["a" * 60 + "!"], {"items": slow}) is None
    doubling = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    assert mismatch([0] * 1000, {"items": {"$ref": "#/$defs/0"}, "$defs": doubling}) is None
