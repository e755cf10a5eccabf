"""What makes two requests the same call: method, path, query and body, but never host or credentials."""

import hashlib
import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from wiretape.replay.matching.json_paths import parse_path, without
from wiretape.replay.matching.jsonrpc import without_ids
from wiretape.streams.decoding import UndecodableError, decode_body
from wiretape.streams.headers import header, multipart_boundary
from wiretape.streams.privacy.echoes import MIN_SECRET_BYTES
from wiretape.streams.privacy.names import is_secret_name
from wiretape.streams.recording import Request

type Route = tuple[str, str]

# A credential is masked at its own length, and the key used in a test is seldom as long as the real one.
_SHORTEST_MASK = "*" * MIN_SECRET_BYTES
_MASK = re.compile(rf"\*{{{MIN_SECRET_BYTES},}}")


def _number(text: str) -> float | int:
    # Python writes 1.0 where JavaScript writes 1.
    return int(value) if (value := float(text)).is_integer() else value


_parse = json.JSONDecoder(parse_float=_number, strict=False).decode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=bytes.hex).encode


class Compared(NamedTuple):
    """The parts of a request that count. The body is a JSON value, or bytes."""

    route: Route
    query: dict[str, list[str]]
    body: Any

    @property
    def key(self) -> bytes:
        body = self.body.decode("latin-1") if isinstance(self.body, bytes) else _canonical(self.body)
        return hashlib.sha256(even_masks(_canonical([self.route, self.query]) + body).encode()).digest()[:16]


class Comparison:
    def __init__(self, ignore: Iterable[str] = ()) -> None:
        """`ignore` holds JSON paths, and query parameters as "?name"."""
        texts = [text.strip() for text in ignore]
        self._parameters = [text[1:] for text in texts if text.startswith("?")]
        self._paths = [parse_path(text) for text in texts if not text.startswith("?")]

    def parts(self, request: Request) -> Compared:
        query: dict[str, list[str]] = {}
        for name, value in parse_qsl(urlsplit(request.url).query, keep_blank_values=True):
            if not (is_secret_name(name) or any(fnmatchcase(name, each) for each in self._parameters)):
                query.setdefault(name, []).append(value)
        return Compared(route_of(request), query, self._body(request))

    def _body(self, request: Request) -> Any:
        body = request.body
        try:
            body = decode_body(request.headers, body)
            return without(without_ids(_parse(body.decode("utf-8-sig"))), self._paths)
        except (UndecodableError, ValueError, RecursionError):
            # Clients pick a multipart boundary at random.
            boundary = multipart_boundary(header(request.headers, "content-type"))
            return body.replace(boundary, b"") if boundary else body


def has_mask(text: str) -> bool:
    return _SHORTEST_MASK in text


def even_masks(text: str) -> str:
    return _MASK.sub(_SHORTEST_MASK, text) if has_mask(text) else text


def route_of(request: Request) -> Route:
    return request.method, unquote(request.path)
