"""Anthropic's Messages API."""

import re
from typing import Any

from wiretape.streams.answer import Answer, token_sum
from wiretape.streams.dialects.base import Dialect, Payload, Spelled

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

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._usage: Payload = {}
        self._started = False
        self._blocks = 0
        self._open_block: Any = None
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
        match kind:
            case "content_block_delta":
                self._read_delta(index, payload.get("delta") or {})
            case "message":
                self._read_message(payload)
            case "message_start":
                self._started = True
                self._read_message(payload.get("message") or {})
            case "content_block_start":
                self._blocks += 1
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
                self.answer.add_tool_call(
                    index, block.get("name"), block.get("input") or None, call_id=block.get("id")
                )
                self._prefilled.add(index)
            case _:
                self._server_blocks[index] = block, []
                self.answer.add_other_output(block)

    def _read_delta(self, index: Any, delta: Payload) -> None:
        match delta.get("type"):
            case "text_delta":
                self.answer.add_text(delta.get("text"))
            case "thinking_delta":
                self.answer.add_reasoning(delta.get("thinking"))
            # Server tools stream their input too, but are not the client's to run.
            case "input_json_delta" if index in self.answer.choice().tool_calls:
                if delta.get("partial_json") and index in self._prefilled:
                    self._prefilled.remove(index)
                    self.answer.replace_arguments(index, None)
                self.answer.add_tool_call(index, None, delta.get("partial_json"))
            case "input_json_delta" if index in self._server_blocks:
                self._server_blocks[index][1].append(delta.get("partial_json") or "")

    def _read_usage(self, update: Payload) -> None:
        usage = self._usage
        usage.update({key: value for key, value in update.items() if value is not None})
        cached, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
        self.answer.set_usage(
            input_tokens=token_sum(usage.get("input_tokens"), cached, written),
            output_tokens=usage.get("output_tokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        )

    def spell_notice(self, text: str) -> list[Spelled]:
        events: list[Payload] = []
        usage = {"output_tokens": self.answer.usage.output_tokens or 0}
        if not self._started:
            message = {"id": "msg_wiretape", "type": "message", "role": "assistant", "model": "unknown"}
            blank: Payload = {"content": [], "stop_reason": None, "usage": {"input_tokens": 0, **usage}}
            events.append({"type": "message_start", "message": {**message, **blank}})
        if self._open_block is not None:
            events.append({"type": "content_block_stop", "index": self._open_block})
        index = self._blocks
        events += [
            {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": index},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        return [(event["type"], event) for event in events]

    def spell_error(self, message: str) -> list[Spelled]:
        return [("error", self.spell_http_error(529, message))]

    @staticmethod
    def spell_http_error(status: int, message: str) -> Payload:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}
