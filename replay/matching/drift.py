"""How a request that was served differs from its recording, and the sum of that over a run."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import filterfalse, islice, zip_longest

from wiretape.core.jsontext import shorten
from wiretape.core.recording import Request
from wiretape.core.units import plural
from wiretape.privacy.masking import mask_text
from wiretape.privacy.redaction import Redactor
from wiretape.replay.matching.keys import Difference as Difference
from wiretape.replay.matching.keys import even_masks, has_mask, shared_start
from wiretape.replay.matching.positions import ASKED, Position

MAX_PLACES = 200
MAX_LINES = 20
_LINE_CHARACTERS = 100
_MAX_SECRET_CHARACTERS = 4096
_SHOWN_PLACES = 12
_SHOWN_LINES = 4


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


def drift_size(differences: Collection[Difference]) -> tuple[int, int]:
    """How many words differ, and then in how many places."""
    words = 0
    for _, recorded, sent in differences:
        old, new = set(recorded.split("\n")), set(sent.split("\n"))
        words += len(set(" ".join(old - new).split()) ^ set(" ".join(new - old).split()))
    return words, len(differences)


@dataclass
class _DriftCount:
    count: int = 0
    recorded: dict[str, None] = field(default_factory=dict)
    sent: dict[str, None] = field(default_factory=dict)


class DriftLog:
    def __init__(self) -> None:
        self._places: dict[str, _DriftCount] = {}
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
                self._is_real[known] = self._add_new(place, difference, redactor)
            if self._is_real[known]:
                drifted.add(place)
        for place in drifted:
            self._places[place].count += 1

    def _add_new(self, place: str, difference: Difference, redactor: Callable[[], Redactor]) -> bool:
        _, recorded, sent = difference
        # Masking is slow, so all of a text gets it only where its differing lines alone would not do.
        if has_mask(recorded) or "PRIVATE KEY" in sent:
            recorded, sent = _masked(recorded, redactor()), _masked(sent, redactor())
            if recorded == sent:
                return False
        tally = self._places.setdefault(place, _DriftCount())
        if len(tally.recorded) < MAX_LINES or len(tally.sent) < MAX_LINES:
            for old, new in _differing_lines(recorded, sent):
                start = shared_start(old, new)
                for line, side in ((old, tally.recorded), (new, tally.sent)):
                    if line.strip() and len(side) < MAX_LINES:
                        side[_excerpt(line, start, redactor())] = None
        return True


def _excerpt(line: str, start: int, redactor: Redactor) -> str:
    """The part of a line around `start`. It is masked before it is cut, or half a key would get through."""
    wide = max(start - _MAX_SECRET_CHARACTERS, 0)
    masked = _masked(line[wide : start + _MAX_SECRET_CHARACTERS], redactor)
    # Masks change a text's length, so the place is found again.
    start = shared_start(_masked(line[wide:start], redactor), masked) - _LINE_CHARACTERS // 2
    return shorten("…" + masked[start:] if start > 0 else masked.strip(), _LINE_CHARACTERS)


def _masked(text: str, redactor: Redactor) -> str:
    return even_masks(mask_text(redactor.text(text).encode(errors="replace")).decode(errors="replace"))


def _differing_lines(recorded: str, sent: str) -> Iterable[tuple[str, str]]:
    old, new = recorded.split("\n"), sent.split("\n")
    removed, added = _only_in(old, new), _only_in(new, old)
    if removed or added:
        return zip_longest(removed[:MAX_LINES], added[:MAX_LINES], fillvalue="")
    # Only their order or number differs.
    return islice((pair for pair in zip_longest(old, new, fillvalue="") if pair[0] != pair[1]), 1)


def _only_in(lines: list[str], others: list[str]) -> list[str]:
    return list(filterfalse(set(others).__contains__, lines))
