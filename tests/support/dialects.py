"""A made-up healthy call for every dialect and framing.

Each answers "Why?" with `TEXT`, or calls `get_weather` with `ARGUMENTS`, for 9 tokens in and 4 out.
"""

import json
import sys
import zlib

import brotli
from msgspec.structs import replace

from tests.support import chat
from tests.support.chat import DONE, SSE, question, recording, sse
from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.headers import without_headers
from wiretape.core.recording import Chunk, Recording

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECES = ["The", " sky", " is", " blue 🦉."]
TEXT = "".join(PIECES)
THOUGHTS = ["Short waves", " scatter."]
TOOL = "get_weather"
ARGUMENT_PIECES = ['{"city"', ':"İz', 'mir"}']
ARGUMENTS = "".join(ARGUMENT_PIECES)
CODINGS = ("gzip", "deflate", "br", "zstd")
HOST = "https://llm.invalid"

_CHUNKED = ("Transfer-Encoding", "chunked")
_JSON = ("Content-Type", "application/json")
_INPUT = json.loads(ARGUMENTS)
_ASK = {"role": "user", "content": "Why?"}


def dumps(payload, **options):
    return json.dumps(payload, ensure_ascii=False, **options).encode()


def named(*payloads):
    """SSE events that are named after their payload's type."""
    return [sse(payload, payload["type"]) for payload in payloads]


def _streamed(path, body, chunks, headers=SSE):
    return recording(chunks, url=HOST + path, body=body, headers=headers)


def _whole(path, body, payload):
    data = dumps(payload, indent=2)
    body = {**body, "stream": False} if "stream" in body else body
    return recording([data], url=HOST + path, body=body, headers=(_JSON, ("Content-Length", str(len(data)))))


_CHAT_USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
_CHAT_CALL = {"id": "call_1", "type": "function", "function": {"name": TOOL, "arguments": ""}}
_CHAT_TEXT = [chat.delta(role="assistant", content=""), *map(chat.content, PIECES), chat.finish()]
_OFFER = {"tools": [{"name": TOOL}]}
_CHAT_TOOL = [
    chat.delta(role="assistant", content=None, tool_calls=[{"index": 0, **_CHAT_CALL}]),
    *(chat.delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in ARGUMENT_PIECES),
    chat.finish("tool_calls"),
]


def _chat_completion(reason, **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    identity = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "tai-4.0.6P"}
    return {**identity, "choices": [choice], "usage": _CHAT_USAGE}


_PROMPT = {"model": "gpt-3.5-turbo-instruct", "prompt": "Why?", "stream": True}


def _completion(text, reason=None, **fields):
    identity = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": _PROMPT["model"]}
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": reason}
    return {**identity, "choices": [choice], **fields}


_RESPONSES = {"model": "gpt-4.1", "input": "Why?", "stream": True}
_PART = {"type": "output_text", "text": TEXT, "annotations": []}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [_PART]}
_FUNCTION = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": TOOL, "arguments": ARGUMENTS}


def _response(*output):
    usage = {
        "input_tokens": 9,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 4,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 13,
    }
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "gpt-4.1",
        "error": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": list(output),
        "status": "completed" if output else "in_progress",
        "usage": usage if output else None,
    }


def _response_events(item, blank, *within):
    events = [
        {"type": "response.created", "response": _response()},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, **blank}},
        *({**event, "output_index": 0, "item_id": item["id"]} for event in within),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": _response(item)},
    ]
    return named(*({**event, "sequence_number": number} for number, event in enumerate(events)))


_RESPONSES_TEXT = _response_events(
    _MESSAGE,
    {"status": "in_progress", "content": []},
    {"type": "response.content_part.added", "content_index": 0, "part": {**_PART, "text": ""}},
    *({"type": "response.output_text.delta", "content_index": 0, "delta": p, "logprobs": []} for p in PIECES),
    {"type": "response.output_text.done", "content_index": 0, "text": TEXT, "logprobs": []},
    {"type": "response.content_part.done", "content_index": 0, "part": _PART},
)
_RESPONSES_TOOL = _response_events(
    _FUNCTION,
    {"arguments": ""},
    *({"type": "response.function_call_arguments.delta", "delta": piece} for piece in ARGUMENT_PIECES),
    {"type": "response.function_call_arguments.done", "name": TOOL, "arguments": ARGUMENTS},
)

_ANTHROPIC = question(model="claude-sonnet-4-5", max_tokens=100)
_TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": TOOL}


def _message(content, reason, output_tokens):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": _ANTHROPIC["model"],
        "content": content,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 9, "output_tokens": output_tokens},
    }


