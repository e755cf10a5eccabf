"""Explains a miss in terms of conversations: where the request parts from the nearest recording."""

from dataclasses import replace
from itertools import zip_longest

from wiretape.core.errors import Option, OptionFormatter
from wiretape.core.recording import Mark, Request
from wiretape.core.rules import Rules
from wiretape.replay.matching.conversations import ConversationIndex, RecordedTurn, best_fits
from wiretape.replay.matching.keys import MISSING, Compared
from wiretape.replay.matching.library import Entry, Library
from wiretape.replay.matching.misses import (
    RECORD_MISSING,
    Miss,
    name_of,
    preview,
    requests_to_search,
    shared_start,
)
from wiretape.replay.matching.positions import ASKED, Position, Step, is_conversation

_COMPARED_CHARACTERS = 50_000
_NOTHING = ("", MISSING)


def parting(
    request: Request, parts: Compared, index: ConversationIndex, played: set[Entry], spell: OptionFormatter
) -> Miss | None:
    """`request` must have been redacted. None if the reason has nothing to do with conversations."""
    sent = index.position_of(parts)
    opening = f"No recording matches {name_of(request)}."
    remedy = f"Add the call with {spell(RECORD_MISSING)}."
    if turns := index.at(sent):
        why = "was not streamed" if sent.streams else "is a stream that did not finish"
        return Miss(
            f"{opening} The nearest, {turns[0].entry.label}, {why}, so it cannot be converted. {remedy}"
        )
    same_route = [turn for turn in index.turns.values() if turn.position.target[0] == sent.target[0]]
    if not same_route:
        return None
    nearest = max(same_route, key=lambda turn: _nearness(turn, sent, played))
    if Mark.SCRUBBED in nearest.entry.load().marks:
        return None
    old, new = next(
        (old, new)
        for old, new in zip_longest(_all_steps(nearest.position), _all_steps(sent), fillvalue=_NOTHING)
        if old != new
    )
    what = new[0] or old[0]
    how = f"differs in {what}"
    if old is _NOTHING:
        how = f"ends before {what} in this request"
    return Miss(
        f"{opening} The nearest is {nearest.entry.label}, which {how}. {remedy}",
        (preview(what, old[1], new[1]),),
    )


def with_advice(
    miss: Miss, request: Request, library: Library, played: set[Entry], rules: Rules, spell: OptionFormatter
) -> Miss:
    """A miss of exact matching, which first says so if matching by conversation would have served it."""
    parts = library.comparison.parts(request)
    if not is_conversation(parts):
        return miss
    searched = requests_to_search(library.by_route.get(parts.route, []), played)
    entries = sorted((entry for entry, _ in searched), key=lambda entry: entry.number)
    index = ConversationIndex(entries, library.comparison, rules)
    sent = index.position_of(parts)
    if not (fits := best_fits(index.at(sent), sent, played)):
        return miss
    opening, _, rest = miss.message.partition(". ")
    advice = f"but {spell(Option('match', 'conversation'))} would serve {fits[0].entry.label}"
    return replace(miss, message=f"{opening}, {advice}. {rest}")


def _all_steps(position: Position) -> tuple[Step, ...]:
    return position.target + position.steps


def _nearness(turn: RecordedTurn, sent: Position, played: set[Entry]) -> tuple[int, bool, bool, int, bool]:
    """The longest common history first, and among equals the one that was due."""
    recorded = turn.position
    equal = alike = 0
    for old, new in zip(recorded.steps, sent.steps, strict=False):
        if old != new:
            alike = (
                shared_start(old[1][:_COMPARED_CHARACTERS], new[1][:_COMPARED_CHARACTERS])
                if old[0] == ASKED
                else 0
            )
            break
        equal += 1
    as_long = len(recorded.steps) == len(sent.steps)
    return equal, as_long, recorded.target == sent.target, alike, turn.entry not in played
