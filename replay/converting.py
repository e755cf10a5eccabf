"""Turns a finished stream into the one JSON document that its provider would have sent instead."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from wiretape.analysis.parsed import ParsedCall
from wiretape.core.errors import WiretapeError
from wiretape.core.framing.base import Event
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Recording
from wiretape.providers.answer import Answer, Choice
from wiretape.providers.base import Payload
from wiretape.providers.writing import unwrapped_from_bedrock
from wiretape.replay.reshaping import with_document

# The strings that Anthropic and Bedrock send in pieces. Any other replaces the one before it.
_JOINED = ("text", "thinking", "signature", "partial_json", "input", "content")


def as_document(recording: Recording) -> Recording:
    """One that was not streamed, such as an HTTP error, comes back the same."""
    call = ParsedCall(recording)
    events, reader = call.events, call.body
    if not (recording.response and reader.streamed):
        return recording
    try:
        document = _ASSEMBLERS[reader.dialect.name](_payloads(events), reader.answer)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise WiretapeError("the recording is a stream that cannot be converted to one document") from None
    response = replace(recording.response, at_us=recording.chunks[-1].at_us)
    return with_document(recording, response, json.dumps(document).encode())


def _payloads(events: Sequence[Event]) -> list[Payload]:
    payloads = []
    for event in events:
        with suppress(ValueError):
            payload = parse_json(event.data)
            if event.name == "chunk" and "bytes" in payload:
                payload = unwrapped_from_bedrock(payload)
            if type(payload) is dict:
                payloads.append(payload)
    return payloads


def _latest(payloads: list[Payload]) -> Payload:
    """The last value that each field had."""
    return {key: value for payload in payloads for key, value in payload.items() if value not in (None, "")}


def _extend(block: Payload, delta: Payload) -> None:
    for key, value in delta.items():
        if type(value) is dict and type(block.get(key)) is dict:
            _extend(block[key], value)
        elif key in _JOINED and type(value) is str:
            block[key] = (block.get(key) or "") + value
        elif key != "type":
            block[key] = value


def _tool_calls(choice: Choice) -> list[Payload]:
    return [
        {
            "id": call.call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": "".join(call.pieces)},
        }
        for call in choice.tool_calls.values()
    ]


def _chat(payloads: list[Payload], answer: Answer) -> Payload:
    choices = []
    for index, choice in sorted(answer.choices.items()):
        message: Payload = {"role": "assistant", "content": "".join(choice.deltas) or None}
        extras = {
            "refusal": "".join(choice.refusal),
            "reasoning_content": "".join(choice.reasoning),
            "tool_calls": _tool_calls(choice),
        }
        message |= {name: value for name, value in extras.items() if value}
        choices.append({"index": index, "message": message, "finish_reason": choice.finish_reason})
    return {**_latest(payloads), "object": "chat.completion", "choices": choices}


def _completion(payloads: list[Payload], answer: Answer) -> Payload:
    choices = [
        {
            "index": index,
            "text": "".join(choice.deltas),
            "logprobs": None,
            "finish_reason": choice.finish_reason,
        }
        for index, choice in sorted(answer.choices.items())
    ]
    return {**_latest(payloads), "choices": choices}


def _response(payloads: list[Payload], _: Answer) -> Payload:
    response = _latest(payloads)["response"]
    # Some servers leave the items out of the last event.
    items = [payload["item"] for payload in payloads if payload.get("type") == "response.output_item.done"]
    return {**response, "output": response.get("output") or items}


def _anthropic(payloads: list[Payload], _: Answer) -> Payload:
    message: Payload = {}
    blocks: dict[int, Payload] = {}
    for payload in payloads:
        match payload:
            case {"type": "message_start"}:
                message = payload["message"]
            case {"type": "content_block_start"}:
                blocks[payload["index"]] = payload["content_block"]
            case {"type": "content_block_delta", "delta": {"citation": citation}}:
                block = blocks[payload["index"]]
                block["citations"] = [*(block.get("citations") or ()), citation]
            case {"type": "content_block_delta"}:
                _extend(blocks[payload["index"]], payload["delta"])
            case {"type": "message_delta"}:
                usage = _latest([message.get("usage") or {}, payload.get("usage") or {}])
                message |= {**payload["delta"], "usage": usage}
    for block in blocks.values():
        # Arguments that the token limit cut short stay as the block's start had them.
        with suppress(ValueError):
            block["input"] = json.loads(block.pop("partial_json", ""))
    return {**message, "content": [*(message.get("content") or ()), *blocks.values()]}


def _gemini(payloads: list[Payload], answer: Answer) -> Payload:
    if "response" in payloads[0]:
        return {**_latest(payloads), "response": _gemini([each["response"] for each in payloads], answer)}
    pieces: dict[int, list[Payload]] = {}
    for payload in payloads:
        for candidate in payload.get("candidates") or ():
            pieces.setdefault(candidate.get("index") or 0, []).append(candidate)
    candidates = []
    for candidate in pieces.values():
        content = {"role": "model", "parts": _gemini_parts(candidate)}
        candidates.append({**_latest(candidate), "content": content})
    return {**_latest(payloads), "candidates": candidates}


def _gemini_parts(pieces: list[Payload]) -> list[Payload]:
    """One candidate's parts, with each run of text, or of thought, joined."""
    parts: list[Payload] = []
    for piece in pieces:
        for part in (piece.get("content") or {}).get("parts") or ():
            last = parts[-1] if parts else {}
            if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                _extend(last, part)
            else:
                parts.append(part)
    return parts


def _ollama(payloads: list[Payload], answer: Answer) -> Payload:
    text = "".join(answer.choice().deltas)
    said: Payload = {"thinking": "".join(answer.choice().reasoning)}
    if "message" not in payloads[0]:
        return {**_latest([*payloads, said]), "response": text}
    calls = [call for payload in payloads for call in payload.get("message", {}).get("tool_calls") or ()]
    extras = _latest([said, {"tool_calls": calls or None}])
    return {**_latest(payloads), "message": {"role": "assistant", "content": text, **extras}}


def _cohere(payloads: list[Payload], answer: Answer) -> Payload:
    choice = answer.choice()
    message: Payload = {"role": "assistant", "content": []}
    if choice.tool_calls:
        message |= {"tool_calls": _tool_calls(choice), "tool_plan": "".join(choice.reasoning)}
    elif choice.reasoning:
        message["content"].append({"type": "thinking", "thinking": "".join(choice.reasoning)})
    if choice.deltas:
        message["content"].append({"type": "text", "text": "".join(choice.deltas)})
    return {"id": answer.response_id, "message": message, **payloads[-1]["delta"]}


def _bedrock(payloads: list[Payload], _: Answer) -> Payload:
    blocks: dict[int, Payload] = {}
    for payload in payloads:
        if piece := payload.get("start") or payload.get("delta"):
            _extend(blocks.setdefault(payload["contentBlockIndex"], {}), piece)
    for block in blocks.values():
        if tool := block.get("toolUse"):
            tool["input"] = json.loads(tool.get("input") or "{}")
        if (reasoning := block.get("reasoningContent")) and "redactedContent" not in reasoning:
            block["reasoningContent"] = {"reasoningText": reasoning}
    last = _latest(payloads)
    ending: Payload = {key: last[key] for key in ("stopReason", "usage", "metrics") if key in last}
    return {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}, **ending}


_ASSEMBLERS: dict[str, Callable[[list[Payload], Answer], Any]] = {
    "openai-chat": _chat,
    "openai-completions": _completion,
    "openai-responses": _response,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "ollama": _ollama,
    "cohere": _cohere,
    "bedrock": _bedrock,
}
