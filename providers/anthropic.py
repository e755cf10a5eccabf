"""Anthropic's Messages API, and its legacy Text Completions."""

import json
from collections.abc import Iterator
from typing import Any

from wiretape.core.headers import header
from wiretape.core.jsontext import object_at, objects_at
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, ScriptedAnswer, label
from wiretape.providers.base import Dialect, NamedEvent, Payload, extend_block, latest, typed_events
from wiretape.providers.openai.usage import reported_cost
from wiretape.providers.routes import Action, Provider, Route
from wiretape.providers.stops import Stop
from wiretape.providers.usage import Units, Usage, known_counts, token_sum

ANTHROPIC = Provider(
    "anthropic",
    ("api.anthropic.com",),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    "https://api.anthropic.com",
    sdk_paths=r"/v1/messages(/count_tokens)?$",
    key_header=("x-api-key", ""),
    span_name="anthropic",
)
_STOP_REASONS = {Stop.TOKEN_LIMIT: "max_tokens", Stop.FILTERED: "refusal"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_BLOCK_OF_DELTA = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json"),
}
_INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MESSAGE_EVENTS = (
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
    "message_delta",
    "message_stop",
)


class MessageOrder:
    """Names the rule of order that an event breaks.

    Anthropic's SDKs append each block to a list, and look it up there by its index.
    """

    def __init__(self) -> None:
        self.started = False
        #: The type of each block so far.
        self.blocks: list[str] = []
        self._stopped: set[int] = set()

    def check(self, kind: str, payload: Payload) -> str | None:
        if kind == "content_block_delta" and self.started:
            return self._check_block(kind, payload.get("index"), object_at(payload, "delta"))
        if kind == "message_start":
            return self._start(object_at(payload, "message"))
        if kind == "content_block_start":
            self.blocks.append(str(object_at(payload, "content_block").get("type")))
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
        if kind == "content_block_stop":
            if index in self._stopped:
                return "a content block is stopped twice, so a client runs or shows it twice"
            self._stopped.add(index)
        suffix, field = _BLOCK_OF_DELTA.get(delta.get("type", ""), ("", ""))
        if not self.blocks[index].endswith(suffix) and delta.get(field):
            return f"a {delta['type']} is addressed to a block of another type"
        return None

    def _start(self, message: Payload) -> str | None:
        if self.started:
            return "a second message_start comes"
        self.started = True
        self.blocks += [str(block.get("type")) for block in objects_at(message, "content")]
        if message.get("usage") is None:
            return "message_start has no usage"
        return None


