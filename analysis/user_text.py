"""Finds what the user asked in a request, apart from the history and the context that a client adds.

No client is known by name. Context is told by its form, and what is in doubt counts as asked.

- A block in tags, on lines of its own, is context if its tag says so (`<system-reminder>`), or if it names
  a date, path or platform and its tag does not say that it is the user's (`<task>`, `<document>`).
- In other text, a statement of today's date, the working folder or the platform is context.
- The last text that remains is the question, and counts word for word. Before it, dates, paths and ids
  outside tags are context too.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from wiretape.analysis.parsed import ParsedCall
from wiretape.core.jsontext import parse_json
from wiretape.core.parts import Part, PartKind, Role

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?(?: ?[AP]M)?(?:Z| UTC|[+-]\d\d:?\d\d)?"
_DAY = rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH} \d{{4}}"
_DATE = rf"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},? )?(?:{_DAY})(?:[T, ]{{1,2}}{_TIME})?|{_TIME}"
_PATH = r"(?<![\w<:/.])(?:~?/|[A-Z]:\\)[\w.@~-][\w.@~/\\-]*"
_PLATFORM = r"(?i:linux|darwin|macos|windows|win32)\b"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_VOLATILE = re.compile(rf"{_PATH}|\b(?:{_UUID}|{_DATE}|{_PLATFORM})")

_IS = r"(?: is)?[:= ]{1,3}"
_STATEMENT = re.compile(
    rf"\b(?i:today(?:'s date)?|current (?:date|time|date and time)){_IS}(?:{_DATE})"
    rf"|\b(?i:cwd|working (?:directory|folder)|current (?:directory|folder)|workspace root){_IS}{_PATH}"
    rf"|(?m:^)[ -]{{0,4}}(?i:platform|os|operating system): {_PLATFORM}"
)
# A user may well write such a line, so it is context only beside a statement.
_LABELLED_LINE = re.compile(r"^[ -]{0,4}(?:date|time|timezone|shell|home|host|hostname): \S+$", re.I | re.M)

_OPENING_TAG = re.compile(r"<([A-Za-z][\w-]{0,60})(?: [^<>\n]{0,500})?>")
_CONTEXT_TAG = re.compile(
    r"context|reminder|environment|^env$|system|instructions|metadata|info$|^ide[_-]", re.I
)
_USERS_TAG = re.compile(
    r"task|question|query|request|prompt|input|message|doc|text|article|code|file|mail|data|ticket", re.I
)
_MAX_UNCLOSED_TAGS = 16
#: Of a longer text only each end is searched, which is where clients put their own.
EDGE_CHARACTERS = 4096


class UserTurn(NamedTuple):
    #: What counts as asked, in order. The last is the question.
    asked: list[str]
    #: Each piece that is context or holds some, with its tag if it has one.
    context: list[tuple[str, str]]


def question(parts: Sequence[Part]) -> str:
    """Return the last thing that the user asked in a history, whatever follows it."""
    for part in reversed(parts):
        if part.kind is PartKind.USER_TEXT:
            pieces = [text for tag, text in _pieces(part.text) if not _is_context(tag, text)]
            if pieces:
                return "\n".join(pieces)
    return next((part.text for part in reversed(parts) if part.kind is PartKind.USER_TEXT), "")


def is_only_context(text: str) -> bool:
    """Whether a user's message is nothing but context that a client added."""
    return text.lstrip().startswith("<") and all(_is_context(tag, piece) for tag, piece in _pieces(text))


def split_turn(texts: Sequence[str]) -> UserTurn:
    """Split all that the user's side said between two answers into what was asked and its context."""
    asked: list[str] = []
    context: list[tuple[str, str]] = []
    for whole in reversed(texts):
        before_the_question = bool(asked)
        for tag, text in reversed(list(_pieces(whole))):
            if _is_context(tag, text):
                kept = ""
            elif tag:
                kept = text
            elif before_the_question:
                kept = without_volatile(_without_statements(text))
            else:
                kept = _without_statements(text)
            if kept != text:
                context.append((tag, text))
            if kept:
                asked.append(kept)
    return UserTurn(asked[::-1], context[::-1])


def without_volatile(text: str) -> str:
    """Without the dates, paths, platforms and ids, which differ from one machine or day to the next."""
    return _removed(_VOLATILE, text)


def _is_context(tag: str, text: str) -> bool:
    if not tag:
        return False
    return bool(_CONTEXT_TAG.search(tag) or (not _USERS_TAG.search(tag) and without_volatile(text) != text))


