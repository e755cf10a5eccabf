"""One rule for names and one for URLs, wherever they stand."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import dialects
from tests.support.chat import URL, question, recording
from wiretape.core.compression import decode_body, encode_pieces
from wiretape.core.recording import Mark, Request
from wiretape.core.rules import Rules
from wiretape.privacy.redaction import Redactor, redact
from wiretape.privacy.scrubbing import scrub

SECRET = "Canary0123456789"
STARS = "*" * len(SECRET)
NAMES = """aws_secret_access_key API_KEY refresh_token password apiKey x-api-key Authorization clientSecret
    token key secret hf_token AWS_SESSION_TOKEN private_key connection_string
    vertex_credentials db.passwd api_key_2"""


def mcp(**fields):
    return {"tools": [{"type": "mcp", "server_label": "docs", **fields}]}


def said(**arguments):
    use = {"type": "tool_use", "id": "1", "name": "run", "input": arguments}
    return {"messages": [{"role": "assistant", "content": [use]}]}


def stored(body, *headers):
    return Redactor(Request("POST", URL, headers, body)).request.body


PLACES = [
    *({name: SECRET} for name in NAMES.split()),
    mcp(headers={"X-API-Key": SECRET, "Accept": "text/plain"}),
    mcp(headers={"X-Signature": SECRET}),
    mcp(headers={"X-Upstream": f"Bearer {SECRET}"}),
    mcp(headers=[{"name": "X-Acme-Token", "value": SECRET}, {"name": "Accept", "value": "text/plain"}]),
    mcp(headers=[["X-Acme-Token", SECRET], ["Accept", "text/plain"]]),
    mcp(server_url=f"https://mcp.invalid/sse?v=1&api_key={SECRET}&x=2"),
    mcp(server_url=f"wss://{SECRET}@mcp.invalid/sse"),
    mcp(server_url=f"https://mcp.invalid/?next=https%3A%2F%2Fb.invalid%2F%3Fv%3D1%26token%3D{SECRET}&x=2"),
    {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": SECRET}}}]},
    {"credentials": {"type": "basic", "anything": SECRET}},
    {"api_keys": [SECRET, SECRET]},
    {"messages": [{"content": [{"image_url": {"url": f"https://b.invalid/a.png?sv=1&sig={SECRET}"}}]}]},
    said(password=SECRET),
]


@pytest.mark.parametrize("place", PLACES, ids=lambda place: json.dumps(place)[-60:])
def test_a_credential_in_json_is_masked_and_nothing_else(place):
    text = json.dumps(place)
    as_go_and_php_write_it = text.replace("&", "\\u0026").replace("=", "\\u003d").replace("/", "\\/")
    for spelling in (text, as_go_and_php_write_it, json.dumps(place, indent=1), f"{text}\n{text}", text[:-1]):
        masked = stored(spelling.encode())
        assert masked.decode() == spelling.replace(SECRET, STARS)
        assert stored(masked) == masked


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 5, "prompt_cache_key": "abcdefghij", "stop_token": "<|end|>", "api_key": None},
        {"metadata": {"session_id": "nightly-run", "author": "Somebody Else"}, "key": 1},
        {"type": "response.output_text.delta", "logprobs": [{"token": "something", "logprob": -1}]},
        said(key="Enter", token="a word", code="print(1)", signature="def main()"),
        {"messages": [{"content": '{"password": "typed into a prompt"} at https://a.invalid/?key=value'}]},
        mcp(
            input_schema={
                "properties": {
                    "password": {"type": "string", "description": "The password", "format": "password"},
                    "headers": {"properties": {"key": {"enum": ["a", "b"], "default": "a"}}},
                    "api_key": "string",
                },
                "required": ["password", "api_key"],
            }
        ),
    ],
)
def test_what_only_looks_like_a_credential_stays(fields):
    call = recording(body=question(**fields))
    assert redact(call) == call


@pytest.mark.parametrize("coding", dialects.CODINGS)
def test_a_compressed_request_is_masked_beneath_its_coding(coding):
    body = json.dumps(question(f"I sent {SECRET[::-1]}", password=SECRET)).encode()
    (packed,) = encode_pieces(coding, [body], True)
    headers = [("Content-Encoding", coding), ("Content-Length", str(len(packed))), ("X-Key", SECRET[::-1])]
    safe = redact(recording([f"bad {SECRET}".encode()], body=packed, request_headers=headers))
    expected = question(f"I sent {STARS}", password=STARS)
    assert json.loads(decode_body(safe.request.headers, safe.request.body)) == expected
    assert safe.request.headers[1] == ("Content-Length", str(len(safe.request.body)))
    assert (safe.body, safe.marks) == (f"bad {STARS}".encode(), {Mark.REDACTED})


def test_a_compressed_request_without_credentials_keeps_its_bytes():
    packed = gzip.compress(json.dumps(question()).encode())
    assert stored(packed, ("Content-Encoding", "gzip")) == packed


def test_a_form_is_read_as_a_query_is_whatever_its_label():
    form = ("Content-Type", "application/x-www-form-urlencoded")
    assert stored(b"api%5Fkey=a%2Fb&model=m&max_tokens=5&pwd=x", form) == (
        b"api%5Fkey=*****&model=m&max_tokens=5&pwd=*"
    )
    assert stored(b'{"password":"abc"}', form) == b'{"password":"***"}'


def test_multipart_is_masked_part_by_part():
    parts = {
        "model": "whisper-1",
        "api_key": SECRET,
        "options": json.dumps({"password": SECRET[:5]}),
        "callback": f"https://a.invalid/?token={SECRET[:4]}",
        "file": "RIFF\r\n\r\napi_key=1",
    }
    body = "".join(
        f'--b\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
        for name, value in parts.items()
    )
    masked = stored(f"{body}--b--\r\n".encode(), ("Content-Type", 'multipart/form-data; boundary="b"'))
    for length in (len(SECRET), 5, 4):
        body = body.replace(SECRET[:length], "*" * length)
    assert masked.decode() == f"{body}--b--\r\n"


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("X-Original-URI", f"/v1/chat?key={SECRET}&alt=sse", "/v1/chat?key=REDACTED&alt=sse"),
        ("X-Target", f"https://me:{SECRET}@a.invalid/v1", "https://a.invalid/v1"),
        ("X-Target", f"https://me#1:{SECRET}@a.invalid/v1", "https://a.invalid/v1"),
        (
            "Link",
            f'<https://a.invalid/#token={SECRET}>; rel="a"',
            '<https://a.invalid/#token=REDACTED>; rel="a"',
        ),
        ("X-Gateway-Config", f'{{"api_key":"{SECRET}","n":1}}', f'{{"api_key":"{STARS}","n":1}}'),
        ("Sec-WebSocket-Protocol", f"realtime, openai-insecure-api-key.{SECRET}", "REDACTED"),
        ("Sec-WebSocket-Protocol", f"token, {SECRET}", "REDACTED"),
        ("X-Session-Token", SECRET, "REDACTED"),
    ],
)
def test_a_credential_inside_a_header_is_gone_with_its_echo(name, value, kept):
    safe = redact(recording([SECRET.encode()], request_headers=[(name, value)], headers=[(name, value)]))
    assert (safe.request.headers, safe.response.headers) == (((name, kept),),) * 2
    assert safe.body.decode() == STARS


@pytest.mark.parametrize(
    "name", ["session_id", "X-Claude-Code-Session-Id", "Mcp-Session-Id", "x-session-affinity"]
)
def test_a_session_id_is_kept_as_a_digest(name):
    first, again, other = (redact(recording(request_headers=[(name, each)])) for each in ("a", "a", "b"))
    assert first.request.headers == again.request.headers == ((name, "sha256:ca978112ca1bbdca"),)
    assert other.request.headers != first.request.headers
    assert redact(first) == first


def test_each_message_of_a_socket_is_masked_with_the_echoes_of_those_before():
    redactor = Redactor(Request("GET", URL))
    assert redactor.message(b'{"token":"%b"}' % SECRET.encode()) == b'{"token":"%b"}' % STARS.encode()
    assert redactor.message(SECRET.encode()) == STARS.encode()


def test_scrubbing_keeps_only_the_headers_known_to_be_harmless():
    private = [("x-codex-turn-metadata", '{"cwd":"/home/me"}'), ("openai-organization", "acme")]
    harmless = (("Content-Type", "text/event-stream"), ("retry-after", "1"), ("Authorization", "REDACTED"))
    safe = scrub(recording(request_headers=[*private, *harmless], headers=[*harmless, *private]), Rules())
    assert safe.request.headers == safe.response.headers == harmless


TEXTS = st.sampled_from(["key", "password", "headers", "value", 'a"\\', "é", "https://u:p@a/?key=\\&b", ""])


@given(st.recursive(TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=10))
def test_masking_keeps_the_length_and_valid_json(value):
    body = json.dumps(value).encode()
    masked = stored(body)
    json.loads(masked)
    assert len(masked) == len(body)
