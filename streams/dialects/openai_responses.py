"""OpenAI's Responses API. Dispatch is on the payload's type, because some gateways drop event names."""

import re
from typing import Any

from wiretape.streams.answer import Answer
from wiretape.streams.dialects.base import Dialect, Payload, Spelled

_TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")
_CLIENT_TOOLS = ("function_call", "custom_tool_call")


class OpenAIResponses(Dialect):
    name = "openai-responses"
    path = re.compile(r"/responses$")
    terminal_marker = "response.completed"
    always_reports_usage = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._response: Payload | None = None
        self._items: dict[Any, Payload] = {}
        self._streamed_items: set[Any] = set()
        self._events = 0

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return str(payload.get("type")).startswith("response.") or payload.get("object") == "response"

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("type") or name
        position = payload.get("output_index")
        self._events += 1
        if payload.get("object") == "response":
            self._read_final(payload)
            return
        answer.piecewise = True
        match kind:
            case "response.output_text.delta":
                answer.add_text(payload.get("delta"))
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                answer.add_reasoning(payload.get("delta"))
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                answer.add_tool_call(position, None, payload.get("delta"))
            case "response.refusal.delta":
                answer.refuse()
            case "response.output_item.added":
                item = self._items[position] = payload.get("item") or {}
                if item.get("type") in _CLIENT_TOOLS:
                    answer.add_tool_call(position, item.get("name"))
            case "response.output_item.done":
                self._items[position] = payload.get("item") or {}
                self._read_item(position, self._items[position])
            case "keepalive" | "ping" | "response.keep_alive":
                answer.keep_alives += 1
            case _ if kind in _TERMINAL:
                answer.terminal = True
                self._read_final(
                    {"status": kind.removeprefix("response."), **(payload.get("response") or {})}
                )
            case _ if response := payload.get("response"):
                self._response = response
                self.note_model(response.get("model"))
        if payload.get("delta"):
            self._streamed_items.add(position)

    def _read_item(self, position: Any, item: Payload) -> None:
        """Finished items repeat what their deltas said, so only those that had none are read."""
        answer = self.answer
        kind = item.get("type")
        streamed = position in self._streamed_items or None in self._streamed_items
        self._streamed_items.add(position)
        if kind in _CLIENT_TOOLS:
            draft = answer.add_tool_call(position, item.get("name"))
            draft.takes_json = kind == "function_call"
            if not any(draft.pieces):
                answer.add_tool_call(position, None, item.get("arguments", item.get("input")))
        elif kind == "message" and not streamed:
            for part in item.get("content") or ():
                answer.add_text(part.get("text"))
                if part.get("refusal"):
                    answer.refuse()
        elif kind == "reasoning" and not streamed:
            for part in item.get("content") or item.get("summary") or ():
                answer.add_reasoning(part.get("text"))
        elif kind not in ("message", "reasoning"):
            answer.add_other_output()

    def _read_final(self, response: Payload) -> None:
        answer = self.answer
        self.note_model(response.get("model"))
        if not answer.outputs:
            for position, item in enumerate(response.get("output") or ()):
                self._read_item(position, item)
        if response.get("error"):
            answer.fail(response["error"])
        answer.finish((response.get("incomplete_details") or {}).get("reason") or response.get("status"))
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        answer.set_usage(
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            cached_tokens=details.get("cached_tokens"),
            cache_write_tokens=details.get("cache_write_tokens"),
            reasoning_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        )

    def _numbered(self, *events: Payload) -> list[Spelled]:
        opening = [] if self._response else [{"type": "response.created", "response": self._snapshot()}]
        return [
            (event["type"], {**event, "sequence_number": number})
            for number, event in enumerate([*opening, *events], self._events)
        ]

    def _snapshot(self, **fields: Any) -> Payload:
        blank = {"id": "resp_wiretape", "object": "response", "status": "in_progress", "output": []}
        return {**blank, **(self._response or {}), **fields}

    def spell_notice(self, text: str) -> list[Spelled]:
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"id": "msg_wiretape", "type": "message", "role": "assistant", "status": "completed"}
        where = {"output_index": len(self._items)}
        within = {**where, "item_id": item["id"], "content_index": 0}
        output = [*self._items.values(), {**item, "content": [part]}]
        return self._numbered(
            {"type": "response.output_item.added", **where, "item": {**item, "content": []}},
            {"type": "response.content_part.added", **within, "part": {**part, "text": ""}},
            {"type": "response.output_text.delta", **within, "delta": text, "logprobs": []},
            {"type": "response.output_text.done", **within, "text": text, "logprobs": []},
            {"type": "response.content_part.done", **within, "part": part},
            {"type": "response.output_item.done", **where, "item": output[-1]},
            {"type": "response.completed", "response": self._snapshot(status="completed", output=output)},
        )

    def spell_error(self, message: str) -> list[Spelled]:
        error = {"code": "server_error", "message": message}
        return self._numbered(
            {"type": "error", "error": {"type": "server_error", **error, "param": None}},
            {"type": "response.failed", "response": self._snapshot(status="failed", error=error)},
        )
