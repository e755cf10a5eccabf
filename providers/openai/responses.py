"""OpenAI's Responses API. Dispatch is on the payload's type, because some gateways drop event names."""

import re
from typing import Any

from wiretape.providers.answer import Answer, label
from wiretape.providers.base import Dialect, NamedEvent, Payload
from wiretape.providers.event_order import ResponseOrder
from wiretape.providers.openai.usage import read_usage

_TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")
_REASONING_DELTAS = (
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning.delta",
)
_CLIENT_TOOLS = (
    "function_call",
    "custom_tool_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "computer_call",
)
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation")


class OpenAIResponses(Dialect):
    name = "openai-responses"
    path = re.compile(r"/responses$")
    terminal_marker = "response.completed"
    always_reports_usage = True
    separates_reasoning = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._response: Payload | None = None
        self._items: dict[Any, Payload] = {}
        #: The kind and position of each item that had deltas, and the kinds that had any since their last
        #: item was done. Gateways do not always give an item's deltas the item's own position.
        self._streamed: set[tuple[str, Any]] = set()
        self._streaming: set[str] = set()
        #: The key of the unfinished tool call at each position, which gateways reuse.
        self._open_calls: dict[Any, Any] = {}
        self._events = 0
        self._order = ResponseOrder()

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
        # A stream that is resumed with a GET begins where the client asks.
        if answer.request_fields and (rule := self._order.check(kind, payload)):
            answer.violate(rule)
        match kind:
            case "response.output_text.delta":
                answer.add_text(self._delta("message", payload))
            case _ if kind in _REASONING_DELTAS:
                answer.add_reasoning(self._delta("reasoning", payload))
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                key = self._open_calls.setdefault(position, object())
                answer.add_tool_call(key, None, payload.get("delta"))
            case "response.refusal.delta":
                answer.refuse(self._delta("message", payload))
            case "response.output_item.added":
                item = self._items[position] = payload.get("item") or {}
                if _is_for_the_client(item):
                    self._open_calls[position] = item.get("call_id") or object()
                    self._add_call(self._open_calls[position], item)
            case "response.output_item.done":
                self._items[position] = payload.get("item") or {}
                self._read_item(position, self._items[position])
            case "keepalive" | "ping" | "response.keep_alive":
                answer.keep_alives += 1
            case _ if kind in _TERMINAL:
                answer.terminal = True
                response = payload.get("response") or {}
                # The event's own name outranks a status that a gateway left stale.
                if kind in ("response.failed", "response.incomplete") or not response.get("status"):
                    response = {**response, "status": kind.removeprefix("response.")}
                self._read_final(response)
            case _ if response := payload.get("response"):
                self._response = response
                self.note_model(response.get("model"), response.get("id"))

    def _delta(self, kind: str, payload: Payload) -> Any:
        if delta := payload.get("delta"):
            self._streamed.add((kind, payload.get("output_index")))
            self._streaming.add(kind)
        return delta

    def _add_call(self, key: Any, item: Payload) -> None:
        name = item.get("name")
        if item["type"] not in ("function_call", "custom_tool_call"):
            name = str(item["type"]).removesuffix("_call")
        draft = self.answer.add_tool_call(key, name, call_id=item.get("call_id"))
        draft.takes_json = item["type"] == "function_call"

    def _read_item(self, position: Any, item: Payload) -> None:
        """Finished items repeat what their deltas said, so only those that had none are read."""
        kind = item.get("type")
        if _is_for_the_client(item):
            self._read_call(position, item)
        elif kind == "shell_call_output":
            # The provider has run it, although the call named no container.
            self.answer.choice().tool_calls.pop(item.get("call_id"), None)
            self.answer.add_server_tool(item)
        elif kind not in ("message", "reasoning"):
            self.answer.add_other_output(item)
        elif kind in self._streaming or (position is not None and (kind, position) in self._streamed):
            self._streaming.discard(kind)
        else:
            self._read_parts(item)

    def _read_call(self, position: Any, item: Payload) -> None:
        key = item.get("call_id")
        if key not in self.answer.choice().tool_calls:
            key = self._open_calls.get(position) or key or object()
        if self._open_calls.get(position) == key:
            del self._open_calls[position]
        self._add_call(key, item)
        # The finished item is what clients run.
        if arguments := next(filter(None, map(item.get, _ARGUMENT_KEYS)), None):
            self.answer.replace_arguments(key, arguments)

    def _read_parts(self, item: Payload) -> None:
        add = self.answer.add_text if item["type"] == "message" else self.answer.add_reasoning
        for part in item.get("content") or item.get("summary") or ():
            add(part.get("text"))
            if part.get("refusal"):
                self.answer.refuse(part["refusal"])

    def _read_output(self, items: list[Payload]) -> None:
        """The final response repeats everything, so only the kinds of item that never came are read."""
        choice = self.answer.choice()
        seen = {"message": bool(choice.deltas or choice.refusal), "reasoning": self.answer.outputs > 0}
        had_calls = bool(choice.tool_calls)
        seen |= {block.get("type"): True for block in choice.other_blocks}
        for item in items:
            if not (had_calls if _is_for_the_client(item) else seen.get(item.get("type", ""))):
                self._read_item(None, item)

    def _read_final(self, response: Payload) -> None:
        answer = self.answer
        self.note_model(response.get("model"), response.get("id"))
        self._read_output(response.get("output") or [])
        answer.fail_on(response.get("error"))
        answer.finish((response.get("incomplete_details") or {}).get("reason") or response.get("status"))
        read_usage(answer, response.get("usage") or {})
        answer.bill.service_tier = label(response.get("service_tier"))
        answer.bill.background = response.get("background") is True

    def _numbered(self, *events: Payload) -> list[NamedEvent]:
        if not self._response:
            events = ({"type": "response.created", "response": self._snapshot()}, *events)
        return [
            (event["type"], {**event, "sequence_number": number})
            for number, event in enumerate(events, self._events)
        ]

    def _snapshot(self, **fields: Any) -> Payload:
        blank = {"id": "resp_wiretape", "object": "response", "status": "in_progress", "output": []}
        return {**blank, **(self._response or {}), **fields}

    def notice_events(self, text: str) -> list[NamedEvent]:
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

    def error_events(self, message: str) -> list[NamedEvent]:
        error = {"code": "server_error", "message": message}
        return self._numbered(
            {"type": "error", "error": {"type": "server_error", **error, "param": None}},
            {"type": "response.failed", "response": self._snapshot(status="failed", error=error)},
        )


def _is_for_the_client(item: Payload) -> bool:
    if item.get("execution") == "client":
        return str(item.get("type")).endswith("_call")
    in_container = str((item.get("environment") or {}).get("type")).startswith("container")
    return item.get("type") in _CLIENT_TOOLS and not in_container
