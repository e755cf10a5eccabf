"""Arranges a run's calls as conversations made of turns.

- Every call is in exactly one place: a turn's `call`, one of its `failures`, or `side_calls`.
- A turn holds only what is new. A tool's result stands beside its call, and not in the turn that sent it.
- It is plain data, for the terminal, the dashboard and the HTML export to lay out. Its text is untrusted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wiretape.analysis.user_text import argument_texts, is_only_context, new_parts, question
from wiretape.core.parts import Part, PartKind, Prompt, Role
from wiretape.core.recording import Mark
from wiretape.core.rules import Rules
from wiretape.providers.registry import dialect_named
from wiretape.runs.caching import CacheMiss, cache_miss
from wiretape.runs.calls import RunCall, RunTotals, sum_up

#: A shorter question could be any tool's argument by chance.
_MIN_TASK_CHARACTERS = 12


@dataclass(eq=False, slots=True)
class ToolRun:
    name: str
    arguments: str
    call_id: str | None
    #: None if no recorded call brought one.
    result: str | None = None
    failed: bool = False
    media: list[Part] = field(default_factory=list)
    #: The numbers of the conversations that it started.
    sub_agents: list[int] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Turn:
    #: From 1, within its conversation.
    number: int
    #: The last attempt, whose answer the turn shows. It may have failed too.
    call: RunCall
    #: The attempts before it, oldest first.
    failures: list[RunCall]
    #: The instructions and the names of the tools, each only if it is not as in the turn before.
    instructions: str | None = None
    offered_tools: list[str] | None = None
    #: What is new in the request: the user's text and media, results of no known call, unrecorded history.
    asked: list[Part] = field(default_factory=list)
    #: What the client added to that: reminders, and system messages among the others.
    context: list[Part] = field(default_factory=list)
    #: The first words of the answer, if the request gave them.
    prefill: list[Part] = field(default_factory=list)
    #: How many of the request's parts are history.
    resent: int = 0
    #: The answer, in the order in which it came.
    blocks: list[Part | ToolRun] = field(default_factory=list)
    cache_miss: CacheMiss | None = None

    @property
    def answer(self) -> list[Part]:
        """The answer's reasoning, text, refusal and media."""
        return [block for block in self.blocks if isinstance(block, Part)]

    @property
    def tools(self) -> list[ToolRun]:
        return [block for block in self.blocks if isinstance(block, ToolRun)]

    @property
    def attempts(self) -> list[RunCall]:
        return [*self.failures, self.call]


@dataclass(eq=False, slots=True)
class Conversation:
    #: From 1, in order of their starts.
    number: int
    turns: list[Turn]
    #: For a sub-agent: the id of the call whose tool call gave it its task, and that tool's name.
    started_by: int | None = None
    started_with: str | None = None
    #: For a branch: the id of the call that it goes on from, as another conversation does.
    branches_from: int | None = None

    @property
    def question(self) -> str:
        return question(self.turns[0].asked)

    @property
    def totals(self) -> RunTotals:
        return sum_up(call for turn in self.turns for call in turn.attempts)


@dataclass(frozen=True, slots=True)
class Transcript:
    conversations: list[Conversation]
    #: Those that are no turn: lists of models, counts of tokens, MCP, embeddings, a socket's warm-up.
    side_calls: list[RunCall]
    totals: RunTotals

    @property
    def turns(self) -> Iterator[Turn]:
        for conversation in self.conversations:
            yield from conversation.turns


def build_transcript(calls: Sequence[RunCall], rules: Rules) -> Transcript:
    """Arrange calls, oldest first, as a transcript. A link to a call that is not among them is ignored."""
    side_calls = [call for call in calls if _is_outside_conversations(call)]
    turns = _group_attempts([call for call in calls if not _is_outside_conversations(call)])
    by_call = {call.id: turn for turn in turns for call in turn.attempts}
    earlier = {turn: by_call.get(turn.attempts[0].previous or 0) for turn in turns}
    shown: set[str] = set()
    for turn in turns:
        _add_answer(turn)
    for turn in turns:
        before = earlier[turn]
        _add_request(turn, before, shown)
        if before:
            turn.cache_miss = cache_miss(before.call, turn.call, rules)
    conversations = _chain(turns, earlier)
    _find_sub_agents(conversations)
    return Transcript(conversations, side_calls, sum_up(calls))


def _is_outside_conversations(call: RunCall) -> bool:
    is_warm_up = call.prompt.settings.get("generate") is False and not call.prompt.parts
    return is_warm_up or call.analysis.side_call or not dialect_named(call.analysis.dialect).has_transcript


def _group_attempts(calls: Sequence[RunCall]) -> list[Turn]:
    turns = []
    by_last_attempt: dict[int | None, Turn] = {}
    for call in calls:
        if turn := by_last_attempt.pop(call.retry_of, None):
            turn.failures.append(turn.call)
            turn.call = call
        else:
            turns.append(turn := Turn(0, call, []))
        by_last_attempt[call.id] = turn
    return turns


