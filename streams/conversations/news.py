"""What a request adds to its conversation, as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from wiretape.streams.conversations.asking import is_only_context
from wiretape.streams.conversations.parts import Exchange, Part, PartKind, Role
from wiretape.streams.jsontext import parse_json

#: Of each tool's arguments and result, and of them all, only this much is searched.
MAX_SEARCHED_CHARACTERS = 20_000
MAX_SEARCHED_IN_ALL = 100_000


def last_answer(parts: Sequence[Part]) -> slice:
    """Where a history has its latest answer. All that follows is new. Empty, at the start, if it has none."""
    stop = len(parts)
    while stop and parts[stop - 1].role is not Role.ASSISTANT:
        stop -= 1
    start = stop
    while start and parts[start - 1].role is Role.ASSISTANT:
        start -= 1
    return slice(start, stop)


def latest_message(parts: Sequence[Part]) -> str:
    """What the user or a tool said last. Instructions and a client's context count only if that is all."""
    passed_over = ""
    for _, message in groupby(reversed(parts), lambda part: part.place):
        said = [part for part in message if _has_words(part)][::-1]
        if texts := [part.text for part in said if _is_news(part)]:
            return "\n".join(texts)
        passed_over = passed_over or "\n".join(part.text for part in said)
    return passed_over


def searchable_text(exchange: Exchange, prompt: str) -> str:
    """The call's tool names and arguments, and what `prompt` lacks of its new results and last message."""
    parts = exchange.prompt.parts
    texts: list[str] = []
    asked_at = next((part.place for part in reversed(parts) if part.role is Role.USER), None)
    for part in (*exchange.reply.parts, *parts[last_answer(parts).stop :]):
        is_asked = part.kind is PartKind.USER_TEXT and part.place == asked_at
        if part.kind is PartKind.TOOL_CALL:
            texts += part.name or "", "\n".join(argument_texts(part.text))
        elif (is_asked or part.kind is PartKind.TOOL_RESULT) and part.text not in prompt:
            texts.append(part.text)
    return "\n".join([text[:MAX_SEARCHED_CHARACTERS] for text in texts])[:MAX_SEARCHED_IN_ALL]


def argument_texts(arguments: str) -> Iterator[str]:
    """Each key and value, without JSON's escapes."""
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


def _is_news(part: Part) -> bool:
    if part.kind is PartKind.USER_TEXT:
        return not is_only_context(part.text)
    return part.role is Role.TOOL
