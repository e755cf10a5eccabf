"""Compares two runs. Ids, timings, token counts and chunking are no difference."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from heapq import merge
from itertools import groupby, zip_longest

from wiretape.core.parts import Part, PartKind, Role
from wiretape.core.recording import Mark
from wiretape.core.rules import Rules
from wiretape.core.textdiff import changed_lines
from wiretape.runs.aligning import Pair, pair_conversations, pair_turns, strip_volatile_values
from wiretape.runs.calls import RunCall
from wiretape.runs.transcript import Conversation, Transcript, Turn
from wiretape.runs.wording import part_text, settings_as_text, tool_as_text


class Subject(StrEnum):
    """What changed. Within a turn, in the order in which it is looked at."""

    MODEL = "model"
    INSTRUCTIONS = "instructions"
    TOOLS = "tools"
    SETTINGS = "settings"
    TOOL_RESULTS = "tool_results"
    QUESTION = "question"
    CONTEXT = "context"
    HISTORY = "history"
    OUTCOME = "outcome"
    REASONING = "reasoning"
    TEXT = "text"
    TOOL_CALLS = "tool_calls"
    #: Only one of the runs has it.
    TURN = "turn"
    CONVERSATION = "conversation"
    SIDE_CALLS = "side_calls"


_ANSWERS = (Subject.OUTCOME, Subject.REASONING, Subject.TEXT, Subject.TOOL_CALLS)
_TOOL_KINDS = (PartKind.TOOL_CALL, PartKind.TOOL_RESULT)
_NO_SETTINGS = {"model", "conversation"}
# Every request repeats these, so a change is reported once.
_REPEATED_SUBJECTS = (Subject.MODEL, Subject.INSTRUCTIONS, Subject.TOOLS, Subject.SETTINGS)


@dataclass(frozen=True, slots=True)
class Change:
    subject: Subject
    #: As the first run numbers them or, if it lacks them, the second. None for side calls.
    conversation: int | None
    turn: int | None
    #: The call in each run.
    calls: Pair[RunCall]
    #: After "- " what only the first run has, and after "+ " what only the second has.
    lines: list[str]

    @property
    def side(self) -> str:
        return "answer" if self.subject in _ANSWERS else "request"


@dataclass(frozen=True, slots=True)
class RunDiff:
    #: In the order in which they came about, so the first is where the runs diverge.
    changes: list[Change]
    #: How many conversations and turns both runs have.
    conversations: int
    turns: int
    #: Turns of which only the outcome could be compared, since their bytes were pruned.
    pruned_turns: int
    #: Every turn beside its counterpart, with the number of their conversation.
    turn_pairs: list[tuple[int, Pair[Turn]]]


def diff_runs(ours: Transcript, theirs: Transcript, rules: Rules, *, single_calls: bool = False) -> RunDiff:
    """List what differs between two runs. `single_calls` compares two calls that have nothing in common."""
    pairs = pair_conversations(ours.conversations, theirs.conversations)
    if single_calls and len(pairs) == 2:
        pairs = [(ours.conversations[0], theirs.conversations[0])]
    comparer = _Comparer(rules.volatile)
    changes = [change for pair in pairs for change in comparer.conversation(pair)]
    our_start, their_start = (_first_start(run) for run in (ours, theirs))

    def moment(change: Change) -> int:
        our_call, their_call = change.calls
        if our_call:
            return our_call.started_us - our_start
        return their_call.started_us - their_start if their_call else 0

    changes = _merged(changes, moment)
    if lines := changed_lines(_side_calls(ours, rules), _side_calls(theirs, rules)):
        changes.append(Change(Subject.SIDE_CALLS, None, None, (None, None), lines))
    shared = sum(all(pair) for pair in pairs)
    return RunDiff(changes, shared, comparer.turns, comparer.pruned_turns, comparer.turn_pairs)


def _merged(changes: list[Change], moment: Callable[[Change], int]) -> list[Change]:
    """Order changes by time, within each conversation's own order, and drop repeats of the same change."""
    by_conversation = [list(each) for _, each in groupby(changes, lambda change: change.conversation)]
    merged, seen = [], set()
    for change in merge(*by_conversation, key=moment):
        said = change.subject, *change.lines
        if said not in seen or change.subject not in _REPEATED_SUBJECTS:
            merged.append(change)
        seen.add(said)
    return merged


