"""The usage object of OpenAI's formats, as its own APIs and the servers that copy them write it."""

from typing import Any

from wiretape.core.jsontext import object_at
from wiretape.providers.answer import Answer
from wiretape.providers.base import Payload
from wiretape.providers.usage import Usage, first_count, token_count

_CACHED_KEYS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens")
_MAX_DOLLARS = 1e6
_XAI_TICKS_PER_DOLLAR = 1e10


def read_usage(answer: Answer, usage: Payload) -> None:
    prompt = first_count(usage.get("prompt_tokens"), usage.get("input_tokens"))
    output = first_count(usage.get("completion_tokens"), usage.get("output_tokens"))
    # A cost of 0 beside no tokens is a placeholder.
    if (cost := reported_cost(usage)) or (cost is not None and (prompt or output)):
        answer.bill.reported_usd = cost
    # Zeros are a placeholder, on the events that follow the real figures as well as before them.
    if not (prompt or output) and answer.usage.input_tokens:
        return
    # Transcriptions and Realtime have "token" in the singular.
    inputs = object_at(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    outputs = object_at(usage, "completion_tokens_details", "output_tokens_details", "output_token_details")
    cached = first_count(inputs.get("cached_tokens"), *map(usage.get, _CACHED_KEYS))
    written = first_count(inputs.get("cache_write_tokens"), usage.get("cache_creation_input_tokens"))
    reasoning = first_count(outputs.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    # The total shows what this server left out of the two counts, where OpenAI includes it.
    surplus = (token_count(usage.get("total_tokens")) or 0) - (prompt or 0) - (output or 0)
    if "prompt_tokens" in usage and prompt and surplus > 0 and not usage.get("connector_tokens"):
        if surplus != reasoning and surplus == (cached or 0) + (written or 0):
            prompt += surplus
        elif surplus == reasoning or (reasoning is None and output is not None):
            output, reasoning = (output or 0) + surplus, surplus
    answer.set_usage(
        input_tokens=prompt,
        output_tokens=output,
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
    )
    bill = answer.bill
    cached_inputs = object_at(inputs, "cached_tokens_details")
    by_unit = {"input_{}_tokens": inputs, "output_{}_tokens": outputs, "cache_{}_read_tokens": cached_inputs}
    for unit, details in by_unit.items():
        if details:
            bill.count_modalities(unit, {key.removesuffix("_tokens"): n for key, n in details.items()})
    # LiteLLM passes on the lifetimes of Anthropic's cache writes.
    if lifetimes := object_at(inputs, "cache_creation_token_details") or object_at(usage, "cache_creation"):
        bill.count(cache_write_1h_tokens=lifetimes.get("ephemeral_1h_input_tokens"))


def chat_usage(usage: Usage) -> Payload:
    return _written(usage, "prompt", "completion")


def response_usage(usage: Usage) -> Payload:
    return _written(usage, "input", "output")


def _written(usage: Usage, input_word: str, output_word: str) -> Payload:
    prompt, output = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        f"{input_word}_tokens": prompt,
        f"{output_word}_tokens": output,
        "total_tokens": prompt + output,
        f"{input_word}_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        f"{output_word}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }


def reported_cost(usage: Payload) -> float | None:
    if (ticks := usage.get("cost_in_usd_ticks")) and type(ticks) is int and ticks.bit_length() < 64:
        return _dollars(ticks / _XAI_TICKS_PER_DOLLAR)
    cost = usage.get("cost", usage.get("estimated_cost"))  # OpenRouter, DeepInfra
    if isinstance(cost, dict):
        cost = cost.get("total_cost")  # Perplexity
    if not usage.get("is_byok"):
        return _dollars(cost)
    # With the user's own key, OpenRouter's cost is only its fee.
    upstream = _dollars(object_at(usage, "cost_details").get("upstream_inference_cost"))
    if upstream is None:
        return None
    return upstream + (_dollars(cost) or 0)


def _dollars(value: Any) -> float | None:
    if type(value) in (int, float) and 0 <= value <= _MAX_DOLLARS:
        return float(value)
    return None
