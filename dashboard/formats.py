"""Values as the pages spell them."""

from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from wiretape.core.escaping import escaped
from wiretape.core.recording import Ending
from wiretape.core.units import UNKNOWN, format_size

T = TypeVar("T")

ENDINGS = {
    Ending.CLEAN: "ended cleanly",
    Ending.UPSTREAM_CUT: "connection cut",
    Ending.TIMED_OUT: "idle limit reached",
    Ending.CLIENT_CLOSED: "client left",
    Ending.CONNECT_FAILED: "could not connect",
    Ending.RECORDER_STOPPED: "recorder stopped",
}
_SPAN_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


class Top(NamedTuple, Generic[T]):
    """The first rows of a table, and how many it would have in all."""

    rows: list[T]
    total: int


def top(rows: list[T], limit: int) -> Top[T]:
    return Top(rows[:limit], len(rows))


def compact(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= max(size * 0.9995, 10_000):
            digits = ".3g" if count < 999.5 * size else ",.0f"
            return f"{count / size:{digits}}{suffix}"
    return f"{count:,.0f}"


def span(seconds: float) -> str:
    """A length of time in its largest unit that leaves it at two or more."""
    unit, size = next((each for each in _SPAN_UNITS if seconds >= 2 * each[1]), _SPAN_UNITS[-1])
    return f"{max(seconds, 0) / size:.0f} {unit}"


def sentence(message: object) -> str:
    text = str(message)
    return text[:1].upper() + text[1:]


def moment(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M:%S}"


def spell_bytes(data: bytes, limit: int) -> str:
    """Text as it is, with control characters and bytes that are not UTF-8 written as escapes."""
    text = data[:limit].decode(errors="backslashreplace")
    if len(data) > limit:
        text += f" … and {format_size(len(data) - limit)} more"
    return escaped(text)
