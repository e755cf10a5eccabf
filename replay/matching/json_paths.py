"""Paths into a request's JSON: those that matching ignores, and those at which two requests differ."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from wiretape.streams.errors import WiretapeError

#: Keys and indexes, as text. In a pattern, "*" fits within one step and "**" is any number of steps.
type JsonPath = tuple[str, ...]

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


def differences(recorded: Any, sent: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each path at which two values differ, with what each has there, which may be MISSING."""
    waiting = [("", recorded, sent)]
    while waiting:
        path, old, new = waiting.pop()
        if isinstance(old, list) and isinstance(new, list):
            old, new = dict(enumerate(old)), dict(enumerate(new))
        elif not (isinstance(old, dict) and isinstance(new, dict)):
            if old != new or isinstance(old, bool) != isinstance(new, bool):
                yield path.removeprefix("."), old, new
            continue
        waiting += [
            (path + _spell(key), old.get(key, MISSING), new.get(key, MISSING))
            for key in reversed({**old, **new})
        ]


def _spell(key: str | int) -> str:
    return f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]"
