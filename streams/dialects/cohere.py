"""Cohere's v2 chat API."""

import re

from wiretape.streams.answer import Answer
from wiretape.streams.dialects.base import DONE, Dialect, Payload, Spelled


class Cohere(Dialect):
    name = "cohere"
    path = re.compile(r"/v2/chat$")
    terminal_marker = "message-end"
    always_reports_usage = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        if payload.get("type") in ("message-start", "content-delta", "message-end"):
            return True
        return "finish_reason" in payload and isinstance(payload.get("message"), dict)

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("type") or name
        self.note_model(None, payload.get("id"))
        if not kind:
            self._read_whole(payload)
            return
        answer.piecewise = True
        delta = payload.get("delta") or {}
        message = delta.get("message") or {}
        match kind:
            case "content-start" | "content-delta":
                self._read_content(message.get("content") or {})
            case "tool-plan-delta":
                answer.add_reasoning(message.get("tool_plan"))
            case "tool-call-start" | "tool-call-delta":
                call = message.get("tool_calls") or {}
                function = call.get("function") or {}
                tool, arguments = function.get("name"), function.get("arguments")
                answer.add_tool_call(payload.get("index"), tool, arguments, call_id=call.get("id"))
            case "message-end":
                answer.terminal = True
                self._read_ending(delta)

    def _read_whole(self, payload: Payload) -> None:
        message = payload.get("message") or {}
        self.answer.add_reasoning(message.get("tool_plan"))
        for content in message.get("content") or ():
            self._read_content(content)
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.answer.add_whole_tool_call(function.get("name"), function.get("arguments"), call.get("id"))
        self._read_ending(payload)

    def _read_content(self, content: Payload) -> None:
        self.answer.add_reasoning(content.get("thinking"))
        self.answer.add_text(content.get("text"))

    def _read_ending(self, ending: Payload) -> None:
        self.answer.finish(ending.get("finish_reason"))
        self.answer.fail_on(ending.get("error"))
        read_cohere_usage(self.answer, ending.get("usage") or {})

    def spell_notice(self, text: str) -> list[Spelled]:
        delta = {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": text}}}}
        return [("content-delta", delta), *_message_end(finish_reason="COMPLETE")]

    def spell_error(self, message: str) -> list[Spelled]:
        return _message_end(finish_reason="ERROR", error=message)

    @staticmethod
    def spell_http_error(status: int, message: str) -> Payload:
        return {"id": "wiretape", "message": message}


def read_cohere_usage(answer: Answer, usage: Payload) -> None:
    """`billed_units` leaves out the preamble, so it gives the cost but is not the prompt's size."""
    billed = usage.get("billed_units") or {}
    tokens = usage.get("tokens") or billed
    answer.set_usage(
        input_tokens=tokens.get("input_tokens"),
        output_tokens=tokens.get("output_tokens"),
        cached_tokens=usage.get("cached_tokens"),
        reasoning_tokens=tokens.get("reasoning_tokens"),
    )
    if billed:
        answer.bill.count(
            input_tokens=billed.get("input_tokens"),
            output_tokens=billed.get("output_tokens"),
            cache_read_tokens=0,
        )


def _message_end(**delta: str) -> list[Spelled]:
    return [("message-end", {"type": "message-end", "delta": {**delta, "usage": {}}}), DONE]
