"""Finds the recordings that have a request's place in a conversation.

- Two requests have the same place if their targets and steps are equal. Nothing else is ever served, but
  for two rewordings that a client makes by itself: of a tool's arguments, and of a summary.
- A `previous_response_id` stands for the steps that led to that response, so a chain of responses has the
  same place as its history sent in full.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import TypeAlias

from wiretape.analysis.analyze import analyze
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.user_text import without_volatile
from wiretape.core.parts import PartKind, Reply
from wiretape.core.rules import Rules
from wiretape.replay.matching.drift import compare, drift_size
from wiretape.replay.matching.keys import Compared, Difference
from wiretape.replay.matching.library import Entry, Library
from wiretape.replay.matching.positions import (
    ASKED,
    History,
    Position,
    PositionReader,
    Step,
    call_step,
    continued,
    is_conversation,
)

_MIN_QUOTED_CHARACTERS = 16


_Place: TypeAlias = tuple[tuple[Step, ...], tuple[Step, ...]]


@dataclass(eq=False)
class RecordedTurn:
    """A recording, as a step in its conversation."""

    entry: Entry
    position: Position
    reply: Reply
    #: Whether its response can be given to a request that does not stream.
    can_be_whole: bool
    rules: Rules

    @cached_property
    def failed(self) -> bool:
        return bool(analyze(self.entry.load(), self.rules).failed)

    @cached_property
    def quotes(self) -> list[str]:
        """Lines by which a summary is known again, whichever end of it the client trims."""
        text = "".join(part.text for part in self.reply.parts if part.kind is PartKind.ASSISTANT_TEXT)
        lines = [line.strip() for line in text.splitlines() if len(line.strip()) >= _MIN_QUOTED_CHARACTERS]
        return lines[:1] + lines[-1:]


class ConversationIndex:
    def __init__(self, library: Library, entries: Iterable[Entry], rules: Rules) -> None:
        self.turns: dict[Entry, RecordedTurn] = {}
        self._reader = PositionReader()
        self._by_place: dict[_Place, list[RecordedTurn]] = {}
        self._by_original_calls: dict[_Place, list[RecordedTurn]] = {}
        self._by_loose_place: dict[_Place, list[RecordedTurn]] = {}
        self._histories: dict[str, History] = {}
        self._served: dict[RecordedTurn, None] = {}
        # A stand-in may give every response one id. It then stands for the one that was served last.
        self._served_histories: dict[str, History] = {}
        calls: dict[str, Step] = {}
        for entry in entries:
            if entry.script or not is_conversation(request := library.read(entry)):
                continue
            position = self._reader.read(request, self._histories, remember=True)
            call = ParsedCall(entry.load())
            if type(request.body) is dict and not call.recording.connection:
                call.request_fields = request.body  # or the history would be parsed again
            whole = not call.body.streamed or (call.finished(rules) and not call.answer.error)
            reply = call.reply
            self._add(RecordedTurn(entry, position, reply, whole, rules), calls)
            calls |= {
                p.call_id: call_step(p) for p in reply.parts if p.call_id and p.kind is PartKind.TOOL_CALL
            }

    def _add(self, turn: RecordedTurn, calls: dict[str, Step]) -> None:
        position = turn.position
        self.turns[turn.entry] = turn
        self._by_place.setdefault((position.target, position.steps), []).append(turn)
        self._by_loose_place.setdefault(_loose_place(position), []).append(turn)
        # A client may tidy a call's arguments in one folder, say of a `cd` into it, and not in another.
        original = list(position.steps)
        for index, call_id in position.call_ids:
            original[index] = calls.get(call_id, original[index])
        if (steps := tuple(original)) != position.steps:
            self._by_original_calls.setdefault((position.target, steps), []).append(turn)
        if turn.reply.response_id:
            self._histories[turn.reply.response_id] = continued(position, turn.reply)

    def position_of(self, request: Compared) -> Position:
        return self._reader.read(request, ChainMap(self._served_histories, self._histories))

    def note_served(self, entry: Entry) -> None:
        if turn := self.turns.get(entry):
            self._served[turn] = None
            if turn.reply.response_id:
                self._served_histories[turn.reply.response_id] = continued(turn.position, turn.reply)

    def at(self, sent: Position) -> list[RecordedTurn]:
        """The recordings with this place, in their order."""
        place = sent.target, sent.steps
        if turns := self._by_place.get(place) or self._by_original_calls.get(place):
            return turns
        turns = self._by_loose_place.get(_loose_place(sent), [])
        if sent.counts_tokens:
            return turns
        return [turn for turn in turns if self._differs_in_summaries(turn.position, sent)]

    def _differs_in_summaries(self, recorded: Position, sent: Position) -> bool:
        """Text that quotes an answer, where a history begins, is the client's summary of what it dropped."""
        return all(
            any(quote in new[1] for turn in reversed(self._served) for quote in turn.quotes)
            for old, new in zip(recorded.steps, sent.steps, strict=True)
            if old != new
        )


def best_fits(
    turns: list[RecordedTurn], sent: Position, played: set[Entry], drift: Callable[[Entry], list[Difference]]
) -> list[RecordedTurn]:
    """Returns those of the recordings at a request's position that fit it equally well, in their order."""
    turns = [turn for turn in turns if _can_answer(turn, sent)]
    # Equal answers in two conversations are told apart by their ids, if the client has kept those.
    ids = sent.call_ids, sent.previous_response_id
    turns = [t for t in turns if (t.position.call_ids, t.position.previous_response_id) == ids] or turns
    if len(turns) < 2:
        return turns
    drifts = {turn: set(compare(turn.position, sent)) for turn in turns}
    common = set.intersection(*drifts.values())
    # Volatile values decide only between recordings that are otherwise as near.
    ranks = {
        turn: (
            drift_size(set(drift(turn.entry)) - common),
            drift_size(drifts[turn] - common),
            turn.position.streams != sent.streams,
        )
        for turn in turns
    }
    least = min(ranks.values())
    best = [turn for turn in turns if ranks[turn] == least]
    if all(turn.entry in played for turn in best) and best[-1].failed:
        # What was recorded after a failure is its retry, even if a clock in the prompt had moved on.
        later = turns[turns.index(best[-1]) + 1 :]
        best += [turn for turn in later if _places(drifts[turn]) == _places(drifts[best[-1]])]
    return best


def is_doubtful(chosen: RecordedTurn, other: RecordedTurn) -> bool:
    """Whether it matters which of two equal fits is served. A failure and its retry are in a known order."""
    return _said(chosen) != _said(other) and not chosen.failed


def _said(turn: RecordedTurn) -> list[tuple[str | None, str]]:
    return [(part.name, part.text) for part in turn.reply.parts]


def _can_answer(turn: RecordedTurn, sent: Position) -> bool:
    return turn.position.streams == sent.streams or (turn.position.streams and turn.can_be_whole)


def _places(differences: set[Difference]) -> set[str]:
    return {difference.place for difference in differences}


def _loose_place(position: Position) -> _Place:
    opening = [_loosened(step) for step in takewhile(lambda step: step[0] == ASKED, position.steps)]
    return position.target, (*opening, *position.steps[len(opening) :])


@lru_cache(maxsize=64)
def _loosened(step: Step) -> Step:
    return step[0], without_volatile(step[1])
