"""Explains why a call read fewer tokens from the provider's cache than the call before left there."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from wiretape.analysis.pricing import cost_usd
from wiretape.core.jsontext import compact_json
from wiretape.core.parts import Part, PartKind
from wiretape.core.recording import Mark, to_datetime
from wiretape.core.rules import Rules
from wiretape.core.textdiff import around_first_difference
from wiretape.core.units import format_cost, format_ms
from wiretape.providers.registry import dialect_named
from wiretape.providers.usage import Usage
from wiretape.runs.calls import RunCall

#: Providers cache no shorter prefix.
MIN_LOST_TOKENS = 1024
#: The shortest time for which providers keep an unused prefix.
_KEPT_US = 300_000_000
_TEXT_GONE = frozenset([Mark.PRUNED, Mark.SCRUBBED, Mark.REQUEST_DROPPED])
# Providers document these as part of what is cached.
_CACHED_SETTINGS = ("tool_choice", "thinking", "reasoning", "response_format", "text", "prompt_cache_key")

#: A place, and what stood there before and stands there now.
_Change: TypeAlias = tuple[str, str, str]


@dataclass(frozen=True, slots=True)
class CacheMiss:
    #: The call that it is measured against.
    since: int
    possible_tokens: int
    cached_tokens: int
    #: What the difference cost, if there is a price.
    cost_usd: float | None
    #: The first place where the prefix changed, such as "system" or "messages[3]". None if it did not.
    place: str | None
    #: A few words from there.
    before: str
    after: str
    #: All but those words, in plain sentences.
    reason: str


def cache_miss(earlier: RunCall, call: RunCall, rules: Rules) -> CacheMiss | None:
    """Describe the cache miss, if the call read under half of what it could have."""
    had, has = earlier.analysis, call.analysis
    if has.cached_tokens is None or not (had.input_tokens and has.input_tokens):
        return None
    left = had.input_tokens
    if had.cache_write_tokens is not None and not dialect_named(had.dialect).caches_unasked:
        # This provider caches only what it is asked to.
        left = (had.cached_tokens or 0) + had.cache_write_tokens
    possible = min(left, has.input_tokens)
    if possible - has.cached_tokens < max(MIN_LOST_TOKENS, possible / 2):
        return None
    change = _first_change(earlier, call)
    is_known = not _TEXT_GONE & (earlier.recording.marks | call.recording.marks)
    idle_us = call.started_us - earlier.ended_us
    if change:
        cause = f"The prefix first changed in {change[0]}."
    elif not (had.cached_tokens or had.cache_write_tokens):
        return None  # Nothing shows that this server has a cache.
    elif not is_known:
        cause = "The requests' text is gone, so nothing shows whether the prefix changed."
    elif idle_us > _KEPT_US:
        cause = f"The prefix is the same, but had not been used for {format_ms(idle_us / 1000)}."
    else:
        cause = "The prefix is the same: the provider dropped it, or the request no longer marks it."
    cost = _extra_cost(call, possible, rules)
    reason = f"It read {has.cached_tokens:,} cached tokens where call {earlier.id} left {possible:,}"
    if cost:
        reason += f", which cost {format_cost(cost)} more"
    place, before, after = change or (None, "", "")
    excerpts = around_first_difference(before, after)
    return CacheMiss(earlier.id, possible, has.cached_tokens, cost, place, *excerpts, f"{reason}. {cause}")


def _first_change(earlier: RunCall, call: RunCall) -> _Change | None:
    """Find the first difference between two prompts, in the order in which a provider lays them out."""
    old, new = earlier.prompt, call.prompt
    if earlier.model != call.model:
        return "the model", earlier.model or "", call.model or ""
    if not (old.parts and new.parts) or Mark.SCRUBBED in earlier.recording.marks | call.recording.marks:
        return None
    lists_tools = not call.is_chained or (old.tools and new.tools)
    if lists_tools and list(old.tools) != list(new.tools):
        place = "the order of the tools" if old.tools.keys() == new.tools.keys() else "the list of tools"
        return place, ", ".join(old.tools), ", ".join(new.tools)
    for name, tool in old.tools.items():
        now = new.tools.get(name, tool)
        if tool is not now and _definition(tool) != _definition(now):
            return f"the definition of {name}", _definition(tool), _definition(now)
    resent = (earlier.opening, call.opening) if call.is_chained else (old.parts, new.parts)
    for before, after in zip(*resent, strict=False):
        if before is not after and (before.kind, before.content) != (after.kind, after.content):
            return _place(after), before.content, after.content
    for name in _CACHED_SETTINGS:
        if old.settings.get(name) != new.settings.get(name):
            return name, compact_json(old.settings.get(name)), compact_json(new.settings.get(name))
    return None


def _definition(tool: dict[str, Any]) -> str:
    """Write a tool's definition with its keys in their order, since a cache goes by the exact text."""
    return compact_json({key: value for key, value in tool.items() if key != "cache_control"})


def _place(part: Part) -> str:
    if part.place == "instructions":
        return "the instructions"
    if part.kind is PartKind.INSTRUCTIONS:
        return f"the instructions ({part.place})"
    return part.place


def _extra_cost(call: RunCall, possible: int, rules: Rules) -> float | None:
    paid = call.analysis
    if paid.cost_usd is None:
        return None
    models = list(filter(None, (paid.response_model, paid.request_model)))
    origin = call.recording.request.url.partition("?")[0]

    def cost(cached: int | None, written: int | None) -> float | None:
        usage = Usage(paid.input_tokens, 0, cached, written)
        return cost_usd(usage, models, origin, to_datetime(call.started_us), rules)

    lost = possible - (paid.cached_tokens or 0)
    actual = cost(paid.cached_tokens, paid.cache_write_tokens)
    ideal = cost(possible, max((paid.cache_write_tokens or 0) - lost, 0))
    if actual is None or ideal is None:
        return None
    return round(actual - ideal, 9)
