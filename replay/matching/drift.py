"""How a request that was served differs from its recording, and the sum of that over a run."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, zip_longest

from wiretape.analysis.volatile import Clock
from wiretape.core.jsontext import shorten
from wiretape.core.recording import Request
from wiretape.core.textdiff import changed_blocks, common_prefix_length
from wiretape.core.units import plural
from wiretape.privacy.redaction import Redactor
from wiretape.privacy.text import mask_text
from wiretape.replay.matching.keys import Difference, even_masks, has_mask
from wiretape.replay.matching.library import Entry
from wiretape.replay.matching.positions import ASKED, Position
from wiretape.replay.matching.stable import StableIndex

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
    """Lists where two requests with the same position in a conversation differ."""
    if recorded.details == sent.details and recorded.steps == sent.steps:
        return []
    old, new = recorded.details, sent.details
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
    """Counts the words that differ, and the places."""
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

    def quote(self, old: str, new: str, redactor: Redactor) -> None:
        start = common_prefix_length(old, new)
        for line, side in ((old, self.recorded), (new, self.sent)):
            if line.strip() and len(side) < MAX_LINES:
                side[_excerpt(line, start, redactor)] = None


class DriftLog:
    """Tells drift from harmless differences, and sums it up by place."""

    def __init__(self, stable: StableIndex) -> None:
        self._stable = stable
        self._places: dict[str, _DriftCount] = {}
        # Both by a difference's hash, since a history repeats them.
        self._is_drift: dict[int, bool] = {}
        self._quoted: set[int] = set()

    @property
    def drift(self) -> list[Drift]:
        return [
            Drift(place, tally.count, tuple(tally.recorded), tuple(tally.sent))
            for place, tally in list(self._places.items())
        ]

    def only_drift(
        self, differences: list[Difference], entry: Entry, request: Request, now: Clock
    ) -> list[Difference]:
        """Leaves out the differences that are only masked credentials and volatile values."""
        redactor = cache(lambda: Redactor(request))
        for difference in differences:
            if hash(difference) not in self._is_drift:
                recorded, sent = _comparable(difference, redactor)
                self._is_drift[hash(difference)] = not self._stable.are_alike(recorded, sent, entry, now)
        return [difference for difference in differences if self._is_drift[hash(difference)]]

    def add(self, drift: list[Difference], entry: Entry, request: Request, now: Clock) -> None:
        """Counts the drift of a request that was served."""
        redactor = cache(lambda: Redactor(request))
        drifted = {}
        for difference in drift:
            place = shorten(difference.place, _LINE_CHARACTERS)
            if place not in self._places and len(self._places) >= MAX_PLACES:
                place = "other places"
            tally = drifted[place] = self._places.setdefault(place, _DriftCount())
            has_room = len(tally.recorded) < MAX_LINES or len(tally.sent) < MAX_LINES
            if has_room and hash(difference) not in self._quoted:
                self._quoted.add(hash(difference))
                lines = _differing_lines(*_comparable(difference, redactor))
                changed = (pair for pair in lines if not self._stable.are_alike(*pair, entry, now))
                for old, new in islice(changed, MAX_LINES):
                    tally.quote(old, new, redactor())
        for tally in drifted.values():
            tally.count += 1


def _comparable(difference: Difference, redactor: Callable[[], Redactor]) -> tuple[str, str]:
    _, recorded, sent = difference
    # Masking is slow, so all of a text gets it only where its differing lines alone would not do.
    if has_mask(recorded) or "PRIVATE KEY" in sent:
        return _masked(recorded, redactor()), _masked(sent, redactor())
    return recorded, sent


def _excerpt(line: str, start: int, redactor: Redactor) -> str:
    """The part of a line around `start`. It is masked before it is cut, or half a key would get through."""
    wide = max(start - _MAX_SECRET_CHARACTERS, 0)
    masked = _masked(line[wide : start + _MAX_SECRET_CHARACTERS], redactor)
    # Masks change a text's length, so the place is found again.
    start = common_prefix_length(_masked(line[wide:start], redactor), masked) - _LINE_CHARACTERS // 2
    return shorten("…" + masked[start:] if start > 0 else masked.strip(), _LINE_CHARACTERS)


def _masked(text: str, redactor: Redactor) -> str:
    return even_masks(mask_text(redactor.text(text)))


def _differing_lines(recorded: str, sent: str) -> Iterable[tuple[str, str]]:
    for removed, added in changed_blocks(recorded.split("\n"), sent.split("\n")):
        yield from zip_longest(removed, added, fillvalue="")