def _without_statements(text: str) -> str:
    rest = _removed(_STATEMENT, text)
    return text if rest == text else _removed(_LABELLED_LINE, rest).strip(" \n.")


def _removed(pattern: re.Pattern[str], text: str) -> str:
    if len(text) <= 2 * EDGE_CHARACTERS:
        return pattern.sub("", text)
    start = text.rfind("\n", 0, EDGE_CHARACTERS) + 1 or EDGE_CHARACTERS
    stop = text.find("\n", -EDGE_CHARACTERS) + 1 or len(text) - EDGE_CHARACTERS
    return pattern.sub("", text[:start]) + text[start:stop] + pattern.sub("", text[stop:])


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    """Yield the outermost tagged blocks, each with its tag, and the text between them, with none."""
    done = position = unclosed = 0
    while unclosed < _MAX_UNCLOSED_TAGS and (opening := _OPENING_TAG.search(text, position)):
        start, position = opening.span()
        starts_a_line = start == done or text[start - 1] == "\n"
        if not (starts_a_line or _CONTEXT_TAG.search(opening[1])):
            continue
        closing = f"</{opening[1]}>"
        if (end := text.find(closing, position)) < 0:
            unclosed += 1
            continue
        if before := text[done:start].strip():
            yield "", before
        done = position = end + len(closing)
        yield opening[1], text[start:done]
    if rest := text[done:].strip():
        yield "", rest


#: Of each tool's arguments and result, and of them all, only this much is searched.
MAX_SEARCHED_CHARACTERS = 20_000
MAX_SEARCHED_IN_ALL = 100_000


def last_answer(parts: Sequence[Part]) -> slice:
    """Find the assistant's latest parts in a history. Without any, the slice is empty."""
    stop = len(parts)
    while stop and parts[stop - 1].role is not Role.ASSISTANT:
        stop -= 1
    start = stop
    while start and parts[start - 1].role is Role.ASSISTANT:
        start -= 1
    return slice(start, stop)


def new_parts(parts: Sequence[Part]) -> slice:
    """Find what a request adds after the latest answer. Assistant's parts after that are a prefill."""
    answered = last_answer(parts)
    if answered.stop < len(parts):
        return slice(answered.stop, len(parts))
    return slice(last_answer(parts[: answered.start]).stop, answered.start)


def latest_message(parts: Sequence[Part]) -> str:
    """Return what the user or a tool said last. Instructions and context count only if that is all."""
    fallback = ""
    for _, message in groupby(reversed(parts), lambda part: part.place):
        said = [part for part in message if _has_words(part)][::-1]
        if texts := [part.text for part in said if _is_from_user_or_tool(part)]:
            return "\n".join(texts)
        fallback = fallback or "\n".join(part.text for part in said)
    return fallback


def searchable_text(call: ParsedCall, prompt: str) -> str:
    """Collect the text to index besides `prompt`: tool names, arguments, new results and the last message."""
    parts = call.prompt.parts
    texts: list[str] = []
    asked_at = next((part.place for part in reversed(parts) if part.role is Role.USER), None)
    for part in (*call.reply.parts, *parts[new_parts(parts)]):
        is_asked = part.kind is PartKind.USER_TEXT and part.place == asked_at
        if part.kind is PartKind.TOOL_CALL:
            texts += part.name or "", "\n".join(argument_texts(part.text))
        elif (is_asked or part.kind is PartKind.TOOL_RESULT) and part.text not in prompt:
            texts.append(part.text)
    return "\n".join([text[:MAX_SEARCHED_CHARACTERS] for text in texts])[:MAX_SEARCHED_IN_ALL]


def argument_texts(arguments: str) -> Iterator[str]:
    """Yield each key and value of a tool's arguments, without JSON's escapes."""
    try:
        return _texts(parse_json(arguments.encode(errors="replace")))
    except ValueError:
        return iter([arguments])


def _texts(value: Any) -> Iterator[str]:
    if type(value) is dict:
        for key, item in value.items():
            yield key
            yield from _texts(item)
    elif type(value) is list:
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def _has_words(part: Part) -> bool:
    is_bare_block = part.kind is PartKind.OTHER and part.text == "{}"
    return bool(part.text) and part.kind is not PartKind.MEDIA and not is_bare_block


def _is_from_user_or_tool(part: Part) -> bool:
    if part.kind is PartKind.USER_TEXT:
        return not is_only_context(part.text)
    return part.role is Role.TOOL