def anthropic_events(*blocks, reason="end_turn"):
    """Each block is its opening value, then its deltas."""
    events = [{"type": "message_start", "message": _message([], None, 1)}, {"type": "ping"}]
    for index, (opening, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": reason, "stop_sequence": None}, "usage": {"output_tokens": 4}}
    return named(*events, {"type": "message_delta", **ending}, {"type": "message_stop"})


def text_block(pieces):
    return [{"type": "text", "text": ""}, *({"type": "text_delta", "text": piece} for piece in pieces)]


_THINKING_BLOCK = [
    {"type": "thinking", "thinking": "", "signature": ""},
    *({"type": "thinking_delta", "thinking": piece} for piece in THOUGHTS),
    {"type": "signature_delta", "signature": "c2lnbmVk"},
]
_TOOL_BLOCK = [
    {**_TOOL_USE, "input": {}},
    *({"type": "input_json_delta", "partial_json": piece} for piece in ["", *ARGUMENT_PIECES]),
]

_GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Why?"}]}]}
_GEMINI_PATH = "/v1beta/models/gemini-2.5-flash"


def gemini_payload(*parts, reason=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "index": 0}
    usage = {"promptTokenCount": 9, "totalTokenCount": 9}
    if reason:
        candidate["finishReason"] = reason
        usage |= {"candidatesTokenCount": 4, "totalTokenCount": 13}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-2.5-flash", **fields}


def gemini_payloads(pieces):
    *earlier, last = [{"text": piece} for piece in pieces]
    return [*map(gemini_payload, earlier), gemini_payload(last, reason="STOP")]


_GEMINI_SSE = [b"data: " + dumps(payload) + b"\r\n\r\n" for payload in gemini_payloads(PIECES)]
_GEMINI_ARRAY = [
    (b",\r\n" if number else b"[") + dumps(payload, indent=2)
    for number, payload in enumerate(gemini_payloads(PIECES))
] + [b"\n]"]

_OLLAMA = question(model="llama3.2")
_OLLAMA_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4}


def _ollama(text, **fields):
    identity = {"model": "llama3.2", "created_at": "2026-01-01T00:00:00Z"}
    return {**identity, "message": {"role": "assistant", "content": text}, "done": False, **fields}


_OLLAMA_LINES = [dumps(line) + b"\n" for line in [*map(_ollama, PIECES), _ollama("", **_OLLAMA_END)]]

_COHERE = question(model="command-r")
_COHERE_END = {
    "finish_reason": "COMPLETE",
    "usage": {
        "billed_units": {"input_tokens": 2, "output_tokens": 3},
        "tokens": {"input_tokens": 9, "output_tokens": 4},
    },
}
_COHERE_EVENTS = named(
    {"type": "message-start", "id": "1", "delta": {"message": {"role": "assistant", "tool_calls": []}}},
    {"type": "content-start", "index": 0, "delta": {"message": {"content": {"type": "text", "text": ""}}}},
    *({"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": p}}}} for p in PIECES),
    {"type": "content-end", "index": 0},
    {"type": "message-end", "delta": _COHERE_END},
)

_BEDROCK = {"messages": [{"role": "user", "content": [{"text": "Why?"}]}]}
_BEDROCK_PATH = "/model/amazon.nova-lite-v1%3A0"
_BEDROCK_USAGE = {
    "usage": {"inputTokens": 9, "outputTokens": 4, "totalTokens": 13},
    "metrics": {"latencyMs": 70},
}


def aws_frames(*events):
    return [AwsEventStream.frame(name, dumps(payload)) for name, payload in events]


_BEDROCK_FRAMES = aws_frames(
    ("messageStart", {"role": "assistant", "p": "abc"}),
    *(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}) for piece in PIECES),
    ("contentBlockStop", {"contentBlockIndex": 0}),
    ("messageStop", {"stopReason": "end_turn"}),
    ("metadata", _BEDROCK_USAGE),
)

_MCP = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": TOOL, "arguments": _INPUT}}
_MCP_PROGRESS = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}}
_MCP_RESULT = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": TEXT}]}}

#: One event a chunk.
STREAMS: dict[str, Recording] = {
    "openai-chat": _streamed("/v1/chat/completions", question(), [*_CHAT_TEXT, chat.usage(9, 4), DONE]),
    "openai-chat-tool": _streamed(
        "/v1/chat/completions", question(**_OFFER), [*_CHAT_TOOL, chat.usage(9, 4), DONE]
    ),
    "openai-completions": _streamed(
        "/v1/completions",
        _PROMPT,
        [
            *(sse(_completion(piece)) for piece in PIECES),
            sse(_completion("", "stop", usage=_CHAT_USAGE)),
            DONE,
        ],
    ),
    "openai-responses": _streamed("/v1/responses", _RESPONSES, _RESPONSES_TEXT),
    "openai-responses-tool": _streamed("/v1/responses", _RESPONSES | _OFFER, _RESPONSES_TOOL),
    "anthropic": _streamed("/v1/messages", _ANTHROPIC, anthropic_events(_THINKING_BLOCK, text_block(PIECES))),
    "anthropic-tool": _streamed(
        "/v1/messages", _ANTHROPIC | _OFFER, anthropic_events(_TOOL_BLOCK, reason="tool_use")
    ),
    "gemini": _streamed(_GEMINI_PATH + ":streamGenerateContent?alt=sse", _GEMINI, _GEMINI_SSE),
    "gemini-array": _streamed(
        _GEMINI_PATH + ":streamGenerateContent", _GEMINI, _GEMINI_ARRAY, (_JSON, _CHUNKED)
    ),
    "ollama": _streamed(
        "/api/chat", _OLLAMA, _OLLAMA_LINES, (("Content-Type", "application/x-ndjson"), _CHUNKED)
    ),
    "cohere": _streamed("/v2/chat", _COHERE, [*_COHERE_EVENTS, DONE]),
    "bedrock": _streamed(
        _BEDROCK_PATH + "/converse-stream",
        _BEDROCK,
        _BEDROCK_FRAMES,
        (("Content-Type", "application/vnd.amazon.eventstream"), _CHUNKED),
    ),
    "generic": _streamed("/mcp", _MCP, [sse(_MCP_PROGRESS, "message"), sse(_MCP_RESULT, "message")]),
}

