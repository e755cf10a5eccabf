"""Parses and formats durations, sizes, times, counts and costs."""

import re
from datetime import UTC, datetime, timedelta

from wiretape.core.errors import WiretapeError

UNKNOWN = "–"
_QUANTITY = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*([a-z]+)\s*")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_UNIT_NAMES = re.compile(r"(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?|(d)ays?|(w)eeks?")
_BYTES = {"b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40}
_MAX_SECONDS = 100 * 365 * 86_400


def parse_duration(text: str) -> timedelta:
    # Read as minutes, six months would prune nearly everything.
    if re.fullmatch(r"[\d.\s]+M\s*", text):
        raise WiretapeError(f"{text!r} could be minutes or months: write minutes as 30m, and months as 30d")
    if found := _QUANTITY.fullmatch(text.lower()):
        unit = found[2][0] if _UNIT_NAMES.fullmatch(found[2]) else found[2]
        if unit in _SECONDS and (seconds := float(found[1]) * _SECONDS[unit]) <= _MAX_SECONDS:
            return timedelta(seconds=seconds)
    raise WiretapeError(f"{text!r} is not a duration such as 90s, 30m, 12h, 7d or 2w (100 years at most)")


def parse_size(text: str) -> int:
    found = _QUANTITY.fullmatch(text.lower())
    if found and (unit := _BYTES.get(found[2].replace("ib", "b").removesuffix("b") + "b")):
        return int(float(found[1]) * unit)
    raise WiretapeError(f"{text!r} is not a size such as 500MB or 5GB")


def parse_rate(text: str) -> float:
    """Parses a share, written as 0.05 or as 5%."""
    number = text.strip().removesuffix("%")
    try:
        # Shifting the exponent keeps 7% equal to 0.07, which dividing by 100 does not always do.
        rate = float(number if number == text.strip() else f"{number.strip()}e-2")
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise WiretapeError(f"{text!r} is neither a share from 0 to 1, such as 0.05, nor one such as 5%")
    return rate


def parse_moment(text: str, now: datetime) -> datetime:
    """Parse an age, counted back from `now`, or an ISO date or time, which is UTC by default."""
    try:
        if _QUANTITY.fullmatch(text.lower()):
            return now - parse_duration(text)
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError, WiretapeError):
        raise WiretapeError(
            f"{text!r} is neither an age such as 30m, 12h or 7d, nor a time such as 2026-01-31T14:00"
        ) from None


def format_size(size: float) -> str:
    for unit in ("tb", "gb", "mb", "kb"):
        if size >= _BYTES[unit]:
            return f"{size / _BYTES[unit]:.1f} {unit.upper()}"
    return f"{size:.0f} B"


def plural(count: int, noun: str) -> str:
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def format_ms(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def format_count(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def format_cost(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:,.2f}" if dollars >= 1 or dollars == 0 else f"${dollars:.4f}"
