"""Anthropic's Messages API."""

import re
from typing import Any

from wiretape.streams.answer import Answer, label
from wiretape.streams.dialects.anthropic_usage import read_anthropic_usage, read_iterations
from wiretape.streams.dialects.base import Dialect, Payload, Spelled, typed_events
from wiretape.streams.dialects.event_order import MessageOrder

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic(Dialect):
    name = "anthropic"
    path = re.compile(r"/messages$")
    terminal_marker = "message_stop"
    always_reports_usage = True
    separates_reasoning = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._usage: Payload = {}
        self._order = MessageOrder()
        self._open_block: Any = None
        #: The key of the tool call at each index, which some gateways reuse.
        self._calls: dict[Any, object] = {}
        #: Tool blocks that still have the input from their start. Deltas replace it, as in the SDKs.
        self._prefilled: set[Any] = set()
        #: The blocks of the provider's own tools, and the pieces of input that each has had.
        self._server_blocks: dict[Any, tuple[Payload, list[Any]]] = {}

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        kind = payload.get("type")
        if kind == "message":
            return "stop_reason" in payload
        return kind in ("message_start", "content_block_start", "content_block_delta", "message_stop")

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("type") or name
        index = payload.get("index")
        answer.piecewise = kind != "message"
        if rule := self._order.check(kind, payload):
            answer.violate(rule)
        match kind:
            case "content_block_delta":
                self._read_delta(index, payload.get("delta") or {})
            case "message":
                self._read_message(payload)
            case "message_start":
                self._read_message(payload.get("message") or {})
            case "content_block_start":
                self._open_block = index
                self._read_block(index, payload.get("content_block") or {})
            case "content_block_stop":
                self._open_block = None
                block, pieces = self._server_blocks.pop(index, ({}, []))
                if any(pieces):
                    block["input"] = "".join(pieces)
            case "message_delta":
                answer.finish((payload.get("delta") or {}).get("stop_reason"))
                self._read_usage(payload.get("usage") or {})
            case "message_stop":
                answer.terminal = True
            case "ping":
                answer.keep_alives += 1

    def _read_message(self, message: Payload) -> None:
        self.note_model(message.get("model"), message.get("id"))
        for position, block in enumerate(message.get("content") or ()):
            self._read_block(("whole", position), block)
        self.answer.finish(message.get("stop_reason"))
        self._read_usage(message.get("usage") or {})

    def _read_block(self, index: Any, block: Payload) -> None:
        match block.get("type"):
            case "text":
                self.answer.add_text(block.get("text"))
            case "thinking":
                self.answer.add_reasoning(block.get("thinking"))
            case "tool_use":
                self._calls[index] = object()
                self.answer.add_tool_call(
                    self._calls[index], block.get("name"), block.get("input") or None, call_id=block.get("id")
                )
                self._prefilled.add(index)
            case "server_tool_use" | "mcp_tool_use":
                self._server_blocks[index] = block, []
                self.answer.add_server_tool(block)
            case "fallback":
                self.answer.model = label((block.get("to") or {}).get("model")) or self.answer.model
                # The calls of the model that declined are not to be run, and the last may be cut short.
                self.answer.choice().tool_calls.clear()
                self._calls.clear()
            case _:
                self.answer.add_other_output(block)

    def _read_delta(self, index: Any, delta: Payload) -> None:
        match delta.get("type"):
            case "text_delta":
                self.answer.add_text(delta.get("text"))
            case "thinking_delta":
                self.answer.add_reasoning(delta.get("thinking"))
            # Server tools stream their input too, but are not the client's to run.
            case "input_json_delta" if index in self._calls:
                if delta.get("partial_json") and index in self._prefilled:
                    self._prefilled.remove(index)
                    self.answer.replace_arguments(self._calls[index], None)
                self.answer.add_tool_call(self._calls[index], None, delta.get("partial_json"))
            case "input_json_delta" if index in self._server_blocks:
                self._server_blocks[index][1].append(delta.get("partial_json") or "")

    def _read_usage(self, update: Payload) -> None:
        self._usage |= {key: value for key, value in update.items() if value is not None}
        read_anthropic_usage(self.answer, self._usage)
        if iterations := update.get("iterations"):
            read_iterations(self.answer, iterations)

    def spell_notice(self, text: str) -> list[Spelled]:
        events: list[Payload] = []
        usage = {"output_tokens": self.answer.usage.output_tokens or 0}
        if not self._order.started:
            message = {"id": "msg_wiretape", "type": "message", "role": "assistant", "model": "unknown"}
            blank: Payload = {"content": [], "stop_reason": None, "usage": {"input_tokens": 0, **usage}}
            events.append({"type": "message_start", "message": {**message, **blank}})
        if self._open_block is not None:
            events.append({"type": "content_block_stop", "index": self._open_block})
        index = len(self._order.blocks)
        events += [
            {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": index},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        return typed_events(*events)

    def spell_error(self, message: str) -> list[Spelled]:
        return [("error", self.spell_http_error(529, message))]

    @staticmethod
    def spell_http_error(status: int, message: str) -> Payload:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}
