"""What a request asked for."""

import re
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import msgspec

from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.jsontext import check_size, parse_json
from wiretape.core.recording import Request
from wiretape.providers.answer import label
from wiretape.providers.base import Payload
from wiretape.providers.registry import dialect_of_path
from wiretape.providers.sockets import protocol_of_turn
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
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):|/model/(.+)/(?:converse|invoke)|/deployments/([^/]+)/")
_MODEL_IN_QUERY = re.compile(r"/realtime/?\?(?:.*&)?(?:model|deployment)=([^&]+)")
_OTHER_LLM_PATHS = re.compile(
    r"(/v1/models|/v1beta/models|/api/tags|/api/show|/count_tokens|:countTokens|/moderations|/rerank"
    r"|/v1/responses|/v1/realtime|BidiGenerateContent(Constrained)?|/audio/speech|:(streamR|r)awPredict)$"
)
# Other services have routes such as /messages too, so these count only with a model in the body.
_AMBIGUOUS_PATHS = re.compile(
    r"(?<!/v1)(?<!/chat)/(messages|responses|completions|embed)$|/api/(chat|generate)$"
    r"|/v1/(chat|generate|complete|conversations(/[^/]+(/restart)?)?)$|/text/(chat|generation)$"
)
# These name a model or, in Mistral's conversations, an agent or the next turn of one.
_MODEL_KEYS = ("model", "model_id", "agent_id", "inputs")
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:Content-[^\r]{1,100}\r\n){0,3}\r\n([!-~]{1,200})\r\n')
# POSTs to a provider that generate nothing.
_SIDE_PATHS = re.compile(
    r"(/api/(show|pull)|/count_tokens|:countTokens|/count-tokens|count-tokens:rawPredict|/input_tokens"
    r"|/(de)?tokenize|/moderations|/cancel|/cachedContents|/assistants(/[^/]+)?)$"
)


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
    if request.method == "GET" and (in_query := _MODEL_IN_QUERY.search(request.url)):
        return label(unquote(in_query[1]))
    found = _MODEL_IN_PATH.search(unquote(request.path[:2000]))
    return label(found[found.lastindex or 0]) if found else None


def has_llm_path(method: str, path: str) -> bool:
    return dialect_of_path(method, path) is not None or _OTHER_LLM_PATHS.search(path) is not None


def is_ambiguous_path(path: str) -> bool:
    return _AMBIGUOUS_PATHS.search(path.rstrip("/")) is not None


def is_llm_call(request: Request) -> bool:
    if not has_llm_path(request.method, request.path):
        return False
    return not is_ambiguous_path(request.path) or names_a_model(request_fields(request))


def names_a_model(fields: Payload) -> bool:
    return any(key in fields for key in _MODEL_KEYS)


def is_side_path(path: str) -> bool:
    return _SIDE_PATHS.search(path.rstrip("/")) is not None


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
                start = body.index(memoryview(piece), position)
                position = start + len(piece)
                # Later messages take the comma before them along, so it is no part of its own.
                if number == 0:
                    cuts.append(start)
                cuts.append(position)
    except (ValueError, RecursionError):
        pass
    return [body[start:stop] for start, stop in pairwise([*cuts, len(body)]) if stop > start]
