import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import chat, corpus, dialects
from wiretape.analysis.user_text import question, split_turn
from wiretape.core.parts import PartKind
from wiretape.providers.prompts import read_prompt

PNG = "iVBORw0KGgo="
ARGUMENTS = {"city": "Oslo"}
CHAT_CALL = {"id": "c1", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
DATA_URL = f"data:image/png;base64,{PNG}"
HISTORIES = {
    "chat": {
        "tools": [{"type": "function", "function": {"name": "weather"}}],
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Rain?"},
                    {"type": "image_url", "image_url": {"url": DATA_URL}},
                ],
            },
            {
                "role": "assistant",
                "content": "Looking.",
                "reasoning_content": "Hm.",
                "tool_calls": [CHAT_CALL],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "wet"},
        ],
    },
    "anthropic": {
        "tools": [{"name": "weather"}],
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Rain?"},
                    {"type": "image", "source": {"media_type": "image/png", "data": PNG}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "wet"}]}
                ],
            },
        ],
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {
                "type": "additional_tools",
                "role": "developer",
                "tools": [{"type": "function", "name": "weather"}],
            },
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Rain?"},
                    {"type": "input_image", "image_url": DATA_URL},
                ],
            },
            {
                "type": "reasoning",
                "summary": [{"type": "summary_text", "text": "Hm."}],
                "encrypted_content": "x",
            },
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Looking."}],
            },
            {"type": "function_call", "id": "fc_9", "call_id": "c1", **CHAT_CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "wet"},
        ],
    },
    "gemini": {
        "tools": [{"functionDeclarations": [{"name": "weather"}]}],
        "systemInstruction": {"role": "user", "parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "Rain?"}, {"inlineData": {"mimeType": "image/png", "data": PNG}}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Hm.", "thought": True},
                    {"text": "Looking."},
                    {"functionCall": {"id": "c1", "name": "weather", "args": ARGUMENTS}},
                ],
            },
            {
                "role": "user",
                "parts": [
                    {"functionResponse": {"id": "c1", "name": "weather", "response": {"output": "wet"}}}
                ],
            },
        ],
    },
    "bedrock": {
        "toolConfig": {"tools": [{"toolSpec": {"name": "weather"}}]},
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        "messages": [
            {
                "role": "user",
                "content": [{"text": "Rain?"}, {"image": {"format": "png", "source": {"bytes": PNG}}}],
            },
            {
                "role": "assistant",
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
                    {"text": "Looking."},
                    {"toolUse": {"toolUseId": "c1", "name": "weather", "input": ARGUMENTS}},
                ],
            },
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "wet"}]}}]},
        ],
    },
    "ollama": {
        "tools": [{"type": "function", "function": {"name": "weather"}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Rain?", "images": [PNG]},
            {"role": "assistant", "content": "Looking.", "thinking": "Hm.", "tool_calls": [CHAT_CALL]},
            {"role": "tool", "tool_call_id": "c1", "tool_name": "weather", "content": "wet"},
        ],
    },
}


@pytest.mark.parametrize("dialect", HISTORIES)
def test_one_history_reads_the_same_in_every_dialect(dialect):
    prompt = read_prompt({"model": "m", **HISTORIES[dialect]})
    assert [(part.kind, part.role, part.text or part.data) for part in prompt.parts] == [
        ("instructions", "system", "Be brief."),
        ("user_text", "user", "Rain?"),
        ("media", "user", PNG),
        ("reasoning", "assistant", "Hm."),
        ("assistant_text", "assistant", "Looking."),
        ("tool_call", "assistant", '{"city":"Oslo"}'),
        ("tool_result", "tool", "wet"),
    ]
    assert [(part.name, part.call_id) for part in prompt.parts[-2:]] == [("weather", "c1")] * 2
    assert list(prompt.tools) == ["weather"]
    assert prompt.settings["model"] == "m"


