"""Writes values as YAML that reads well and diffs well. Any YAML parser reads the same values back.

PyYAML's emitter would fold long lines, and put a text on one line if any of its lines ends in a space.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any

from wiretape.formats.yaml_tape.values import LINE_END_SIGNS

# What YAML forbids or takes for a line end, and what could steer a terminal or mislead a reviewer.
_UNPRINTABLE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff"
_NEEDS_ESCAPES = re.compile(rf"[{_UNPRINTABLE}\n]")
# Editors and git hooks strip spaces from the end of a line.
_UNFIT_FOR_BLOCK = re.compile(rf"[{_UNPRINTABLE}]|[ \t]$|\A\n*\Z", re.MULTILINE)
_ESCAPED = re.compile(rf'[{_UNPRINTABLE}\t\n"\\]')
_SHORT_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", '"': r"\"", "\\": "\\\\"}
_PLAIN_START = re.compile(r"[^\W\d]|[/($]|\d+ [A-Za-z]")
_NOT_PLAIN = re.compile(r"\t|: | #|[:\s]\Z|\A(?:y|n|yes|no|on|off|true|false|null)\Z", re.IGNORECASE)
_WORD = re.compile(r"[\w.-]{1,30}")
_SIGNS = str.maketrans(LINE_END_SIGNS)
_NOT_TEXT = re.compile(f"([\udc80-\udcff{''.join(LINE_END_SIGNS.values())}]+)")
_MAX_PIECES = 5
_MAX_SIMPLE_KEY_CHARACTERS = 200


class Verbatim(str):
    """YAML that is written as it is."""


class Comment(str):
    """A value that is written, with its key, as a comment."""


def emit(value: Any, lead: str = "-") -> Iterator[str]:
    """Yields a value's lines. The first starts with `lead`: an indented `-`, or a key and its colon."""
    if (inline := _inline(value)) is not None:
        yield f"{lead} {inline}"
        return
    indent = " " * (len(lead) - len(lead.lstrip(" ")) + 2)
    if isinstance(value, str):
        yield from _text_lines(value, lead, indent)
        return
    lines = _entry_lines(value, indent) if isinstance(value, dict) else _item_lines(value, indent)
    yield f"{lead} {next(lines).lstrip(' ')}" if lead.endswith("-") else lead
    yield from lines


def bytes_as_yaml(data: bytes) -> str:
    """Writes bytes as the items of a flow list: quoted text, and `!!binary` for whatever is not text."""
    pieces = _NOT_TEXT.split(data.decode(errors="surrogateescape"))
    if len(pieces) > _MAX_PIECES:
        return _binary(data)
    written = [
        _binary(piece.encode(errors="surrogateescape")) if number % 2 else _quoted(piece.translate(_SIGNS))
        for number, piece in enumerate(pieces)
        if piece
    ]
    return ", ".join(written) or "''"


def _entry_lines(entries: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in entries.items():
        if isinstance(value, Comment):
            yield f"{indent}# {key}: {_NEEDS_ESCAPES.sub(' ', value)}"
        elif len(name := _one_line(key)) > _MAX_SIMPLE_KEY_CHARACTERS:
            yield f"{indent}? {name}"
            yield from emit(value, f"{indent}:")
        else:
            yield from emit(value, f"{indent}{name}:")


def _item_lines(items: list[Any], indent: str) -> Iterator[str]:
    for item in items:
        yield from emit(item, f"{indent}-")


def _inline(value: Any) -> str | None:
    """Writes a value that takes one line."""
    match value:
        case Verbatim():
            return value
        case str():
            return None if "\n" in value else _one_line(value)
        case dict():
            return None if value else "{}"
        case list() | tuple():
            is_short = all(_is_word(item) or isinstance(item, int | float) for item in value)
            return f"[{', '.join(str(_inline(item)) for item in value)}]" if is_short else None
        case float():
            # YAML 1.1 takes 1e-07 for text.
            return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return "null" if value is None else str(value).lower()


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and _WORD.fullmatch(value) is not None


def _one_line(text: str) -> str:
    is_plain = _PLAIN_START.match(text) and not (_NOT_PLAIN.search(text) or _NEEDS_ESCAPES.search(text))
    return text if is_plain else _quoted(text)


def _quoted(text: str) -> str:
    if _NEEDS_ESCAPES.search(text):
        return f'"{_escaped(text)}"'
    return "'" + text.replace("'", "''") + "'"


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: _SHORT_ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}", text)


def _text_lines(text: str, lead: str, indent: str) -> Iterator[str]:
    if _UNFIT_FOR_BLOCK.search(text):
        first, *others = map(_escaped, re.findall(r"[^\n]*\n|[^\n]+", text))
        # A backslash joins two lines, and another keeps the spaces that the second starts with.
        continued = [indent + ("\\" if line.startswith(" ") else "") + line for line in others]
        yield "\\\n".join([f'{lead} "{first}', *continued]) + '"'
        return
    depth = "2" if text[0] in " \t\n" else ""
    chomping = "+" if text.endswith("\n\n") else "" if text.endswith("\n") else "-"
    yield f"{lead} |{depth}{chomping}"
    for line in text.removesuffix("\n").split("\n"):
        yield line and indent + line


def _binary(data: bytes) -> str:
    return f"!!binary {base64.b64encode(data).decode()}"
