"""Finds where two texts differ, and writes settings and tools as text that can be compared."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import msgspec

from wiretape.core.jsontext import shorten
from wiretape.core.parts import Prompt

_AROUND_CHARACTERS = 40
_LINE_CHARACTERS = 200
#: Aligning lines is quadratic at worst. Beyond this many, the whole middle counts as changed.
_MAX_ALIGNED_LINES = 2000


def around_first_difference(before: str, after: str) -> tuple[str, str]:
    """A few words of each, on the line where they part."""
    at = shared_length(before, after)
    line_start = before.rfind("\n", 0, at) + 1
    start = max(line_start, at - _AROUND_CHARACTERS)
    opening = "…" if start > line_start else ""

    def excerpt(text: str) -> str:
        rest = text[at : at + _LINE_CHARACTERS]
        rest = rest[:1] + rest[1:].partition("\n")[0]
        return opening + text[start:at] + shorten(rest, 2 * _AROUND_CHARACTERS)

    return excerpt(before), excerpt(after)


def changed_lines(before: str, after: str) -> list[str]:
    """Each line that went, after "- ", and each that came, after "+ "."""
    old, new = before.splitlines(), after.splitlines()
    start = shared_length(old, new)
    old, new = old[start:], new[start:]
    if stop := shared_length(old[::-1], new[::-1]):
        old, new = old[:-stop], new[:-stop]
    blocks = [(old, new)]
    if len(old) + len(new) <= _MAX_ALIGNED_LINES:
        steps = SequenceMatcher(None, old, new).get_opcodes()
        blocks = [(old[a:b], new[c:d]) for kind, a, b, c, d in steps if kind != "equal"]
    lines = []
    for gone, come in blocks:
        if len(gone) == len(come):
            pairs = [_in_focus(*pair) for pair in zip(gone, come, strict=True)]
            gone, come = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        lines += [f"- {shorten(line, _LINE_CHARACTERS)}" for line in gone]
        lines += [f"+ {shorten(line, _LINE_CHARACTERS)}" for line in come]
    return lines


def shared_length(before: Sequence[str], after: Sequence[str]) -> int:
    differing = (at for at, (old, new) in enumerate(zip(before, after, strict=False)) if old != new)
    return next(differing, min(len(before), len(after)))


def _in_focus(before: str, after: str) -> tuple[str, str]:
    if max(len(before), len(after)) <= _LINE_CHARACTERS:
        return before, after
    return around_first_difference(before, after)


_BOOKKEEPING = re.compile(
    r"(^|_)(id|key|identifier|metadata)$|(Id|Metadata)$|^(user|labels|stream|stream_options|type)$"
)
_encode = msgspec.json.Encoder(order="sorted").encode


def settings_as_text(prompt: Prompt) -> dict[str, str]:
    """Those that bear on the answer: not ids, cache keys or a client's metadata."""
    return {
        name: spelled(value)
        for name, value in prompt.settings.items()
        if value is not None and not _BOOKKEEPING.search(name)
    }


def tool_as_text(tool: dict[str, Any]) -> str:
    # The cache mark goes on whichever tool is last.
    definition = spelled({key: value for key, value in tool.items() if key != "cache_control"})
    return definition.replace("\\n", "\n")


def spelled(value: Any) -> str:
    try:
        return _encode(value).decode()
    except (ValueError, OverflowError, RecursionError):
        return ascii(value)
