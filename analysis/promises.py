"""Finds where an answer breaks what its request demanded: valid JSON, known tools and their schemas.

A schema is untrusted, so jsonschema gets only a copy, made of the keywords that are safe to run: it has no
reference, so nothing is fetched, and no pattern. What the copy leaves out can hide a mismatch, but never
invents one.
"""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from wiretape.analysis.defects import Finding
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.text_defects import inline_reasoning_end
from wiretape.core.jsontext import check_size, compact_json, shorten
from wiretape.core.recording import Mark
from wiretape.core.rules import CallWarning
from wiretape.providers.answer import Choice, ToolCallDraft
from wiretape.providers.base import Chaining, Payload
from wiretape.providers.demands import demanded_schema, lists_all_its_tools, tool_schema
from wiretape.providers.requests import thread_in_path
from wiretape.providers.stops import WILL_CONTINUE, Stop

#: Subschemas past either limit accept anything.
MAX_SUBSCHEMAS = 2000
MAX_SCHEMA_DEPTH = 32
#: An upper bound on the subschemas applied to values, for one answer. This many take about a second.
MAX_CHECKS = 50_000
_MAX_RECURSIONS = 3
_TYPES = ("null", "boolean", "object", "array", "number", "integer", "string")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
)
_MAX_NAMES_SOUGHT = 32
_NOT_JSON = object()
#: It may be valid, but is too large or too deep to read.
_UNREAD = object()


class SchemaChecker:
    """Checks the JSON values of one answer, within one budget."""

    def __init__(self, checks: float = MAX_CHECKS) -> None:
        self._checks_left = checks

    def mismatch(self, value: Any, text: str, schema: Payload) -> str | None:
        """Say where the value of a JSON text misses a schema, in words that quote none of the value."""
        if not schema or self._checks_left <= 0:
            return None
        safe = _SafeSchema(schema)
        value_count = 1 + text.count(",") + len(text) / 1000
        self._checks_left -= safe.size + safe.checks_per_value * value_count
        if self._checks_left < 0:
            return None
        from jsonschema import Draft202012Validator

        error = next(Draft202012Validator(safe.schema).iter_errors(value), None)
        if error is None:
            return None
        return f'"{error.validator or "false"}" fails at {shorten(error.json_path, 100)}'


class _SafeSchema:
    def __init__(self, root: Payload) -> None:
        self._root = root
        self.size = 0
        #: Each alternative is tried on a value, and long lists of names or values are searched.
        self.checks_per_value = 1.0
        self.schema = self._copy(root, 0, ())

    def _copy(self, schema: Any, depth: int, refs: tuple[str, ...]) -> Any:
        if type(schema) is not dict or self.size >= MAX_SUBSCHEMAS or depth > MAX_SCHEMA_DEPTH:
            return schema is not False
        self.size += 1

        def copy(inner: Any) -> Any:
            self.checks_per_value += 0.02
            return self._copy(inner, depth + 1, refs)

        safe = _value_keywords(schema)
        self.checks_per_value += (len(safe.get("enum", ())) + len(safe.get("required", ()))) / 50
        if type(properties := schema.get("properties")) is dict:
            safe["properties"] = {name: copy(inner) for name, inner in properties.items()}
        # Only the patterns could tell which properties are additional.
        if "additionalProperties" in schema and "patternProperties" not in schema:
            safe["additionalProperties"] = copy(schema["additionalProperties"])
        if prefix := _list_at(schema, "prefixItems") or _list_at(schema, "items"):
            safe["prefixItems"] = [copy(inner) for inner in prefix]
        if "items" in schema:
            safe["items"] = copy(schema["items"])
        parts = [copy(inner) for inner in _list_at(schema, "allOf")]
        # With keywords left out, more than one alternative of a oneOf may fit.
        for choices in filter(None, (_list_at(schema, "anyOf"), _list_at(schema, "oneOf"))):
            parts.append({"anyOf": [copy(inner) for inner in choices]})
            self.checks_per_value += len(choices) - 1
        if type(ref := schema.get("$ref")) is str and refs.count(ref) < _MAX_RECURSIONS:
            parts.append(self._copy(self._resolve(ref), depth + 1, (*refs, ref)))
        if parts:
            safe["allOf"] = parts
            self.checks_per_value += len(parts) - 1
        # OpenAPI's way to allow null, which Gemini uses.
        return {"if": {"type": "null"}, "else": safe} if schema.get("nullable") is True else safe

    def _resolve(self, ref: str) -> Any:
        """Follow a JSON pointer within the schema. Any other reference leads to None."""
        start, *steps = ref.split("/")
        target: Any = self._root if start == "#" else None
        for step in steps:
            name = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(name) if type(target) is dict else None
        return target


def _value_keywords(schema: Payload) -> Payload:
    """Copy the keywords that hold no subschema, where they are well formed."""
    safe: Payload = {key: schema[key] for key in _BOUNDS if type(schema.get(key)) in (int, float)}
    # Gemini writes types in capitals.
    types = [str(name).lower() for name in _list_at(schema, "type") or [schema.get("type")]]
    if all(name in _TYPES for name in types):
        safe["type"] = list(dict.fromkeys(types))
    if required := [name for name in _list_at(schema, "required") if type(name) is str]:
        safe["required"] = required
    # Gemini takes only strings there, even for a number.
    if (values := _list_at(schema, "enum")) and schema.get("format") != "enum":
        safe["enum"] = values
    if "const" in schema:
        safe["const"] = schema["const"]
    return safe


def _list_at(schema: Payload, key: str) -> list[Any]:
    value = schema.get(key)
    return value if type(value) is list else []


def broken_arguments(call: ParsedCall) -> Iterator[Finding]:
    """Find the tool calls whose arguments are not valid JSON."""
    for choice in call.answer.choices.values():
        for draft in choice.tool_calls.values():
            if draft.takes_json and _parse(_arguments(draft)) is _NOT_JSON:
                what = f"the arguments for {draft.name or 'a tool'} are not valid JSON"
                yield Finding(CallWarning.BROKEN_TOOL_ARGUMENTS, what, draft.event)


def broken_promises(call: ParsedCall, checker: SchemaChecker) -> Iterator[Finding]:
    """Check each choice that the model finished by itself against the request."""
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
