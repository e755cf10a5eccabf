"""Tells which failures have one cause: those whose texts differ only in ids and quantities."""

import re
from functools import lru_cache
from sqlite3 import Connection

#: The SQL function that gives a text's `wording`, on a connection that `add_functions` has seen.
WORDING = "wiretape_wording"
_LABELLED_ID = re.compile(
    r"\b((?:request|trace|correlation|activity|ray|error)[ _-]?id\b[\"':= ]+)[\w.:=-]+", re.I
)
_WORD = re.compile(r"\w+(?:[-.,:]\w+)*")
_ID = re.compile(
    r"""
    ^\d                                                  # A quantity, time or address.
    | ^(?:req|msg|resp|rs|fc|call|toolu|item|event|sess|chatcmpl|cmpl)[_-].*[\dA-Z]
    | (?<![^\W_]) (?=[a-fA-F]*\d) (?=\d*[a-fA-F]) [0-9a-fA-F]{8,} (?![^\W_])   # Hex, but no date.
    | -[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}
    | (?<![^\W_]) (?=[a-zA-Z]*\d) [a-zA-Z0-9]{16,}
    """,
    re.VERBOSE,
)
# An index, as in messages.12.content, or a port.
_INDEX = re.compile(r"(?<=[a-zA-Z])[.:]\d+\b")


@lru_cache(maxsize=10_000)
def wording(text: str) -> str:
    """With "#" for what varies. Digits in a name, such as gpt-4o-2024-08-06, are part of the wording."""
    return _WORD.sub(_steady_part, _LABELLED_ID.sub(r"\1#", text))


def _steady_part(found: re.Match[str]) -> str:
    word = found[0]
    if word.isalpha():
        return word
    return "#" if _ID.search(word) else _INDEX.sub("#", word)


def add_functions(connection: Connection) -> None:
    connection.create_function(WORDING, 1, wording, deterministic=True)
