"""Prices a call's usage."""

import hashlib
import re
from collections.abc import Callable, Iterator
from datetime import date, datetime
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import chain, product
from typing import Any
from urllib.parse import urlsplit

import msgspec

from wiretape.core.rules import Price, Rules
from wiretape.providers.usage import Bill, Units, Usage, known_counts

_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# Ollama's and LM Studio's.
_RUNNER_PORTS = (":11434", ":1234")
_PRIVATE_HOST = re.compile(
    r"(?:[^.:]+|.+\.(?:local|localhost|internal|lan)|\[::1\]|0\.0\.0\.0"
    r"|(?:127|10|192\.168|172\.(?:1[6-9]|2\d|3[01]))[\d.]+)(?::\d+)?"
)
# A size, a tag, a file format, or the account that publishes the weights.
_OPEN_WEIGHTS = re.compile(
    r"(?<![\d.])[\d.]+b(?![a-z])|:latest|gguf|mlx|awq|gpt-oss|^(?:deepseek-ai|mistralai|zai-org)/",
    re.IGNORECASE,
)

# genai-prices is imported where it is used: loading its tables takes longer than most commands.


def price_version(rules: Rules) -> str:
    """Return a name for the price tables in use, the user's own included."""
    import genai_prices

    version = f"genai-prices {genai_prices.__version__}"
    if not rules.prices:
        return version
    own = hashlib.sha256(msgspec.json.encode(rules.prices, order="sorted")).hexdigest()[:8]
    return f"{version}, settings {own}"


def cost_usd(
    usage: Usage, models: list[str], origin: str, when: datetime, rules: Rules, bill: Bill | None = None
) -> float | None:
    """Return the cost under the first of `models` that has a price, or None.

    The user's prices come first, then what the provider says that it charged, then the list prices.
    """
    bill = bill or Bill()
    counted = known_counts(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    units = counted | bill.units
    has_tokens = units.keys() >= {"input_tokens", "output_tokens"}
    if bill.reported_usd is not None and not (has_tokens and own_price(models, rules)):
        return bill.reported_usd
    if not (has_tokens or "audio_seconds" in units):
        return None
    total = 0.0
    for model, part in [(None, units), *bill.extras]:
        names = [model] if model else models
        if price := own_price(names, rules):
            cost = _own_cost(part, price)
        elif _runs_locally(names, origin, bill):
            return None
        else:
            cost = _listed_cost(part, names, origin, when, bill)
        if cost is None:
            return None
        total += cost
    return total


def own_price(models: list[str], rules: Rules) -> Price | None:
    """Find the price that the settings give the first of `models` that has one."""
    # The pattern that spells out the most is the most specific.
    patterns = sorted(rules.prices, key=lambda name: (-len(name.replace("*", "")), len(name)))
    for model, pattern in product(models, patterns):
        # Brackets are part of names such as claude-sonnet-4-5[1m].
        if fnmatchcase(model.lower(), pattern.lower().replace("[", "[[]")):
            return rules.prices[pattern]
    return None


def _own_cost(units: Units, price: Price) -> float | None:
    if "input_tokens" not in units:
        return None
    cached, written = units.get("cache_read_tokens", 0), units.get("cache_write_tokens", 0)
    fresh = max(units["input_tokens"] - cached - written, 0)
    cached_price = price.input if price.cached is None else price.cached
    written_price = price.input if price.cache_write is None else price.cache_write
    input_cost = fresh * price.input + cached * cached_price + written * written_price
    return (input_cost + units.get("output_tokens", 0) * price.output) / 1e6


def _runs_locally(models: list[str], origin: str, bill: Bill) -> bool:
    """Whether the model is local, so that a hosted namesake's price does not apply."""
    if bill.local:
        return True
    address = urlsplit(origin).netloc.rpartition("@")[2].lower()
    if address.endswith(_RUNNER_PORTS):
        return True
    return bool(_PRIVATE_HOST.fullmatch(address)) and any(map(_OPEN_WEIGHTS.search, models))


def _listed_cost(units: Units, models: list[str], origin: str, when: datetime, bill: Bill) -> float | None:
    import genai_prices

    context = {"service_tier": bill.service_tier, "speed": bill.speed, "processing": bill.service_tier}
    terms = {name: value for name, value in context.items() if value}
    for name, hint in chain.from_iterable(_lookups(model, origin) for model in models):
        if not _is_listed(name, **hint):
            continue
        # Details that contradict the totals are dropped, rather than the cost.
        for counts in (_with_overlaps(units), {key: units[key] for key in _TOTALS if key in units}):
            try:
                calculate = partial(genai_prices.calc_price, genai_prices.Usage(**counts), name, **hint)
                return _cost_on_terms(calculate, when, terms)
            except LookupError:
                break
            except ValueError:
                continue
    return None


@lru_cache(maxsize=4096)
def _is_listed(name: str, **hint: Any) -> bool:
    """Whether a model has a list price. Cached, since a failed search takes longer than judging a call."""
    import genai_prices

    try:
        genai_prices.calc_price(genai_prices.Usage(), name, **hint)
    except LookupError:
        return False
    except ValueError:
        pass
    return True


def _cost_on_terms(calculate: Callable[..., Any], when: datetime, terms: dict[str, str]) -> float:
    """Apply a service tier. A call from before the tier was listed gets the same discount."""
    price = calculate(genai_request_timestamp=when, price_context=terms)
    starts = [
        getattr(variant.constraint, "start_date", date.min)
        for variant in price.model.price_variants or ()
        if variant.when.items() <= terms.items()
    ]
    if not starts or min(starts) <= when.date():
        return float(price.total_price)
    listed = partial(calculate, genai_request_timestamp=datetime.combine(min(starts), when.timetz()))
    return float(price.total_price * listed(price_context=terms).total_price / (listed().total_price or 1))


def _lookups(model: str, origin: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the names and providers to try. Behind a gateway, only the model's name tells the provider."""
    yield model, {"provider_api_url": origin}
    prefix, _, rest = model.partition("/")
    if rest:
        yield rest, {"provider_id": prefix}
        # As in litellm_proxy/openai/gpt-4o.
        maker, _, name = rest.rpartition("/")
        if maker:
            yield name, {"provider_id": maker}
    yield model, {}
    # The names of OpenAI's embedding models are not recognised as OpenAI's.
    yield model, {"provider_id": "openai"}


def _with_overlaps(units: Units) -> Units:
    """Add that no audio or image was cached, unless the usage says so. genai-prices needs to know."""
    overlaps = {
        f"cache_{modality}_read_tokens": 0
        for modality in ("audio", "image", "video")
        if f"input_{modality}_tokens" in units
    }
    return overlaps | units
