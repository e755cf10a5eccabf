"""Finds where two texts differ, for `diff`, `audit`, cache misses and replay's reports."""

from bisect import bisect_left
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import filterfalse

from wiretape.core.jsontext import shorten

_AROUND_CHARACTERS = 40
_LINE_CHARACTERS = 200
#: Aligning lines is quadratic at worst. Beyond this many, only the lines that one side lacks are listed.
_MAX_ALIGNED_LINES = 2000


def common_prefix_length(before: Sequence[str], after: Sequence[str]) -> int:
    """Count the characters, or the lines, with which both start."""
    # By halving, since a loop over characters is slow on a prompt of megabytes.
    positions = range(min(len(before), len(after)))
    return bisect_left(positions, True, key=lambda at: before[: at + 1] != after[: at + 1])


def changed_blocks(old: list[str], new: list[str]) -> list[tuple[list[str], list[str]]]:
    """List each run of lines that was removed, with the run that was added in its place."""
    start = common_prefix_length(old, new)
    old, new = old[start:], new[start:]
    if stop := common_prefix_length(old[::-1], new[::-1]):
        old, new = old[:-stop], new[:-stop]
    if len(old) + len(new) <= _MAX_ALIGNED_LINES:
        steps = SequenceMatcher(None, old, new).get_opcodes()
        return [(old[a:b], new[c:d]) for kind, a, b, c, d in steps if kind != "equal"]
    removed, added = _only_in(old, new), _only_in(new, old)
    # With neither, only the order or the number of the lines differs.
    return [(removed, added) if removed or added else (old, new)]


def changed_lines(before: str, after: str) -> list[str]:
    """List each removed line after "- ", and each added line after "+ "."""
    lines = []
    for removed, added in changed_blocks(before.splitlines(), after.splitlines()):
        if len(removed) == len(added):
            pairs = [_excerpts(*pair) for pair in zip(removed, added, strict=True)]
            removed, added = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        lines += [f"- {shorten(line, _LINE_CHARACTERS)}" for line in removed]
        lines += [f"+ {shorten(line, _LINE_CHARACTERS)}" for line in added]
    return lines


def around_first_difference(before: str, after: str) -> tuple[str, str]:
    """Quote a few words of each text, from the line where they first differ."""
    at = common_prefix_length(before, after)
    line_start = before.rfind("\n", 0, at) + 1
    start = max(line_start, at - _AROUND_CHARACTERS)
    opening = "…" if start > line_start else ""

    def excerpt(text: str) -> str:
        rest = text[at : at + _LINE_CHARACTERS]
        rest = rest[:1] + rest[1:].partition("\n")[0]
        return opening + text[start:at] + shorten(rest, 2 * _AROUND_CHARACTERS)

    return excerpt(before), excerpt(after)


def _excerpts(before: str, after: str) -> tuple[str, str]:
    if max(len(before), len(after)) <= _LINE_CHARACTERS:
        return before, after
    return around_first_difference(before, after)


def _only_in(lines: list[str], others: list[str]) -> list[str]:
    return list(filterfalse(set(others).__contains__, lines))
