"""What each stop reason means, by the enums in the providers' SDKs.

There is one table for all dialects, because gateways pass one provider's reasons through another's format.
"""

import re
from enum import IntEnum, auto


class Stop(IntEnum):
    """From the mildest to the gravest."""

    NORMAL = auto()
    UNKNOWN = auto()
    TOKEN_LIMIT = auto()
    FILTERED = auto()
    CANCELLED = auto()
    ERROR = auto()


FOR_A_TOOL = ("tool_calls", "tool_call", "tool_use", "function_call")
#: A background job that has yet to run or is being stopped, and Ollama loading or unloading a model.
NOTHING_GENERATED = ("queued", "in_progress", "cancelling", "load", "unload")

#: The answer is to go on in the next call.
WILL_CONTINUE = ("pause_turn", "compaction", "steered", "NEED_MORE_INPUT")

_REASONS = {
    Stop.NORMAL: "stop end_turn stop_sequence stop_criteria_met complete completed finish finished end "
    "eos eos_token end_sequence endoftext normal success pause_turn compaction steered requires_action idle "
    "need_more_input " + " ".join(FOR_A_TOOL + NOTHING_GENERATED),
    Stop.TOKEN_LIMIT: "length max_tokens max_output_tokens max_completion_tokens max_prompt_tokens "
    "max_length max_messages token_limit model_length model_context_window_exceeded context_length_exceeded "
    "error_limit incomplete continuation requires_continuation budget_exceeded",
    Stop.FILTERED: "content_filter content_filtered guardrail_intervened refusal safety recitation "
    "blocklist prohibited_content spii image_safety image_prohibited_content image_recitation "
    "language model_armor jailbreak escalation sensitive error_toxic response_rejected input_other "
    "generated_other",
    Stop.CANCELLED: "cancelled canceled user_cancel",
    Stop.ERROR: "error abort aborted failed expired other timeout time_limit server_timeout network_error "
    "server_error engine_overloaded insufficient_system_resource reasoning_deadline_exceeded repetition "
    "malformed_function_call unexpected_tool_call too_many_tool_calls malformed_model_output "
    "malformed_tool_use malformed_response missing_thought_signature schema_enforcement_failed "
    "no_image image_other pup_limited_disabled max_regeneration_reached",
}
_STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}
# Gateways coin reasons of their own, and Gemini Live has two dozen for its filters.
_STEMS = {
    Stop.FILTERED: re.compile(
        r"filter|safety|unsafe|prohibited|block(?:ed|list)|moderat|guardrail|celebrity|_people|_minors"
    ),
    Stop.ERROR: re.compile(
        r"(?<!no.)error|fail|exception|time[d_ ]*out|abort|disconnect|overload|unavailable|crash|rate.?limit"
    ),
}


def stop_of(reason: str) -> Stop:
    """Find what a stop reason means: by the table, or else by a word in it."""
    # Gemini's OTHER is a failure. In small letters it is a gateway's word for any reason that it cannot map.
    if reason == "other":
        return Stop.UNKNOWN
    # Gemini's OpenAI-format route gives two, as in "content_filter: OTHER".
    names = (name.strip().replace("-", "_") for name in reason.lower().split(":"))
    listed = next((_STOPS[name] for name in names if name in _STOPS), None)
    return listed or next(
        (stop for stop, stem in _STEMS.items() if stem.search(reason.lower())), Stop.UNKNOWN
    )
