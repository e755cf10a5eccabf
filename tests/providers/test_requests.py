import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chat import question
from tests.support.dialects import HOST, dumps
from wiretape.analysis.user_text import latest_message
from wiretape.core.recording import Request
from wiretape.providers.prompts import read_prompt
from wiretape.providers.requests import is_llm_call, requested_model, split_request


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse", "gemini-2.5-pro"),
        ("/openai/deployments/prod/chat/completions", "prod"),
        ("/model/arn%3Aaws%3Abedrock%3A%3A1%3Aprofile%2Fa/converse", "arn:aws:bedrock::1:profile/a"),
        ("/v1/chat/completions", None),
    ],
)
def test_the_model_comes_from_the_body_or_else_the_path(path, model):
    request = Request("POST", HOST + path)
    assert (requested_model(request, {}), requested_model(request, {"model": "m"})) == (model, "m")


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/compatible-mode/v1/chat/completions/", {}, True),
        ("POST", "/v1/messages?beta=true", {}, True),
        ("POST", "/backend-api/codex/responses", {"model": "m"}, True),
        ("GET", "/v1/models", {}, True),
        ("POST", "/channels/1/messages", {"content": "Hi"}, False),
        ("POST", "/channels/1/messages/", {"content": "Hi"}, False),
        ("GET", "/v1/messages", {}, False),
        ("POST", "/v1/messages", {"to": "+15550100", "text": "Hi", "device": {"model": "A1"}}, False),
        ("POST", "/v1/messages", {"messages": [{"to": "+15550100", "body": "Hi"}] * 2000}, False),
        ("POST", "/v1/messages", {"messages": [{"role": "user", "content": "Hi"}] * 2000}, True),
        ("POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}, True),
        ("POST", "/v1beta/models/m:generateContent", {"anything": 1}, True),
        ("POST", "/login", {"model": "m"}, False),
    ],
)
def test_llm_calls_are_told_from_other_traffic(method, path, body, expected):
    assert is_llm_call(Request(method, HOST + path, (), dumps(body))) is expected


def test_the_prompt_is_the_last_message_that_has_text():
    result = {"type": "tool_result", "content": [{"type": "text", "text": "18 °C"}]}
    image = {"type": "image", "source": {"data": "AA=="}}
    assert (
        latest_message(
            read_prompt({"messages": [{"content": "Hi"}, {"content": [result]}, {"content": [image]}]}).parts
        )
        == "18 °C"
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_a_resent_history_repeats_whole_parts(indent):
    history = [{"role": "user", "content": f"message {number}"} for number in range(5)]
    earlier, later = (
        split_request(dumps(question(messages=history[:count]), indent=indent)) for count in (4, 5)
    )
    assert [b"message 4" in part for part in later if part not in earlier] == [True]


json_values = st.recursive(
    st.sampled_from([1, "a", "a" * 300]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["messages", "input", "a"]), inner)
    ),
    max_leaves=8,
)


@given(json_values.map(lambda value: json.dumps(value).encode()) | st.binary())
def test_the_parts_of_any_body_join_to_it(body):
    assert b"".join(split_request(body)) == body


@pytest.mark.parametrize(
    "body",
    [
        b'{"messages":[1],"input":[2],"messages":[3]}',
        b'{"input":[' + b"1," * 20_000 + b"1]}",
        b'{"input":' + b"[" * 5000,
    ],
    ids=["repeated key", "many parts", "deep"],
)
def test_an_awkward_body_is_split_less(body):
    parts = split_request(body)
    assert (b"".join(parts), len(parts) < 10) == (body, True)
