"""Lays a decoded body open for editing in place, whatever its framing. All its text is in some field."""

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

from wiretape.streams.framings.base import Opaque, Span
from wiretape.streams.framings.event_stream import AwsEventStream, correct_checksum
from wiretape.streams.framings.json_lines import JsonLines
from wiretape.streams.framings.sniffing import choose_framer
from wiretape.streams.privacy.fields import Field, json_fields, plain_field

_JSON_START = re.compile(rb'\s*+(?:\{|\[\s*+[\[{"])')
# Bedrock's InvokeModel wraps the model's own events in base64.
_WRAPPED = re.compile(
    rb'\s*\{\s*"bytes"\s*:\s*"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]=|==))?)'
)


class EventFields(NamedTuple):
    name: str
    fields: list[Field]


class Layout:
    """Edit a copy of `data` at equal length, then `seal` it."""

    def __init__(self, body: bytes, content_type: str) -> None:
        self._framer = choose_framer(body, content_type.lower(), arrays_stream=False, ended=True) or Opaque()
        self._places = [place for place in self._framer.locate(body) if place.spans]
        #: Where each base64 text was, and where what it holds now is.
        self._unwrapped: list[tuple[Span, Span]] = []
        self.data = self._unwrap(body) if isinstance(self._framer, AwsEventStream) else body

    def events(self) -> Iterator[EventFields]:
        for place in self._places:
            if isinstance(self._framer, JsonLines) or _JSON_START.match(self.data, *place.spans[0]):
                yield from (EventFields(place.name, fields) for fields in json_fields(self.data, place.spans))
            else:
                yield EventFields(place.name, [plain_field(span) for span in place.spans])

    def seal(self, edited: bytearray) -> bytes:
        for wrapper, payload in self._unwrapped:
            edited[slice(*wrapper)] = base64.b64encode(edited[slice(*payload)])
        for place in self._places:
            if place.checked:
                correct_checksum(edited, place.checked)
        return bytes(edited)

    def _unwrap(self, body: bytes) -> bytes:
        opened = bytearray(body)
        for place in self._places:
            if wrapped := _WRAPPED.match(body, *place.spans[0]):
                inner = base64.b64decode(wrapped[1])
                opened[slice(*wrapped.span(1))] = inner.ljust(len(wrapped[1]))
                place.spans = [(wrapped.start(1), wrapped.start(1) + len(inner))]
                self._unwrapped.append((wrapped.span(1), place.spans[0]))
        return bytes(opened)
