"""Checks JSON against a request's schema, which is untrusted.

jsonschema gets only a copy, made of the keywords that are safe to run: it has no reference, so nothing is
fetched, and no pattern. What the copy leaves out can hide a mismatch, but never invents one.
"""

from typing import Any
from urllib.parse import unquote

from wiretape.core.jsontext import shorten
from wiretape.providers.base import Payload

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


class SchemaChecker:
    """Checks the JSON values of one answer, within one budget."""

    def __init__(self) -> None:
        self._checks_left = float(MAX_CHECKS)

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
