"""The order of events that the official SDKs' accumulators rely on. Each check names the rule that broke."""

from typing import Any

from wiretape.providers.base import Payload

_BLOCK_OF_DELTA = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json"),
}
_MESSAGE_EVENTS = (
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
    "message_delta",
    "message_stop",
)
_ITEM_OF_EVENT = {
    "response.output_text.delta": "message",
    "response.function_call_arguments.delta": "function_call",
}


class MessageOrder:
    """Anthropic's SDKs append each block to a list, and look it up there by its index."""

    def __init__(self) -> None:
        self.started = False
        #: The type of each block so far.
        self.blocks: list[str] = []

    def check(self, kind: str, payload: Payload) -> str | None:
        if kind == "content_block_delta" and self.started:
            return self._check_block(kind, payload.get("index"), payload.get("delta") or {})
        if kind == "message_start":
            return self._start(payload.get("message") or {})
        if kind == "content_block_start":
            self.blocks.append(str((payload.get("content_block") or {}).get("type")))
        if kind in _MESSAGE_EVENTS and not self.started:
            return f"{kind} comes before any message_start"
        if kind == "content_block_start" and payload.get("index") != len(self.blocks) - 1:
            return "a content block's index is not the next in order"
        if kind == "content_block_stop":
            return self._check_block(kind, payload.get("index"), {})
        if kind == "message_delta" and payload.get("usage") is None:
            return "message_delta has no usage"
        return None

    def _check_block(self, kind: str, index: Any, delta: Payload) -> str | None:
        if type(index) is not int or not 0 <= index < len(self.blocks):
            return f"{kind} is for a block that never started"
        suffix, field = _BLOCK_OF_DELTA.get(delta.get("type", ""), ("", ""))
        if not self.blocks[index].endswith(suffix) and delta.get(field):
            return f"a {delta['type']} is addressed to a block of another type"
        return None

    def _start(self, message: Payload) -> str | None:
        if self.started:
            return "a second message_start comes"
        self.started = True
        self.blocks += [str(block.get("type")) for block in message.get("content") or ()]
        if message.get("usage") is None:
            return "message_start has no usage"
        return None


class ResponseOrder:
    """OpenAI's SDKs add a delta to an item, and to a part of it, that must have been announced."""

    def __init__(self) -> None:
        self._created = False
        self._types: dict[Any, Any] = {}
        self._part_counts: dict[Any, int] = {}

    def check(self, kind: str, payload: Payload) -> str | None:
        if kind == "response.created":
            again, self._created = self._created, True
            return "a second response.created comes" if again and self._types else None
        position = payload.get("output_index")
        if not self._created and (position is not None or "response" in payload):
            return "the stream does not open with response.created"
        if kind in _ITEM_OF_EVENT:
            return self._check_delta(kind, position, payload.get("content_index") or 0)
        if kind == "response.output_item.added" and (item := payload.get("item")):
            if position in self._types:
                return "two output items share an output_index"
            self._types[position] = item.get("type")
            self._part_counts[position] = len(item.get("content") or ())
        elif kind == "response.content_part.added":
            if position not in self._types:
                return f"{kind} is for an output item that was never added"
            self._part_counts[position] += 1
        return None

    def _check_delta(self, kind: str, position: Any, part: Any) -> str | None:
        if position not in self._types:
            return f"{kind} is for an output item that was never added"
        if self._types[position] != _ITEM_OF_EVENT[kind]:
            return f"{kind} is addressed to an output item of another type"
        if self._types[position] == "message" and part not in range(self._part_counts[position]):
            return f"{kind} is for a content part that was never added"
        return None
