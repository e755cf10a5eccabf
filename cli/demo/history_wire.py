"""What the made-up history says, and how each of its providers puts that on the wire."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from msgspec.json import encode

from wiretape.streams.framings.sse import ServerSentEvents

#: Token counts: input, cached, output and reasoning.
type Counts = dict[str, int]


class Topic(NamedTuple):
    question: str
    thoughts: list[str]
    words: list[str]


def _topic(question: str, *texts: str) -> Topic:
    return Topic(question, *(re.findall(r"\s*\S+", text) for text in texts))


TOPICS = (
    _topic(
        "Why was I charged twice for one order?",
        "Probably an authorisation hold.",
        "One of the two lines is a hold that your bank placed when you ordered. The other is the real "
        "charge, made when the parcel left. The hold drops off by itself within five working days, and "
        "you pay only once.",
    ),
    _topic(
        "Can I return a kettle after 40 days?",
        "Past the window, but the warranty applies.",
        "Returns close after 30 days, but the kettle has a two-year warranty. If it is faulty, send a "
        "photo of the label under its base, and we will post a new one and a prepaid box for the old one.",
    ),
    _topic(
        "Summarise this ticket for the night shift.",
        "Keep the deadline first.",
        "The customer needs the parcel by Friday. Tracking has not moved since Monday, and the carrier "
        "has opened a search. If there is no news by noon, send a replacement by express.",
    ),
    _topic(
        "Is it safe to retry the checkout request?",
        "It depends on idempotency.",
        "Only with an idempotency key. Without one, a request that timed out may still have gone through, "
        "and a retry would place a second order. Make the key when the basket is confirmed, and send the "
        "same one on every attempt.",
    ),
    _topic(
        "How do I change the address on a subscription?",
        "Mention the cut-off.",
        "Open Account, then Subscriptions, and choose Edit address. A change made before six in the "
        "evening applies to the next box.",
    ),
)


class Wire(ABC):
    path: str
    content_type = "text/event-stream"

    def opening(self, model: str, usage: Counts) -> list[bytes]:
        return []

    @abstractmethod
    def text(self, model: str, text: str) -> bytes: ...

    @abstractmethod
    def thought(self, model: str, text: str) -> bytes: ...

    @abstractmethod
    def closing(self, model: str, usage: Counts | None, at_limit: bool) -> list[bytes]: ...

    def error(self, message: str) -> bytes:
        return _sse({"error": {"message": message}})


class _OpenAI(Wire):
    path = "/v1/chat/completions"

    def text(self, model: str, text: str) -> bytes:
        return self._chunk(model, [{"index": 0, "delta": {"content": text}}])

    def thought(self, model: str, text: str) -> bytes:
        return self._chunk(model, [{"index": 0, "delta": {"reasoning_content": text}}])

    def closing(self, model: str, usage: Counts | None, at_limit: bool) -> list[bytes]:
        reason = "length" if at_limit else "stop"
        events = [self._chunk(model, [{"index": 0, "delta": {}, "finish_reason": reason}])]
        if usage:
            counts = {
                "prompt_tokens": usage["input"],
                "completion_tokens": usage["output"],
                "total_tokens": usage["input"] + usage["output"],
                "prompt_tokens_details": {"cached_tokens": usage["cached"]},
                "completion_tokens_details": {"reasoning_tokens": usage["reasoning"]},
            }
            events.append(self._chunk(model, [], usage=counts))
        return [*events, b"data: [DONE]\n\n"]

    def _chunk(self, model: str, choices: list[Any], **fields: Any) -> bytes:
        return _sse({"object": "chat.completion.chunk", "model": model, "choices": choices, **fields})


class _Anthropic(Wire):
    path = "/v1/messages"

    def opening(self, model: str, usage: Counts) -> list[bytes]:
        cached = usage["cached"]
        counts = {"input_tokens": usage["input"] - cached, "cache_read_input_tokens": cached}
        message = {"model": model, "content": [], "usage": {**counts, "output_tokens": 1}}
        return [self._event("message_start", message=message)]

    def text(self, model: str, text: str) -> bytes:
        return self._event("content_block_delta", index=1, delta={"type": "text_delta", "text": text})

    def thought(self, model: str, text: str) -> bytes:
        return self._event("content_block_delta", index=0, delta={"type": "thinking_delta", "thinking": text})

    def closing(self, model: str, usage: Counts | None, at_limit: bool) -> list[bytes]:
        delta = {"stop_reason": "max_tokens" if at_limit else "end_turn"}
        counts = {"output_tokens": usage["output"]} if usage else {}
        return [self._event("message_delta", delta=delta, usage=counts), self._event("message_stop")]

    def _event(self, kind: str, **fields: Any) -> bytes:
        return _sse({"type": kind, **fields}, kind)


class _Ollama(Wire):
    path = "/api/chat"
    content_type = "application/x-ndjson"

    def text(self, model: str, text: str) -> bytes:
        return self._line(model, {"content": text}, done=False)

    def thought(self, model: str, text: str) -> bytes:
        return self._line(model, {"content": "", "thinking": text}, done=False)

    def closing(self, model: str, usage: Counts | None, at_limit: bool) -> list[bytes]:
        counts = {"prompt_eval_count": usage["input"], "eval_count": usage["output"]} if usage else {}
        reason = "length" if at_limit else "stop"
        return [self._line(model, {"content": ""}, done=True, done_reason=reason, **counts)]

    def error(self, message: str) -> bytes:
        return encode({"error": message}) + b"\n"

    def _line(self, model: str, message: dict[str, str], **fields: Any) -> bytes:
        return encode({"model": model, "message": {"role": "assistant", **message}, **fields}) + b"\n"


def _sse(payload: Any, name: str = "") -> bytes:
    return ServerSentEvents.frame(name, encode(payload))


OPENAI, ANTHROPIC, OLLAMA = _OpenAI(), _Anthropic(), _Ollama()
