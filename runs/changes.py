"""Writes a request's settings and tools as text that can be compared."""

import re
from typing import Any

import msgspec

from wiretape.core.parts import Prompt

_BOOKKEEPING = re.compile(
    r"(^|_)(id|key|identifier|metadata)$|(Id|Metadata)$|^(user|labels|stream|stream_options|type)$"
)
_encode = msgspec.json.Encoder(order="sorted").encode


def settings_as_text(prompt: Prompt) -> dict[str, str]:
    """Return the settings that bear on the answer: not ids, cache keys or a client's metadata."""
    return {
        name: spelled(value)
        for name, value in prompt.settings.items()
        if value is not None and not _BOOKKEEPING.search(name)
    }


def tool_as_text(tool: dict[str, Any]) -> str:
    # The cache mark goes on whichever tool is last.
    definition = spelled({key: value for key, value in tool.items() if key != "cache_control"})
    return definition.replace("\\n", "\n")


def spelled(value: Any) -> str:
    try:
        return _encode(value).decode()
    except (ValueError, OverflowError, RecursionError):
        return ascii(value)
