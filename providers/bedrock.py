"""Amazon Bedrock: the Converse API, and the models' own formats under InvokeModel."""

import base64
import json
import re
from typing import Any, ClassVar

from wiretape.core.headers import Headers
from wiretape.core.jsontext import compact_json, object_at, objects_at, parse_json
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, label
from wiretape.providers.base import Dialect, NamedEvent, Payload, extend_block, latest
from wiretape.providers.routes import Action, Provider, Route
from wiretape.providers.usage import first_count, token_sum

BEDROCK = Provider(
    "bedrock",
    ("bedrock-runtime.*.amazonaws.com",),
    ("AWS_BEARER_TOKEN_BEDROCK",),
    ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
    span_name="aws.bedrock",
)
AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"
_METRICS = "amazon-bedrock-invocationMetrics"
_ERROR_TYPES = {400: "ValidationException", 404: "ResourceNotFoundException", 429: "ThrottlingException"}


def wrap_events(events: list[NamedEvent]) -> list[NamedEvent]:
    """Put a model's own events into the envelope in which InvokeModel sends them. It drops any [DONE]."""
    texts = [compact_json(payload) for _, payload in events if isinstance(payload, dict)]
    return [("chunk", {"bytes": base64.b64encode(text.encode(errors="replace")).decode()}) for text in texts]


def unwrap_event(name: str, payload: Payload, answer: Answer) -> tuple[str, Payload]:
    """Take a model's own event out of InvokeModel's envelope, if it is in one. The last has the metrics."""
    if name != "chunk" or "bytes" not in payload:
        return name, payload
    payload = parse_json(base64.b64decode(payload["bytes"]))
    if metrics := object_at(payload, _METRICS):
        answer.envelope_marker = _METRICS
        if answer.usage.input_tokens is None:
            answer.set_usage(
                input_tokens=metrics.get("inputTokenCount"), output_tokens=metrics.get("outputTokenCount")
            )
    return "", payload


class Bedrock(Dialect):
    name = "bedrock"
    providers = (BEDROCK,)
    routes: ClassVar[tuple[Route, ...]] = (
        Route("/model/.+/converse(?P<stream>-stream)?"),
        Route("/model/.+/count-tokens", Action.COUNT),
    )
    model_in_url = re.compile(r"/model/(.+)/(?:converse|invoke)")
    gaps = ("scripted answers",)
    terminal_marker = "messageStop"
    sdk_paths = "^/model/"
    error_event = ("modelStreamErrorException", 500)
    continues_after_marker = True
    always_reports_usage = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._next_block = 0
        self._server_tools: dict[Any, Payload] = {}

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        is_whole = "stopReason" in payload and "output" in payload
        return is_whole or name in ("messageStart", "contentBlockDelta", "messageStop")

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        index = payload.get("contentBlockIndex")
        if index is not None:
            self._next_block = index + 1
        if name:
            self._read_block(index, object_at(payload, "delta", "start"))
        else:
            message = object_at(object_at(payload, "output"), "message")
            for position, block in enumerate(objects_at(message, "content")):
                self._read_block(position, block)
        answer.terminal = answer.terminal or name == "messageStop"
        answer.finish(payload.get("stopReason"))
        if usage := object_at(payload, "usage"):
            answer.bill.service_tier = label(object_at(payload, "serviceTier").get("type"))
            self._read_usage(usage)

    def _read_usage(self, usage: Payload) -> None:
        answer = self.answer
        # The second spellings are Nova's under InvokeModel.
        cached = first_count(usage.get("cacheReadInputTokens"), usage.get("cacheReadInputTokenCount"))
        written = first_count(usage.get("cacheWriteInputTokens"), usage.get("cacheWriteInputTokenCount"))
        hourly = [
            each.get("inputTokens") for each in objects_at(usage, "cacheDetails") if each.get("ttl") == "1h"
        ]
        answer.bill.count(cache_write_1h_tokens=token_sum(*hourly))
        answer.set_usage(
            input_tokens=token_sum(usage.get("inputTokens"), cached, written),
            output_tokens=usage.get("outputTokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
        )

    def _read_block(self, index: Any, block: Payload) -> None:
        self.answer.add_text(block.get("text"))
        for cited in objects_at(object_at(block, "citationsContent"), "content"):
            self.answer.add_text(cited.get("text"))
        if reasoning := object_at(block, "reasoningContent"):
            self.answer.add_reasoning((reasoning.get("reasoningText") or reasoning).get("text"))
        if block.keys() & {"image", "audio", "video"}:
            self.answer.add_other_output(block)
        tool = object_at(block, "toolUse")
        if not tool:
            return
        if tool.get("type") == "server_tool_use":
            self._server_tools[index] = dict(tool)
            self.answer.add_server_tool({"toolUse": self._server_tools[index]})
        elif "name" not in tool and (call := self._server_tools.get(index)):
            call["input"] = call.get("input", "") + tool.get("input", "")
        elif "name" in tool or index in self.answer.choice().tool_calls:
            self.answer.add_tool_call(
                index, tool.get("name"), tool.get("input"), call_id=tool.get("toolUseId")
            )

    def notice_events(self, text: str) -> list[NamedEvent]:
        where = {"contentBlockIndex": self._next_block}
        events: list[NamedEvent] = [
            ("contentBlockDelta", {**where, "delta": {"text": text}}),
            ("contentBlockStop", where),
            ("messageStop", {"stopReason": "end_turn"}),
        ]
        if not self.answer.choices:
            events.insert(0, ("messageStart", {"role": "assistant"}))
        return events

    @staticmethod
    def stream_type(request: Request) -> str:
        return AWS_EVENT_STREAM

    @staticmethod
    def sdks_raise_on(name: str, payload: Payload) -> bool:
        return name.endswith("Exception")

    def document(self, payloads: list[Payload]) -> Payload:
        blocks: dict[int, Payload] = {}
        for payload in payloads:
            if piece := payload.get("start") or payload.get("delta"):
                extend_block(blocks.setdefault(payload["contentBlockIndex"], {}), piece)
        for block in blocks.values():
            if tool := block.get("toolUse"):
                tool["input"] = json.loads(tool.get("input") or "{}")
            if (reasoning := object_at(block, "reasoningContent")) and "redactedContent" not in reasoning:
                block["reasoningContent"] = {"reasoningText": reasoning}
        last = latest(payloads)
        ending: Payload = {key: last[key] for key in ("stopReason", "usage", "metrics") if key in last}
        return {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}, **ending}

    @staticmethod
    def error_headers(status: int) -> Headers:
        return (("x-amzn-ErrorType", _ERROR_TYPES.get(status, "InternalServerException")),)

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"message": message}


