"""What a request asks for, and what that says of the response to come."""

import re
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from wiretape.core.compression import UndecodableError, codings, decode_body
from wiretape.core.headers import SOCKET_MODEL_HEADER, header
from wiretape.core.jsontext import check_size, object_at, parse_json
from wiretape.core.recording import NoteKind, Recording, Request
from wiretape.providers.answer import label
from wiretape.providers.base import Chaining, Dialect, Payload
from wiretape.providers.json_rpc import JsonRpc, calls_mcp, has_mcp_header, is_json_rpc
from wiretape.providers.openai.media import Transcription
from wiretape.providers.prompts import has_prompt
from wiretape.providers.registry import (
    DIALECTS,
    dialect_of_path,
    find_route,
    protocol_of_turn,
    provider_of_host,
)
from wiretape.providers.routes import Action, Route
from wiretape.providers.sockets import payload_of
from wiretape.providers.usage import first_count

#: The arrays that an agent resends, longer each time.
RESENT_KEYS = ("messages", "input", "contents")
_SAMPLING_KEYS = (
    "generationConfig",
    "generation_config",
    "inferenceConfig",
    "textGenerationConfig",
    "options",
    "parameters",
)
_LIMIT_KEYS = (
    "max_completion_tokens",
    "max_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
    "maxTokenCount",
    "max_new_tokens",
    "max_gen_len",
    "num_predict",
)
_MIN_SHARED_BYTES = 256
_MAX_PARTS = 10_000
_MODEL_IN_URL = list(dict.fromkeys(each.model_in_url for each in DIALECTS if each.model_in_url))
# A run at /threads/runs and Mistral's restart each begin a new thread, which the answer names.
_THREAD_IN_PATH = re.compile(r"/(?:conversations|threads)/(?!runs$|[^/]+/restart$)([^/]+)")
# These name a model or, in Mistral's conversations, an agent or the next turn of one.
_MODEL_KEYS = ("model", "model_id", "agent_id", "inputs")
#: These hold what a model is asked, or continue its work.
_ASKING_KEYS = (
    *("prompt", "input", "contents", "texts", "documents", "instances", "chat_history"),
    *("assistant_id", "tool_outputs", "previous_response_id", "background"),
)
_WORDS_OF_A_CALL = (b'"model"', b'"role"', b'"prompt"', b'"input"', b'"contents"', b'name="file"')
_MAX_PARSED_BYTES = 32 * 1024
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:Content-[^\r]{1,100}\r\n){0,3}\r\n([!-~]{1,200})\r\n')


def request_json(request: Request) -> Any:
    """The body's JSON value, or None if it has none."""
    try:
        return parse_json(decode_body(request.headers, request.body))
    except (ValueError, UndecodableError):
        return None


def request_fields(request: Request) -> Payload:
    value = request_json(request)
    if protocol := protocol_of_turn(request):
        sent = value if isinstance(value, list) else [value]
        return protocol.request_fields([each for each in sent if isinstance(each, dict)])
    return value if isinstance(value, dict) else {}


def requested_model(request: Request, fields: Payload) -> str | None:
    if model := label(fields.get("model") or fields.get("model_id")):
        return model
    if request.body.startswith(b"--") and (in_form := _MODEL_IN_FORM.search(request.body)):
        return in_form[1].decode()
    in_url = model_in_url(unquote(request.url[:2000]))
    return label(in_url[1]) if in_url else None


def socket_model(turn: Recording) -> str | None:
    """Find the model that only a session event before this turn names."""
    protocol = protocol_of_turn(turn.request)
    for note in turn.notes:
        if protocol and note.kind is NoteKind.BEFORE and (model := protocol.model_in(payload_of(note.data))):
            return model
    return label(unquote(header(turn.request.headers, SOCKET_MODEL_HEADER) or ""))


def model_in_url(url: str) -> re.Match[str] | None:
    """Find the model that a URL names, as the match's first group."""
    return next((found for pattern in _MODEL_IN_URL if (found := pattern.search(url))), None)


def thread_in_path(path: str) -> str | None:
    """Find the id of a conversation that the server keeps, where a path names one."""
    found = _THREAD_IN_PATH.search(path)
    return found[1] if found else None


def has_llm_path(method: str, path: str) -> bool:
    return find_route(method, path) is not None


def is_llm_call(request: Request) -> bool:
    """Whether a request goes to an LLM API, by its route and its body. An SMS can go to the same path."""
    route = find_route(request.method, request.path)
    if route is None:
        return False
    if route.ambiguous:
        return names_a_model(request_fields(request))
    body = request.body
    if body in (b"", b"{}") or provider_of_host(request.host) or model_in_url(request.url[:2000]):
        return True
    if len(body) <= _MAX_PARSED_BYTES and (fields := request_fields(request)):
        return names_a_model(fields) or _asks_a_model(fields)
    # A form, broken JSON, or a long history that the forwarding thread has no time to parse.
    return bool(codings(request.headers)) or any(word in body for word in _WORDS_OF_A_CALL)


def _asks_a_model(fields: Payload) -> bool:
    match fields.get("messages"):
        case [{"role": _}, *_]:
            return True
    return any(key in fields for key in _ASKING_KEYS)


def is_mcp_call(request: Request) -> bool:
    return has_mcp_header(request.headers) or (
        b'"jsonrpc"' in request.body and calls_mcp(request_json(request))
    )


