"""Amazon Bedrock: the Converse API, and the models' own formats under InvokeModel."""

import re
from typing import Any

from wiretape.providers.answer import Answer, label
from wiretape.providers.base import Dialect, NamedEvent, Payload
from wiretape.providers.usage import first_count, token_sum


class Bedrock(Dialect):
    name = "bedrock"
    path = re.compile(r"/model/.+/converse(-stream)?$")
    terminal_marker = "messageStop"
    always_reports_usage = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._next_block = 0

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
            self._read_block(index, payload.get("delta") or payload.get("start") or {})
        else:
            message = (payload.get("output") or {}).get("message") or {}
            for position, block in enumerate(message.get("content") or ()):
                self._read_block(position, block)
        answer.terminal = answer.terminal or name == "messageStop"
        answer.finish(payload.get("stopReason"))
        if usage := payload.get("usage"):
            answer.bill.service_tier = label((payload.get("serviceTier") or {}).get("type"))
            self._read_usage(usage)

    def _read_usage(self, usage: Payload) -> None:
        answer = self.answer
        # The second spellings are Nova's under InvokeModel.
        cached = first_count(usage.get("cacheReadInputTokens"), usage.get("cacheReadInputTokenCount"))
        written = first_count(usage.get("cacheWriteInputTokens"), usage.get("cacheWriteInputTokenCount"))
        hourly = [
            each.get("inputTokens") for each in usage.get("cacheDetails") or () if each.get("ttl") == "1h"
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
        for cited in (block.get("citationsContent") or {}).get("content") or ():
            self.answer.add_text(cited.get("text"))
        if reasoning := block.get("reasoningContent"):
            self.answer.add_reasoning((reasoning.get("reasoningText") or reasoning).get("text"))
        tool = block.get("toolUse")
        if not tool:
            return
        if tool.get("type") == "server_tool_use":
            self.answer.add_server_tool()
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

    def error_events(self, message: str) -> list[NamedEvent]:
        return [("modelStreamErrorException", {"message": message})]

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
    path = re.compile(r"/model/[^/]*amazon\.nova[^/]*/invoke-with-response-stream$")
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


class BedrockText(Dialect):
    """Plain text with a stop reason at its end, as Titan, Llama and Mistral each spell it."""

    name = "bedrock-text"
    path = re.compile(r"/model/.+/invoke(-with-response-stream)?$")
    path_is_shared = True
    terminal_marker = "a stop reason"
    error_body = staticmethod(Bedrock.error_body)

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
        self.finish_or_continue(output.get("completionReason") or output.get("stop_reason"))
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

    def error_events(self, message: str) -> list[NamedEvent]:
        return [("modelStreamErrorException", {"message": message})]