#: One JSON document in one chunk.
WHOLE: dict[str, Recording] = {
    "openai-chat": _whole("/v1/chat/completions", question(), _chat_completion("stop", content=TEXT)),
    "openai-chat-tool": _whole(
        "/v1/chat/completions",
        question(**_OFFER),
        _chat_completion(
            "tool_calls",
            content=None,
            tool_calls=[{**_CHAT_CALL, "function": {"name": TOOL, "arguments": ARGUMENTS}}],
        ),
    ),
    "openai-completions": _whole("/v1/completions", _PROMPT, _completion(TEXT, "stop", usage=_CHAT_USAGE)),
    "openai-responses": _whole("/v1/responses", _RESPONSES, _response(_MESSAGE)),
    "openai-responses-tool": _whole("/v1/responses", _RESPONSES | _OFFER, _response(_FUNCTION)),
    "anthropic": _whole(
        "/v1/messages",
        _ANTHROPIC,
        _message(
            [
                {"type": "thinking", "thinking": "".join(THOUGHTS), "signature": "c2lnbmVk"},
                {"type": "text", "text": TEXT},
            ],
            "end_turn",
            4,
        ),
    ),
    "anthropic-tool": _whole(
        "/v1/messages", _ANTHROPIC | _OFFER, _message([{**_TOOL_USE, "input": _INPUT}], "tool_use", 4)
    ),
    "gemini": _whole(
        _GEMINI_PATH + ":generateContent", _GEMINI, gemini_payload({"text": TEXT}, reason="STOP")
    ),
    "ollama": _whole("/api/chat", _OLLAMA, _ollama(TEXT, **_OLLAMA_END)),
    "cohere": _whole(
        "/v2/chat",
        _COHERE,
        {
            "id": "1",
            "message": {"role": "assistant", "content": [{"type": "text", "text": TEXT}]},
            **_COHERE_END,
        },
    ),
    "bedrock": _whole(
        _BEDROCK_PATH + "/converse",
        _BEDROCK,
        {
            "output": {"message": {"role": "assistant", "content": [{"text": TEXT}]}},
            "stopReason": "end_turn",
            **_BEDROCK_USAGE,
        },
    ),
    "generic": _whole("/mcp", _MCP, _MCP_RESULT),
    "embeddings": _whole(
        "/v1/embeddings",
        {"model": "text-embedding-3-small", "input": "Why?"},
        {
            "object": "list",
            "data": [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}],
            "model": "text-embedding-3-small",
            "usage": {"prompt_tokens": 9, "total_tokens": 9},
        },
    ),
}


def like(name, chunks, **options):
    """A call with the request and response head of `STREAMS[name]`, and other chunks."""
    sample = STREAMS[name]
    defaults = {"url": sample.request.url, "body": sample.request.body, "headers": sample.response.headers}
    return recording(chunks, **{**defaults, **options})


def compress_pieces(pieces, coding):
    """Compress with a flush after each piece, as a streaming server does. The trailer joins the last."""
    if coding == "br":
        stream = brotli.Compressor(quality=4)
        *earlier, last = [stream.process(piece) + stream.flush() for piece in pieces]
        return [*earlier, last + stream.finish()]
    if coding == "zstd":
        stream, flush = zstd.ZstdCompressor(), zstd.ZstdCompressor.FLUSH_BLOCK
    else:
        stream, flush = zlib.compressobj(wbits={"gzip": 31, "deflate": 15}[coding]), zlib.Z_SYNC_FLUSH
    *earlier, last = [stream.compress(piece) + stream.flush(flush) for piece in pieces]
    return [*earlier, last + stream.flush()]


def compressed(call: Recording, coding: str) -> Recording:
    """The same call under a Content-Encoding, with as many chunks at the same times."""
    pieces = compress_pieces([chunk.data for chunk in call.chunks], coding)
    headers = without_headers(call.response.headers, "content-length")
    if headers != call.response.headers:
        headers += (("Content-Length", str(sum(map(len, pieces)))),)
    return replace(
        call,
        response=replace(call.response, headers=(*headers, ("Content-Encoding", coding))),
        chunks=tuple(Chunk(chunk.at_us, piece) for chunk, piece in zip(call.chunks, pieces, strict=True)),
    )
