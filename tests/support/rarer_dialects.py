"""A made-up healthy call for each of the less common dialects, which answers with `TEXT` like the others."""

import base64

from tests.support.chat import SSE, recording, sse
from tests.support.dialects import HOST, PIECES, TEXT, aws_frames, dumps, named

JSON = (("Content-Type", "application/json"),)
AWS = (("Content-Type", "application/vnd.amazon.eventstream"),)
_USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
_TOKENS = {"input_tokens": 9, "output_tokens": 4}


def run(status, **fields):
    return {"id": "run_1", "object": "thread.run", "model": "gpt-4o", "status": status, **fields}


def interaction(status="completed", **fields):
    usage = {"total_input_tokens": 9, "total_output_tokens": 3, "total_thought_tokens": 1}
    return {"id": "i1", "model": "gemini-2.5-flash", "status": status, "usage": usage, **fields}


def interaction_event(kind, **fields):
    return sse({"event_type": kind, **fields}, kind)


def invoke_frames(*payloads):
    return aws_frames(*(("chunk", {"bytes": base64.b64encode(dumps(each)).decode()}) for each in payloads))


def _message_delta(text):
    content = [{"index": 0, "type": "text", "text": {"value": text}}]
    return sse({"object": "thread.message.delta", "delta": {"content": content}}, "thread.message.delta")


def _completion(text, reason=None):
    return {"type": "completion", "model": "claude-2.1", "completion": text, "stop_reason": reason}


def _generation(text, reason="not_finished", prompt=0, output=0):
    counts = {"input_token_count": prompt, "generated_token_count": output}
    return {"model_id": "ibm/granite", "results": [{"generated_text": text, "stop_reason": reason, **counts}]}


