"""Finds where each JSON value lies in a body, so that it can be overwritten at equal length.

A parser cannot do this: it keeps no offsets, and it refuses the cut and broken events that matter most here.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from itertools import groupby

from msgspec import Struct

from wiretape.streams.framings.base import Span
from wiretape.streams.jsontext import MAX_DEPTH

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
