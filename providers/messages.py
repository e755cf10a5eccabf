"""Reads messages, their content blocks and the Responses API's items.

- A value is read by its shape and not by its call's dialect, because gateways mix them.
- No JSON value makes it raise, and none is lost: what has no known shape becomes an OTHER part.
"""

import re
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from wiretape.core.jsontext import compact_json, object_at
from wiretape.core.parts import Part, PartKind, Role
from wiretape.providers.answer import label
from wiretape.providers.base import Payload

_ROLES = {
    **dict.fromkeys(("system", "developer"), Role.SYSTEM),
    **dict.fromkeys(("assistant", "model", "chatbot"), Role.ASSISTANT),
    **dict.fromkeys(("tool", "function"), Role.TOOL),
}
_TEXT_KINDS = {
    Role.SYSTEM: PartKind.INSTRUCTIONS,
    Role.USER: PartKind.USER_TEXT,
    Role.ASSISTANT: PartKind.ASSISTANT_TEXT,
    Role.TOOL: PartKind.TOOL_RESULT,
}
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning", "thought")
# The steps of Google's Interactions API, which have a type in place of a role.
_STEP_ROLES = {"user_input": Role.USER, "model_output": Role.ASSISTANT}
_CALL_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "approval_request_id", "id")
_ARGUMENT_KEYS = (
    "arguments",
    "input",
    "args",
    "parameters",
    "action",
    "actions",
    "operation",
    "queries",
    "code",
)
_RESULT_KEYS = ("content", "output", "response", "result", "results", "outputs")
_BOOKKEEPING = {
    "type",
    "id",
    "status",
    "cache_control",
    "cachePoint",
    "encrypted_content",
    "thoughtSignature",
}


