"""Parses JSON from untrusted bytes within limits, and tidies text."""

import json
import re
from typing import Any

import msgspec

MAX_DEPTH = 200
#: Each of these takes 50 to 200 bytes once parsed, from as little as 3 of text.
MAX_NODES = 1_000_000
#: Numbers take less, and a batch of embeddings holds millions.
MAX_VALUES = 4_000_000
_SLICE_CHARACTERS = 65_536
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class JsonLimitError(ValueError):
    """JSON that is too large or deep to read. The message completes "The body holds …"."""


class TooDeepError(JsonLimitError):
    def __str__(self) -> str:
        return f"JSON nested more than {MAX_DEPTH} deep"


def parse_json(data: bytes) -> Any:
    """Parse as leniently as the SDKs do. Raises ValueError, also past a limit of size or nesting."""
    check_size(data)
    try:
        try:
            value = _decode(data)
        except ValueError:
            # msgspec refuses lone surrogates, NaN and stray bytes, all of which providers send.
            value = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
    except RecursionError:
        raise TooDeepError from None
    if len(data) > 2 * MAX_DEPTH and count_brackets(data) > MAX_DEPTH:
        _check_depth(value)
    return value


def check_size(data: bytes) -> None:
    """Raise JsonLimitError if parsing would take too much memory, as megabytes of `{},` would."""
    if len(data) <= 2 * MAX_NODES:
        return
    if count_brackets(data) + data.count(b'"') // 2 <= MAX_NODES and data.count(b",") < MAX_VALUES:
        return
    # What lies within strings is only text.
    bare, strings = _STRING.subn(b"", data, count=MAX_NODES + 1)
    if count_brackets(bare) + strings > MAX_NODES:
        raise JsonLimitError(f"JSON with more than {MAX_NODES:,} objects, arrays and strings")
    if bare.count(b",") >= MAX_VALUES:
        raise JsonLimitError(f"JSON with more than {MAX_VALUES:,} values")


def count_brackets(data: bytes) -> int:
    return data.count(b"[") + data.count(b"{")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if type(container) is dict else container
    raise TooDeepError


def object_at(holder: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return the object under the first of these keys that has one, or else an empty one."""
    for key in keys:
        if (value := holder.get(key)) and type(value) is dict:
            return value
    return {}


def objects_at(holder: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    """Return the objects in the first array under these keys. One object stands for an array of it."""
    for key in keys:
        if value := holder.get(key):
            return [item for item in (value if type(value) is list else [value]) if type(item) is dict]
    return []


def compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def sorted_json(text: str) -> str:
    """Rewrite JSON with sorted keys and no spaces, so that equal tool arguments compare equal."""
    try:
        return _encode_sorted(_decode(text or "{}")).decode()
    except (ValueError, RecursionError):
        return text


def storable(text: str) -> str:
    """Make text valid Unicode: rejoin surrogate pairs that were split over deltas, and replace lone ones."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def without_spaces(text: str) -> str:
    # In slices, since a list of all its words takes ten times a text's memory.
    slices = (text[start : start + _SLICE_CHARACTERS] for start in range(0, len(text), _SLICE_CHARACTERS))
    return "".join(["".join(each.split()) for each in slices])


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
