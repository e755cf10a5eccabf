"""What makes two requests the same call: method, path, query and body, less the ignored JSON paths.

An agent resends its whole history with each request. So a body is read in the parts that tapes and the
database share between requests, and each distinct part is parsed and hashed once.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from wiretape.core.compression import UndecodableError, codings, decode_body
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header, multipart_boundary
from wiretape.core.recording import MB, Request
from wiretape.privacy.names import is_secret_name
from wiretape.privacy.values import is_ordinary
from wiretape.providers.requests import RESENT_KEYS, split_request
from wiretape.replay.matching.jsonrpc import without_ids

#: Keys and indexes, as text. In a pattern, "*" fits within one step and "**" is any number of steps.
JsonPath: TypeAlias = tuple[str, ...]
#: A method and a path.
Route: TypeAlias = tuple[str, str]

MAX_PATTERN_STEPS = 32
MISSING: Any = object()
_STEP = re.compile(r'(?:^|\.)([^.\[\]]+)|\[(\d+|\*)\]|\[("(?:[^"\\]|\\.)*")\]')
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w-]*")
# A credential is masked at its own length, and the key used in a test is seldom as long as the real one.
_SHORTEST_MASK = "****"
_MASK = re.compile(r"\*\*\*\*+")
_MIN_CACHED_BYTES = 16 * MB
#: The memory that a cached part takes beside its bytes.
_BYTES_PER_PART = 500
#: Stands for a part while the rest of a body is parsed. No valid JSON holds it.
_PLACEHOLDER = b"NaN"


def _number(text: str) -> float | int:
    # Python writes 1.0 where JavaScript writes 1.
    return int(value) if (value := float(text)).is_integer() else value


_parse = json.JSONDecoder(parse_float=_number, strict=False).decode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=bytes.hex).encode


class Piece:
    """A message of a request's history, or one of its other fields. Requests share equal pieces."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._without: dict[frozenset[JsonPath], Piece] = {}

    @cached_property
    def digest(self) -> bytes:
        text = self.value.decode("latin-1") if isinstance(self.value, bytes) else _canonical(self.value)
        return hashlib.sha256(even_masks(text).encode()).digest()[:16]

    def without(self, patterns: frozenset[JsonPath]) -> "Piece":
        if patterns not in self._without:
            self._without[patterns] = Piece(without(self.value, patterns))
        return self._without[patterns]


@dataclass(eq=False)
class Compared:
    """What counts of a request."""

    route: Route
    query: dict[str, list[str]]
    #: The body's fields by name, with a list for a history. A body that is no JSON object is under None.
    fields: dict[str | None, Piece | list[Piece]]

    @cached_property
    def body(self) -> Any:
        """A JSON value, or bytes."""
        values = {
            name: field.value if isinstance(field, Piece) else [message.value for message in field]
            for name, field in self.fields.items()
        }
        return values.get(None, values)

    @cached_property
    def outline(self) -> str:
        """The route, the fields' names and the history's length, which no volatile value changes."""
        lengths = {str(name): isinstance(field, list) and len(field) for name, field in self.fields.items()}
        return _canonical([self.route[0], sorted(self.query), lengths])

    @cached_property
    def pieces(self) -> list[Piece]:
        """The path and query, and then the whole body, in an order that equal outlines share."""
        pieces = [Piece([self.route[1], self.query])]
        for name in sorted(self.fields, key=str):
            field = self.fields[name]
            pieces += field if isinstance(field, list) else [field]
        return pieces

    @cached_property
    def key(self) -> bytes:
        digests = b"".join([piece.digest for piece in self.pieces])
        return hashlib.sha256(self.outline.encode() + digests).digest()[:16]


