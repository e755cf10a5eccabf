import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from tests.support.corpus import CASES
from tests.support.dialects import CODINGS, STREAMS, WHOLE, compressed
from tests.support.judging import cut_at, telling_lengths
from tests.support.rarer_dialects import RARER_STREAMS, RARER_WHOLE
from wiretape.analysis.analyze import analyze
from wiretape.analysis.reader import BodyReader
from wiretape.core.recording import Chunk, End, Ending
from wiretape.core.rules import Rules

PLAIN = [*STREAMS.values(), *WHOLE.values(), *RARER_STREAMS.values(), *RARER_WHOLE.values()]
# Named by number, which keeps Hypothesis from printing whole recordings.
PACKED = [compressed(call, coding) for call in STREAMS.values() for coding in CODINGS]
plain_samples = st.integers(0, len(PLAIN) - 1).map(PLAIN.__getitem__)
packed_samples = st.integers(0, len(PACKED) - 1).map(PACKED.__getitem__)
offsets = st.lists(st.integers(0, 3000) | st.integers(0, 20), max_size=30)
SYNTAX = [
    b"\n",
    b"\r",
    b"\n\n",
    b"data: ",
    b"event: error",
    b"[DONE]",
    b"{",
    b"}",
    b"[",
    b"]",
    b'"',
    b"\\",
    b"\xef\xbb\xbf",
]
noise = st.lists(st.sampled_from(SYNTAX) | st.binary(max_size=3), max_size=6).map(b"".join)
WRONG_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**40,
    float("nan"),
    "",
    "x",
    "\udc81",
    [],
    [None],
    [[]],
    ["x"],
    {},
    {"x": {}},
]


def read(call, pieces, **changes):
    """Everything that does not depend on where the chunks were cut."""
    result = analyze(replace(call, chunks=tuple(Chunk(0, piece) for piece in pieces), **changes), Rules())
    # Encoding refuses a lone surrogate, as SQLite would.
    msgspec.json.encode(result)
    return {name: value for name, value in asdict(result).items() if name != "chunk_count"}


@given(plain_samples | packed_samples, offsets)
def test_any_chunking_gives_the_same_result(call, cuts):
    assert read(call, cut_at(call.body, cuts)) == read(call, [call.body])


@given(plain_samples, st.integers(0, 3000) | st.just(0), st.integers(0, 3000), noise, offsets)
def test_a_damaged_body_gets_one_verdict_for_any_chunking(call, start, length, junk, cuts):
    start %= len(call.body)
    body = call.body[:start] + junk + call.body[start + length :]
    assert read(call, cut_at(body, cuts)) == read(call, cut_at(body, []))


@given(packed_samples, st.integers(0, 3000), st.binary(min_size=1, max_size=8), offsets)
def test_damaged_compression_gets_a_verdict(call, start, junk, cuts):
    start %= len(call.body)
    assert read(call, cut_at(call.body[:start] + junk + call.body[start + 1 :], cuts))["reason"].endswith(".")


@pytest.mark.parametrize("name", CASES)
def test_a_real_response_reads_the_same_in_small_chunks(name):
    call = CASES[name].recording
    assert read(call, cut_at(call.body, range(0, len(call.body), 7))) == read(call, [call.body])


def marker_end(name):
    """The offset at which a sample's terminal marker is whole, found without the analyzer."""
    chunks = [chunk.data for chunk in STREAMS[name].chunks]
    if name == "bedrock":
        return len(b"".join(chunks[:-1]))
    return len(b"".join(chunks[:-1] if name == "cohere" else chunks).rstrip())


@pytest.mark.parametrize("name", sorted(STREAMS.keys() - {"generic"}))
def test_no_stream_cut_before_its_terminal_marker_is_complete(name):
    call, end = STREAMS[name], marker_end(name)
    lengths = [length for length in (*telling_lengths(call, 7), end - 1) if length < end]
    outcomes = {read(call, [call.body[:length]])["outcome"] for length in lengths}
    assert outcomes == {"incomplete"}
    assert read(call, [call.body[:end]], end=End(Ending.UPSTREAM_CUT, 1))["outcome"] == "complete"


@pytest.mark.parametrize("name", sorted(WHOLE.keys() - {"generic"}))
def test_no_whole_answer_cut_short_is_complete(name):
    call = WHOLE[name]
    assert {read(call, [call.body[:length]])["outcome"] for length in range(1, len(call.body), 5)} == {
        "incomplete"
    }


def mutations(value, tried=None, place=()):
    """The value with one part, at any depth and not yet `tried`, replaced by each wrong value."""
    tried = set() if tried is None else tried
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        inner = (*place, key)
        own = [] if inner in tried else WRONG_VALUES
        tried.add(inner)
        for wrong in [*own, *mutations(value[key], tried, inner)]:
            copy = value.copy()
            copy[key] = wrong
            yield copy


@pytest.mark.parametrize("number", range(len(PLAIN)))
def test_no_value_of_the_wrong_type_raises(number):
    call = PLAIN[number]
    reader = BodyReader(call.request, call.response)
    events = reader.feed(call.body) + reader.close()
    framed = [reader.framer.frame(event.name, event.data) for event in events]
    tried = set()
    for position, event in enumerate(events):
        value = json.loads(event.data) if event.data != b"[DONE]" else None
        kind = event.name or (value.get("type") if isinstance(value, dict) else None)
        for payload in mutations(value, tried, (kind,)):
            wrong = reader.framer.frame(event.name, json.dumps(payload).encode())
            assert read(call, [*framed[:position], wrong, *framed[position + 1 :]])["reason"].endswith(".")


def test_no_request_of_the_wrong_shape_raises():
    call = STREAMS["openai-chat"]
    fields = {**json.loads(call.request.body), "stream_options": {"include_usage": True}}
    for body in [*WRONG_VALUES, *mutations(fields)]:
        request = replace(call.request, body=json.dumps(body).encode())
        assert read(call, [call.body], request=request)["outcome"] == "complete"


def test_an_http_error_in_damaged_frames_reads_the_same_for_any_chunking():
    call = STREAMS["bedrock"]
    call = replace(call, response=replace(call.response, status=500))
    body = call.body.replace(b"assistant", b"ASSISTANT")
    assert read(call, cut_at(body, range(0, len(body), 7))) == read(call, [body])
