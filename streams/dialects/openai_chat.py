"""OpenAI chat completions, with the quirks of the providers that copy it."""

import re
from typing import Any

from wiretape.streams.answer import Answer, first_count, token_count
from wiretape.streams.dialects.base import DONE, Dialect, Payload, Spelled
from wiretape.streams.dialects.openai_tool_calls import ToolCallFragments

_CACHED_KEYS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens")
_IDENTITY = {"id": "chatcmpl-wiretape", "created": 0, "model": "unknown"}


def first_choice(payload: Payload) -> Payload:
    choices = payload.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return choices[0]
    return {}


class OpenAIChat(Dialect):
    name = "openai-chat"
    path = re.compile(r"/chat/completions$")
    terminal_marker = "[DONE]"

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._first: Payload = {}
        self._fragments: dict[int, ToolCallFragments] = {}

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        choice = first_choice(payload)
        is_named = payload.get("object") in ("chat.completion", "chat.completion.chunk")
        return is_named or "delta" in choice or "message" in choice

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        outputs = answer.outputs
        if answer.model is None:
            self._first = payload
            self.note_model(payload.get("model"), payload.get("id"))
        choices = payload.get("choices") or ()
        usage = payload.get("usage")
        closing = False
        for choice in choices:
            index = choice.get("index") or 0
            self._read_choice(choice, index)
            if "error" in choice:
                answer.fail_on(choice["error"])
            if reason := choice.get("finish_reason"):
                answer.finish(reason, index)
                closing = True
            # Moonshot puts the usage inside the choice.
            usage = usage or choice.get("usage")
        if groq := payload.get("x_groq"):
            answer.fail_on(groq.get("error"))
            usage = usage or groq.get("usage")
        if (minimax := payload.get("base_resp")) and minimax.get("status_code"):
            answer.fail(minimax)
        if usage:
            self._read_usage(usage)
        # Some servers put running usage on every event, idle ones included.
        if answer.outputs == outputs and not closing and (choices or not usage):
            answer.keep_alives += 1

    def _read_choice(self, choice: Payload, index: int) -> None:
        answer = self.answer
        delta = choice.get("delta")
        if "message" in choice and self._is_message_news(choice):
            delta = choice["message"]
        elif delta is not None:
            answer.piecewise = True
        if not delta:
            return
        content = delta.get("content")
        if len(delta) == 1 and type(content) is str:
            answer.add_text(content, index)
            return
        answer.add_reasoning(_reasoning(delta), index)
        self._read_content(content, index)
        if calls := delta.get("tool_calls"):
            self._read_tool_calls(calls, index)
        if call := delta.get("function_call"):
            self._read_tool_calls([{"index": "function_call", "function": call}], index)
        if delta.get("refusal"):
            answer.refuse(delta["refusal"], index)
        if delta.get("audio") or delta.get("images"):
            answer.add_other_output(delta.get("images"), index)

    def _is_message_news(self, choice: Payload) -> bool:
        """In streams from Perplexity and MiniMax, `message` repeats what the deltas have said."""
        if self.answer.piecewise and self.answer.outputs:
            return False
        # Perplexity's whole answers have a blank `delta` too.
        return choice.get("delta") is None or bool(choice["message"] and choice.get("finish_reason"))

    def _read_content(self, content: Any, index: int) -> None:
        # Cloudflare sends a token that looks like a number as one.
        if type(content) in (int, float):
            content = str(content)
        if type(content) is not list:
            self.answer.add_text(content, index)
            return
        for part in content:
            # Mistral's "thinking" parts and Databricks' "reasoning" parts nest text that is not the answer.
            if part.get("type") in ("thinking", "reasoning"):
                thinking = part.get("thinking") or part.get("summary") or ()
                if type(thinking) is str:
                    thinking = [{"text": thinking}]
                for inner in thinking:
                    self.answer.add_reasoning(inner.get("text"), index)
            else:
                self.answer.add_text(part.get("text"), index)

    def _read_tool_calls(self, calls: list[Payload], index: int) -> None:
        if index not in self._fragments:
            self._fragments[index] = ToolCallFragments(self.answer, index)
        for position, call in enumerate(calls):
            self._fragments[index].read(call, position)

    def _read_usage(self, usage: Payload) -> None:
        prompt = first_count(usage.get("prompt_tokens"), usage.get("input_tokens"))
        output = first_count(usage.get("completion_tokens"), usage.get("output_tokens"))
        # Zeros are a placeholder, on the events that follow the real figures as well as before them.
        if not (prompt or output) and self.answer.usage.input_tokens:
            return
        details = usage.get("prompt_tokens_details") or {}
        cached = first_count(details.get("cached_tokens"), *map(usage.get, _CACHED_KEYS))
        written = first_count(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens"))
        reasoning = first_count(
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
            usage.get("reasoning_tokens"),
        )
        # The total shows what this server left out of the two counts, where OpenAI includes it.
        if prompt and (surplus := (token_count(usage.get("total_tokens")) or 0) - prompt - (output or 0)) > 0:
            if surplus != reasoning and surplus == (cached or 0) + (written or 0):
                prompt += surplus
            elif surplus == reasoning or (reasoning is None and output is not None):
                output, reasoning = (output or 0) + surplus, surplus
        self.answer.set_usage(
            input_tokens=prompt,
            output_tokens=output,
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=reasoning,
        )

    def read_done(self) -> None:
        self.answer.terminal = True

    def _envelope(self, kind: str, choice: Payload) -> Spelled:
        identity = {key: self._first.get(key, default) for key, default in _IDENTITY.items()}
        return "", {**identity, "object": kind, "choices": [{"index": 0, **choice}]}

    def spell_notice(self, text: str) -> list[Spelled]:
        role = {} if self.answer.outputs else {"role": "assistant"}
        delta = {**role, "content": text}
        return [
            self._envelope("chat.completion.chunk", {"delta": delta, "finish_reason": None}),
            self._envelope("chat.completion.chunk", {"delta": {}, "finish_reason": "stop"}),
            DONE,
        ]

    def spell_error(self, message: str) -> list[Spelled]:
        return [("", self.spell_http_error(500, message))]


def _reasoning(delta: Payload) -> str | None:
    """Gateways repeat the reasoning under several of these keys, so only one is read."""
    for key in ("reasoning_content", "reasoning", "reasoning_text"):
        if (text := delta.get(key)) and type(text) is str:
            return text
    if details := delta.get("reasoning_details"):
        return "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
    return None