class Comparison:
    """Reads requests for comparing."""

    def __init__(self, ignore: Iterable[str] = ()) -> None:
        """`ignore` holds JSON paths, and query parameters as "?name"."""
        texts = [text.strip() for text in ignore]
        self._parameters = [text[1:] for text in texts if text.startswith("?")]
        self._paths = frozenset(parse_path(text) for text in texts if not text.startswith("?"))
        #: For each part met lately, what stands for it while a body is parsed, and its piece if it is one.
        self._parts: dict[bytes, tuple[bytes, Piece | None]] = {}
        self._cached_bytes = 0

    def read(self, request: Request, body_parts: Sequence[bytes] | None = None) -> Compared:
        """`body_parts` may be given in place of the request's body, cut anywhere."""
        query: dict[str, list[str]] = {}
        for name, value in parse_qsl(urlsplit(request.url).query, keep_blank_values=True):
            if not (is_secret_name(name) or any(fnmatchcase(name, each) for each in self._parameters)):
                query.setdefault(name, []).append(value)
        try:
            fields = self._fields(request, body_parts)
        except (UndecodableError, ValueError, RecursionError):
            body = request.body if body_parts is None else b"".join(body_parts)
            # Clients pick a multipart boundary at random.
            boundary = multipart_boundary(header(request.headers, "content-type"))
            fields = {None: Piece(body.replace(boundary, b"") if boundary else body)}
        return Compared(route_of(request), query, fields)

    def _fields(self, head: Request, parts: Sequence[bytes] | None) -> dict[str | None, Piece | list[Piece]]:
        body = None if parts is None or codings(head.headers) else self._from_parts(parts)
        if body is None:
            data = decode_body(head.headers, head.body if parts is None else b"".join(parts))
            body = self._from_parts(split_request(data)) or _parse(data.decode("utf-8-sig"))
        body = without(without_ids(body), self._paths)
        if type(body) is not dict:
            return {None: _as_piece(body)}
        fields: dict[str | None, Piece | list[Piece]] = {}
        for name, value in body.items():
            is_history = name in RESENT_KEYS and type(value) is list
            fields[name] = list(map(_as_piece, value)) if is_history else _as_piece(value)
        return fields

    def _from_parts(self, parts: Sequence[bytes]) -> dict[str, Any] | None:
        """The JSON object with pieces in it. None unless each piece is one of its fields or messages."""
        if len(parts) < 2:
            return None
        if self._cached_bytes > _MIN_CACHED_BYTES + 2 * sum(map(len, parts)):
            self._parts, self._cached_bytes = {}, 0
        read = [self._parts.get(part) or self._read_part(part) for part in parts]
        pieces = [piece for _, piece in read if piece]
        rest = b"".join([text for text, _ in read])
        if not pieces or rest.count(_PLACEHOLDER) != len(pieces) or b"Infinity" in rest or b"jsonrpc" in rest:
            return None
        unplaced = iter(pieces)
        try:
            body = json.loads(
                rest, parse_float=_number, parse_constant=lambda _: next(unplaced), strict=False
            )
        except ValueError:
            return None
        if type(body) is not dict:
            return None
        histories = [body[name] for name in RESENT_KEYS if name in body]
        if any(isinstance(history, Piece) and type(history.value) is list for history in histories):
            return None
        messages = [message for history in histories if type(history) is list for message in history]
        placed = list(map(type, [*body.values(), *messages])).count(Piece)
        return body if placed == len(pieces) else None

    def _read_part(self, part: bytes) -> tuple[bytes, Piece | None]:
        value = part.lstrip(b", \r\n\t")
        read: tuple[bytes, Piece | None] = part, None
        if value[:1] in (b"{", b"[", b'"'):
            with suppress(ValueError):
                read = part[: -len(value)] + _PLACEHOLDER, Piece(_parse(value.decode()))
        self._parts[part] = read
        self._cached_bytes += len(part) + _BYTES_PER_PART
        return read


def _as_piece(value: Any) -> Piece:
    return value if isinstance(value, Piece) else Piece(value)


