"""What the made-up history says, and how each of its providers puts that on the wire."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.json import encode

from wiretape.core.framing.sse import ServerSentEvents

#: The fates in which a stream closes normally, and OpenAI's and Ollama's word for each.
_FINISH_REASONS = {
    "healthy": "stop",
    "notice": "stop",
    "token_limit": "length",
    "lost_tool_call": "tool_calls",
}
_ANTHROPIC_REASONS = {"token_limit": "max_tokens", "lost_tool_call": "tool_use"}
_ERROR = "The model is overloaded."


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


class ScriptedReply(NamedTuple):
    model: str
    thoughts: list[str]
    words: list[str]
    input_tokens: int
    cached_tokens: int
    #: How it ends. One that ends in a notice reports no usage there.
    fate: str

    @property
    def output_tokens(self) -> int:
        return len(self.thoughts) + len(self.words)


class Wire(NamedTuple):
    path: str
    content_type: str
    events: Callable[[ScriptedReply], Iterator[bytes]]
    error_event: bytes


def _openai_events(reply: ScriptedReply) -> Iterator[bytes]:
    envelope = {"object": "chat.completion.chunk", "model": reply.model}
    for key, words in (("reasoning_content", reply.thoughts), ("content", reply.words)):
        for word in words:
            yield _sse(**envelope, choices=[{"index": 0, "delta": {key: word}}])
    if reason := _FINISH_REASONS.get(reply.fate):
        yield _sse(**envelope, choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
        usage = {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": len(reply.thoughts)},
        }
        if reply.fate != "notice":
            yield _sse(**envelope, choices=[], usage=usage)
        yield b"data: [DONE]\n\n"


def _anthropic_events(reply: ScriptedReply) -> Iterator[bytes]:
    fresh = reply.input_tokens - reply.cached_tokens
    usage = {"input_tokens": fresh, "cache_read_input_tokens": reply.cached_tokens, "output_tokens": 1}
    yield _sse(type="message_start", message={"model": reply.model, "content": [], "usage": usage})
    for index, (kind, words) in enumerate((("thinking", reply.thoughts), ("text", reply.words))):
        yield _sse(type="content_block_start", index=index, content_block={"type": kind, kind: ""})
        for word in words:
            yield _sse(type="content_block_delta", index=index, delta={"type": f"{kind}_delta", kind: word})
    if reply.fate in _FINISH_REASONS:
        reason = _ANTHROPIC_REASONS.get(reply.fate, "end_turn")
        usage = {} if reply.fate == "notice" else {"output_tokens": reply.output_tokens}
        yield _sse(type="message_delta", delta={"stop_reason": reason}, usage=usage)
        yield _sse(type="message_stop")


def _ollama_events(reply: ScriptedReply) -> Iterator[bytes]:
    for word in reply.words:
        yield _line(model=reply.model, message={"role": "assistant", "content": word}, done=False)
    if reason := _FINISH_REASONS.get(reply.fate):
        closing: dict[str, Any] = {"done": True, "done_reason": reason}
        if reply.fate != "notice":
            closing |= {"prompt_eval_count": reply.input_tokens, "eval_count": reply.output_tokens}
        yield _line(model=reply.model, message={"role": "assistant", "content": ""}, **closing)


def _sse(**payload: Any) -> bytes:
    return ServerSentEvents.frame(payload.get("type", ""), encode(payload))


def _line(**payload: Any) -> bytes:
    return encode(payload) + b"\n"


OPENAI = Wire("/v1/chat/completions", "text/event-stream", _openai_events, _sse(error={"message": _ERROR}))
ANTHROPIC = Wire("/v1/messages", "text/event-stream", _anthropic_events, OPENAI.error_event)
OLLAMA = Wire("/api/chat", "application/x-ndjson", _ollama_events, _line(error=_ERROR))