_COHERE = {"text": TEXT, "generation_id": "g1", "finish_reason": "COMPLETE", "meta": {"tokens": _TOKENS}}
_COHERE_EVENTS = [
    {"event_type": "stream-start", "generation_id": "g1"},
    *({"event_type": "text-generation", "text": piece} for piece in PIECES),
    {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": _COHERE},
]
_METRICS = {"inputTokenCount": 9, "outputTokenCount": 4}
_TITAN_END = {"completionReason": "FINISH", "inputTextTokenCount": 9, "totalOutputTextTokenCount": 4}

#: The path, the request, the response's headers, and its chunks, the last of which is the terminal marker.
_STREAMS = {
    "openai-assistants": (
        "/v1/threads/thread_1/runs",
        {
            "assistant_id": "asst_1",
            "additional_messages": [{"role": "user", "content": "Why?"}],
            "stream": True,
        },
        SSE,
        [
            sse(run("queued"), "thread.run.created"),
            *map(_message_delta, PIECES),
            sse(run("completed", usage=_USAGE), "thread.run.completed"),
        ],
    ),
    "anthropic-complete": (
        "/v1/complete",
        {"model": "claude-2.1", "prompt": "Why?"},
        SSE,
        named(*map(_completion, PIECES), {"type": "ping"}, _completion("", "stop_sequence")),
    ),
    "gemini-interactions": (
        "/v1beta/interactions",
        {"model": "gemini-2.5-flash", "input": "Why?"},
        SSE,
        [
            interaction_event("interaction.created", interaction={"id": "i1", "status": "in_progress"}),
            interaction_event("step.start", index=0, step={"type": "model_output"}),
            *(interaction_event("step.delta", index=0, delta={"type": "text", "text": p}) for p in PIECES),
            interaction_event("interaction.completed", interaction=interaction()),
        ],
    ),
    "mistral-conversations": (
        "/v1/conversations",
        {"agent_id": "ag_1", "inputs": "Why?"},
        SSE,
        named(
            {"type": "conversation.response.started", "conversation_id": "conv_1"},
            *({"type": "message.output.delta", "content": piece} for piece in PIECES),
            {"type": "conversation.response.done", "usage": _USAGE},
        ),
    ),
    "cohere-v1": (
        "/v1/chat",
        {"model": "command-r", "message": "Why?"},
        (("Content-Type", "application/stream+json"),),
        [dumps(event) + b"\n" for event in _COHERE_EVENTS],
    ),
    "bedrock-nova": (
        "/model/us.amazon.nova-lite-v1%3A0/invoke-with-response-stream",
        {"messages": [{"role": "user", "content": [{"text": "Why?"}]}]},
        AWS,
        invoke_frames(
            {"messageStart": {"role": "assistant"}},
            *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": piece}}} for piece in PIECES),
            {"metadata": {"usage": {"inputTokens": 9, "outputTokens": 4}}},
            {"messageStop": {"stopReason": "end_turn"}, "amazon-bedrock-invocationMetrics": _METRICS},
        ),
    ),
    "bedrock-text": (
        "/model/amazon.titan-text-express-v1/invoke-with-response-stream",
        {"inputText": "Why?"},
        AWS,
        invoke_frames(*({"outputText": piece} for piece in PIECES), {"outputText": "", **_TITAN_END}),
    ),
    "watsonx": (
        "/ml/v1/text/generation_stream?version=2024-05-01",
        {"model_id": "ibm/granite", "input": "Why?"},
        SSE,
        [
            sse(_generation("", prompt=9), "message"),
            *(sse(_generation(piece), "message") for piece in PIECES),
            sse(_generation("", "eos_token", output=4), "message"),
        ],
    ),
    "images": (
        "/v1/images/generations",
        {"model": "gpt-image-1", "prompt": "Why?"},
        SSE,
        named(
            {"type": "image_generation.partial_image", "b64_json": "aW1n"},
            {"type": "image_generation.completed", "b64_json": "aW1n", "usage": _TOKENS},
        ),
    ),
    "transcription": (
        "/v1/audio/transcriptions",
        b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\ngpt-4o-transcribe\r\n--b--\r\n',
        SSE,
        [
            *(sse({"type": "transcript.text.delta", "delta": piece}) for piece in PIECES),
            sse({"type": "transcript.text.done", "text": TEXT, "usage": _TOKENS}),
        ],
    ),
    "speech": (
        "/v1/audio/speech",
        {"model": "gpt-4o-mini-tts", "input": "Why?", "stream_format": "sse"},
        SSE,
        [
            *[sse({"type": "speech.audio.delta", "audio": "c2t5"})] * 2,
            sse({"type": "speech.audio.done", "usage": _TOKENS}),
        ],
    ),
}
_DOCUMENTS = {
    "anthropic-complete": _completion(TEXT, "stop_sequence"),
    "gemini-interactions": interaction(
        steps=[{"type": "model_output", "content": [{"type": "text", "text": TEXT}]}]
    ),
    "mistral-conversations": {
        "object": "conversation.response",
        "outputs": [{"type": "message.output", "content": [{"type": "text", "text": TEXT}]}],
        "usage": _USAGE,
    },
    "cohere-v1": _COHERE,
    "bedrock-text": {
        "inputTextTokenCount": 9,
        "results": [{"outputText": TEXT, "tokenCount": 4, "completionReason": "FINISH"}],
    },
    "watsonx": _generation(TEXT, "eos_token", 9, 4),
    "images": {"created": 1, "data": [{"b64_json": "aW1n"}], "usage": _TOKENS},
    "transcription": {"text": TEXT, "usage": _TOKENS},
}


def rarer(name, chunks, **options):
    """A call with this dialect's request and response head, and these chunks."""
    path, body, headers, _ = _STREAMS[name]
    return recording(chunks, **{"url": HOST + path, "body": body, "headers": headers, **options})


RARER_STREAMS = {name: rarer(name, stream[-1]) for name, stream in _STREAMS.items()}
RARER_WHOLE = {name: rarer(name, [dumps(document)], headers=JSON) for name, document in _DOCUMENTS.items()}
