"""Amazon Bedrock's Converse API. An event's kind is in its frame's headers, not in the payload."""

import re
from typing import Any

from wiretape.streams.answer import Answer, label
from wiretape.streams.dialects.base import Dialect, Payload, Spelled
from wiretape.streams.usage import first_count, token_sum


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

    def spell_notice(self, text: str) -> list[Spelled]:
        where = {"contentBlockIndex": self._next_block}
        events: list[Spelled] = [
            ("contentBlockDelta", {**where, "delta": {"text": text}}),
            ("contentBlockStop", where),
            ("messageStop", {"stopReason": "end_turn"}),
        ]
        if not self.answer.choices:
            events.insert(0, ("messageStart", {"role": "assistant"}))
        return events

    def spell_error(self, message: str) -> list[Spelled]:
        return [("modelStreamErrorException", {"message": message})]

    @staticmethod
    def spell_http_error(status: int, message: str) -> Payload:
        return {"message": message}
