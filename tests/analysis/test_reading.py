"""Recognition, content codings and Unicode."""

import gzip
import zlib

import pytest

from tests.support.chat import DONE, HEALTHY, SSE, WORDS, content, finish, question, sse
from tests.support.dialects import CODINGS, HOST, STREAMS, TEXT, compress_pieces, dumps
from tests.support.judging import bytewise, cut_at, judge

BODY = b"".join(HEALTHY)


def coded(coding):
    return (*SSE, ("Content-Encoding", coding))


@pytest.mark.parametrize(
    "content_type", [None, "Text/Event-Stream;charset=UTF-8", "application/json", "text/plain"]
)
@pytest.mark.parametrize("name", ["openai-chat", "openai-responses", "ollama", "bedrock", "gemini-array"])
def test_the_bytes_outrank_the_content_type(name, content_type):
    result = judge(
        [STREAMS[name].body], name, headers=[("content-type", content_type)] if content_type else []
    )
    assert (result.outcome, result.streamed, result.text) == ("complete", True, TEXT)


@pytest.mark.parametrize(
    "name", ["openai-chat", "openai-responses", "anthropic", "gemini", "ollama", "cohere"]
)
@pytest.mark.parametrize("path", ["/gateway", "/v1/chat/completions"])
def test_a_dialect_is_known_by_its_payloads_on_any_path(name, path):
    result = judge([STREAMS[name].body], name, url=HOST + path)
    assert (result.dialect, result.outcome, result.text) == (name, "complete", TEXT)


@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("/messages/?session_id=1", {"jsonrpc": "2.0"}, b""),
        ("/messages/?session_id=1", {"jsonrpc": "2.0"}, b"Accepted"),
        ("/v1/threads/1/messages", {"content": "Hi"}, b'{"object":"thread.message"}'),
        ("/api/chat", question(), b'data: {"type":"text-delta","message":"Hi"}\n\n'),
        ("/v1beta/operations/1", {}, b'{"name":"1","done":true,"response":{"videos":[]}}'),
        ("/api/chat", question(), b'0:"Hi"\n'),
    ],
)
def test_an_apps_own_route_is_not_taken_for_a_providers(path, body, answer):
    result = judge([answer], url=HOST + path, body=body, headers=())
    assert (result.dialect, result.outcome, result.warnings) == ("generic", "complete", ())


@pytest.mark.parametrize("name", sorted(STREAMS.keys() - {"generic"}))
def test_a_providers_route_that_says_nothing_is_incomplete(name):
    assert judge([], name).outcome == "incomplete"


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_body_is_read_at_any_boundary(coding):
    packed = b"".join(compress_pieces(HEALTHY, coding))
    for chunks in (cut_at(packed, [3]), bytewise(packed)):
        result = judge(chunks, headers=coded(coding.upper()))
        assert (result.outcome, result.text, result.byte_count) == (
            "complete",
            "The sky is blue.",
            len(packed),
        )


@pytest.mark.parametrize(
    ("coding", "packed"),
    [
        *(
            (coding, b"".join(compress_pieces([each], coding)[0] for each in HEALTHY))
            for coding in ("gzip", "zstd")
        ),
        ("deflate", zlib.compress(BODY, wbits=-15)),
        ("x-gzip", gzip.compress(BODY, mtime=0) + b"\0\0"),
        ("deflate, gzip", gzip.compress(zlib.compress(BODY), mtime=0)),
        ("identity", BODY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_joined_frames_raw_deflate_and_stacked_codings_are_read(coding, packed):
    for chunks in ([packed], bytewise(packed)):
        assert judge(chunks, headers=coded(coding)).outcome == "complete"


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_body_that_stops_early_keeps_what_it_held(coding):
    result = judge(compress_pieces(HEALTHY, coding)[:3], headers=coded(coding))
    assert (result.outcome, result.text) == ("incomplete", "The sky is")


@pytest.mark.parametrize(
    ("coding", "reason"),
    [
        *((coding, f"The body is not valid {coding}.") for coding in CODINGS),
        ("compress", "The body has an unsupported Content-Encoding (compress)."),
    ],
)
def test_a_body_that_cannot_be_decoded_is_unknown(coding, reason):
    result = judge(HEALTHY, headers=coded(coding))
    assert (result.outcome, result.reason) == ("unknown", reason)


@pytest.mark.parametrize(
    ("content_type", "outcome"),
    [("application/json", "incomplete"), ("application/vnd.amazon.eventstream", "unknown")],
)
def test_the_start_of_an_outsized_binary_frame_is_read_alike_in_any_chunks(content_type, outcome):
    sizes = (700_000_000).to_bytes(4) + bytes(4)
    prelude = sizes + zlib.crc32(sizes).to_bytes(4)
    for chunks in ([prelude], bytewise(prelude)):
        assert judge(chunks, headers=[("Content-Type", content_type)]).outcome == outcome


def test_damage_keeps_the_chunks_before_it():
    result = judge([*compress_pieces(HEALTHY, "gzip")[:3], b"\xff" * 20], headers=coded("gzip"))
    assert (result.outcome, result.text) == ("unknown", "The sky is")


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_request_is_read(coding):
    (body,) = compress_pieces([dumps(question())], coding)
    result = judge(HEALTHY, body=body, request_headers=[("Content-Encoding", coding)])
    assert (result.request_model, result.prompt) == ("tai-4.1", "Why?")


def test_a_character_cut_anywhere_is_whole_again():
    text = "çığ 雪 🦉 \u2028\u2029\u0085\x0c end"
    body = content(text) + finish() + DONE
    assert {judge(cut_at(body, [offset])).text for offset in range(len(content(text)))} == {text}


def test_surrogates_are_rejoined_or_replaced():
    escapes = [rb"\ud83e", rb"\udd89", rb"\u0000", rb"\udc81", b"\xff"]
    events = [content("@").replace(b"@", escape) for escape in escapes]
    result = judge([*events, finish(), DONE], body=rb'{"model":"m\udc81","prompt":"a\udc81"}')
    assert (result.outcome, result.text) == ("complete", "🦉\0\ufffd\ufffd")
    assert (result.request_model, result.prompt) == ("m\ufffd", "a\ufffd")


def test_json_that_only_lenient_parsers_take_is_read():
    event = b'data: {"choices":[{"delta":{"content":"a\tb"},"logprobs":-Infinity}]}   \r\n\r\n'
    assert judge([b"\xef\xbb\xbf" + event, finish(), DONE]).text == "a\tb"


def test_the_request_id_comes_from_any_providers_header():
    for name in ("X-Request-Id", "request-id", "x-amzn-RequestId", "apim-request-id"):
        assert judge([*WORDS, sse({})], headers=(*SSE, (name, "req_1"))).request_id == "req_1"
