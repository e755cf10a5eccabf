"""Reads what a request demands of its answer: JSON, a schema, and calls to its own tools only."""

from contextlib import suppress
from typing import Any

from wiretape.core.jsontext import parse_json
from wiretape.core.parts import Prompt, Role
from wiretape.providers.base import Payload, object_at

# Where the APIs nest their output format, beside the request's top level.
_CONFIG_KEYS = (
    "generationConfig",
    "generation_config",
    "text",
    "output_config",
    "outputConfig",
    "completion_args",
)
_FORMAT_KEYS = ("response_format", "format", "output_format", "textFormat")
_MIME_KEYS = ("responseMimeType", "response_mime_type", "mime_type")
_JSON_TYPES = ("json_object", "json_schema", "object", "array")
_SCHEMA_KEYS = (
    *("schema", "json_schema", "structure", "jsonSchema"),
    *("responseJsonSchema", "response_json_schema", "responseSchema", "response_schema"),
)
_PARAMETER_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
# The provider holds an agent, a prompt or a history under these, with tools of its own.
_STORED_STATE_KEYS = ("conversation", "cachedContent", "cached_content", "agent", "agent_id", "assistant_id")


def demanded_schema(prompt: Prompt) -> Payload | None:
    """Return the answer's JSON schema: empty if any JSON will do, and None if any text will."""
    # An answer goes on from the assistant's own last words, so it is only the rest of the JSON.
    if prompt.parts and prompt.parts[-1].role is Role.ASSISTANT:
        return None
    for config in (prompt.settings, *(object_at(prompt.settings, key) for key in _CONFIG_KEYS)):
        for holder in (*(object_at(config, key) for key in _FORMAT_KEYS), config):
            is_typed = holder is not config and holder.get("type") in _JSON_TYPES
            if is_typed or any(holder.get(key) == "application/json" for key in _MIME_KEYS):
                return _innermost_schema(holder)
        if config.get("format") == "json":
            return {}
    return None


def tool_schema(definition: Payload) -> Payload:
    """Return the schema of a tool's arguments, or an empty one."""
    tool = object_at(definition, "function") or object_at(definition, "toolSpec") or definition
    schemas = [
        *(object_at(tool, key) for key in _PARAMETER_KEYS),
        object_at(object_at(tool, "inputSchema"), "json"),
    ]
    return next(filter(None, schemas), {})


def lists_all_its_tools(prompt: Prompt) -> bool:
    """Whether the request itself names each tool that the model can call."""
    has_stored_prompt = any(part.name == "prompt" for part in prompt.parts)
    if prompt.previous_response_id or has_stored_prompt or any(map(prompt.settings.get, _STORED_STATE_KEYS)):
        return False
    # A provider's own tool, such as a search or a computer, brings functions that the request does not name.
    return all(
        "name" in tool or tool.keys() & {"function", "custom", "toolSpec"} for tool in prompt.tools.values()
    )


def _innermost_schema(holder: Payload) -> Payload:
    while holder.get("type") not in ("object", "array"):
        inner: Any = next(filter(None, map(holder.get, _SCHEMA_KEYS)), None)
        if type(inner) is str:
            with suppress(ValueError):
                inner = parse_json(inner.encode(errors="replace"))  # Bedrock sends it as text.
        if type(inner) is not dict:
            break
        holder = inner
    return {} if holder.get("type") in ("json_object", "json_schema", "text") else holder
