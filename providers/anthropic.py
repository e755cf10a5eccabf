"""Anthropic's Messages API, and its legacy Text Completions."""

import re
from typing import Any

from wiretape.providers.answer import Answer, label
from wiretape.providers.base import Dialect, NamedEvent, Payload, typed_events
from wiretape.providers.event_order import MessageOrder
from wiretape.providers.openai.usage import reported_cost
from wiretape.providers.usage import Units, known_counts, token_sum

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

    def notice_events(self, text: str) -> list[NamedEvent]:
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

    def error_events(self, message: str) -> list[NamedEvent]:
        return [("error", self.error_body(529, message))]

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


MAX_ITERATIONS = 256


def read_anthropic_usage(answer: Answer, usage: Payload) -> None:
    units = _units(usage)
    answer.set_usage(
        input_tokens=units.get("input_tokens"),
        output_tokens=units.get("output_tokens"),
        cached_tokens=units.get("cache_read_tokens"),
        cache_write_tokens=units.get("cache_write_tokens"),
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    )
    bill = answer.bill
    bill.service_tier, bill.speed = label(usage.get("service_tier")), label(usage.get("speed"))
    bill.count(
        cache_write_1h_tokens=units.get("cache_write_1h_tokens"),
        web_searches=(usage.get("server_tool_use") or {}).get("web_search_requests"),
    )
    bill.reported_usd = reported_cost(usage)


def read_iterations(answer: Answer, iterations: list[Payload]) -> None:
    iterations = iterations[:MAX_ITERATIONS]
    fell_back = any(each.get("type") == "fallback_message" for each in iterations)
    answer.bill.extras = [
        (label(each.get("model")), _units(each))
        for each in iterations
        if each.get("type") in ("compaction", "advisor_message")
        # The totals are the last model's. One that declined before it wrote anything is not billed.
        or (fell_back and each.get("type") == "message" and each.get("output_tokens"))
    ]


def _units(usage: Payload) -> Units:
    cached, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return known_counts(
        input_tokens=token_sum(usage.get("input_tokens"), cached, written),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=(usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
    )


class AnthropicComplete(Dialect):
    name = "anthropic-complete"
    path = re.compile(r"/v1/complete$")
    path_is_shared = True
    terminal_marker = "a stop_reason"
    error_body = staticmethod(Anthropic.error_body)

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return "completion" in payload and ("stop_reason" in payload or payload.get("type") == "completion")

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        if "completion" not in payload:
            answer.keep_alives += 1
            return
        self.note_model(payload.get("model"))
        answer.add_text(payload["completion"])
        self.finish_or_continue(payload.get("stop_reason"))

    def notice_events(self, text: str) -> list[NamedEvent]:
        event = {"type": "completion", "id": "compl_wiretape", "model": self.answer.model or "unknown"}
        return typed_events({**event, "completion": text, "stop_reason": "stop_sequence"})

    def error_events(self, message: str) -> list[NamedEvent]:
        return typed_events(self.error_body(529, message))
