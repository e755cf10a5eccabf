"""Which requests to generate change something at the provider, and so must never be sent twice.

There is one table for all dialects, because gateways pass one provider's fields through another's format.
"""

import re
from collections.abc import Iterator
from typing import Any

from wiretape.providers.base import Payload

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


def has_effects(fields: Payload) -> bool:
    """Whether a request names state at the server, or offers a server's tool that can change something."""
    # Google's Code Assist endpoint nests the request.
    if isinstance(fields.get("request"), dict):
        fields = fields | fields["request"]
    if any(_STATE_FIELDS.fullmatch(name) and value and value != "none" for name, value in fields.items()):
        return True
    # A prompt that the provider stores can bring tools of its own.
    if "id" in _object(fields.get("prompt")):
        return True
    return not all(map(_is_harmless, _tools(fields)))


def _tools(fields: Payload) -> Iterator[Payload]:
    added = [item for item in _objects(fields.get("input")) if item.get("type") == "additional_tools"]
    for holder in (fields, _object(fields.get("toolConfig")), *added):
        yield from _objects(holder.get("tools"))


def _is_harmless(tool: Payload) -> bool:
    """A kind of tool that is not known counts as one with effects."""
    if tool.get("type") == "shell":
        return _object(tool.get("environment")).get("type") in (None, "local")
    if "type" in tool:
        kinds = [tool["type"] or "function"]
    elif "name" in tool:
        kinds = ["function"]
    elif "systemTool" in tool:
        kinds = [_object(tool["systemTool"]).get("name")]
    else:
        # Google and AWS name each kind by its key.
        kinds = [key for key, value in tool.items() if value is not None]
    return all(_HARMLESS_TOOLS.fullmatch(str(kind).replace("_", "").lower()) for kind in kinds)


def _object(value: Any) -> Payload:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Payload]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
