"""Finds a failure notice at the end of an answer.

A tokenizer does not emit a whole bracketed phrase at once, so the shape of the last delta is the main
evidence and its wording the second. docs/verdicts.md has the rule as a table.
"""

import re
from statistics import median
from typing import NamedTuple

from wiretape.analysis.failure_words import has_failure_word
from wiretape.core.jsontext import parse_json
from wiretape.providers.answer import Choice

MAX_NOTICE_CHARACTERS = 2000
TOKEN_SIZED_CHARACTERS = 12

_OPENERS, _CLOSERS = "[【", "]】"
_EMOJI = "\u2139\u203c\u2049\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\ufe0f\u200d\U0001f000-\U0001faff"
_LEADING = re.compile(rf"[\s*_~{_EMOJI}]*")
_TRAILING = " \t\r\n\u00a0\u3000*_~"
_SPACELESS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_CITATION = re.compile(
    r"\^.*|@.*|.*†.*"
    r"|(?:cit(?:e|ation)s?|sources?|refs?|references?|docs?|documents?|footnote|fig(?:ure)?|table|page|pp?"
    r"|section|web|kaynak|fonte|fuente|quelle|источник|来源|引用|出典)(?:[\s._#-]*\d.*|\s*[:：].*)"
    r"|citation needed",
    re.IGNORECASE | re.DOTALL,
)
_AUTHOR_AND_YEAR = re.compile(r"\S.*[\s(](?:1[5-9]|20)\d\d[a-z]?\)?(?:[,:]\s*(?:pp?\.\s*)?[\d–-]+)?")
_LINK = re.compile(r"(?:https?://|www\.)\S+")
# A list as Python prints it, or nearly JSON.
_LITERALS = re.compile(r"'.*',?|\".*\",?|\{.*\},?", re.DOTALL)
# Optional[Error], or a link's [text][errors].
_SUBSCRIPT = re.compile(r"[\w\]]\[[\w.\[\]]+\]", re.ASCII)


class Notice(NamedTuple):
    text: str
    #: Why it is a notice, completing "…, which …". None if it only might be one.
    evidence: str | None


def find_notice(
    choice: Choice, *, openai_format: bool, usage_overdue: bool, patterns: tuple[str, ...]
) -> Notice | None:
    if not choice.ends_in_text:
        return None
    last = len(choice.deltas) - 1
    while choice.deltas[last].isspace():
        last -= 1
    delta = choice.deltas[last].strip()
    ending = delta[-MAX_NOTICE_CHARACTERS:]
    if any(re.search(pattern, ending) for pattern in patterns):
        return Notice(ending, "matches a pattern in the settings")
    if len(delta) > MAX_NOTICE_CHARACTERS or (inner := _bracketed(delta)) is None:
        return _partial_notice(choice.deltas[: last + 1])
    if has_failure_word(inner):
        return Notice(delta, "is bracketed and names a failure")
    if openai_format and _is_phrase(inner) and _token_sized(choice.deltas[:last] or choice.reasoning):
        return Notice(delta, "arrived as one bracketed phrase in a stream of single tokens")
    if usage_overdue:
        return Notice(delta, "is bracketed, and the usage that was due never came")
    return Notice(delta, None)


def could_be_notice(delta: str, patterns: tuple[str, ...]) -> bool:
    """Whether `find_notice` can be certain of a notice if this delta turns out to be the last."""
    if patterns and any(re.search(each, delta.strip()[-MAX_NOTICE_CHARACTERS:]) for each in patterns):
        return True
    return ("[" in delta or "【" in delta) and _bracketed(delta.strip()[:MAX_NOTICE_CHARACTERS]) is not None


def _bracketed(text: str) -> str | None:
    """What is inside, if the text is one bracket group of words and nothing else."""
    text = _undecorated(text)
    if not text or _group_length(text) != len(text):
        return None
    inner = text[1:-1].strip()
    if not any(map(str.isalpha, inner)) or _is_ordinary(text, inner):
        return None
    return inner


def _undecorated(text: str) -> str:
    return _LEADING.sub("", text, count=1).rstrip(_TRAILING)


def _group_length(text: str, openers: str = _OPENERS, closers: str = _CLOSERS) -> int | None:
    """The length of the bracket group that the text starts with."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in openers) - (character in closers)
        if depth <= 0:
            return position + 1 if position else None
    return None


def _is_ordinary(group: str, inner: str) -> bool:
    """Whether the group is a citation, a link, a checkbox or data."""
    if inner in ("x", "X") or any(shape.fullmatch(inner) for shape in (_CITATION, _LINK, _LITERALS)):
        return True
    if group.startswith("[[") or _AUTHOR_AND_YEAR.fullmatch(inner):
        return not has_failure_word(inner)
    try:
        parse_json(group.encode(errors="replace"))
    except ValueError:
        return False
    return True


def _is_phrase(inner: str) -> bool:
    words = [word for word in inner.split() if any(map(str.isalpha, word))]
    return len(words) >= 2 or len(_SPACELESS.findall(inner)) >= 4


def _token_sized(earlier: list[str]) -> bool:
    return bool(earlier) and median(map(len, earlier)) <= TOKEN_SIZED_CHARACTERS


def _partial_notice(deltas: list[str]) -> Notice | None:
    """A failure group that opens the last delta, or closes the text without being a delta of its own."""
    opening = _undecorated(deltas[-1][:MAX_NOTICE_CHARACTERS])
    length = _group_length(opening)
    if length and opening[length : length + 1] != "(" and _is_failure_group(opening[:length]):
        return Notice(opening, None)
    tail = "".join(deltas[-MAX_NOTICE_CHARACTERS:])[-MAX_NOTICE_CHARACTERS:].rstrip(_TRAILING)
    length = _group_length(tail[::-1], _CLOSERS, _OPENERS)
    if length and _is_failure_group(tail[-length:]) and not _SUBSCRIPT.fullmatch(tail[-length - 1 :]):
        return Notice(tail[-length:], None)
    return None


def _is_failure_group(group: str) -> bool:
    inner = _bracketed(group)
    return inner is not None and has_failure_word(inner)