class _Comparer:
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.turns = self.pruned_turns = 0
        self.turn_pairs: list[tuple[int, Pair[Turn]]] = []
        self._patterns = patterns
        self._compared: dict[tuple[str, str], list[str]] = {}

    def conversation(self, pair: Pair[Conversation]) -> Iterator[Change]:
        ours, theirs = pair
        if not (ours and theirs):
            for sign, only in (("-", ours), ("+", theirs)):
                if only:
                    turns = [(turn, None) if ours else (None, turn) for turn in only.turns]
                    self.turn_pairs += [(only.number, each) for each in turns]
                    lines = _signed(sign, only.question)
                    yield Change(Subject.CONVERSATION, only.number, 1, _calls(*turns[0]), lines)
            return
        diverged = False
        for our_turn, their_turn in pair_turns(ours.turns, theirs.turns):
            self.turn_pairs.append((ours.number, (our_turn, their_turn)))
            calls = _calls(our_turn, their_turn)
            number = next(turn.number for turn in (our_turn, their_turn) if turn)
            for subject, lines in self._turn(our_turn, their_turn, diverged):
                diverged = True
                yield Change(subject, ours.number, number, calls, lines)

    def _turn(
        self, ours: Turn | None, theirs: Turn | None, diverged: bool
    ) -> Iterator[tuple[Subject, list[str]]]:
        if not (ours and theirs):
            for sign, only in (("-", ours), ("+", theirs)):
                if only:
                    texts = _new_in_request(only)[Subject.QUESTION], *_answer(only).values()
                    yield Subject.TURN, _signed(sign, "\n".join(texts))
            return
        self.turns += 1
        our_texts, their_texts = _texts(ours, theirs), _texts(theirs, ours)
        if Mark.PRUNED in ours.call.recording.marks | theirs.call.recording.marks:
            self.pruned_turns += 1
            our_texts = {Subject.OUTCOME: our_texts[Subject.OUTCOME]}
        for subject in Subject:
            lines = []
            if subject in our_texts:
                lines = self._lines(our_texts[subject], their_texts[subject], (ours.call, theirs.call))
            # Once the runs have diverged, their histories differ as a matter of course.
            elif subject is Subject.HISTORY and not diverged and len(our_texts) > 1:
                lines = self._history(ours, theirs)
            if lines:
                diverged = True
                yield subject, lines

    def _history(self, ours: Turn, theirs: Turn) -> list[str]:
        """Diff the first place where one client has shortened or rewritten the history that it resends."""
        if ours.call.is_chained != theirs.call.is_chained:
            return []  # only one of them resends it at all
        for our_part, their_part in zip_longest(_resent(ours), _resent(theirs)):
            if our_part and their_part and our_part.content == their_part.content:
                continue
            our_text, their_text = (part_text(part) if part else "" for part in (our_part, their_part))
            if lines := self._lines(our_text, their_text, (ours.call, theirs.call)):
                return lines
        return []

    def _lines(self, ours: str, theirs: str, calls: tuple[RunCall, RunCall]) -> list[str]:
        """Diff two texts without their volatile values. A text that is resent keeps its first result."""
        if ours == theirs:
            return []
        if (ours, theirs) not in self._compared:
            stable = (strip_volatile_values(text, calls, self._patterns) for text in (ours, theirs))
            self._compared[ours, theirs] = changed_lines(*stable)
        return self._compared[ours, theirs]


def _calls(ours: Turn | None, theirs: Turn | None) -> Pair[RunCall]:
    return ours.call if ours else None, theirs.call if theirs else None


def _texts(turn: Turn, other: Turn) -> dict[Subject, str]:
    call, other_tools = turn.call, other.call.prompt.tools
    settings = settings_as_text(call.prompt)
    tools = sorted(call.prompt.tools.items(), key=lambda item: item[0])
    return {
        Subject.MODEL: call.model or "",
        Subject.INSTRUCTIONS: call.instructions,
        Subject.TOOLS: "\n".join(
            f"{name}: {tool_as_text(tool)}" for name, tool in tools if other_tools.get(name) != tool
        ),
        Subject.SETTINGS: "\n".join(
            f"{name}: {settings[name]}" for name in sorted(settings.keys() - _NO_SETTINGS)
        ),
        **_new_in_request(turn),
        Subject.OUTCOME: ", then ".join(attempt.analysis.outcome for attempt in turn.attempts),
        **_answer(turn),
    }


def _new_in_request(turn: Turn) -> dict[Subject, str]:
    new = turn.call.prompt.parts[turn.resent :]
    # Tools that run side by side may report in any order.
    results = sorted(part_text(part) for part in new if part.role is Role.TOOL)
    asked = [part for part in new if part.role is Role.USER and part not in turn.context]
    return {
        Subject.TOOL_RESULTS: "\n".join(results),
        Subject.QUESTION: _joined([*asked, *turn.prefill]),
        Subject.CONTEXT: _joined(turn.context),
    }


def _answer(turn: Turn) -> dict[Subject, str]:
    other_choices = [part for choice in turn.call.reply.choices[1:] for part in choice]
    said = [part for part in (*turn.answer, *other_choices) if part.kind is not PartKind.REASONING]
    # What a tool returns can be media.
    of_tools = [part for part in turn.call.reply.parts if part.kind in _TOOL_KINDS or part.call_id]
    return {
        Subject.REASONING: _joined(part for part in turn.answer if part.kind is PartKind.REASONING),
        Subject.TEXT: _joined(said),
        Subject.TOOL_CALLS: _joined(of_tools),
    }


def _resent(turn: Turn) -> Iterator[Part]:
    for part in turn.call.prompt.parts[: turn.resent]:
        if part.role is not Role.SYSTEM and part.kind is not PartKind.REASONING:
            yield part


def _joined(parts: Iterable[Part]) -> str:
    return "\n".join(map(part_text, parts))


def _signed(sign: str, text: str) -> list[str]:
    return [sign + line[1:] for line in changed_lines(text, "") if line[1:].strip()] or [f"{sign} "]


def _side_calls(run: Transcript, rules: Rules) -> str:
    """List each kind of side call once, since a client asks for the models as often as it likes."""
    lines = set()
    for call in run.side_calls:
        request, analysis = call.recording.request, call.analysis
        subject = "" if analysis.side_call else " ".join(analysis.prompt.split())
        line = f"{request.method} {request.path} {analysis.outcome} {subject}".strip()
        lines.add(strip_volatile_values(line, [call], rules.volatile))
    return "\n".join(sorted(lines))


def _first_start(run: Transcript) -> int:
    return min((turn.attempts[0].started_us for turn in run.turns), default=0)
