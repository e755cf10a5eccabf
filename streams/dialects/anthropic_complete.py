"""Anthropic's legacy Text Completions, also as Bedrock serves them. They report no usage."""

import re

from wiretape.streams.dialects.anthropic import Anthropic
from wiretape.streams.dialects.base import Dialect, Payload, Spelled, typed_events


class AnthropicComplete(Dialect):
    name = "anthropic-complete"
    path = re.compile(r"/v1/complete$")
    path_is_shared = True
    terminal_marker = "a stop_reason"
    spell_http_error = staticmethod(Anthropic.spell_http_error)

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

    def spell_notice(self, text: str) -> list[Spelled]:
        event = {"type": "completion", "id": "compl_wiretape", "model": self.answer.model or "unknown"}
        return typed_events({**event, "completion": text, "stop_reason": "stop_sequence"})

    def spell_error(self, message: str) -> list[Spelled]:
        return typed_events(self.spell_http_error(529, message))
