"""What a response says that it used, and what else decides its price."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

MAX_TOKEN_COUNT = 10**12

#: Counts under the names that genai-prices gives them, such as `output_audio_tokens`.
Units: TypeAlias = dict[str, int]


@dataclass(slots=True)
class Usage:
    """Input includes cached tokens and output includes reasoning. None is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    @property
    def is_missing(self) -> bool:
        return self.input_tokens is None and self.output_tokens is None


@dataclass(slots=True)
class Bill:
    #: Adds to the usage or, where a provider bills other counts than it reports, replaces parts of it.
    units: Units = field(default_factory=dict)
    #: Work that the usage leaves out, each with its model if that is not the one that answered.
    extras: list[tuple[str | None, Units]] = field(default_factory=list)
    service_tier: str | None = None
    speed: str | None = None
    #: What the provider says that it charged.
    reported_usd: float | None = None
    #: The server is one that runs models on the user's own machine.
    local: bool = False
    #: The answer was made in the background, so the call that asked for it had nothing to price.
    background: bool = False

    def count(self, **counts: Any) -> None:
        self.units |= known_counts(**counts)

    def count_modalities(self, unit: str, counts: dict[str, Any]) -> None:
        """`unit` is a name with a gap, such as "input_{}_tokens". Text is whatever is left."""
        for modality in ("audio", "image", "video"):
            if count := token_count(counts.get(modality)):
                self.units[unit.format(modality)] = count


def known_counts(**counts: Any) -> Units:
    return {name: count for name, value in counts.items() if (count := token_count(value)) is not None}


def token_count(value: Any) -> int | None:
    if type(value) in (int, float) and 0 <= value <= MAX_TOKEN_COUNT:
        return int(value)
    return None


def first_count(*values: Any) -> int | None:
    """The first of several spellings that holds a count."""
    return next((count for value in values if (count := token_count(value)) is not None), None)


def token_sum(*values: Any) -> int | None:
    """The sum of those counts that are known."""
    counts = [count for value in values if (count := token_count(value)) is not None]
    return sum(counts) if counts else None
