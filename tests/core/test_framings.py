import json
import re
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.judging import bytewise, cut_at
from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.framing.base import BOM
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sse import ServerSentEvents

offsets = st.lists(st.integers(0, 200), max_size=20)
texts = st.text('ab"\\[]{},:\n\r é🦉\u2028', max_size=8)
values = st.recursive(texts | st.integers(), lambda inner: st.lists(inner, max_size=3), max_leaves=5)
objects = st.lists(st.dictionaries(texts, values, max_size=3), max_size=4)


def events_of(framer, pieces):
    return [event for piece in pieces for event in framer.feed(piece)]


SSE_RULES = {
    "one leading BOM is dropped": (BOM + b"data:a\n\n" + BOM + b"data:b\n\ndata:c\n\n", [b"a", b"c"]),
    "a second BOM is not": (BOM * 2 + b"data:a\n\ndata:b\n\n", [b"b"]),
    "comments are skipped": (b"data:a\r:\0\n:data:no\r\n:" + b"y" * 3000 + b"\ndata:b\n\n", [b"a\nb"]),
    "an event needs its blank line": (b"data:a\n\ndata:b\n", [b"a"]),
    "data can be empty": (b"data:\n\ndata\ndata\n\n\n\ndata: \n\n", [b"", b"\n", b""]),
    "one space is dropped": (b"data:  a\ndata:\tb\ndata:c \n\n", [b" a\n\tb\nc "]),
    "field names are exact": (b"DATA:a\n data:b\ndata\0:c\ndata_d\nother:e\nwords\ndata:f\n\n", [b"f"]),
    "all three line ends count": (b"data:a\rdata:b\r\ndata:c\n\r\ndata:d\r\r", [b"a\nb\nc", b"d"]),
    "no other byte ends a line": (
        "data:\0\v\f\x1c\x85\u2028\n\n".encode(),
        ["\0\v\f\x1c\x85\u2028".encode()],
    ),
}


@pytest.mark.parametrize("rule", SSE_RULES)
def test_sse_data_follows_the_standard(rule):
    body, expected = SSE_RULES[rule]
    for pieces in ([body], bytewise(body)):
        assert [event.data for event in events_of(ServerSentEvents(), pieces)] == expected


def test_an_sse_name_lasts_for_one_event():
    body = b"event:a\ndata:1\n\ndata:2\n\nevent:b\n\ndata:3\n\nevent: \ndata:4\n\n"
    assert [event.name for event in ServerSentEvents().feed(body)] == ["a", "", "", ""]


def test_an_sse_id_lasts_until_it_is_reset():
    fields = ["id: é\n", "", "id: a\0\n", "id:\n", "id:7\n", "id\n"]
    events = events_of(ServerSentEvents(), [f"{field}data: x\n\n".encode() for field in fields])
    assert [event.id for event in events] == ["é", "é", "é", "", "7", ""]


def test_an_sse_retry_is_neither_an_event_nor_part_of_a_stray_error():
    framer = ServerSentEvents()
    assert framer.feed(b'{"error": "busy"}\nretry: 250\nretry: 5s\n\n') == []
    assert framer.stray == b'{"error": "busy"}'


def test_an_unterminated_sse_event_is_kept_aside():
    framer = ServerSentEvents()
    assert (framer.feed(b"event: a\ndata: 1\ndata: 2"), framer.mid_event) == ([], True)
    tail = framer.tail()
    assert (tail.name, tail.data) == ("a", b"1\n2")


def by_the_standard(body):
    """A plain reading of a whole body, to compare the incremental one with."""
    events, data, name = [], [], b""
    for line in re.split(rb"\r\n|\r|\n", body.removeprefix(BOM))[:-1]:
        field, value = re.fullmatch(rb"([^:]*)(?:: ?)?(.*)", line).groups()
        if not line:
            events += [(name.decode(errors="replace"), b"\n".join(data))] if data else []
            data, name = [], b""
        elif field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
    return events


@given(
    st.lists(
        st.sampled_from([b"data: a\n\n", b"data: ", b"data", b"event:", b":", b"\n", b"\r", b" ", b"b", BOM])
    ),
    offsets,
)
def test_sse_agrees_with_a_plain_reading_for_any_chunking(pieces, cuts):
    body = b"".join(pieces)
    for chunks in (pieces, cut_at(body, cuts)):
        assert [
            (event.name, event.data) for event in events_of(ServerSentEvents(), chunks)
        ] == by_the_standard(body)


@given(objects, st.sampled_from([None, 2]), offsets)
def test_an_array_gives_its_elements_for_any_chunking(elements, indent, cuts):
    body, framer = json.dumps(elements, indent=indent, ensure_ascii=False).encode(), JsonArray()
    events = events_of(framer, cut_at(body, cuts))
    assert ([json.loads(event.data) for event in events], framer.closed) == (elements, True)
    assert all(body[: event.end].endswith(event.data) for event in events)


@given(objects, st.sampled_from([b"\n", b"\r\n", b"\n\n"]), offsets)
def test_lines_give_their_objects_for_any_chunking(elements, line_end, cuts):
    body = b"".join(json.dumps(each, ensure_ascii=False).encode() + line_end for each in elements)
    assert [json.loads(event.data) for event in events_of(JsonLines(), cut_at(body, cuts))] == elements


@given(st.lists(st.tuples(st.sampled_from(["metadata", "é", "throttlingException"]), st.binary())), offsets)
def test_binary_frames_come_back_for_any_chunking(frames, cuts):
    body = b"".join(AwsEventStream.frame(*frame) for frame in frames)
    assert [(event.name, event.data) for event in events_of(AwsEventStream(), cut_at(body, cuts))] == frames


def test_any_changed_byte_in_a_binary_frame_is_noticed():
    frame = AwsEventStream.frame("metadata", b"{}")
    for position in range(len(frame)):
        framer = AwsEventStream()
        damaged = frame[:position] + bytes([frame[position] ^ 1]) + frame[position + 1 :]
        assert len(framer.feed(frame + damaged)) == 1
        assert "damaged" in str(framer.problem)


def test_binary_headers_of_other_types_are_stepped_over():
    headers = b"\x01a\x00" + b"\x01b\x08" + bytes(8) + b"\x01c\x06\x00\x02xy"
    headers += b"\x0d:message-type\x07\x00\x05error" + b"\x0b:error-code\x07\x00\x08Internal"
    sizes = struct.pack(">II", 16 + len(headers), len(headers))
    message = sizes + zlib.crc32(sizes).to_bytes(4) + headers
    (event,) = AwsEventStream().feed(message + zlib.crc32(message).to_bytes(4))
    assert event.name == "InternalException"
