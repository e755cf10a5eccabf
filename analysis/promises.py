"""Finds where an answer breaks what its request demanded: valid JSON, known tools and their schemas."""

import json
from collections.abc import Iterator
from typing import Any

from wiretape.analysis.defects import Finding
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.schemas import SchemaChecker
from wiretape.analysis.text_defects import inline_reasoning_end
from wiretape.core.jsontext import check_size, compact_json
from wiretape.core.recording import Mark
from wiretape.core.rules import CallWarning
from wiretape.providers.answer import Choice, ToolCallDraft
from wiretape.providers.base import Chaining
from wiretape.providers.promises import demanded_schema, lists_all_its_tools, tool_schema
from wiretape.providers.requests import thread_in_path
from wiretape.providers.stops import WILL_CONTINUE, Stop

_MAX_NAMES_SOUGHT = 32
_NOT_JSON = object()
#: It may be valid, but is too large or too deep to read.
_UNREAD = object()


def broken_arguments(call: ParsedCall) -> Iterator[Finding]:
    """Find the tool calls whose arguments are not valid JSON."""
    for choice in call.answer.choices.values():
        for draft in choice.tool_calls.values():
            if draft.takes_json and _parse(_arguments(draft)) is _NOT_JSON:
                what = f"the arguments for {draft.name or 'a tool'} are not valid JSON"
                yield Finding(CallWarning.BROKEN_TOOL_ARGUMENTS, what, draft.event)


def broken_promises(call: ParsedCall) -> Iterator[Finding]:
    """Check each choice that the model finished by itself against the request."""
    checker = SchemaChecker()
    for choice in call.answer.choices.values():
        if (choice.stop or Stop.NORMAL) > Stop.UNKNOWN or choice.refused:
            continue
        if choice.tool_calls:
            yield from _check_tool_calls(call, choice, checker)
        elif choice.finish_reason not in WILL_CONTINUE and (choice.deltas or not call.answer.other_output):
            yield from _check_text(call, choice, checker)


def _check_text(call: ParsedCall, choice: Choice, checker: SchemaChecker) -> Iterator[Finding]:
    if (schema := demanded_schema(call.prompt)) is None:
        return
    text = choice.text
    text = text[inline_reasoning_end(text, cut_short=False) :]
    if (value := _parse(text)) is _NOT_JSON:
        # Of several messages or blocks, an app takes the last.
        text = choice.last_text_block
        value = _parse(text)
    event = choice.delta_events[-1] if choice.deltas else None
    # Scrubbing keeps the form of an object, and of no other value.
    is_form_lost = Mark.SCRUBBED in call.recording.marks and not text.lstrip().startswith("{")
    if value is _NOT_JSON and not is_form_lost:
        yield Finding(CallWarning.INVALID_JSON, "its text is not the JSON that was asked for", event)
    elif where := _mismatch(value, text, schema, checker):
        yield Finding(CallWarning.SCHEMA_MISMATCH, f"its JSON misses the schema: {where}", event)


def _check_tool_calls(call: ParsedCall, choice: Choice, checker: SchemaChecker) -> Iterator[Finding]:
    unlisted = []
    for draft in choice.tool_calls.values():
        if draft.name not in call.prompt.tools:
            unlisted.append(draft)
        elif draft.takes_json:
            text, schema = _arguments(draft), tool_schema(call.prompt.tools[draft.name])
            if where := _mismatch(_parse(text), text, schema, checker):
                what = f"the arguments for {draft.name} miss its schema: {where}"
                yield Finding(CallWarning.SCHEMA_MISMATCH, what, draft.event)
    # Text after the calls shows that the provider has run them.
    if unlisted and not (choice.ends_in_text and choice.stop is Stop.NORMAL and not choice.stops_for_a_tool):
        yield from _unknown_tools(call, choice, unlisted)


def _unknown_tools(call: ParsedCall, choice: Choice, drafts: list[ToolCallDraft]) -> Iterator[Finding]:
    in_thread = call.answer.thread_id or thread_in_path(call.recording.request.path)
    if in_thread or call.dialect.chaining is Chaining.CONNECTION or not call.request_fields:
        return
    if lists_all_its_tools(call.prompt):
        # A tool can also be in a namespace, be added in the history, or be found by a search.
        mentions = compact_json([call.request_fields, choice.other_blocks])
        for draft in drafts[:_MAX_NAMES_SOUGHT]:
            if draft.name and f'name":{compact_json(draft.name)}' not in mentions:
                yield Finding(
                    CallWarning.UNKNOWN_TOOL, f"it calls {draft.name}, which was not offered", draft.event
                )


def _mismatch(value: Any, text: str, schema: Any, checker: SchemaChecker) -> str | None:
    return None if value is _NOT_JSON or value is _UNREAD else checker.mismatch(value, text, schema)


def _arguments(draft: ToolCallDraft) -> str:
    # A tool that takes no arguments streams none.
    return "".join(draft.pieces).strip() or "{}"


def _parse(text: str) -> Any:
    """Parse as strictly as an app's own parser, which refuses a bare line feed in a string."""
    try:
        check_size(text.encode(errors="replace"))
        return json.loads(text)
    except json.JSONDecodeError:
        return _NOT_JSON
    except (ValueError, RecursionError):
        return _UNREAD
