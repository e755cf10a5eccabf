"""Says how much a text reads like a program's failure notice, whatever its delivery."""

import re
from enum import Enum, auto

from wiretape.analysis.failure_words import apologises, has_failure_word
from wiretape.core.jsontext import parse_json

#: A program says at once that something failed, and what it says in plain prose is short.
_OPENING_CHARACTERS = 200
MAX_PROSE_CHARACTERS = 500

_OPENERS, _CLOSERS = "[【", "]】"
_EMOJI = "\u2139\u203c\u2049\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\ufe0f\u200d\U0001f000-\U0001faff"
_LEADING = re.compile(rf"[\s*_~{_EMOJI}]*")
_LEADING_EMOJI = re.compile(rf"[\s{_EMOJI}]*")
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
# Rules, quotation marks and code fences, which may come before a label.
_MARKDOWN = re.compile(r"(?:\s|>|#|-{3,}|```\w*)*")
_WARNING_SIGN = re.compile(r"[\s*_(\[]*[⚠❌❗‼⛔🚫🚨🛑🔴✖✗💥]")
# [Tag], **Emphasis**, (aside), <tag>, or a few words and a colon.
_LABEL = re.compile(
    r"[\[【].+?[\]】](?!\()|([*_]{1,3})\S.*?\1|[(（<].+?[)）>]|(?![a-z]+ )[^\W\d][^:：\n.,\[【]{0,50}[:：]"
)
_JSON_ERROR = re.compile(r'\{\s*"(?:error|detail|message|code|(?:type|status)":\s*"error)')
# A model says this of its task as often as a program does of itself.
_OWN_INABILITY = re.compile(r"\bI(?: am| was|['’]m)? (?:unable to|could ?n[o'’]t)")


class Wording(Enum):
    #: [Generation failed]
    BRACKETED_FAILURE = auto()
    #: Error: …, [Proxy Error] …, **FAILED** …, ⚠️ Timed out
    LABELLED_FAILURE = auto()
    PROSE_FAILURE = auto()
    WARNING_SIGN = auto()
    APOLOGY = auto()
    BRACKETED_PHRASE = auto()
    BRACKETED_WORD = auto()

    @property
    def is_bracketed(self) -> bool:
        return self in (Wording.BRACKETED_FAILURE, Wording.BRACKETED_PHRASE, Wording.BRACKETED_WORD)

    @property
    def is_set_off(self) -> bool:
        """Whether its form alone parts it from any text before it."""
        return self not in (Wording.PROSE_FAILURE, Wording.APOLOGY)


def wording_of(text: str) -> Wording | None:
    """Classify a text that may be a notice. None means that nothing in it suggests one."""
    if (inner := _bracketed(text)) is not None:
        if has_failure_word(inner):
            return Wording.BRACKETED_FAILURE
        return Wording.BRACKETED_PHRASE if is_phrase(inner) else Wording.BRACKETED_WORD
    if is_reference(text):
        return None
    opening = _MARKDOWN.sub("", text, count=1)[:_OPENING_CHARACTERS]
    if not is_phrase(opening.replace(":", " ")) and not _names_a_failure_first(opening):
        return None
    if opening.startswith(("{", '["', "['", "[{")):
        # Data can hold any word, and an app may have asked for an error object.
        return Wording.PROSE_FAILURE if _JSON_ERROR.match(opening) and has_failure_word(opening) else None
    if _names_a_failure_first(opening):
        return Wording.LABELLED_FAILURE
    if _WARNING_SIGN.match(opening):
        return Wording.WARNING_SIGN
    if len(text) > MAX_PROSE_CHARACTERS:
        return None
    if has_failure_word(_OWN_INABILITY.sub("", opening)):
        return Wording.PROSE_FAILURE
    return Wording.APOLOGY if apologises(opening) else None


def is_reference(text: str) -> bool:
    """Whether a text is only a citation, a link or a list of data, which servers insert in one piece."""
    text = _undecorated(text)
    length = _group_length(text) or 0
    if length == len(text):
        return bool(text) and _is_ordinary(text, text[1:-1].strip())
    return bool(length) and text[length] == "(" and text.endswith(")")


def closing_failure_group(text: str) -> str | None:
    """Return the bracket group that ends a text, if it names a failure."""
    text = text.rstrip(_TRAILING)
    length = _group_length(text[::-1], _CLOSERS, _OPENERS)
    if not length or _SUBSCRIPT.fullmatch(text[-length - 1 :]):
        return None
    return text[-length:] if wording_of(text[-length:]) is Wording.BRACKETED_FAILURE else None


def _names_a_failure_first(opening: str) -> bool:
    if _WARNING_SIGN.match(opening):
        return has_failure_word(opening)
    label = _LABEL.match(_LEADING_EMOJI.sub("", opening, count=1))
    if label is None or _is_ordinary(label[0], label[0][1:-1]):
        return False
    # One token can be "Error:", but not that and more.
    return has_failure_word(label[0]) and (is_phrase(label[0]) or label.end() < len(label.string))


def _bracketed(text: str) -> str | None:
    """Return what is inside the brackets, if the text is one bracket group of words and nothing else."""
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
    """Return the length of the bracket group that the text starts with."""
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


def is_phrase(text: str) -> bool:
    """Whether a text has two words or more, which one token seldom has."""
    words = [word for word in text.split() if any(map(str.isalpha, word))]
    return len(words) >= 2 or len(_SPACELESS.findall(text)) >= 4
