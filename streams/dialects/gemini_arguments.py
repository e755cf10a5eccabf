"""Vertex AI can stream a call's arguments as values at JSON paths, such as `$.stops[0].city`."""

import re
from typing import Any

from wiretape.streams.dialects.base import Payload
from wiretape.streams.jsontext import MAX_DEPTH, TooDeepError

_STEP = re.compile(r"""\[(\d{1,9})\]|\[['"]([^\]]*)['"]\]|\.([^.\[]+)""")


def join_arguments(fragments: list[Payload]) -> Payload:
    texts: dict[str, list[str]] = {}
    values: dict[str, Any] = {}
    for fragment in fragments:
        path = fragment["jsonPath"]
        values[path] = fragment.get("numberValue", fragment.get("boolValue"))
        if "stringValue" in fragment:
            texts.setdefault(path, []).append(fragment["stringValue"])
    values |= {path: "".join(pieces) for path, pieces in texts.items()}
    arguments: Payload = {}
    for path, value in values.items():
        _put(arguments, path, value)
    return arguments


def _put(container: Any, path: str, value: Any) -> None:
    steps = [int(number) if number else quoted or name for number, quoted, name in _STEP.findall(path)]
    if len(steps) > MAX_DEPTH:
        raise TooDeepError
    blanks: list[Any] = [[] if type(step) is int else {} for step in steps[1:]]
    for step, blank in zip(steps, [*blanks, value], strict=True):
        if type(container) is dict:
            container.setdefault(step, blank)
        elif step == len(container):
            container.append(blank)
        container = container[step]
