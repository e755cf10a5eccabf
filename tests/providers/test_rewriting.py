import gzip
import json

import pytest

from wiretape.core.recording import Request
from wiretape.providers.rewriting import ReplayedHistory, with_model


def post(path, **fields):
    return Request("POST", f"https://llm.invalid{path}", (), json.dumps(fields).encode())


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (
            "/v1beta/models/old:streamGenerateContent?alt=sse",
            "/v1beta/models/new%3A1:streamGenerateContent?alt=sse",
        ),
        ("/model/old%3A0/converse-stream", "/model/new%3A1/converse-stream"),
        ("/openai/deployments/old/chat/completions", "/openai/deployments/new%3A1/chat/completions"),
    ],
)
def test_a_model_is_replaced_in_a_path(path, expected):
    assert with_model(post(path, messages=[]), "new:1") == post(expected, messages=[])


def test_a_model_is_replaced_in_a_compressed_body():
    fields = {"model": "old", "input": "é \ud83d"}
    headers = ("Content-Encoding", "gzip"), ("Content-Length", "1")
    request = Request(
        "POST", "https://llm.invalid/v1/responses", headers, gzip.compress(json.dumps(fields).encode())
    )
    rewritten = with_model(request, "new")
    assert json.loads(rewritten.body) == fields | {"model": "new"}
    assert rewritten.headers == (("Content-Length", str(len(rewritten.body))),)


def test_replayed_items_lose_their_ids_and_references_to_them_are_filled_in():
    message = {"type": "message", "role": "assistant", "content": []}
    sealed = {"type": "reasoning", "encrypted_content": "abc"}
    output = [{"id": "rs_1", "type": "reasoning"}, {"id": "rs_2", **sealed}, {"id": "msg_1", **message}]
    history = ReplayedHistory()
    history.add(post("/v1/responses", input="One?"), {"id": "resp_1", "output": output})
    references = [{"type": "item_reference", "id": name} for name in ("rs_1", "rs_2", "msg_1", "msg_live")]
    sent = history.spelled_out(post("/v1/responses", input=references))
    assert json.loads(sent.body)["input"] == [sealed, message, references[-1]]
    live = post("/v1/responses", input="Two?", previous_response_id="resp_live")
    assert history.spelled_out(live) is live


def test_an_interaction_is_sent_as_its_steps():
    call = {"type": "function_call", "id": "c1", "name": "weather", "arguments": {}}
    result = {"type": "function_result", "call_id": "c1", "result": "Rain"}
    history = ReplayedHistory()
    history.add(post("/v1beta/interactions", input="Weather?"), {"id": "i1", "steps": [call]})
    sent = history.spelled_out(post("/v1beta/interactions", input=[result], previous_interaction_id="i1"))
    asked = {"type": "user_input", "content": [{"type": "text", "text": "Weather?"}]}
    assert json.loads(sent.body) == {"input": [asked, call, result]}