def route_of(request: Request) -> Route:
    return request.method, even_masks(unquote(request.path))


def has_mask(text: str) -> bool:
    return _SHORTEST_MASK in text


def even_masks(text: str) -> str:
    """Gives every masked credential the same length."""
    return _MASK.sub(_SHORTEST_MASK, text) if has_mask(text) else text


def differs_only_under_masks(recorded: Compared, sent: Compared) -> bool:
    """Whether a request only shows what a recorded one masks, such as the key it was recorded under."""
    old, new = _canonical(recorded.body), _canonical(sent.body)
    if len(old) != len(new) or (recorded.route, recorded.query) != (sent.route, sent.query):
        return False
    done = 0
    for mask in _MASK.finditer(old):
        covered = new[mask.start() : mask.end()]
        is_secret = " " not in covered and not is_ordinary(covered.encode())
        if old[done : mask.start()] != new[done : mask.start()] or not (is_secret or covered == mask[0]):
            return False
        done = mask.end()
    return old[done:] == new[done:]


def parse_path(text: str) -> JsonPath:
    """Parses a pattern of `ignore`."""
    rest = re.sub(r"^\$?\.\.", "**.", text.strip()).removeprefix("$.").removeprefix(".")
    steps = list(_STEP.finditer(rest))
    try:
        if 0 < len(steps) <= MAX_PATTERN_STEPS and "".join(step[0] for step in steps) == rest:
            return tuple(step[1] or step[2] or json.loads(step[3]).replace("[", "[[]") for step in steps)
    except ValueError:
        pass
    raise WiretapeError(
        f"{text!r} is not a path such as metadata.user_id, messages[*].id, **.timestamp or ?api-version"
    )


def without(value: Any, patterns: frozenset[JsonPath]) -> Any:
    """Copies a value without what the patterns name. An array keeps its length, so its other indexes hold."""
    if patterns and isinstance(value, Piece):
        piece = value.without(patterns)
        return {} if piece.value == {} else piece
    if not patterns or not isinstance(value, dict | list):
        return value
    kept: dict[Any, Any] = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        rests = _all_after(patterns, str(key))
        child = MISSING if () in rests else without(child, rests)
        # An object that held only ignored fields matches one that is not there at all.
        if child is not MISSING and not (rests and child == {}):
            kept[key] = child
    return kept if isinstance(value, dict) else [kept.get(index) for index in range(len(value))]


@lru_cache(maxsize=16_384)
def _all_after(patterns: frozenset[JsonPath], key: str) -> frozenset[JsonPath]:
    return frozenset(rest for pattern in patterns for rest in _after(pattern, key))


def _after(pattern: JsonPath, key: str) -> Iterator[JsonPath]:
    """What is left of a pattern, in each way that its start can fit a key."""
    if pattern[0] == "**":
        yield pattern
        yield from _after(pattern[1:], key) if pattern[1:] else [()]
    elif fnmatchcase(key, pattern[0]):
        yield pattern[1:]


class Difference(NamedTuple):
    """What a recording and a request have at one place."""

    place: str
    recorded: Any
    sent: Any


def differences(recorded: Any, sent: Any) -> Iterator[Difference]:
    """Yields each JSON path at which two values differ. One side may be MISSING."""
    waiting = [("", recorded, sent)]
    while waiting:
        path, old, new = waiting.pop()
        if old is new:
            continue
        if isinstance(old, list) and isinstance(new, list):
            old, new = dict(enumerate(old)), dict(enumerate(new))
        elif not (isinstance(old, dict) and isinstance(new, dict)):
            if old != new or isinstance(old, bool) != isinstance(new, bool):
                yield Difference(path.removeprefix("."), old, new)
            continue
        waiting += [
            (path + _path_step(key), old.get(key, MISSING), new.get(key, MISSING))
            for key in reversed({**old, **new})
        ]


def _path_step(key: str | int) -> str:
    return f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]"
