"""Finds what is wrong inside an answer that has finished. A false alarm costs more than a miss."""

from collections.abc import Iterator
from typing import NamedTuple

from wiretape.streams.answer import Choice, Stop, ToolCallDraft
from wiretape.streams.jsontext import parse_json
from wiretape.streams.outcomes import CallWarning
from wiretape.streams.reader import BodyReader


class Finding(NamedTuple):
    warning: CallWarning
    #: A clause that can stand in a reason.
    what: str
    #: The number of the event where it shows, from 1.
    event: int | None = None


def defects_of(body: BodyReader) -> Iterator[Finding]:
    for choice in body.answer.choices.values():
        yield from _missing_tool_call(choice, body)


def broken_arguments(body: BodyReader) -> Iterator[Finding]:
    for choice in body.answer.choices.values():
        for draft in filter(_is_broken, choice.tool_calls.values()):
            what = f"the arguments for {draft.name or 'a tool'} are not valid JSON"
            yield Finding(CallWarning.BROKEN_TOOL_ARGUMENTS, what, draft.event)


def _is_broken(draft: ToolCallDraft) -> bool:
    arguments = "".join(draft.pieces).strip()
    try:
        if arguments and draft.takes_json:
            parse_json(arguments.encode(errors="replace"))
    except ValueError:
        return True
    return False


def _missing_tool_call(choice: Choice, body: BodyReader) -> Iterator[Finding]:
    drafts = list(choice.tool_calls.values())
    if choice.stop is not Stop.NORMAL or any(draft.name for draft in drafts):
        return
    if drafts:
        yield Finding(CallWarning.MISSING_TOOL_CALL, "its tool call has no name", drafts[0].event)
    elif (choice.finish_reason or "").lower() in ("tool_calls", "tool_call", "tool_use", "function_call"):
        what = f'it stops with "{choice.finish_reason}" and has no tool call'
        yield Finding(CallWarning.MISSING_TOOL_CALL, what, choice.stop_event)
