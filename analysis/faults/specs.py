"""The grammar of faults."""

import re
from dataclasses import dataclass

from wiretape.core.errors import WiretapeError
from wiretape.core.jsontext import shorten

#: The faults that end a stream early, and that a sweep tries.
BREAKING_KINDS = ("cut", "end", "notice", "error")
MAX_STALL_SECONDS = 86_400

_FORMS = (
    "the forms are cut@N, end@N, notice@N, error@N, stall@N:SECONDS, http:STATUS and split:BYTES,"
    " where N is a number of events or a percentage such as 50%"
)
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_AT = rf"@(?:(?P<events>[0-9]{{1,9}})|(?P<percent>{_NUMBER})%)"
_GRAMMAR = {
    **dict.fromkeys(BREAKING_KINDS, _AT),
    "stall": rf"{_AT}:(?P<amount>{_NUMBER})s?",
    "http": r":(?P<amount>[0-9]{1,9})",
    "split": r":(?P<amount>[0-9]{1,9})",
}
_AMOUNTS = {
    "stall": ("SECONDS", 0.001, MAX_STALL_SECONDS),
    "http": ("STATUS", 400, 599),
    "split": ("BYTES", 1, 1_000_000),
}


@dataclass(frozen=True)
class Fault:
    spec: str
    kind: str
    events: int | None = None
    percent: float | None = None
    #: Seconds, a status or bytes, as the kind has it.
    amount: float = 0


def parse_fault(text: str) -> Fault:
    spec = "".join(text.lower().split())
    kind = re.split("[@:]", spec, maxsplit=1)[0]
    shown = repr(shorten(text, 60))
    if kind not in _GRAMMAR or not (found := re.fullmatch(kind + _GRAMMAR[kind], spec)):
        raise WiretapeError(f"{shown} is not a fault: {_FORMS}")
    events, percent, amount = (found.groupdict().get(name) for name in ("events", "percent", "amount"))
    if percent and float(percent) > 100:
        raise WiretapeError(f"{shown} is not a fault: a percentage runs from 0% to 100%")
    if amount:
        name, least, most = _AMOUNTS[kind]
        if not least <= float(amount) <= most:
            raise WiretapeError(f"{shown} is not a fault: {name} runs from {least:,} to {most:,}")
    if percent:
        return Fault(spec, kind, percent=float(percent), amount=float(amount or 0))
    return Fault(spec, kind, int(events or 0), amount=float(amount or 0))
