"""Ways to judge, rechunk and spoil a recorded call."""

import base64
from itertools import batched

from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import dialects
from tests.support.chat import recording
from wiretape.analysis.analyze import analyze
from wiretape.analysis.reader import BodyReader
from wiretape.core.compression import Decoder
from wiretape.core.recording import Chunk
from wiretape.core.rules import Rules


def judge(call, rules=None):
    return analyze(call, rules or Rules())


def rechunked(call, size, length=None):
    pieces = batched(call.body[:length], size)
    return replace(call, chunks=tuple(Chunk(1000 * n, bytes(piece)) for n, piece in enumerate(pieces)))


def shape(call):
    """Each chunk's time, and how many bytes it decodes to."""
    decoder = Decoder(call.response.headers)
    return [(chunk.at_us, sum(map(len, decoder.feed(chunk.data)))) for chunk in call.chunks]


def plain(call):
    return b"".join(Decoder(call.response.headers).feed(call.body))


def events(call):
    return BodyReader(call.request, call.response).feed(call.body)


def invoked_on_bedrock(call):
    """An Anthropic stream as Bedrock's InvokeModel wraps it."""
    wrapped = [
        ("chunk", {"bytes": base64.b64encode(event.data).decode(), "p": "abc"}) for event in events(call)
    ]
    return recording(
        dialects.aws_frames(*wrapped),
        url=dialects.HOST + "/model/anthropic.claude/invoke-with-response-stream",
        headers=[("Content-Type", "application/vnd.amazon.eventstream")],
    )


_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=12)
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3), max_leaves=4)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def spoiled(document, data):
    """The document with one value, which Hypothesis chooses, replaced or added to."""
    every = list(_places(document))
    holder, key = every[data.draw(st.integers(0, len(every) - 1))]
    value = data.draw(_VALUES)
    extend = isinstance(holder[key], str) and isinstance(value, str) and data.draw(st.booleans())
    holder[key] = holder[key] + value if extend else value
    return document
