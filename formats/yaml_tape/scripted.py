"""Reads the scripted calls of a YAML tape."""

from typing import Any

from wiretape.analysis.faults.specs import parse_fault
from wiretape.core.errors import WiretapeError
from wiretape.core.jsontext import compact_json
from wiretape.core.script import ReplyToolCall, ScriptedCall, ScriptedError, ScriptedReply
from wiretape.formats.yaml_tape.values import Value
from wiretape.providers.usage import MAX_TOKEN_COUNT

CALL_KEYS = ScriptedCall.__struct_fields__
_TOKEN_COUNTS = ("input", "output", "cached", "cache_write", "reasoning")
_USAGE_KEYS = {
    **{key: f"{name}_tokens" for name in _TOKEN_COUNTS for key in (f"{name}_tokens", name)},
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
}
_MAX_RETRY_AFTER_SECONDS = 86_400

#: For keys that are in the wrong place, or are another tool's word.
CALL_ADVICE = {
    **dict.fromkeys(ScriptedReply.__struct_fields__, "It belongs under reply"),
    **dict.fromkeys(("message", "retry_after"), "It belongs under error, beside status"),
    "response": "Did you mean reply?",
    "match": "Did you mean when?",
}
_REPLY_ADVICE = {
    **dict.fromkeys(CALL_KEYS, "It belongs beside reply, not under it"),
    **dict.fromkeys(("name", "arguments"), "It belongs in an item of tool_calls"),
    "content": "Did you mean text?",
    "thinking": "Did you mean reasoning?",
    **dict.fromkeys(("finish_reason", "stop_reason"), "Did you mean stop?"),
}
_TOOL_CALL_ADVICE = {
    **dict.fromkeys(("args", "input", "parameters"), "Did you mean arguments?"),
    "function": "Put name and arguments straight in the tool call",
}


def read_script(call: Value, fields: dict[str, Value]) -> ScriptedCall:
    if "reply" in fields and "error" in fields:
        raise fields["error"].error("a call has a reply or an error, not both. Is a - missing before it?")
    when = fields["when"].whole_text() if "when" in fields else None
    faults = tuple(map(_fault, fields["fault"].items())) if "fault" in fields else ()
    if "reply" in fields:
        return ScriptedCall(when, reply=_reply(fields["reply"]), fault=faults)
    if "error" in fields:
        return ScriptedCall(when, error=_error(fields["error"]), fault=faults)
    raise call.error("this call needs a reply or an error. An empty answer is reply: ''")


def _reply(value: Value) -> ScriptedReply:
    if not value.is_mapping:
        return ScriptedReply(text=value.whole_text())
    reply: dict[str, Any] = {}
    for key, field in value.fields(ScriptedReply.__struct_fields__, _REPLY_ADVICE).items():
        if key == "tool_calls":
            reply[key] = tuple(map(_tool_call, field.items()))
        elif key == "usage":
            reply[key] = _usage(field)
        elif key == "stop":
            reply[key] = field.choice(("normal", "token_limit", "filtered"))
        else:
            reply[key] = field.whole_text()
    return ScriptedReply(**reply)


def _usage(value: Value) -> dict[str, int]:
    counts = value.fields(_USAGE_KEYS).items()
    usage = {_USAGE_KEYS[name]: count.integer(0, MAX_TOKEN_COUNT) for name, count in counts}
    for whole, parts in (("input", ("cached", "cache_write")), ("output", ("reasoning",))):
        least = sum(usage.get(f"{part}_tokens", 0) for part in parts)
        if usage.get(f"{whole}_tokens", least) < least:
            raise value.error(f"{whole} includes {' and '.join(parts)}, so it is at least {least:,}")
    return usage


def _tool_call(value: Value) -> ReplyToolCall:
    fields = value.fields(ReplyToolCall.__struct_fields__, _TOOL_CALL_ADVICE)
    if "name" not in fields:
        raise value.error("a tool call needs a name")
    arguments = "{}"
    if given := fields.get("arguments"):
        arguments = given.whole_text() if given.is_scalar else compact_json(given.data())
    return ReplyToolCall(fields["name"].text(), arguments, fields["id"].text() if "id" in fields else None)


def _error(value: Value) -> ScriptedError:
    if not value.is_mapping:
        return ScriptedError(_status(value))
    fields = value.fields(ScriptedError.__struct_fields__, {"code": "Did you mean status?"})
    if "status" not in fields:
        raise value.error("an error needs a status, such as 429")
    message = fields["message"].whole_text() if "message" in fields else ""
    wait = fields["retry_after"].integer(0, _MAX_RETRY_AFTER_SECONDS) if "retry_after" in fields else None
    return ScriptedError(_status(fields["status"]), message, wait)


def _status(value: Value) -> int:
    return value.integer(400, 599, "an HTTP status")


def _fault(value: Value) -> str:
    if not value.is_scalar:
        raise value.expected("a fault, such as cut@3 or http:500")
    try:
        return parse_fault(value.text()).spec
    except WiretapeError as error:
        raise value.error(str(error)) from None
