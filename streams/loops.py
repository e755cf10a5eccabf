"""Finds a loop at the end of an answer. Only a bounded tail is looked at, so no input makes it slow."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_LOOP_CHARACTERS = 4096
# A probe finds the period of any loop whose unit is no longer than itself.
_PROBE_CHARACTERS = (128, MAX_LOOP_CHARACTERS)
_MAX_CALLS_IN_A_ROUND = 4


class Threshold(NamedTuple):
    rounds: int
    characters: int
    #: Rounds of tool calls.
    call_rounds: int


#: A model that stops by itself may have meant it: a chorus, a ruler, a row of zeros.
AT_A_STOP = Threshold(rounds=6, characters=300, call_rounds=6)
AT_A_LIMIT = Threshold(rounds=4, characters=200, call_rounds=4)


def looped_text(text: str, threshold: Threshold) -> str | None:
    """The unit that the text ends by repeating."""
    tail = text[-MAX_LOOP_CHARACTERS * (threshold.rounds + 1) :]
    # White space can be the loop, or can follow it.
    return _period(tail, threshold) or _period(tail.rstrip(), threshold)


def _period(tail: str, threshold: Threshold) -> str | None:
    if len(tail) < threshold.characters:
        return None
    backwards = tail[::-1]
    for size in _PROBE_CHARACTERS:
        size = min(size, len(tail) // threshold.rounds)
        period = backwards.find(backwards[:size], 1, MAX_LOOP_CHARACTERS + size)
        span = max(period * threshold.rounds, threshold.characters)
        if period > 0 and span <= len(tail) and backwards[: span - period] == backwards[period:span]:
            return tail[-period:]
    return None


def ends_in_looped_calls(calls: Sequence[tuple[str, str]], threshold: Threshold) -> bool:
    for period in range(1, _MAX_CALLS_IN_A_ROUND + 1):
        span = period * threshold.call_rounds
        if len(calls) >= span and calls[-span:-period] == calls[period - span :]:
            return True
    return False
