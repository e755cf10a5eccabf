"""How a request that was served differs from its recording, and the sum of that over a run."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import zip_longest
from typing import NamedTuple

from wiretape.replay.matching.keys import even_masks
from wiretape.replay.matching.positions import ASKED, Position
from wiretape.streams.jsontext import shorten
from wiretape.streams.privacy.masking import mask_text
from wiretape.streams.privacy.redaction import Redactor
from wiretape.streams.recording import Request
from wiretape.streams.units import plural

MAX_PLACES = 200
MAX_LINES = 20
_LINE_CHARACTERS = 100
_SHOWN_PLACES = 12
_SHOWN_LINES = 4


class Difference(NamedTuple):
    place: str
    recorded: str
    sent: str


@dataclass(frozen=True)
class Drift:
    """One place at which served requests differed from their recordings."""

    place: str
    #: How many requests differed there.
    count: int
    #: The lines that only the recordings have, and those that only the requests had. Long ones are cut.
    recorded: tuple[str, ...]
    sent: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"{self.place}, in {plural(self.count, 'request')}"]
        for sign, side in (("-", self.recorded), ("+", self.sent)):
            lines += [f"  {sign} {line}" for line in side[:_SHOWN_LINES]]
            if len(side) > _SHOWN_LINES:
                lines.append(f"  {sign} …")
        return "\n".join(lines)


def drift_report(drift: list[Drift]) -> str:
    lines = [f"Requests drifted in {plural(len(drift), 'place')} (- recorded, + sent):"]
    lines += [f"  {line}" for each in drift[:_SHOWN_PLACES] for line in str(each).split("\n")]
    if rest := drift[_SHOWN_PLACES:]:
        lines.append(shorten(f"  and {len(rest)} more: {', '.join(each.place for each in rest)}", 400))
    return "\n".join(lines)


def compare(recorded: Position, sent: Position) -> list[Difference]:
    """The two must have the same place."""
    old, new = dict(recorded.details), dict(sent.details)
    slots = list(old | new)
    if bool(recorded.previous_response_id) != bool(sent.previous_response_id):
        # One of them leaves most of the history to the provider.
        slots = [slot for slot in slots if slot in old and slot in new]
    found = [
        Difference(slot[0], old.get(slot, ""), new.get(slot, ""))
        for slot in slots
        if old.get(slot) != new.get(slot)
    ]
    if recorded.steps != sent.steps:
        for before, after in zip(recorded.steps, sent.steps, strict=True):
            if before != after and before[0] == ASKED:
                found.append(Difference("context in the user's text", before[1], after[1]))
    return found


def drift_size(differences: list[Difference]) -> tuple[int, int]:
    """How many words differ, and then in how many places."""
    words = 0
    for _, recorded, sent in differences:
        old, new = _line_set(recorded), _line_set(sent)
        words += len(set(" ".join(old - new).split()) ^ set(" ".join(new - old).split()))
    return words, len(differences)


@lru_cache(maxsize=2048)
def _line_set(text: str) -> frozenset[str]:
    return frozenset(text.split("\n"))


@dataclass
class _Tally:
    count: int = 0
    recorded: dict[str, None] = field(default_factory=dict)
    sent: dict[str, None] = field(default_factory=dict)


class DriftLog:
    def __init__(self) -> None:
        self._places: dict[str, _Tally] = {}
        # Whether each difference met so far is more than a masked credential. A history repeats them.
        self._is_real: dict[int, bool] = {}

    @property
    def drift(self) -> list[Drift]:
        return [
            Drift(place, tally.count, tuple(tally.recorded), tuple(tally.sent))
            for place, tally in list(self._places.items())
        ]

    def add(self, differences: list[Difference], request: Request) -> None:
        redactor = cache(lambda: Redactor(request))
        drifted = set()
        for difference in differences:
            place = shorten(difference.place, _LINE_CHARACTERS)
            if place not in self._places and len(self._places) >= MAX_PLACES:
                place = "other places"
            if (known := hash(difference)) not in self._is_real:
                self._is_real[known] = self._add_lines(place, difference, redactor())
            if self._is_real[known]:
                drifted.add(place)
        for place in drifted:
            self._places[place].count += 1

    def _add_lines(self, place: str, difference: Difference, redactor: Redactor) -> bool:
        tally = self._places.get(place) or _Tally()
        is_real = False
        # The whole text is masked, because a private key spans lines.
        texts = [_masked(text, redactor) for text in (difference.recorded, difference.sent)]
        for old, new in _differing_lines(*texts):
            is_real = True
            start = max(len(os.path.commonprefix([old, new])) - _LINE_CHARACTERS // 2, 0)  # noqa: RUF071
            for line, side in ((old, tally.recorded), (new, tally.sent)):
                if line.strip() and len(side) < MAX_LINES:
                    side[shorten("…" + line[start:] if start else line.strip(), _LINE_CHARACTERS)] = None
        if is_real:
            self._places[place] = tally
        return is_real


def _masked(text: str, redactor: Redactor) -> str:
    return even_masks(mask_text(redactor.text(text).encode(errors="replace")).decode(errors="replace"))


def _differing_lines(recorded: str, sent: str) -> Iterator[tuple[str, str]]:
    old, new = recorded.split("\n"), sent.split("\n")
    removed, added = Counter(old) - Counter(new), Counter(new) - Counter(old)
    if removed or added:
        yield from zip_longest(list(removed)[:MAX_LINES], list(added)[:MAX_LINES], fillvalue="")
    else:
        # Only their order differs.
        yield from [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]][:1]
