"""Pairs the conversations and turns of one run with those of another."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from wiretape.analysis.user_text import without_volatile
from wiretape.analysis.volatile import Clock, strip_volatile
from wiretape.core.jsontext import sorted_json
from wiretape.core.parts import PartKind
from wiretape.core.textdiff import common_prefix_length
from wiretape.privacy.text import mask_text
from wiretape.runs.calls import RunCall
from wiretape.runs.transcript import Conversation, Turn

T = TypeVar("T")

#: With more conversations left over than this, they are not compared each with each.
MAX_LEFT_OVER = 200
#: Aligning is quadratic at worst. Longer conversations are compared turn by turn.
MAX_ALIGNED_TURNS = 1000
_MIN_SHARED_WORDS = 0.5

#: None stands for one that only the other run has.
Pair: TypeAlias = tuple[T | None, T | None]


def strip_volatile_values(text: str, calls: Sequence[RunCall], patterns: Sequence[str] = ()) -> str:
    """Removes ids, timings and what these calls' clocks showed, and masks keys as a tape does."""
    return strip_volatile(mask_text(text), patterns, [Clock.of(call.recording) for call in calls])


def pair_conversations(
    ours: Sequence[Conversation], theirs: Sequence[Conversation]
) -> list[Pair[Conversation]]:
    """Pair conversations by task, instructions and answers. Their order only breaks ties."""
    partners: dict[Conversation, Conversation] = {}
    for traits in (
        (_task, _media, _instructions, _answers),
        (_task, _media, _instructions),
        (_task, _instructions),
        (_task, _tools),
        (_task,),
    ):
        _pair_equal(ours, theirs, partners, traits)
    _pair_similar(ours, theirs, partners)
    for traits in ((_instructions,), (_answers,)):
        _pair_equal(ours, theirs, partners, traits)
    taken = set(partners.values())
    return [(each, partners.get(each)) for each in ours] + [
        (None, each) for each in theirs if each not in taken
    ]


def pair_turns(ours: Sequence[Turn], theirs: Sequence[Turn]) -> Iterator[Pair[Turn]]:
    """Pair turns by their answers, so that one more tool call does not make every later turn differ."""
    if max(len(ours), len(theirs)) > MAX_ALIGNED_TURNS:
        yield from zip_longest(ours, theirs)
        return
    our_answers, their_answers = list(map(_answer, ours)), list(map(_answer, theirs))
    # The first two that differ stand at the same place, whatever they say.
    done = min(common_prefix_length(our_answers, their_answers) + 1, len(ours), len(theirs))
    yield from zip(ours[:done], theirs[:done], strict=True)
    ours, theirs = ours[done:], theirs[done:]
    steps = SequenceMatcher(None, our_answers[done:], their_answers[done:]).get_opcodes()
    for _, our_start, our_stop, their_start, their_stop in steps:
        yield from zip_longest(ours[our_start:our_stop], theirs[their_start:their_stop])


def _pair_equal(
    ours: Sequence[Conversation],
    theirs: Sequence[Conversation],
    partners: dict[Conversation, Conversation],
    traits: Sequence[Callable[[Conversation], Hashable]],
) -> None:
    taken = set(partners.values())
    free: defaultdict[Hashable, deque[Conversation]] = defaultdict(deque)
    for each in theirs:
        if each not in taken:
            free[tuple(trait(each) for trait in traits)].append(each)
    for each in ours:
        if each not in partners:
            key = tuple(trait(each) for trait in traits)
            # To lack instructions is to have nothing in common.
            if free[key] and (any(key) or _task in traits):
                partners[each] = free[key].popleft()


def _pair_similar(
    ours: Sequence[Conversation], theirs: Sequence[Conversation], partners: dict[Conversation, Conversation]
) -> None:
    taken = set(partners.values())
    our_words = {each: _words(each) for each in ours if each not in partners}
    their_words = {each: _words(each) for each in theirs if each not in taken}
    if max(len(our_words), len(their_words)) > MAX_LEFT_OVER:
        return
    scored = [
        (2 * len(words & others) / (len(words) + len(others) or 1), one, other)
        for one, words in our_words.items()
        for other, others in their_words.items()
    ]
    for score, one, other in sorted(scored, key=lambda item: -item[0]):
        if score >= _MIN_SHARED_WORDS and one not in partners and other not in taken:
            partners[one] = other
            taken.add(other)


def _words(conversation: Conversation) -> set[str]:
    return set(re.findall(r"\w+", conversation.question.lower()))


def _task(conversation: Conversation) -> Hashable:
    return strip_volatile_values(conversation.question, [conversation.turns[0].call])


def _media(conversation: Conversation) -> Hashable:
    return tuple(part.content for part in conversation.turns[0].asked if part.kind is PartKind.MEDIA)


def _instructions(conversation: Conversation) -> Hashable:
    return without_volatile(conversation.turns[0].call.instructions)


def _tools(conversation: Conversation) -> Hashable:
    return frozenset(conversation.turns[0].call.prompt.tools)


def _answers(conversation: Conversation) -> Hashable:
    return "".join(map(_answer, conversation.turns))


def _answer(turn: Turn) -> str:
    texts = [part.text for part in turn.answer if part.kind is not PartKind.REASONING]
    texts += [f"{tool.name} {sorted_json(tool.arguments)}" for tool in turn.tools]
    return strip_volatile_values("\n".join(texts), [turn.call])