def is_worth_recording(request: Request) -> bool:
    """Whether a request alone shows that its call belongs in a recording, live or imported."""
    if is_llm_call(request) or is_mcp_call(request):
        return True
    # A gateway can serve a model at any path.
    if b'"stream"' not in request.body and b'"model"' not in request.body:
        return False
    fields = request_fields(request)
    streams = fields.get("stream") is True
    return streams + names_a_model(fields) + _asks_a_model(fields) >= 2


def names_a_model(fields: Payload) -> bool:
    return any(key in fields for key in _MODEL_KEYS)


def holds_a_turn(method: str, path: str, fields: Payload) -> bool:
    """Whether a request holds a turn of a conversation, to answer it or to count its tokens."""
    if "messages" in fields or "contents" in fields:
        return True
    route = find_route(method, path)
    if route is None or route.dialect.chaining is Chaining.NEVER:
        return False
    return route.action in (Action.GENERATE, Action.COUNT) and has_prompt(fields)


def is_warm_up(fields: Payload) -> bool:
    """Whether a request only prepares a socket or a cache, and asks for no output."""
    return fields.get("generate") is False or object_at(fields, "prompt_cache_options").get("prewarm") is True


def token_limit(fields: Payload) -> int | None:
    """The most tokens that the request allows its answer."""
    holders = [fields, *(fields[key] for key in _SAMPLING_KEYS if isinstance(fields.get(key), dict))]
    return first_count(*(holder.get(key) for holder in holders for key in _LIMIT_KEYS if key in holder))


def split_request(body: bytes) -> list[bytes]:
    """Cut a body at message boundaries, so that a resent history repeats whole parts.

    The parts join to the same bytes, whatever the body is.
    """
    cuts = [0]
    position = 0
    try:
        check_size(body)
        for key, value in msgspec.json.decode(body, type=dict[str, msgspec.Raw]).items():
            pieces = [value]
            if key in RESENT_KEYS and memoryview(value)[0] == ord("["):
                pieces = msgspec.json.decode(value, type=list[msgspec.Raw])
            elif len(value) < _MIN_SHARED_BYTES:
                continue
            if len(pieces) + len(cuts) > _MAX_PARTS:
                break
            for number, piece in enumerate(pieces):
                if number == 0:
                    start = body.index(memoryview(piece), position)
                    cuts.append(start)
                else:
                    # Only a comma lies before it, which it takes along, so that is no part of its own.
                    start = body.index(memoryview(piece)[0], position)
                position = start + len(piece)
                cuts.append(position)
    except (ValueError, RecursionError):
        pass
    return [body[start:stop] for start, stop in pairwise([*cuts, len(body)]) if stop > start]


def generation_route(request: Request, fields: Payload) -> Route | None:
    """Find the route of a request that asks a model for an answer with an ending, by path and body."""
    route = find_route(request.method, request.path)
    dialect = dialect_of_path(request.method, request.path)
    if route and dialect and dialect.terminal_marker and has_llm_body(request, route, fields):
        return route
    return None


def has_llm_body(request: Request, route: Route, fields: Payload) -> bool:
    """Whether a request on a generating route has a prompt and a model. An SMS to /v1/messages has not."""
    has_model = names_a_model(fields) or requested_model(request, fields) is not None
    # A form has no fields to look at, and a run takes its prompt from a thread.
    if "assistant_id" in fields or (has_model and not fields):
        return True
    needs_model = route.ambiguous or not route.dialect.model_is_optional
    needs_model = needs_model and provider_of_host(request.host) is None
    return has_prompt(fields) and (has_model or not needs_model)


class Expectation(NamedTuple):
    dialect: type[Dialect] | None = None
    #: Whether a payload that no dialect recognises is still taken for this one's.
    trusted: bool = False
    #: Whether the path may be an app's own, so that even an empty body proves nothing.
    maybe_an_app: bool = False
    #: Whether an empty body is a failure, whatever the dialect.
    body_is_due: bool = False
    #: Whether the dialect stands, whatever the payloads look like.
    certain: bool = False


def expectation_of(
    request: Request, fields: Payload, model: str | None, status: int | None, content_type: str
) -> Expectation:
    is_sse = "event-stream" in content_type
    if status == 101:
        protocol = protocol_of_turn(request)
        return Expectation(protocol.dialect if protocol else Dialect, trusted=True, certain=True)
    if status and 300 <= status < 400:
        return Expectation()
    if is_json_rpc(fields):
        # A notification gets no answer, and MCP's older transport answers on another connection.
        if status == 200 and is_sse and "method" in fields and fields.get("id") is not None:
            return Expectation(JsonRpc, trusted=True, certain=True)
        return Expectation()
    dialect = dialect_of_path(request.method, request.path)
    if dialect is Transcription and content_type.startswith("text/") and not is_sse:
        return Expectation()  # Plain text or subtitles, which for silence are empty.
    route = find_route(request.method, request.path)
    maybe_an_app = route is not None and route.ambiguous and not names_a_model(fields)
    known = route is not None and request.method in ("GET", "POST")
    return Expectation(
        dialect,
        trusted=bool(model) and not (dialect and dialect.path_is_shared),
        maybe_an_app=maybe_an_app and not model,
        body_is_due=status == 200 and known and not maybe_an_app,
    )