class Anthropic(Dialect):
    name = "anthropic"
    providers = (ANTHROPIC,)
    routes = (
        Route("/v1/messages"),
        Route("/messages", ambiguous=True),
        Route("/count_tokens|count-tokens:rawPredict", Action.COUNT),
        Route("/publishers/anthropic/models/[^/]+:(?P<stream>stream)?[Rr]awPredict"),
        # Vertex AI passes on any publisher's format here.
        Route(":(?P<stream>stream)?[Rr]awPredict", answers_in_dialect=False),
    )
    terminal_marker = "message_stop"
    error_event = ("error", 529)
    always_reports_usage = True
    separates_reasoning = True
    tool_calls_need_ids = True
    needs_event_names = True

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
                self._read_delta(index, object_at(payload, "delta"))
            case "message":
                self._read_message(payload)
            case "message_start":
                self._read_message(object_at(payload, "message"))
            case "content_block_start":
                self._open_block = index
                self._read_block(index, object_at(payload, "content_block"))
            case "content_block_stop":
                self._open_block = None
                block, pieces = self._server_blocks.pop(index, ({}, []))
                if any(pieces):
                    block["input"] = "".join(pieces)
            case "message_delta":
                self._finish(object_at(payload, "delta").get("stop_reason"))
                self._read_usage(object_at(payload, "usage"))
            case "message_stop":
                answer.terminal = True
            case "ping":
                answer.keep_alives += 1

    def _read_message(self, message: Payload) -> None:
        self.note_model(message.get("model"), message.get("id"))
        for position, block in enumerate(objects_at(message, "content")):
            self._read_block(("whole", position), block)
        self._finish(message.get("stop_reason"))
        usage = object_at(message, "usage")
        # Until a streamed message stops, its count of output is a placeholder.
        is_open = self.answer.piecewise and not message.get("stop_reason")
        self._read_usage({**usage, "output_tokens": None} if is_open else usage)

    def _finish(self, reason: Any) -> None:
        self.answer.finish(reason)
        if reason == "end_turn" and self._calls:
            self.answer.violate("it calls a tool and stops with end_turn, so a tool runner never runs it")

    def _read_block(self, index: Any, block: Payload) -> None:
        match block.get("type"):
            case "text":
                self.answer.add_text(block.get("text"))
            case "thinking":
                self.answer.end_block()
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
                self.answer.model = label(object_at(block, "to").get("model")) or self.answer.model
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
        # Some gateways end with zeros in place of the counts that they began with.
        if self._usage and not any(map(update.get, _INPUT_KEYS)):
            update = update | dict.fromkeys(_INPUT_KEYS)
        self._usage |= {key: value for key, value in update.items() if value is not None}
        read_anthropic_usage(self.answer, self._usage)
        if iterations := objects_at(update, "iterations"):
            read_iterations(self.answer, iterations)

    @classmethod
    def is_from_its_sdk(cls, request: Request) -> bool:
        return bool(header(request.headers, "anthropic-version")) or "/messages/" in request.path

    def answer_events(self, scripted: ScriptedAnswer) -> list[NamedEvent]:
        events: list[Payload] = []
        usage = scripted.usage or self.answer.usage
        if not self._order.started:
            events.append({"type": "message_start", "message": _empty_message(scripted, usage)})
        if self._open_block is not None:
            events.append({"type": "content_block_stop", "index": self._open_block})
        for index, (block, deltas) in enumerate(_blocks(scripted), len(self._order.blocks)):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reason = _STOP_REASONS.get(scripted.stop, "tool_use" if scripted.tool_calls else "end_turn")
        ending = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": usage.output_tokens or 0}}
        return typed_events(*events, {"type": "message_delta", **ending}, {"type": "message_stop"})

    def document(self, payloads: list[Payload]) -> Payload:
        message: Payload = {}
        blocks: dict[int, Payload] = {}
        for payload in payloads:
            match payload:
                case {"type": "message_start"}:
                    message = dict(payload["message"])
                case {"type": "content_block_start"}:
                    blocks[payload["index"]] = payload["content_block"]
                case {"type": "content_block_delta", "delta": {"citation": citation}}:
                    block = blocks[payload["index"]]
                    block["citations"] = [*(objects_at(block, "citations")), citation]
                case {"type": "content_block_delta"}:
                    extend_block(blocks[payload["index"]], payload["delta"])
                case {"type": "message_delta"}:
                    usage = latest([object_at(message, "usage"), object_at(payload, "usage")])
                    message |= {**payload["delta"], "usage": usage}
        for block in blocks.values():
            arguments = block.pop("partial_json", "")
            try:
                block["input"] = json.loads(arguments)
            except ValueError:
                # The API leaves out arguments that the token limit cut short. Other broken ones stay broken.
                if arguments and message.get("stop_reason") != "max_tokens":
                    block["input"] = arguments
        return {**message, "content": [*(objects_at(message, "content")), *blocks.values()]}

    @staticmethod
    def sdks_raise_on(name: str, payload: Payload) -> bool:
        return name == payload.get("type") == "error" and Dialect.sdks_raise_on(name, payload)

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _empty_message(scripted: ScriptedAnswer, usage: Usage) -> Payload:
    counts = {"input_tokens": (usage.input_tokens or 0) - (usage.cached_tokens or 0), "output_tokens": 0}
    if usage.cached_tokens is not None:
        counts["cache_read_input_tokens"] = usage.cached_tokens
    identity = {
        "id": f"msg_{scripted.id_suffix}",
        "type": "message",
        "role": "assistant",
        "model": scripted.model,
    }
    return {**identity, "content": [], "stop_reason": None, "stop_sequence": None, "usage": counts}


def _blocks(scripted: ScriptedAnswer) -> Iterator[tuple[Payload, list[Payload]]]:
    """Yield each content block as it starts, with its deltas."""
    if scripted.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in scripted.reasoning]
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if scripted.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in scripted.text]
    for call in scripted.tool_calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in call.argument_deltas]
        yield {"type": "tool_use", "id": call.call_id, "name": call.name, "input": {}}, deltas


MAX_ITERATIONS = 256


def read_anthropic_usage(answer: Answer, usage: Payload) -> None:
    units = _units(usage)
    answer.set_usage(
        input_tokens=units.get("input_tokens"),
        output_tokens=units.get("output_tokens"),
        cached_tokens=units.get("cache_read_tokens"),
        cache_write_tokens=units.get("cache_write_tokens"),
        reasoning_tokens=object_at(usage, "output_tokens_details").get("thinking_tokens"),
    )
    bill = answer.bill
    bill.service_tier, bill.speed = label(usage.get("service_tier")), label(usage.get("speed"))
    bill.count(
        cache_write_1h_tokens=units.get("cache_write_1h_tokens"),
        web_searches=object_at(usage, "server_tool_use").get("web_search_requests"),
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
        cache_write_1h_tokens=object_at(usage, "cache_creation").get("ephemeral_1h_input_tokens"),
    )


class AnthropicComplete(Dialect):
    name = "anthropic-complete"
    routes = (Route("/v1/complete", ambiguous=True),)
    operation = "text_completion"
    gaps = ("scripted answers",)
    path_is_shared = True
    terminal_marker = "a stop_reason"
    error_event = ("error", 529)
    error_body = staticmethod(Anthropic.error_body)
    sdks_raise_on = staticmethod(Anthropic.sdks_raise_on)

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

    def document(self, payloads: list[Payload]) -> Payload:
        return {**latest(payloads), "type": "completion", "completion": self.answer.choice().text}
