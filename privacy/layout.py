"""Finds where each value lies in a decoded body, whatever its framing, to overwrite it at equal length.

A parser cannot do this: it keeps no offsets, and it refuses the cut and broken events that matter most here.
"""

import base64
import re
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from wiretape.core.framing.aws import AwsEventStream, correct_checksum
from wiretape.core.framing.base import Opaque, Span
from wiretape.core.framing.json_values import JsonLines
from wiretape.core.framing.sniffing import choose_framer
from wiretape.core.jsontext import MAX_DEPTH

_STRING = rb'(?:[^"\\]++|\\.)*+'
_TOKEN = re.compile(
    rb'[\s,]*+(?:"(%b)"\s*+:\s*+)?(?:"(%b\\?)"?|([\[\]{}])|([^\s"\[\]{},]++)|)' % (_STRING, _STRING),
    re.DOTALL,
)
_KEY, _TEXT, _BRACKET, _BARE = 1, 2, 3, 4
#: The keys by which a stream tells its choices, blocks and tool calls apart.
_INDEX_KEYS = frozenset((b"index", b"output_index", b"contentBlockIndex"))


class Kind(Enum):
    STRING = auto()
    #: A number, true, false, null, or stray characters.
    BARE = auto()
    #: Text outside JSON, in which a backslash is no escape.
    PLAIN = auto()
    #: An object, an array, or a value that was cut off. Only its key has a place.
    OTHER = auto()


class Container(Struct, eq=False):
    """An object or an array."""

    parent: "Container | None" = None
    path: tuple[bytes, ...] = ()
    is_object: bool = False
    depth: int = 0
    index: bytes = b"0"


class Field(Struct, gc=False):
    kind: Kind
    span: Span
    #: The keys that lead to the value. Arrays add nothing.
    path: tuple[bytes, ...]
    scope: Container
    key_span: Span | None = None

    @property
    def channel(self) -> Hashable:
        """The same for every piece of one streamed text. Known once the whole event has been read."""
        indexes = []
        scope: Container | None = self.scope
        while scope:
            indexes.append(scope.index)
            scope = scope.parent
        return self.path, tuple(indexes)


def plain_field(span: Span) -> Field:
    return Field(Kind.PLAIN, span, (), Container())


def json_fields(data: bytes, spans: Iterable[Span]) -> Iterator[list[Field]]:
    """The fields of each outermost object in the spans, which are read as one text."""
    for is_field, fields in groupby(walk_json(data, spans), key=lambda field: field is not None):
        if is_field:
            yield [field for field in fields if field]


def walk_json(data: bytes, spans: Iterable[Span]) -> Iterator[Field | None]:
    """Each field in turn, and None at the end of each outermost object."""
    scope = root = Container()
    for start, stop in spans:
        for token in _TOKEN.finditer(data, start, stop):
            key, last = token[_KEY], token.lastindex
            path, key_span = scope.path, None
            if key is not None:
                path, key_span = (*path, key), token.span(_KEY)
            if last == _TEXT:
                yield Field(Kind.STRING, token.span(last), path, scope, key_span)
            elif last == _BARE:
                yield Field(Kind.BARE, token.span(last), path, scope, key_span)
                if key in _INDEX_KEYS and token[last].isdigit():
                    scope.index = token[last]
            elif key_span:
                yield Field(Kind.OTHER, (stop, stop), path, scope, key_span)
            if last != _BRACKET:
                continue
            if token[last] in b"]}":
                scope = scope.parent or root
                if not (scope.path or scope.is_object):
                    yield None
            elif scope.depth < MAX_DEPTH:
                scope = Container(scope, path, token[last] == b"{", scope.depth + 1)
            else:
                yield plain_field((token.end(), stop))
                break


_JSON_START = re.compile(rb'\s*+(?:\{|\[\s*+[\[{"])')
# Bedrock's InvokeModel wraps the model's own events in base64.
_WRAPPED = re.compile(
    rb'\{\s*"bytes"\s*:\s*"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]=|==))?)'
)


def unwrapped(data: bytes) -> bytes:
    """Decode the events that are wrapped in base64, for a search that needs no places."""
    return _WRAPPED.sub(lambda found: base64.b64decode(found[1]), data) if b'"bytes"' in data else data


class EventFields(NamedTuple):
    name: str
    fields: list[Field]


class Layout:
    """The events and fields of a decoded body. Edit a copy of `data` at equal length, then `seal` it."""

    def __init__(self, body: bytes, content_type: str) -> None:
        self._framer = choose_framer(body, content_type.lower(), arrays_stream=False, ended=True) or Opaque()
        self._regions = [region for region in self._framer.locate(body) if region.spans]
        #: Where each base64 text was, and where what it holds now is.
        self._unwrapped: list[tuple[Span, Span]] = []
        self.data = self._unwrap(body) if isinstance(self._framer, AwsEventStream) else body

    def events(self) -> Iterator[EventFields]:
        for region in self._regions:
            if isinstance(self._framer, JsonLines) or _JSON_START.match(self.data, *region.spans[0]):
                yield from (
                    EventFields(region.name, fields) for fields in json_fields(self.data, region.spans)
                )
            else:
                yield EventFields(region.name, [plain_field(span) for span in region.spans])

    def seal(self, edited: bytearray) -> bytes:
        for wrapper, payload in self._unwrapped:
            edited[slice(*wrapper)] = base64.b64encode(edited[slice(*payload)])
        for region in self._regions:
            if region.checked:
                correct_checksum(edited, region.checked)
        return bytes(edited)

    def _unwrap(self, body: bytes) -> bytes:
        opened = bytearray(body)
        for region in self._regions:
            if wrapped := _WRAPPED.match(body, *region.spans[0]):
                inner = base64.b64decode(wrapped[1])
                opened[slice(*wrapped.span(1))] = inner.ljust(len(wrapped[1]))
                region.spans = [(wrapped.start(1), wrapped.start(1) + len(inner))]
                self._unwrapped.append((wrapped.span(1), region.spans[0]))
        return bytes(opened)
