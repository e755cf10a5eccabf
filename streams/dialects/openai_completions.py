"""OpenAI's legacy completions: chat's envelope around plain text."""

import re

from wiretape.streams.dialects.base import DONE, Payload, Spelled
from wiretape.streams.dialects.openai_chat import OpenAIChat, first_choice


class OpenAICompletions(OpenAIChat):
    name = "openai-completions"
    path = re.compile(r"/completions$")

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        choice = first_choice(payload)
        return "text" in choice or ("delta" not in choice and payload.get("object") == "text_completion")

    def _read_choice(self, choice: Payload, index: int) -> None:
        self.answer.add_text(choice.get("text"), index)

    def spell_notice(self, text: str) -> list[Spelled]:
        return [
            self._envelope("text_completion", {"text": text, "finish_reason": None}),
            self._envelope("text_completion", {"text": "", "finish_reason": "stop"}),
            DONE,
        ]
