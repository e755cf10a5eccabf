"""Finds what is wrong inside an answer that has finished.

A false alarm costs more than a miss, so whatever the request itself holds or asks for is no defect.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.text_defects import (
    AT_A_LIMIT,
    AT_A_STOP,
    bare_call_name,
    ends_in_looped_calls,
    inline_reasoning_end,
    leaks_in,
    looped_text,
    markup_name,
    markup_names,
)
from wiretape.analysis.user_text import latest_message
from wiretape.core.jsontext import compact_json, storable
from wiretape.core.rules import CallWarning
from wiretape.providers.answer import Answer, Choice
from wiretape.providers.requests import token_limit
from wiretape.providers.stops import Stop
from wiretape.providers.usage import token_count

_REPLACEMENT = "\ufffd"
_REASONING_APART_KEYS = (
    "reasoning",
    "include_reasoning",
    "separate_reasoning",
    "reasoning_split",
    "reasoning_format",
    "think",
    "response_format",
)
_ASKS_FOR_REPEATS = re.compile(
    r"\brepeat|\b(?:\d+|six|seven|eight|nine|ten|twelve|[a-z]+teen|[a-z]+ty|hundred|thousand) times\b",
    re.IGNORECASE,
)
# Deltas of fewer different characters than this can extend or equal one another by chance: 1, 10, 100.
_MIN_DIFFERENT_CHARACTERS = 7
_MIN_RESENT_CHARACTERS = 20


class Finding(NamedTuple):
    warning: CallWarning
    #: A clause that can stand in a reason.
    what: str
    #: The number of the event where it shows, from 1.
    event: int | None = None


class _Request:
    """What the request holds. Each part is worked out only if something was found, and then once."""

    def __init__(self, call: ParsedCall) -> None:
        self._call = call
        self.fields = call.request_fields
        self.choices = token_count(self.fields.get("n")) or 1

    @cached_property
    def text(self) -> str:
        return storable(compact_json(self.fields))

    @cached_property
    def markup(self) -> set[str]:
        return markup_names(self.text.replace('\\"', '"'))

    @cached_property
    def wants_reasoning_apart(self) -> bool:
        is_raw = self.fields.get("reasoning_format") == "raw"
        return not is_raw and any(self.fields.get(key) for key in _REASONING_APART_KEYS)

    @cached_property
    def prompt(self) -> str:
        return latest_message(self._call.prompt.parts)

    @cached_property
    def wants_repeats(self) -> bool:
        return _ASKS_FOR_REPEATS.search(self.prompt) is not None


def defects_of(call: ParsedCall) -> Iterator[Finding]:
    """Find the defects that show in the answer itself."""
    answer, request = call.answer, _Request(call)
    yield from violations(call)
    yield from _hidden_token_limit(answer)
    for choice in answer.choices.values():
        text = "".join(choice.deltas)
        parts = [
            ("text", text, choice.delta_events[-1] if text else None),
            ("reasoning", "".join(choice.reasoning), choice.reasoning_event),
            *(("tool call", "".join(draft.pieces), draft.event) for draft in choice.tool_calls.values()),
        ]
        yield from _missing_tool_call(choice, answer, request)
        yield from _leaked_markup(choice, text, request, call)
        yield from _repetition(choice, parts, request)
        yield from _garbled_text(choice, parts, request)
        yield from _resent_deltas(choice)


def _missing_tool_call(choice: Choice, answer: Answer, request: _Request) -> Iterator[Finding]:
    drafts = list(choice.tool_calls.values())
    if (choice.stop or Stop.NORMAL) > Stop.UNKNOWN or choice.refused or any(draft.name for draft in drafts):
        return
    # Some gateways spread one answer's text and calls over several choices.
    spread = len(answer.choices) > request.choices and any(
        each.tool_calls for each in answer.choices.values()
    )
    if drafts:
        yield Finding(CallWarning.MISSING_TOOL_CALL, "its tool call has no name", drafts[0].event)
    elif choice.stops_for_a_tool and not (answer.used_server_tool or spread):
        what = f'it stops with "{choice.finish_reason}" and has no tool call'
        yield Finding(CallWarning.MISSING_TOOL_CALL, what, choice.stop_event)


def _leaked_markup(choice: Choice, text: str, request: _Request, call: ParsedCall) -> Iterator[Finding]:
    start = 0
    # Many servers open the text with the reasoning by design, where their format has no place for it.
    if not (choice.reasoning or call.dialect.separates_reasoning or request.wants_reasoning_apart):
        start = inline_reasoning_end(text, cut_short=choice.stop is Stop.TOKEN_LIMIT)
    for markup, offset in leaks_in(text, start):
        if markup_name(markup) not in request.markup:
            yield Finding(CallWarning.LEAKED_MARKUP, f"its text holds {markup}", _event_at(choice, offset))
            return
    for draft in choice.tool_calls.values():
        for markup, _ in leaks_in(draft.name):
            yield Finding(CallWarning.LEAKED_MARKUP, f"a tool's name holds {markup}", draft.event)
    if not choice.tool_calls and (name := bare_call_name(text)) and name in call.prompt.tools:
        yield Finding(CallWarning.LEAKED_MARKUP, f"its text is a call to {name}", choice.delta_events[0])


def _repetition(
    choice: Choice, parts: list[tuple[str, str, int | None]], request: _Request
) -> Iterator[Finding]:
    at_limit = choice.stop is Stop.TOKEN_LIMIT
    threshold = AT_A_LIMIT if at_limit else AT_A_STOP
    for name, text, event in parts:
        if unit := looped_text(text, threshold):
            if not request.wants_repeats and unit * threshold.rounds not in request.prompt:
                yield Finding(CallWarning.REPETITION, f"its {name} ends in a loop", event)
            return
    drafts = list(choice.tool_calls.values())
    calls = [(draft.name, "".join(draft.pieces)) for draft in drafts]
    # A limit can cut the last call short.
    if ends_in_looped_calls(calls[:-1] if at_limit else calls, threshold) and not request.wants_repeats:
        yield Finding(CallWarning.REPETITION, "it ends in a loop of the same tool calls", drafts[-1].event)


def _garbled_text(
    choice: Choice, parts: list[tuple[str, str, int | None]], request: _Request
) -> Iterator[Finding]:
    for name, text, event in parts:
        offset = storable(text).find(_REPLACEMENT)
        # Without the request there is no telling what it held.
        if offset >= 0 and request.fields and _REPLACEMENT not in request.text:
            where = _event_at(choice, offset) if name == "text" else event
            yield Finding(CallWarning.GARBLED_TEXT, f"its {name} holds a replacement character", where)
            return


def _hidden_token_limit(answer: Answer) -> Iterator[Finding]:
    choices = list(answer.choices.values())
    limit = token_limit(answer.request_fields)
    all_normal = bool(choices) and all(choice.stop is Stop.NORMAL for choice in choices)
    if limit and all_normal and answer.usage.output_tokens == limit * len(choices):
        what = f"it reports a normal stop with all {limit:,} allowed tokens used"
        yield Finding(CallWarning.HIDDEN_TOKEN_LIMIT, what, choices[0].stop_event)


def violations(call: ParsedCall) -> Iterator[Finding]:
    """Find the rules of its dialect that a response has broken, even one that has not finished."""
    answer, request = call.answer, _Request(call)
    if answer.violation:
        yield Finding(CallWarning.PROTOCOL_VIOLATION, *answer.violation)
    indexes_choices = call.dialect.sdk_indexes_choices and answer.piecewise and "messages" in request.fields
    for index, choice in answer.choices.items():
        if indexes_choices and not 0 <= index < request.choices:
            what = "it has a choice that was not asked for, so an SDK raises or splits the answer"
            yield Finding(CallWarning.PROTOCOL_VIOLATION, what, choice.first_event)
        if call.dialect.tool_calls_need_ids:
            yield from _unusable_call_ids(choice)


def _unusable_call_ids(choice: Choice) -> Iterator[Finding]:
    seen = set()
    for draft in choice.tool_calls.values():
        if draft.call_id in seen:
            what = "two tool calls share an id, so their results cannot be told apart"
            yield Finding(CallWarning.PROTOCOL_VIOLATION, what, draft.event)
        elif draft.call_id:
            seen.add(draft.call_id)
        elif draft.name and draft.needs_id:
            what = "a tool call has no id, so no result can refer to it"
            yield Finding(CallWarning.PROTOCOL_VIOLATION, what, draft.event)


def _resent_deltas(choice: Choice) -> Iterator[Finding]:
    streams = [
        (choice.deltas, choice.delta_events[-1] if choice.deltas else None),
        (choice.reasoning, choice.reasoning_event),
        *((draft.pieces, draft.event) for draft in choice.tool_calls.values()),
    ]
    for deltas, event in streams:
        if how := _how_resent(deltas):
            yield Finding(CallWarning.PROTOCOL_VIOLATION, f"{how}, so an SDK repeats it", event)


def _how_resent(deltas: list[str]) -> str | None:
    if len(deltas) < 3:
        return None
    last = deltas[-1]
    if len(last) > len(deltas[0]) and all(later.startswith(earlier) for earlier, later in pairwise(deltas)):
        how = "each delta holds all that came before"
    elif len(last) >= _MIN_RESENT_CHARACTERS and last == "".join(deltas[:-1]):
        how = "the last delta holds all that came before"
    elif deltas[0] == deltas[1] and deltas[::2] == deltas[1::2] and len(set(deltas)) >= 3:
        how = "each delta comes twice"
    else:
        return None
    return how if len(set("".join(deltas))) >= _MIN_DIFFERENT_CHARACTERS else None


def _event_at(choice: Choice, offset: int) -> int:
    ends = list(accumulate(map(len, choice.deltas)))
    return choice.delta_events[bisect_right(ends, offset)]