_NOVA_EVENTS = (
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "metadata",
)


class BedrockNova(Bedrock):
    """Converse's events, each under a key that names it."""

    name = "bedrock-nova"
    continues_after_marker = False
    routes = (Route(r"/model/[^/]*amazon\.nova[^/]*/invoke(?P<stream>-with-response-stream)"),)
    path_is_shared = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return "messageStart" in payload or "contentBlockDelta" in payload or "messageStop" in payload

    def read(self, name: str, payload: Payload) -> None:
        for kind in _NOVA_EVENTS:
            if kind in payload:
                super().read(kind, payload[kind])

    def notice_events(self, text: str) -> list[NamedEvent]:
        return [("", {name: payload}) for name, payload in super().notice_events(text)]

    def document(self, payloads: list[Payload]) -> Payload:
        return super().document([each[kind] for each in payloads for kind in _NOVA_EVENTS if kind in each])


class BedrockText(Dialect):
    """Plain text with a stop reason at its end, as Titan, Llama and Mistral each spell it."""

    name = "bedrock-text"
    routes = (Route("/model/.+/invoke(?P<stream>-with-response-stream)?"),)
    operation = "text_completion"
    gaps = ("scripted answers",)
    path_is_shared = True
    terminal_marker = "a stop reason"
    error_event = Bedrock.error_event
    sdks_ignore_errors = True
    error_body = staticmethod(Bedrock.error_body)
    error_headers = staticmethod(Bedrock.error_headers)
    stream_type = staticmethod(Bedrock.stream_type)

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return "outputText" in payload or ("generation" in payload and "stop_reason" in payload)

    @staticmethod
    def fits(payload: Payload) -> bool:
        match payload:
            case {"results": [{"outputText": _}, *_]} | {"outputs": [{"text": _}, *_]}:
                return True
        return False

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        output = (payload.get("results") or payload.get("outputs") or [payload])[0]
        answer.add_text(output.get("outputText") or output.get("generation") or output.get("text"))
        reason = output.get("completionReason") or output.get("stop_reason")
        # A guardrail that answers in the model's place gives no reason.
        if payload.get("amazon-bedrock-guardrailAction") == "INTERVENED":
            reason = "guardrail_intervened"
        self.finish_or_continue(reason)
        answer.set_usage(
            input_tokens=payload.get("inputTextTokenCount") or payload.get("prompt_token_count"),
            output_tokens=output.get("totalOutputTextTokenCount")
            or output.get("tokenCount")
            or output.get("generation_token_count"),
        )

    def notice_events(self, text: str) -> list[NamedEvent]:
        # Each family's fields: a client reads its own, and no event may have come to tell them apart.
        titan = {"outputText": text, "completionReason": "FINISH"}
        llama = {"generation": text, "stop_reason": "stop"}
        return [("", {**titan, **llama, "outputs": [{"text": text, "stop_reason": "stop"}]})]

    def document(self, payloads: list[Payload]) -> Payload:
        choice, usage = self.answer.choice(), self.answer.usage
        if "generation" in payloads[0]:
            last = {key: value for key, value in latest(payloads).items() if key != _METRICS}
            return {**last, "generation": choice.text}
        if "outputs" in payloads[0]:
            return {"outputs": [{"text": choice.text, "stop_reason": choice.finish_reason}]}
        result = {
            "outputText": choice.text,
            "tokenCount": usage.output_tokens,
            "completionReason": choice.finish_reason,
        }
        return {"inputTextTokenCount": usage.input_tokens, "results": [result]}
