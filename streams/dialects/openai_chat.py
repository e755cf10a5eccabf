"""OpenAI chat completions, with the quirks of the providers that copy it."""

import re
from collections.abc import Hashable
from typing import Any

from wiretape.streams.answer import Answer, token_count
from wiretape.streams.dialects.base import DONE, Dialect, Payload, Spelled


def first_choice(payload: Payload) -> Payload:
    choices = payload.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


class OpenAIChat(Dialect):
    name = "openai-chat"
    path = re.compile(r"/chat/completions$")
    terminal_marker = "[DONE]"

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._first: Payload = {}
        self._tool_ids: dict[Hashable, Any] = {}

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        choice = first_choice(payload)
        kind = payload.get("object")
        return (
            "delta" in choice or "message" in choice or kind in ("chat.completion", "chat.completion.chunk")
        )

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        outputs = answer.outputs
        if answer.model is None:
            self._first = payload
            self.note_model(payload.get("model"))
        closing = False
        for choice in payload.get("choices") or ():
            index = choice.get("index") or 0
            self._read_choice(choice, index)
            if choice.get("error"):
                answer.fail(choice["error"])
            if reason := choice.get("finish_reason"):
                answer.finish(reason, index)
                closing = True
        if usage := payload.get("usage") or ("x_groq" in payload and (payload["x_groq"] or {}).get("usage")):
            self._read_usage(usage)
        elif answer.outputs == outputs and not closing:
            answer.keep_alives += 1

    def _read_choice(self, choice: Payload, index: int) -> None:
        answer = self.answer
        delta = choice.get("delta")
        # Perplexity sends both keys: in a stream `message` is the text so far, and in a whole answer
        # `delta` is blank.
        if delta is None or (not answer.piecewise and choice.get("message") and choice.get("finish_reason")):
            delta = choice.get("message") or {}
        else:
            answer.piecewise = True
        content = delta.get("content")
        if len(delta) == 1 and type(content) is str:
            answer.add_text(content, index)
            return
        answer.add_reasoning(delta.get("reasoning_content") or delta.get("reasoning"), index)
        if type(content) is list:
            self._read_parts(content, index)
        else:
            answer.add_text(content, index)
        for position, call in enumerate(delta.get("tool_calls") or ()):
            self._read_tool_call(call, position, index)
        if call := delta.get("function_call"):
            answer.add_tool_call("function_call", call.get("name"), call.get("arguments"), index)
        if delta.get("refusal"):
            answer.refuse(index)
        if delta.get("audio") or delta.get("images"):
            answer.add_other_output()

    def _read_parts(self, parts: list[Any], index: int) -> None:
        """Mistral's content can be a list of typed parts."""
        for part in parts:
            if part.get("type") == "thinking":
                thinking = part.get("thinking") or ()
                for inner in [{"text": thinking}] if type(thinking) is str else thinking:
                    self.answer.add_reasoning(inner.get("text"), index)
            else:
                self.answer.add_text(part.get("text"), index)

    def _read_tool_call(self, call: Payload, position: int, index: int) -> None:
        function = call.get("function") or call.get("custom") or {}
        slot = (index, position if call.get("index") is None else call["index"])
        # Some servers give every call index 0, so a new id with a name starts a new call.
        if slot not in self._tool_ids or (call.get("id") and function.get("name")):
            self._tool_ids[slot] = call.get("id")
        arguments = function.get("arguments", function.get("input"))
        key = (slot, self._tool_ids[slot])
        draft = self.answer.add_tool_call(key, function.get("name"), arguments, index)
        if call.get("custom"):
            draft.takes_json = False

    def _read_usage(self, usage: Payload) -> None:
        prompt, output = token_count(usage.get("prompt_tokens")), token_count(usage.get("completion_tokens"))
        details = usage.get("prompt_tokens_details") or {}
        reasoning = token_count(
            (usage.get("completion_tokens_details") or {}).get(
                "reasoning_tokens", usage.get("reasoning_tokens")
            )
        )
        # The total shows whether this server counted reasoning within the completion, as OpenAI does.
        if (
            reasoning
            and output is not None
            and usage.get("total_tokens") == (prompt or 0) + output + reasoning
        ):
            output += reasoning
        self.answer.set_usage(
            input_tokens=prompt,
            output_tokens=output,
            cached_tokens=details.get(
                "cached_tokens", usage.get("prompt_cache_hit_tokens", usage.get("cached_tokens"))
            ),
            cache_write_tokens=details.get("cache_write_tokens", usage.get("cache_creation_input_tokens")),
            reasoning_tokens=reasoning,
        )

    def read_done(self) -> None:
        self.answer.terminal = True

    def _envelope(self, kind: str, choice: Payload) -> Spelled:
        identity = {key: self._first.get(key, default) for key, default in _IDENTITY.items()}
        return "", {**identity, "object": kind, "choices": [{"index": 0, **choice}]}

    def spell_notice(self, text: str) -> list[Spelled]:
        role = {} if self.answer.outputs else {"role": "assistant"}
        return [
            self._envelope(
                "chat.completion.chunk", {"delta": {**role, "content": text}, "finish_reason": None}
            ),
            self._envelope("chat.completion.chunk", {"delta": {}, "finish_reason": "stop"}),
            DONE,
        ]

    def spell_error(self, message: str) -> list[Spelled]:
        return [("", self.spell_http_error(500, message))]


_IDENTITY = {"id": "chatcmpl-wiretape", "created": 0, "model": "unknown"}
