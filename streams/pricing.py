"""What a call cost."""

import hashlib
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from wiretape.streams.answer import Usage
from wiretape.streams.rules import Price, Rules

# genai-prices is imported where it is used: loading its tables takes longer than most commands.


def price_version(rules: Rules) -> str:
    """Names the price tables, the user's own included."""
    import genai_prices

    version = f"genai-prices {genai_prices.__version__}"
    if not rules.prices:
        return version
    own = hashlib.sha256(msgspec.json.encode(rules.prices, order="sorted")).hexdigest()[:8]
    return f"{version}, settings {own}"


def cost_usd(
    usage: Usage, models: list[str], origin: str | None, when: datetime, rules: Rules
) -> float | None:
    """The cost under the first of `models` that has a price, or None.

    The user's prices come first. Without an `origin`, as for a local model, only those apply.
    """
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    for model in models:
        # The pattern that spells out the most is the most specific.
        for pattern in sorted(rules.prices, key=lambda name: (-len(name.replace("*", "")), len(name))):
            # Brackets are part of names such as claude-sonnet-4-5[1m].
            if fnmatchcase(model.lower(), pattern.lower().replace("[", "[[]")):
                return _own_cost(usage, rules.prices[pattern])
    if not origin:
        return None
    costs = (_listed_cost(usage, model, origin, when) for model in models)
    return next((cost for cost in costs if cost is not None), None)


def _own_cost(usage: Usage, price: Price) -> float:
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    fresh = max((usage.input_tokens or 0) - cached - written, 0)
    cached_price = price.input if price.cached is None else price.cached
    written_price = price.input if price.cache_write is None else price.cache_write
    input_cost = fresh * price.input + cached * cached_price + written * written_price
    return (input_cost + (usage.output_tokens or 0) * price.output) / 1e6


def _listed_cost(usage: Usage, model: str, origin: str, when: datetime) -> float | None:
    import genai_prices

    # A gateway's address names no provider, and then the model's name has to. The names of OpenAI's
    # embedding models are not recognised as OpenAI's.
    hints: list[dict[str, Any]] = [{"provider_api_url": origin}, {}, {"provider_id": "openai"}]
    for hint in hints:
        try:
            tokens = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            )
            price = genai_prices.calc_price(tokens, model, genai_request_timestamp=when, **hint)
        except (LookupError, ValueError):
            continue
        return float(price.total_price)
    return None