def _chain(turns: list[Turn], earlier: dict[Turn, Turn | None]) -> list[Conversation]:
    """Join turns into conversations. At a fork, the longest line keeps the conversation."""
    length = dict.fromkeys(turns, 1)
    following: dict[Turn, Turn] = {}
    for turn in reversed(turns):
        if (before := earlier[turn]) and length[turn] + 1 >= length[before]:
            length[before], following[before] = length[turn] + 1, turn
    conversations: list[Conversation] = []
    conversation_of: dict[Turn, Conversation] = {}
    for turn in turns:
        before = earlier[turn]
        if before in conversation_of and following[before] is turn:
            conversation = conversation_of[before]
        else:
            conversation = Conversation(
                len(conversations) + 1, [], branches_from=before.call.id if before else None
            )
            conversations.append(conversation)
        conversation_of[turn] = conversation
        conversation.turns.append(turn)
        turn.number = len(conversation.turns)
    return conversations


def _add_answer(turn: Turn) -> None:
    tools: list[ToolRun] = []
    for part in turn.call.reply.parts:
        if part.kind is PartKind.TOOL_CALL:
            tools.append(ToolRun(part.name or "", part.text, part.call_id))
            turn.blocks.append(tools[-1])
        elif not _attach_result(tools, part):
            turn.blocks.append(part)


def _add_request(turn: Turn, before: Turn | None, shown: set[str]) -> None:
    """Fill in what is new in a turn's request. `shown` holds the texts that are in the transcript so far."""
    # With only failures' bodies kept, an earlier attempt still has the request.
    call = next((each for each in reversed(turn.attempts) if each.prompt.parts), turn.call)
    if Mark.PRUNED in call.recording.marks:
        return
    instructions, tools = call.instructions, list(call.prompt.tools)
    if instructions and (before is None or instructions != before.call.instructions):
        turn.instructions = instructions
    if tools and (before is None or call.prompt.tools.keys() != before.call.prompt.tools.keys()):
        turn.offered_tools = tools
    parts = call.prompt.parts
    new = new_in_request(call.prompt, before.call.prompt if before else None)
    turn.resent, turn.prefill = new.start, list(parts[new.stop :])
    if before is None or Mark.PRUNED in before.call.recording.marks:
        history = filter(_is_message, parts[: new.start])
        turn.asked += [part for part in history if part.content not in shown]
    awaited = before.tools if before else []
    for part in parts[new.start or len(call.opening) : new.stop]:
        if not _is_message(part):
            turn.context.append(part)
        elif not _attach_result(awaited, part):
            turn.asked.append(part)
    if not turn.asked and turn.context and before is None:
        turn.asked, turn.context = turn.context, []
    shown.update(part.content for part in (*turn.asked, *parts[new], *turn.call.reply.parts))


def new_in_request(prompt: Prompt, before: Prompt | None) -> slice:
    """Find what a request adds to the one that it continues. The parts after that are a prefill."""
    parts = prompt.parts
    new = new_parts(parts)
    if before and new.stop < len(parts) and before.parts[new] == parts[new]:
        # It only sends the last answer back, for the model to go on with.
        return slice(len(parts), len(parts))
    return new


def _is_message(part: Part) -> bool:
    if part.kind is PartKind.USER_TEXT:
        return not is_only_context(part.text)
    return part.role is not Role.SYSTEM


def _attach_result(tools: list[ToolRun], part: Part) -> bool:
    """Put a tool result beside its call. Returns False if the part is no result of one of `tools`."""
    own = [tool for tool in tools if part.call_id and tool.call_id == part.call_id]
    if part.kind is PartKind.MEDIA and own:
        own[0].media.append(part)
        return True
    if part.kind is not PartKind.TOOL_RESULT:
        return False
    # Gemini and Ollama may give no ids. Results then come in the order of the calls.
    fitting = own or [
        tool for tool in tools if not (tool.call_id and part.call_id) and part.name in (None, tool.name)
    ]
    for tool in fitting:
        if tool.result is None:
            tool.result, tool.failed = part.text, part.failed
            return True
    # A branch sends it again.
    return any(tool.result == part.text for tool in fitting)


def _find_sub_agents(conversations: list[Conversation]) -> None:
    """Link each conversation to the earlier tool call that had its question as an argument."""
    if len(conversations) < 2:
        return
    tasks: dict[str, tuple[RunCall, ToolRun]] = {}
    turns = [(turn, conversation) for conversation in conversations for turn in conversation.turns]
    for turn, conversation in sorted(turns, key=lambda pair: pair[0].attempts[0].started_us):
        # Filler of one length is always the same.
        if Mark.SCRUBBED in turn.call.recording.marks:
            continue
        is_start = turn.number == 1 and not conversation.branches_from
        if is_start and (source := tasks.get(conversation.question.strip())):
            conversation.started_by, conversation.started_with = source[0].id, source[1].name
            source[1].sub_agents.append(conversation.number)
        for tool in turn.tools:
            for text in argument_texts(tool.arguments):
                if len(text) >= _MIN_TASK_CHARACTERS:
                    tasks[text.strip()] = turn.call, tool


def copy_sub_agents(source: Transcript, scrubbed: Transcript) -> None:
    """Give a scrubbed transcript the sub-agents that only the real text shows."""
    for real, conversation in zip(source.conversations, scrubbed.conversations, strict=False):
        conversation.started_by, conversation.started_with = real.started_by, real.started_with
    for real_turn, turn in zip(source.turns, scrubbed.turns, strict=False):
        for real_tool, tool in zip(real_turn.tools, turn.tools, strict=False):
            tool.sub_agents = real_tool.sub_agents
