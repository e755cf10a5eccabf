"""What makes two requests the same call: method, path, query and body, less the ignored JSON paths."""

import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header, multipart_boundary
from wiretape.core.recording import Request
from wiretape.privacy.known_secrets import MIN_SECRET_BYTES
from wiretape.privacy.names import is_secret_name
from wiretape.replay.matching.jsonrpc import without_ids

#: Keys and indexes, as text. In a pattern, "*" fits within one step and "**" is any number of steps.
JsonPath: TypeAlias = tuple[str, ...]

MAX_PATTERN_STEPS = 32
MISSING: Any = object()
_STEP = re.compile(r'(?:^|\.)([^.\[\]]+)|\[(\d+|\*)\]|\[("(?:[^"\\]|\\.)*")\]')
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w-]*")


def parse_path(text: str) -> JsonPath:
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


def without(value: Any, patterns: list[JsonPath]) -> Any:
    """A copy without whatever the patterns name. An array keeps its length, so its other indexes hold."""
    if not patterns or not isinstance(value, dict | list):
        return value
    kept: dict[Any, Any] = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        rests = list({rest for pattern in patterns for rest in _after(pattern, str(key))})
        child = MISSING if () in rests else without(child, rests)
        # An object that held only ignored fields matches one that is not there at all.
        if child is not MISSING and not (rests and child == {}):
            kept[key] = child
    return kept if isinstance(value, dict) else [kept.get(index) for index in range(len(value))]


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


def shared_start(old: Any, new: Any) -> int:
    if not (isinstance(old, str) and isinstance(new, str)):
        return 0
    # By halving, since a loop over characters is slow on a prompt of megabytes.
    return bisect_left(range(len(new)), True, key=lambda index: not old.startswith(new[: index + 1]))


def _path_step(key: str | int) -> str:
    return f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]"


Route: TypeAlias = tuple[str, str]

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
