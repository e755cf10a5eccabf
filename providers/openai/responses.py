"""OpenAI's Responses API. Dispatch is on the payload's type, because some gateways drop event names."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from wiretape.core.jsontext import object_at, objects_at
from wiretape.providers.answer import Answer, ScriptedAnswer, ScriptedToolCall, label
from wiretape.providers.base import Chaining, Dialect, NamedEvent, Payload, latest
from wiretape.providers.openai.usage import read_usage, response_usage
from wiretape.providers.routes import Action, Route
from wiretape.providers.sockets import SocketProtocol, T, TurnState
from wiretape.providers.stops import Stop

_TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")
_DOCUMENTS = ("response", "response.compaction")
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
_INCOMPLETE_REASONS = {Stop.TOKEN_LIMIT: "max_output_tokens", Stop.FILTERED: "content_filter"}
_ITEM_OF_EVENT = {
    "response.output_text.delta": "message",
    "response.function_call_arguments.delta": "function_call",
}


class ResponsesSocket(SocketProtocol):
    """Turns with one `stream_id` are answered in order, and those with different ones side by side."""

    path = re.compile(r"/responses/?$")

    def turn_for(self, asked: Payload) -> TurnState:
        return TurnState(asked.get("stream_id"))

    def owner(self, received: Payload, turns: Sequence[T]) -> T | None:
        return next((turn for turn in turns if turn.key == received.get("stream_id")), None)

    def ends(self, received: Payload, turn: TurnState) -> bool:
        kind = received.get("type")
        if kind == "error":
            # As a turn's first message, an error about a buffer refuses the request that named it.
            return turn.chunks == 1 or not OpenAIResponses.is_aside(received)
        return kind in ("response.completed", "response.incomplete", "response.failed")

    def request_fields(self, sent: list[Payload]) -> Payload:
        return sent[-1] if sent else {}

    def error(self, status: int, message: str, asked: Payload) -> Payload:
        lane = {key: value for key, value in asked.items() if key == "stream_id"}
        return {"type": "error", "status": status, **super().error(status, message, asked), **lane}


class ResponseOrder:
    """Names the rule of order that an event breaks.

    OpenAI's SDKs add a delta to an item, and to a part of it, that must have been announced.
    """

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
        if kind == "response.output_item.added" and (item := object_at(payload, "item")):
            if position in self._types:
                return "two output items share an output_index"
            self._types[position] = item.get("type")
            self._part_counts[position] = len(objects_at(item, "content"))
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


class OpenAIResponses(Dialect):
    name = "openai-responses"
    routes: ClassVar[tuple[Route, ...]] = (
        Route("/v1/responses"),
        Route("/responses", ambiguous=True),
        Route("/v1/responses", method="GET"),
        Route("/responses/compact", answers_in_dialect=False),
        Route("/responses/input_tokens", Action.COUNT),
        Route("/responses/resp_[^/]+", Action.FETCH, "GET"),
        Route("/responses/resp_[^/]+/input_items", Action.LIST, "GET"),
        Route("/responses/resp_[^/]+/cancel", Action.OTHER, changes_state=True),
        Route("/responses/resp_[^/]+", Action.OTHER, "DELETE", changes_state=True),
    )
    socket: ClassVar[SocketProtocol] = ResponsesSocket()
    chaining = Chaining.RESPONSE_ID
    previous_field = "previous_response_id"
    caches_unasked = True
    terminal_marker = "response.completed"
    always_reports_usage = True
    separates_reasoning = True
    tool_calls_need_ids = True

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
        return str(payload.get("type")).startswith("response.") or payload.get("object") in _DOCUMENTS

    @staticmethod
    def is_aside(payload: Payload) -> bool:
        error = object_at(payload, "error")
        is_about_a_buffer = "buffer" in str(error.get("code")) or "buffer_id" in object_at(error, "details")
        return is_about_a_buffer or payload.get("type") == "response.steer.failed"

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("type") or name
        position = payload.get("output_index")
        self._events += 1
        if payload.get("object") in _DOCUMENTS:
            # A compaction has no status.
            self._read_final(
                {"status": "completed", **payload} if payload["object"] != "response" else payload
            )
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
            case "response.reasoning_summary_part.added":
                answer.end_block()
            case "response.output_item.added":
                answer.end_block()
                item = self._items[position] = object_at(payload, "item")
                if _is_for_the_client(item):
                    self._open_call(position, item)
            case "response.output_item.done":
                self._items[position] = object_at(payload, "item")
                self._read_item(position, self._items[position])
            case "keepalive" | "ping" | "response.keep_alive":
                answer.keep_alives += 1
            case _ if kind in _TERMINAL:
                answer.terminal = True
                response = object_at(payload, "response")
                # The event's own name outranks a status that a gateway left stale.
                if kind in ("response.failed", "response.incomplete") or not response.get("status"):
                    response = {**response, "status": kind.removeprefix("response.")}
                self._read_final(response)
            case _ if response := object_at(payload, "response"):
                self._response = response
                self.note_model(response.get("model"), response.get("id"))

    def _delta(self, kind: str, payload: Payload) -> Any:
        if delta := payload.get("delta"):
            self._streamed.add((kind, payload.get("output_index")))
            self._streaming.add(kind)
        return delta

    def _open_call(self, position: Any, item: Payload) -> None:
        key = item.get("call_id")
        is_taken = key in self.answer.choice().tool_calls and key != self._open_calls.get(position)
        self._open_calls[position] = object() if is_taken or not key else key
        self._add_call(self._open_calls[position], item)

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
        calls = self.answer.choice().tool_calls
        key, opened = item.get("call_id"), self._open_calls.get(position)
        if key not in calls or (opened in calls and calls[opened].call_id == key):
            key = opened or key or object()
        if opened == key:
            del self._open_calls[position]
        self._add_call(key, item)
        # The finished item is what clients run.
        if arguments := next(filter(None, map(item.get, _ARGUMENT_KEYS)), None):
            self.answer.replace_arguments(key, arguments)

    def _read_parts(self, item: Payload) -> None:
        add = self.answer.add_text if item["type"] == "message" else self.answer.add_reasoning
        for part in objects_at(item, "content", "summary"):
            self.answer.end_block()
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
            if not _is_for_the_client(item):
                if not seen.get(item.get("type", "")):
                    self._read_item(None, item)
            elif not had_calls:
                self._open_call(None, item)
                self._read_call(None, item)

    def _read_final(self, response: Payload) -> None:
        answer = self.answer
        self.note_model(response.get("model"), response.get("id"))
        self._read_output(objects_at(response, "output"))
        answer.fail_on(response.get("error"))
        answer.finish(object_at(response, "incomplete_details").get("reason") or response.get("status"))
        read_usage(answer, object_at(response, "usage"))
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
        blank = {"id": "resp_wiretape", "object": "response", "created_at": 0, "model": "unknown"}
        blank |= {"status": "in_progress", "output": []}
        return {**blank, **(self._response or {}), **fields}

    def answer_events(self, scripted: ScriptedAnswer) -> list[NamedEvent]:
        suffix = scripted.id_suffix
        events: list[Payload] = []
        if not self._response:
            self._response = self._snapshot(id=f"resp_{suffix}", model=scripted.model)
            events.append({"type": "response.created", "response": self._response})
        items = [_reasoning_item(f"rs_{suffix}", scripted.reasoning)] if scripted.reasoning else []
        if scripted.text:
            items.append(_message_item(f"msg_{suffix}", scripted.text))
        items += map(_function_item, scripted.tool_calls)
        output = list(self._items.values())
        for opening, within, finished in items:
            where = {"output_index": len(output)}
            events.append({"type": "response.output_item.added", **where, "item": {**finished, **opening}})
            events += [{**event, **where, "item_id": finished["id"]} for event in within]
            events.append({"type": "response.output_item.done", **where, "item": finished})
            output.append(finished)
        response = self._snapshot(status="completed", output=output)
        if reason := _INCOMPLETE_REASONS.get(scripted.stop):
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if scripted.usage:
            response["usage"] = response_usage(scripted.usage)
        return self._numbered(*events, {"type": f"response.{response['status']}", "response": response})

    def document(self, payloads: list[Payload]) -> Payload:
        response = latest(payloads)["response"]
        # Some servers leave the items out of the last event.
        items = [each["item"] for each in payloads if each.get("type") == "response.output_item.done"]
        return {**response, "output": response.get("output") or items}

    @staticmethod
    def input_items(fields: Payload) -> list[Any]:
        given = fields.get("input") or []
        return given if isinstance(given, list) else [{"role": "user", "content": given}]

    @staticmethod
    def output_items(document: Payload) -> list[Any]:
        return list(document.get("output") or ())

    @staticmethod
    def detached_item(item: Payload) -> Payload | None:
        """The server looks an id up, and keeps the content of reasoning unless that came encrypted."""
        if item.get("type") == "reasoning" and not item.get("encrypted_content"):
            return None
        return {key: value for key, value in item.items() if key != "id"}

    @staticmethod
    def sdks_raise_on(name: str, payload: Payload) -> bool:
        """Some read only the error event, and others only response.failed, so both are always written."""
        return False

    def error_events(self, message: str) -> list[NamedEvent]:
        error = {"code": "server_error", "message": message}
        return self._numbered(
            {"type": "error", "error": {"type": "server_error", **error, "param": None}},
            {"type": "response.failed", "response": self._snapshot(status="failed", error=error)},
        )


#: The fields that differ when an item is added, the events that fill it, and the finished item.
_Item: TypeAlias = tuple[Payload, list[Payload], Payload]


def _message_item(item_id: str, deltas: Sequence[str]) -> _Item:
    part = {"type": "output_text", "text": "".join(deltas), "annotations": []}
    events: list[Payload] = [
        {"type": "response.content_part.added", "part": {**part, "text": ""}},
        *({"type": "response.output_text.delta", "delta": delta, "logprobs": []} for delta in deltas),
        {"type": "response.output_text.done", "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", "part": part},
    ]
    item = {"id": item_id, "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    return {"status": "in_progress", "content": []}, [{**each, "content_index": 0} for each in events], item


def _reasoning_item(item_id: str, deltas: Sequence[str]) -> _Item:
    part = {"type": "summary_text", "text": "".join(deltas)}
    events: list[Payload] = [
        {"type": "response.reasoning_summary_part.added", "part": {**part, "text": ""}},
        *({"type": "response.reasoning_summary_text.delta", "delta": delta} for delta in deltas),
        {"type": "response.reasoning_summary_text.done", "text": part["text"]},
        {"type": "response.reasoning_summary_part.done", "part": part},
    ]
    item = {"id": item_id, "type": "reasoning", "summary": [part]}
    return {"summary": []}, [{**each, "summary_index": 0} for each in events], item


def _function_item(call: ScriptedToolCall) -> _Item:
    whole = {"name": call.name, "arguments": call.arguments}
    events = [
        {"type": "response.function_call_arguments.delta", "delta": each} for each in call.argument_deltas
    ]
    events.append({"type": "response.function_call_arguments.done", **whole})
    item = {
        "id": f"fc_{call.call_id}",
        "type": "function_call",
        "status": "completed",
        "call_id": call.call_id,
    }
    return {"status": "in_progress", "arguments": ""}, events, item | whole


def _is_for_the_client(item: Payload) -> bool:
    if item.get("execution") == "client":
        return str(item.get("type")).endswith("_call")
    in_container = str(object_at(item, "environment").get("type")).startswith("container")
    return item.get("type") in _CLIENT_TOOLS and not in_container
