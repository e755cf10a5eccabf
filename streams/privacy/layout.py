"""Lays a decoded body open for editing in place, whatever its framing. All its text is in some field."""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from wiretape.streams.framings.base import BOM
from wiretape.streams.framings.event_stream import PRELUDE_BYTES, AwsEventStream, has_prelude
from wiretape.streams.framings.json_lines import JsonLines
from wiretape.streams.framings.sniffing import choose_framer
from wiretape.streams.framings.sse import ServerSentEvents
from wiretape.streams.privacy.fields import Field, Span, json_fields, plain_field

_CRC_BYTES = 4
_SSE_LINE = re.compile(rb"(?:(data|event|error|id|retry|): ?)?([^\r\n]*+)(?:\r\n?|\n|\Z)")
_JSON_START = re.compile(rb'\s*+(?:\{|\[\s*+[\[{"])')
# Bedrock's InvokeModel wraps the model's own events in base64.
_WRAPPED = re.compile(
    rb'\s*\{\s*"bytes"\s*:\s*"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]=|==))?)'
)


class EventFields(NamedTuple):
    name: str
    fields: list[Field]


class _Frame(NamedTuple):
    name: str
    span: Span
    payload: Span
    wrapper: Span | None
    intact: bool


class Layout:
    """Edit a copy of `data` at equal length, then `seal` it."""

    def __init__(self, body: bytes, content_type: str) -> None:
        self._framer = choose_framer(body, content_type.lower(), arrays_stream=False, ended=True)
        self._start = len(BOM) if body.startswith(BOM) else 0
        self._frames: list[_Frame] = []
        self._framed_bytes = 0
        self.data = self._open_frames(body) if isinstance(self._framer, AwsEventStream) else body

    def events(self) -> Iterator[EventFields]:
        whole = (self._start, len(self.data))
        if isinstance(self._framer, AwsEventStream):
            for frame in self._frames:
                yield from self._payload(frame.name, [frame.payload])
            if len(self.data) - self._framed_bytes >= PRELUDE_BYTES:
                yield EventFields("", [plain_field((self._framed_bytes, len(self.data)))])
        elif isinstance(self._framer, ServerSentEvents):
            yield from self._sse_events()
        elif isinstance(self._framer, JsonLines):
            yield from (EventFields("", fields) for fields in json_fields(self.data, [whole]))
        else:
            yield EventFields("", [plain_field(whole)])

    def seal(self, edited: bytearray) -> bytes:
        for _, (start, stop), payload, wrapper, intact in self._frames:
            if wrapper:
                edited[slice(*wrapper)] = base64.b64encode(edited[slice(*payload)])
            if intact:
                edited[stop - _CRC_BYTES : stop] = _crc(edited[start : stop - _CRC_BYTES])
        return bytes(edited)

    def _sse_events(self) -> Iterator[EventFields]:
        name, spans = "", []
        # Gemini ends a failed stream with bare JSON over several lines, and llama.cpp with an "error" field.
        stray: list[Span] = []
        for line in _SSE_LINE.finditer(self.data, self._start):
            field, value = line.groups()
            if field == b"data":
                spans.append(line.span(2))
            elif field == b"event":
                name = value.decode(errors="replace")
            elif field == b"error":
                yield from self._payload("error", [line.span(2)])
            elif field is None and not value:
                yield from self._payload(name, spans)
                name, spans = "", []
            elif field is None and (stray or value.startswith(b"{")):
                stray.append(line.span(2))
            elif field is None and not (b"data".startswith(value) or b"event".startswith(value)):
                yield from self._payload("", [line.span(2)])
        yield from self._payload(name, spans)
        yield from self._payload("", stray)

    def _payload(self, name: str, spans: list[Span]) -> Iterator[EventFields]:
        if spans and _JSON_START.match(self.data, *spans[0]):
            yield from (EventFields(name, fields) for fields in json_fields(self.data, spans))
        elif spans:
            yield EventFields(name, [plain_field(span) for span in spans])

    def _open_frames(self, body: bytes) -> bytes:
        """Notes each AWS frame, and puts what a wrapped payload holds where its base64 was."""
        opened = bytearray(body)
        while has_prelude(body[(start := self._framed_bytes) : start + PRELUDE_BYTES]):
            size, headers_size = struct.unpack_from(">II", body, start)
            if size < PRELUDE_BYTES + headers_size + _CRC_BYTES:
                break
            stop = self._framed_bytes = start + size
            payload_stop = min(stop - _CRC_BYTES, len(body))
            payload = (min(start + PRELUDE_BYTES + headers_size, payload_stop), payload_stop)
            wrapped = _WRAPPED.match(body, *payload)
            if wrapped:
                inner = base64.b64decode(wrapped[1])
                opened[slice(*wrapped.span(1))] = inner.ljust(len(wrapped[1]))
                payload = (wrapped.start(1), wrapped.start(1) + len(inner))
            events = AwsEventStream().feed(body[start:stop])
            name = events[0].name if events else ""
            self._frames.append(
                _Frame(name, (start, stop), payload, wrapped and wrapped.span(1), bool(events))
            )
        return bytes(opened)


def _crc(data: bytearray) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES)
