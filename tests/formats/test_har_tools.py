"""HAR files as Polly.js and mitmproxy write them."""

import base64
import json
from pathlib import Path

import pytest
from mitmproxy.addons.savehar import SaveHar
from mitmproxy.test import tflow, tutils

from tests.support import corpus
from tests.support.calls import judge
from tests.support.dialects import STREAMS, TEXT, aws_frames, compress_pieces
from tests.support.foreign_files import entry, har
from wiretape.formats.detection import read_calls

PIECES = compress_pieces([chunk.data for chunk in STREAMS["openai-chat"].chunks], "gzip")
HEX = json.dumps([piece.hex() for piece in PIECES])
POLLY = corpus.FOLDER.with_name("cases") / "polly.har"


def read(text):
    Path("calls.har").write_text(text, encoding="utf-8")
    (call,) = read_calls(Path("calls.har"))
    return judge(call)


@pytest.mark.parametrize(
    "content",
    [
        {"encoding": "base64", "text": json.dumps([base64.b64encode(piece).decode() for piece in PIECES])},
        {"_isBinary": True, "text": HEX},
        {"_isBinary": True, "text": b"".join(PIECES).hex()},
        {"text": HEX},
    ],
    ids=["base64", "hex", "one piece of hex", "unmarked hex"],
)
def test_pollys_chunks_are_joined(content):
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip", "age": 0, "vary": ["a", "b"]}
    result = read(har(entry(headers=headers, content=content)))
    assert (result.outcome, result.streamed, result.text) == ("complete", True, TEXT)


@pytest.mark.skipif(not POLLY.exists(), reason="the shared cases are absent")
def test_the_shared_polly_file_is_read():
    results = [(each.outcome, each.text) for each in map(judge, read_calls(POLLY))]
    assert results == [("complete", "High tide is at six."), ("complete", "Low tide is at noon.")]


def by_mitmproxy(sample, body):
    flow = tflow.tflow(
        resp=tutils.tresp(headers=[(n.encode(), v.encode()) for n, v in sample.response.headers])
    )
    flow.request.method, flow.request.url, flow.request.content = (
        "POST",
        sample.request.url,
        sample.request.body,
    )
    flow.response.raw_content = body
    return SaveHar().make_har([flow])


def test_a_body_that_mitmproxy_streamed_and_did_not_keep_blames_nobody():
    assert read(json.dumps(by_mitmproxy(STREAMS["openai-chat"], None))).outcome == "unknown"


def test_a_binary_stream_that_mitmproxy_took_for_text_is_restored():
    text = "Şu çok güzel. " + "A long line. " * 40
    events = ("contentBlockDelta", {"delta": {"text": text}}), ("messageStop", {"stopReason": "end_turn"})
    document = by_mitmproxy(STREAMS["bedrock"], b"".join(aws_frames(*events)))
    assert "encoding" not in document["log"]["entries"][0]["response"]["content"]
    result = read(json.dumps(document))
    assert (result.outcome, result.text) == ("complete", text)
