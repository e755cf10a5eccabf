"""JSON-RPC, as MCP speaks it. A client numbers its requests as it likes, and knows an answer by that id."""

import json
from typing import Any

from msgspec.structs import replace

from wiretape.analysis.faults.reshaping import decoded
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Chunk, Recording, Request
from wiretape.providers.json_rpc import is_json_rpc, json_rpc_requests
from wiretape.providers.requests import request_json


def without_ids(body: Any) -> Any:
    """A request's JSON, or a batch's, with the ids left out. Any other JSON comes back as it is."""
    if type(body) is list:
        return [without_ids(message) for message in body]
    # A Realtime client names its events as it likes too.
    if type(body) is dict and "event_id" in body and "." in str(body.get("type")):
        return {key: value for key, value in body.items() if key != "event_id"}
    if not (is_json_rpc(body) and "method" in body and "id" in body):
        return body
    plain = {**body, "id": None}
    # SDKs use the id as the progress token too.
    if _progress_token(body) is not None:
        meta = {**body["params"]["_meta"], "progressToken": None}
        plain["params"] = {**body["params"], "_meta": meta}
    return plain


def with_ids_of(request: Request, recording: Recording) -> Recording:
    """The recording, answering under this request's ids. It is unchanged if they are the recorded ones."""
    if b'"jsonrpc"' not in request.body:
        return recording
    ids, tokens = {}, {}
    recorded, sent = (json_rpc_requests(request_json(each)) for each in (recording.request, request))
    for old, new in zip(recorded, sent, strict=False):
        if old.get("id") != new.get("id"):
            ids[repr(old.get("id"))] = new.get("id")
        if _progress_token(old) != _progress_token(new):
            tokens[repr(_progress_token(old))] = _progress_token(new)
    if not (ids or tokens):
        return recording
    recording = decoded(recording)
    if recording.body.lstrip()[:1] in (b"{", b"["):
        whole = _rewritten(recording.body, ids, tokens)
        return replace(recording, chunks=(Chunk(recording.chunks[-1].at_us, whole),))
    # An event stream keeps its pace, but a line that spanned chunks goes with the last of them.
    chunks = []
    pending: list[bytes] = []
    for chunk in recording.chunks:
        pending.append(chunk.data)
        if chunk.data.endswith(b"\n") or chunk is recording.chunks[-1]:
            lines = b"".join(pending).splitlines(keepends=True)
            chunks.append(Chunk(chunk.at_us, b"".join(_line(line, ids, tokens) for line in lines)))
            pending.clear()
    return replace(recording, chunks=tuple(chunks))


def _progress_token(message: dict[str, Any]) -> Any:
    match message:
        case {"params": {"_meta": {"progressToken": token}}}:
            return token
    return None


def _line(line: bytes, ids: dict[str, Any], tokens: dict[str, Any]) -> bytes:
    data = line.removeprefix(b"data:").strip()
    if not (data and line.startswith(b"data:")):
        return line
    return line.replace(data, _rewritten(data, ids, tokens))


def _rewritten(data: bytes, ids: dict[str, Any], tokens: dict[str, Any]) -> bytes:
    try:
        body = parse_json(data)
    except ValueError:
        return data
    changed = False
    for message in body if type(body) is list else [body]:
        match message:
            case {"params": {"progressToken": token}} if repr(token) in tokens:
                message["params"]["progressToken"], changed = tokens[repr(token)], True
            # One with a method is the server's own request, numbered by the server.
            case {"id": old} if "method" not in message and repr(old) in ids:
                message["id"], changed = ids[repr(old)], True
    return json.dumps(body, separators=(",", ":")).encode() if changed else data
