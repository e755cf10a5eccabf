"""JSON and text from untrusted bytes."""

import json
from typing import Any

import msgspec

MAX_DEPTH = 200
_decode = msgspec.json.Decoder().decode


class TooDeepError(ValueError):
    def __str__(self) -> str:
        return f"JSON nested more than {MAX_DEPTH} deep"


def parse_json(data: bytes) -> Any:
    """Parse as leniently as the SDKs do. Raises ValueError, also for nesting past MAX_DEPTH."""
    try:
        try:
            value = _decode(data)
        except ValueError:
            # msgspec refuses lone surrogates, NaN and stray bytes, all of which providers send.
            value = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
    except RecursionError:
        raise TooDeepError from None
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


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


def compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def storable(text: str) -> str:
    """Rejoin surrogate pairs that were split over deltas, and replace those left alone."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
