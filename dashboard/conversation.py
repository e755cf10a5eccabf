"""The messages in a request of any dialect, as a person would read them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from wiretape.dashboard.formats import abridge
from wiretape.streams.dialects.base import Payload
from wiretape.streams.requests import message_texts

MAX_MESSAGES = 200
MAX_MESSAGE_CHARACTERS = 20_000
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")
_HISTORY_KEYS = ("messages", "input", "contents", "prompt", "message")
_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "inline")


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    #: Each is a name and its arguments.
    tool_calls: list[tuple[str, str]]
    attachments: list[str]


def conversation(fields: Payload) -> tuple[list[Message], int]:
    """The latest messages, and how many earlier ones are left out."""
    system = [{"role": "system", "content": fields[key]} for key in _SYSTEM_KEYS if fields.get(key)]
    history: Any = next((fields[key] for key in _HISTORY_KEYS if fields.get(key)), [])
    # Embeddings and completions can take a list of token numbers, which is nothing to read.
    items = [each for each in system + _as_list(history) if isinstance(each, dict | str)]
    return [_message(each) for each in items[-MAX_MESSAGES:]], max(len(items) - MAX_MESSAGES, 0)


def _message(item: Payload | str) -> Message:
    fields: Payload = item if isinstance(item, dict) else {"content": item}
    contents = [*_as_list(fields.get("content")), *_as_list(fields.get("parts"))]
    parts = [part for part in contents if isinstance(part, dict)]
    results = [_json(part["functionResponse"]) for part in parts if "functionResponse" in part]
    return Message(
        str(fields.get("role") or fields.get("type") or "user")[:40],
        abridge("\n".join([*message_texts(fields), *results]), MAX_MESSAGE_CHARACTERS),
        list(_tool_calls([fields, *parts, *_as_list(fields.get("tool_calls"))])),
        [kind for part in parts if (kind := _media_kind(part))],
    )


def _tool_calls(candidates: list[Any]) -> Iterator[tuple[str, str]]:
    for each in candidates:
        if not isinstance(each, dict):
            continue
        call = next(filter(None, map(each.get, ("function", "functionCall", "toolUse"))), None)
        if each.get("type") in ("tool_use", "function_call"):
            call = each
        if isinstance(call, dict):
            arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), "")
            yield str(call.get("name"))[:200], abridge(_json(arguments), MAX_MESSAGE_CHARACTERS)


def _media_kind(part: Payload) -> str | None:
    kind = str(part.get("type") or next(iter(part), ""))
    return kind[:40] if any(word in kind for word in _MEDIA_WORDS) else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
