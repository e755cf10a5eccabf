"""Which fields of a body are protocol, and which are somebody's text.

Whatever is not listed here counts as text, so a field that a provider adds later is scrubbed too.
"""

import re

from wiretape.analysis.reader import names_error
from wiretape.privacy.layout import EventFields, Field, Kind


def _names(words: str) -> frozenset[bytes]:
    return frozenset(words.encode().split())


_MODELS = _names("model modelVersion model_id")
_LABELS = _names(
    "type object role status reason id call_id item_id tool_call_id tool_use_id toolUseId responseId"
    " request_id previous_response_id finish_reason native_finish_reason finishReason stop_reason stopReason"
    " done_reason blockReason created_at service_tier system_fingerprint provider modality category"
    " probability severity threshold media_type mimeType encoding_format tool_choice reasoning_effort effort"
    " anthropic_version jsonrpc method format phase event_type completionReason serviceTier trafficType"
    " speed ttl execution"
)
#: Under these, "name" is a tool's and not a person's or a document's.
_TOOL_HOLDERS = _names(
    "function custom function_call functionCall functionResponse functionDeclarations tools tool_choice"
    " toolUse toolSpec content_block content item output input params step steps outputs tool_calls"
)
_MESSAGES = _names(
    "error errors message Message msg detail title description error_description error_message code param"
    " reason status type @type error_type retryDelay"
)
#: These hold the user's own objects, where even keys and numbers are private.
_OWN_OBJECTS = _names("args arguments json properties $defs metadata variables structuredContent logit_bias")
#: These do so only below the top, where they are the protocol's own wrappers.
_NESTED_OWN_OBJECTS = _names("input response parameters result data")
#: A token that was sent as a number, or one of the tool arguments that Vertex streams by path.
_GENERATED_NUMBERS = _names("content text response delta numberValue")
_LOGPROB_KEYS = _names(
    "content refusal token tokens logprob token_logprobs top_logprobs bytes text_offset id text special"
    " topCandidates chosenCandidates candidates tokenId logProbability"
)
_LABEL = re.compile(rb"[\w.:/@+-]{1,200}")
_KEY = re.compile(rb"[\w.:/@$-]{1,64}")
_MASKED = re.compile(rb"(Bearer )?\*+")
_LITERAL = re.compile(rb"true|false|null|NaN|-?Infinity")
_NUMBER = re.compile(rb"-?[0-9][0-9.eE+-]*")
_ONES = bytes.maketrans(b"0123456789", b"1" * 10)


def is_public_key(field: Field) -> bool:
    key = field.path[-1]
    if not field.scope.is_object or _in_own_object(field):
        return False
    if _in_logprobs(field):
        return key in _LOGPROB_KEYS
    return _KEY.fullmatch(key) is not None


def is_label(field: Field, raw: bytes) -> bool:
    """Whether this string is one of the protocol's own words, or was masked already."""
    if field.kind is Kind.PLAIN:
        return b"[DONE]".startswith(raw.strip())
    if _MASKED.fullmatch(raw):
        return True
    if not field.key_span or _in_own_object(field) or _in_logprobs(field):
        return False
    key = field.path[-1]
    named_tool = key == b"name" and len(field.path) > 1 and field.path[-2] in _TOOL_HOLDERS
    task_state = field.path[-2:] == (b"status", b"state")
    return key in _MODELS or (
        (named_tool or task_state or key in _LABELS) and _LABEL.fullmatch(raw) is not None
    )


def is_error_message(field: Field, *, in_error: bool) -> bool:
    """`in_error` says that the whole event or response is an error."""
    if not field.path:
        return in_error
    reported = in_error or b"error" in field.path
    return reported and field.path[-1] in _MESSAGES and not _in_own_object(field)


def is_error_event(event: EventFields, data: bytes) -> bool:
    return names_error(event.name) or any(
        field.path in ((b"type",), (b"object",)) and data[slice(*field.span)] == b"error"
        for field in event.fields
    )


def scrubbed_bare(field: Field, raw: bytes) -> bytes:
    """Counts and settings stay. Numbers in an array do not: they are token ids, bytes or an embedding."""
    if _LITERAL.fullmatch(raw):
        return raw
    if not _NUMBER.fullmatch(raw):
        return b"x" * len(raw)
    is_generated = not field.key_span or field.path[-1] in _GENERATED_NUMBERS
    if is_generated or _in_own_object(field) or _in_logprobs(field):
        return raw.translate(_ONES)
    return raw


def _in_own_object(field: Field) -> bool:
    holders = field.scope.path
    return not (_OWN_OBJECTS.isdisjoint(holders) and _NESTED_OWN_OBJECTS.isdisjoint(holders[1:]))


def _in_logprobs(field: Field) -> bool:
    return any(b"logprobs" in key or key == b"token" for key in field.scope.path)