def test_responses_items_of_every_kind_are_read():
    items = [
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "*** Begin"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "done"},
        {"type": "shell_call", "call_id": "b", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "x"}]},
        {"type": "computer_call", "call_id": "c", "action": {"type": "screenshot"}},
        {
            "type": "computer_call_output",
            "call_id": "c",
            "output": {"type": "computer_screenshot", "image_url": DATA_URL},
        },
        {"type": "mcp_call", "id": "d", "name": "find", "arguments": "{}", "error": "down"},
        {"type": "item_reference", "id": "msg_1"},
        {"type": "novelty", "id": "e", "size": 3},
    ]
    prompt = read_prompt({"input": items, "previous_response_id": "resp_1"})
    assert prompt.previous_response_id == "resp_1"
    assert [(part.kind, part.name, part.text, part.failed) for part in prompt.parts] == [
        ("tool_call", "patch", "*** Begin", False),
        ("tool_result", "patch", "done", False),
        ("tool_call", "shell", '{"commands":["ls"]}', False),
        ("tool_result", "shell", '{"stdout":"x"}', False),
        ("tool_call", "computer", '{"type":"screenshot"}', False),
        ("tool_result", "computer", "", False),
        ("media", "image/png", "", False),
        ("tool_call", "find", "{}", False),
        ("tool_result", "find", "down", True),
        ("other", "item_reference", "msg_1", False),
        ("other", "novelty", '{"size":3}', False),
    ]
    assert prompt.parts[2].place == "input[2]"


def test_every_choice_and_refusal_of_an_answer_is_read():
    chunks = [
        chat.delta(1, refusal="I can"),
        chat.delta(1, refusal="not."),
        chat.delta(tool_calls=[CHAT_CALL]),
    ]
    reply = chat.exchange_of(chat.recording(chunks)).reply
    assert reply.response_id == "chatcmpl-1"
    assert [[(part.kind, part.text, part.call_id) for part in choice] for choice in reply.choices] == [
        [("tool_call", '{"city":"Oslo"}', "c1")],
        [("refusal", "I cannot.", None)],
    ]


def test_a_built_in_tool_in_an_answer_is_read_once():
    item = {"type": "shell_call", "call_id": "b", "action": {"commands": ["ls"]}}
    events = dialects.named(
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "resp_1", "output": [item]}},
    )
    reply = chat.exchange_of(chat.recording(events, url=dialects.HOST + "/v1/responses")).reply
    assert [(part.name, part.call_id) for part in reply.parts] == [("shell", "b")]
    assert reply.response_id == "resp_1"


@pytest.mark.parametrize("name", corpus.CASES)
def test_real_calls_hold_nothing_of_unknown_shape(name):
    case = corpus.CASES[name]
    exchange = chat.exchange_of(case.recording)
    assert [part for part in exchange.parts if part.kind is PartKind.OTHER] == []
    texts = [part.text for part in exchange.reply.parts if part.kind is PartKind.ASSISTANT_TEXT]
    assert "".join(texts) == (case.expect.get("text") or "")


WORDS = st.sampled_from(
    [
        "type",
        "role",
        "content",
        "parts",
        "text",
        "tool_calls",
        "function",
        "output",
        "image",
        "source",
        "data",
        "id",
        "name",
        "tool",
        "assistant",
        "user",
        "tool_use",
        "tool_result",
        "functionCall",
        "toolResult",
        "refusal",
        "reasoning",
        "tools",
        "input",
        "messages",
        "system",
    ]
)
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=12,
)


@given(st.dictionaries(WORDS, VALUES))
def test_any_json_is_read_as_text(fields):
    before = json.dumps(fields)
    assert all(type(part.text) is str for part in read_prompt(fields).parts)
    assert json.dumps(fields) == before


@pytest.mark.parametrize(
    ("texts", "asked"),
    [
        (["<system-reminder>\nBe nice.\n</system-reminder>", "Fix it"], ["Fix it"]),
        (["Fix it\n<acme>\nat /home/a\n</acme>"], ["Fix it"]),
        (
            ["<task>Read /tmp/a</task>", "<environment_details>x</environment_details>"],
            ["<task>Read /tmp/a</task>"],
        ),
        (["<poem>Roses</poem>\nRate it"], ["<poem>Roses</poem>", "Rate it"]),
        (["Today is 2026-01-02. Fix it"], ["Fix it"]),
        (["Fix /tmp/a", "cwd: /home/a\ndate: 2026-01-02\nplatform: linux"], ["Fix /tmp/a"]),
        (["Rules for /home/a", "Read /tmp/a on 2026-01-02"], ["Rules for ", "Read /tmp/a on 2026-01-02"]),
        (["Date: 2026-01-02\nBook a table"], ["Date: 2026-01-02\nBook a table"]),
    ],
)
def test_context_is_told_from_what_was_asked(texts, asked):
    assert split_turn(texts).asked == asked


def test_the_question_is_found_behind_what_follows_it():
    messages = [
        {"role": "user", "content": "<system-reminder>x</system-reminder>\nFix it"},
        {"role": "system", "content": "The date."},
        {"role": "user", "content": "<system-reminder>y</system-reminder>"},
    ]
    assert question(read_prompt({"messages": messages}).parts) == "Fix it"
