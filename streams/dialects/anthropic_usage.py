"""Anthropic's usage object, whose input leaves out the cache and whose totals leave out some iterations."""

from wiretape.streams.answer import Answer, label
from wiretape.streams.dialects.base import Payload
from wiretape.streams.dialects.openai_usage import reported_cost
from wiretape.streams.usage import Units, known_counts, token_sum

MAX_ITERATIONS = 256


def read_anthropic_usage(answer: Answer, usage: Payload) -> None:
    units = _units(usage)
    answer.set_usage(
        input_tokens=units.get("input_tokens"),
        output_tokens=units.get("output_tokens"),
        cached_tokens=units.get("cache_read_tokens"),
        cache_write_tokens=units.get("cache_write_tokens"),
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    )
    bill = answer.bill
    bill.service_tier, bill.speed = label(usage.get("service_tier")), label(usage.get("speed"))
    bill.count(
        cache_write_1h_tokens=units.get("cache_write_1h_tokens"),
        web_searches=(usage.get("server_tool_use") or {}).get("web_search_requests"),
    )
    bill.reported_usd = reported_cost(usage)


def read_iterations(answer: Answer, iterations: list[Payload]) -> None:
    iterations = iterations[:MAX_ITERATIONS]
    fell_back = any(each.get("type") == "fallback_message" for each in iterations)
    answer.bill.extras = [
        (label(each.get("model")), _units(each))
        for each in iterations
        if each.get("type") in ("compaction", "advisor_message")
        # The totals are the last model's. One that declined before it wrote anything is not billed.
        or (fell_back and each.get("type") == "message" and each.get("output_tokens"))
    ]


def _units(usage: Payload) -> Units:
    cached, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return known_counts(
        input_tokens=token_sum(usage.get("input_tokens"), cached, written),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=(usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
    )