class MessageReader:
    """Collects the parts of a history, in which a result may name a call from any earlier message."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self._place = ""
        self._tool_names: dict[str | None, str | None] = {}

    def read(self, value: Any, role: Role, place: str) -> None:
        """`value` is a message, an item or bare content. `role` holds unless it names its own."""
        self._place = place
        if type(value) is dict and ("role" in value or "parts" in value or value.keys() == {"content"}):
            self._message(value, _ROLES.get(str(value.get("role")).lower(), role))
        else:
            self._content(value, role)

    def read_result(self, value: Any, place: str) -> None:
        self._place = place
        if value is not None:
            self._with_payload(self._result, value, Role.TOOL)

    def _message(self, message: Payload, role: Role) -> None:
        if role is Role.TOOL and "tool_results" in message:
            for result in _as_list(message["tool_results"]):
                self._with_payload(self._result, result, role)
            return
        if role is Role.TOOL and "parts" not in message:
            self._result(message, role)
            return
        if role is Role.ASSISTANT:
            for name in _REASONING_FIELDS:
                if message.get(name):
                    self._reasoning(message[name])
                    break
        self._content(message.get("content") or message.get("parts") or message.get("message"), role)
        for image in _as_list(message.get("images")):
            self._content(image if type(image) is dict else {"type": "image", "data": image}, role)
        if role is Role.ASSISTANT:
            self._refusal(message)
            for call in _as_list(message.get("tool_calls") or message.get("function_call")):
                self._with_payload(self._call, call, role)

    def _content(self, content: Any, role: Role) -> None:
        if type(content) is str:
            if content:
                self.parts.append(Part(_TEXT_KINDS[role], role, content, self._place))
        elif type(content) is dict:
            self._block(content, role)
        elif type(content) is list and not (content and type(content[0]) is int):
            for block in content:
                self._content(block, role)
        elif content is not None:
            self._other(content, role)

    def _block(self, block: Payload, role: Role) -> None:
        # Mistral's entries have a dot where others have an underscore.
        kind = (label(block.get("type")) or "").replace("function.", "function_")
        if kind in _STEP_ROLES:
            self._content(block.get("content"), _STEP_ROLES[kind])
        elif kind in _REASONING_TYPES or block.get("thought") or "reasoningContent" in block:
            self._reasoning(block)
        elif type(block.get("text")) is str:
            self._content(block["text"], role)
        elif kind == "refusal":
            self._refusal(block)
        elif kind.endswith(("tool_use", "_call", "_approval_request")):
            self._call(block, role)
        elif kind in ("tool_result", "function_result") or kind.endswith(("_output", "_approval_response")):
            self._result(block, Role.TOOL)
        elif kind.endswith("_tool_result"):
            self._result(block, Role.ASSISTANT)
        elif call := _first(block, "functionCall", "function_call", "toolUse", "executableCode"):
            self._with_payload(self._call, call, role)
        elif result := _first(block, "functionResponse", "function_response", "toolResult"):
            self._with_payload(self._result, result, Role.TOOL)
        elif result := block.get("codeExecutionResult"):
            self._with_payload(self._result, result, Role.ASSISTANT)
        elif guarded := _plain_text(block.get("guardContent")):
            self._content(guarded, role)
        elif media := read_media(block, role, self._place):
            self.parts.append(media)
        elif kind in ("item_reference", "compaction"):
            # Each stands for earlier answers, of which its id may be all that can be read.
            text = _plain_text(block.get("content")) or label(block.get("id")) or ""
            self.parts.append(Part(PartKind.OTHER, Role.ASSISTANT, text, self._place, kind))
        elif kind or block.keys() - _BOOKKEEPING:
            self._other(block, Role.ASSISTANT if kind == "mcp_list_tools" else role)

    def _with_payload(self, read: Callable[[Payload, Role], None], value: Any, role: Role) -> None:
        if type(value) is dict:
            read(value, role)
        else:
            self._other(value, role)

    def _reasoning(self, value: Any) -> None:
        self.parts.append(Part(PartKind.REASONING, Role.ASSISTANT, _plain_text(value), self._place))

    def _refusal(self, holder: Payload) -> None:
        if text := _plain_text(holder.get("refusal")):
            self.parts.append(Part(PartKind.REFUSAL, Role.ASSISTANT, text, self._place))

    def _call(self, call: Payload, _: Role) -> None:
        inner = object_at(call, "function", "custom") or call
        # A built-in tool has no name but its item's type.
        name = label(inner.get("name")) or (label(call.get("type")) or "code").removesuffix("_call")
        call_id = label(_first(call, *_CALL_ID_KEYS))
        self._tool_names[call_id] = name
        arguments = _as_text(_first(inner, *_ARGUMENT_KEYS))
        self.parts.append(Part(PartKind.TOOL_CALL, Role.ASSISTANT, arguments, self._place, name, call_id))
        # The provider's own tools have their result in the same item.
        if name == "image_generation" and call.get("result"):
            self._result(call | {"result": {"type": "image", "data": call["result"]}}, Role.ASSISTANT)
        elif _first(call, "output", "outputs", "results", "error"):
            self._result(call, Role.ASSISTANT)

    def _result(self, result: Payload, role: Role) -> None:
        call_id = label(_first(result, *_CALL_ID_KEYS))
        named = object_at(result, "call") or result
        name = label(named.get("name") or named.get("tool_name")) or self._tool_names.get(call_id)
        content = _first(result, *_RESULT_KEYS, "error", "approve")
        failed = bool(_first(result, "is_error", "error")) or result.get("status") in ("error", "failed")
        # Gemini wraps a result in an object.
        if type(content) is dict and content.keys() in ({"output"}, {"error"}):
            failed = failed or "error" in content
            (content,) = content.values()
        attached: list[Part] = []
        if type(content) is not str or "parts" in result:
            content, attached = self._result_blocks(
                _as_list(content) + _as_list(result.get("parts")), role, call_id
            )
        self.parts += [
            Part(PartKind.TOOL_RESULT, role, content, self._place, name, call_id, failed),
            *attached,
        ]

    def _result_blocks(self, blocks: list[Any], role: Role, call_id: str | None) -> tuple[str, list[Part]]:
        texts, attached = [], []
        for block in blocks:
            if type(block) is not dict:
                texts.append(_as_text(block))
            elif media := read_media(block, role, self._place, call_id):
                attached.append(media)
            elif block.keys() <= {"type", "text", "json", "cache_control", "citations", "annotations"}:
                texts.append(_as_text(_first(block, "text", "json")))
            else:
                texts.append(_without_bookkeeping(block))
        return "\n".join(texts), attached

    def _other(self, value: Any, role: Role) -> None:
        if type(value) is dict:
            name, text = label(value.get("type")), _without_bookkeeping(value)
        else:
            name, text = None, compact_json(value)
        self.parts.append(Part(PartKind.OTHER, role, text, self._place, name))


def _first(holder: Payload, *keys: str) -> Any:
    for key in keys:
        if key in holder and holder[key] is not None:
            return holder[key]
    return None


def _as_list(value: Any) -> list[Any]:
    if type(value) is list:
        return value
    return [] if value is None else [value]


def _as_text(value: Any) -> str:
    if type(value) is str:
        return value
    return "" if value is None else compact_json(value)


def _without_bookkeeping(block: Payload) -> str:
    return compact_json({key: value for key, value in block.items() if key not in _BOOKKEEPING})


def _plain_text(value: Any) -> str:
    """The words in a value, however its dialect nests them."""
    if type(value) is list:
        return "\n".join(filter(None, map(_plain_text, value)))
    if type(value) is dict:
        keys = ("text", "thinking", "content", "summary", "reasoningContent", "reasoningText")
        return _plain_text(next(filter(None, map(value.get, keys)), None))
    return value if type(value) is str else ""


_MEDIA_TYPE = re.compile(
    r"(?:input_|output_|computer_)?(image|audio|video|file|document|screenshot)(?:_url)?"
)
# Gemini and Bedrock name a block by its one key.
_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data", "image", "audio", "video", "document")
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,100},")
_TYPE_KEYS = ("media_type", "mimeType", "mime_type")
_DATA_KEYS = ("data", "bytes", "file_data")
_NAME_KEYS = ("url", "image_url", "file_url", "fileUri", "file_uri", "uri", "file_id", "filename", "name")


def read_media(block: Payload, role: Role, place: str, call_id: str | None = None) -> Part | None:
    if typed := _MEDIA_TYPE.fullmatch(label(block.get("type")) or ""):
        word = typed[1]
    else:
        word = next((key for key in _MEDIA_KEYS if type(block.get(key)) is dict), "")
    fields = _flattened(block) if word else {}
    data, text = _first_text(fields, _DATA_KEYS), _first_text(fields, _NAME_KEYS)
    source = block.get("source") or block.get(word, {})
    if word == "document" and (plain := _plain_source(source)):
        data = b64encode(plain.encode(errors="replace")).decode()
    if not (data or text):
        return None
    name = _first_text(fields, _TYPE_KEYS) or word
    if text.startswith("data:"):
        data, text = text, ""
    if inline := _DATA_URL.match(data):
        name, data = inline[1] or name, data[inline.end() :]
    return Part(PartKind.MEDIA, role, text, place, label(name), call_id, data=data)


def _plain_source(source: Any) -> str:
    """The text of a document that is sent as it is, as Anthropic and Bedrock allow, and not in base64."""
    match source:
        case {"type": "text", "data": str(text)} | {"source": {"text": str(text)}}:
            return text
    return ""


def _flattened(block: Payload) -> dict[str, str]:
    """The strings at any depth, since each dialect nests the same few fields in its own way."""
    fields: dict[str, str] = {}
    for key, value in block.items():
        if type(value) is dict:
            fields |= _flattened(value)
        elif type(value) is str:
            fields[key] = value
    return fields


def _first_text(fields: dict[str, str], keys: tuple[str, ...]) -> str:
    return next(filter(None, map(fields.get, keys)), "")
