"""Reads what a request demands of its answer, and whether it changes something at the provider.

There is one table for all dialects, because gateways pass one provider's fields through another's format.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from wiretape.core.jsontext import object_at, objects_at, parse_json
from wiretape.core.parts import Prompt, Role
from wiretape.providers.base import Payload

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
# Each names state that the server keeps and adds to, or something with tools that the request does not show.
_STATE_FIELDS = re.compile(
    r"(conversation|thread|session|chat|agent|assistant|container|environment)(_?id)?|background|mcp_servers",
    re.IGNORECASE,
)
# The client runs the first group. The provider runs the second, which only reads or draws.
_HARMLESS_TOOLS = re.compile(
    r"(function|custom|namespace|toolspec|cachepoint|bash|texteditor|computer|memory|localshell|applypatch"
    r"|toolsearch|websearch|webfetch|xsearch|browsersearch|filesearch|urlcontext|googlesearch|googlemaps"
    r"|enterprisewebsearch|retrieval|documentlibrary|novagrounding|imagegeneration|advisor).*"
)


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
    tool = object_at(definition, "function", "toolSpec") or definition
    return object_at(tool, *_PARAMETER_KEYS) or object_at(object_at(tool, "inputSchema"), "json")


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


def has_effects(fields: Payload) -> bool:
    """Whether a request names state at the server, or offers a server's tool that can change something."""
    # Google's Code Assist endpoint nests the request.
    fields = fields | object_at(fields, "request")
    if any(_STATE_FIELDS.fullmatch(name) and value and value != "none" for name, value in fields.items()):
        return True
    # A prompt that the provider stores can bring tools of its own.
    if "id" in object_at(fields, "prompt"):
        return True
    return not all(map(_is_harmless, _tools(fields)))


def _tools(fields: Payload) -> Iterator[Payload]:
    added = [item for item in objects_at(fields, "input") if item.get("type") == "additional_tools"]
    for holder in (fields, object_at(fields, "toolConfig"), *added):
        yield from objects_at(holder, "tools")


def _is_harmless(tool: Payload) -> bool:
    """A kind of tool that is not known counts as one with effects."""
    if tool.get("type") == "shell":
        return object_at(tool, "environment").get("type") in (None, "local")
    if "type" in tool:
        kinds = [tool["type"] or "function"]
    elif "name" in tool:
        kinds = ["function"]
    elif "systemTool" in tool:
        kinds = [object_at(tool, "systemTool").get("name")]
    else:
        # Google and AWS name each kind by its key.
        kinds = [key for key, value in tool.items() if value is not None]
    return all(_HARMLESS_TOOLS.fullmatch(str(kind).replace("_", "").lower()) for kind in kinds)
