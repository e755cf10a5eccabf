"""What a response said, in terms that are the same for every dialect."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from wiretape.core.jsontext import compact_json, parse_json
from wiretape.core.parts import PartKind
from wiretape.providers.errors import describe_error, is_error
from wiretape.providers.stops import FOR_A_TOOL, NOTHING_GENERATED, Stop, stop_of
from wiretape.providers.usage import Bill, Usage, token_count

MAX_CHOICES = 256
MAX_TOOL_CALLS = 4096
#: Past this many, a choice's text, reasoning and refusal each go on in their last block.
MAX_BLOCKS = 4096
MAX_LABEL_CHARACTERS = 200
_ARGUMENT_DELTA = 12
_ABRIDGED_DELTAS = 16
_ABRIDGED_CHARACTERS = 4096


class OverLimitError(Exception):
    """An answer holds more of something than is kept. The message completes "The body holds …"."""


@dataclass(slots=True)
class ToolCallDraft:
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    takes_json: bool = True
    call_id: str | None = None
    #: False for OpenAI's older `function_call`, whose result goes by its name.
    needs_id: bool = True
    #: The event that last added to it.
    event: int = 0


@dataclass(frozen=True)
class ScriptedToolCall:
    name: str
    #: The text of its arguments, which need not be valid JSON.
    arguments: str
    call_id: str

    @property
    def arguments_value(self) -> Any:
        """The arguments for a format that sends an object. Broken ones stay text."""
        try:
            return parse_json(self.arguments.encode())
        except ValueError:
            return self.arguments

    @property
    def argument_deltas(self) -> list[str]:
        text = self.arguments
        return [text[start : start + _ARGUMENT_DELTA] for start in range(0, len(text), _ARGUMENT_DELTA)]


@dataclass(frozen=True)
class ScriptedAnswer:
    """An answer for a dialect to write. Text and reasoning are given delta by delta."""

    text: Sequence[str] = ()
    reasoning: Sequence[str] = ()
    tool_calls: Sequence[ScriptedToolCall] = ()
    #: NORMAL, TOKEN_LIMIT or FILTERED.
    stop: Stop = Stop.NORMAL
    #: With None, the stream reports as little as its format allows.
    usage: Usage | None = None
    model: str = "unknown"
    #: What the ids of the response and its items end in.
    id_suffix: str = "wiretape"


class Block(NamedTuple):
    """Where one block of a choice begins."""

    kind: PartKind
    #: An index into the choice's deltas, reasoning, refusal or other blocks, or a tool call's key.
    start: Any
    event: int


@dataclass(slots=True)
class Choice:
    deltas: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    tool_calls: dict[Hashable, ToolCallDraft] = field(default_factory=dict)
    refusal: list[str] = field(default_factory=list)
    #: Output that is neither text nor a call for the client to run, as the provider spelled it.
    other_blocks: list[Any] = field(default_factory=list)
    #: The order in which all of those came, and the kind of block that a next piece would continue.
    blocks: list[Block] = field(default_factory=list)
    open_block: PartKind | None = None
    finish_reason: str | None = None
    stop: Stop | None = None
    refused: bool = False
    ends_in_text: bool = False
    #: The events that began it, brought each delta, brought the latest reasoning, and stopped it.
    first_event: int = 0
    delta_events: list[int] = field(default_factory=list)
    reasoning_event: int = 0
    stop_event: int = 0
    #: Characters so far.
    text_length: int = 0
    reasoning_length: int = 0
    arguments_length: int = 0

    @property
    def text(self) -> str:
        return "".join(self.deltas)

    @property
    def last_text_block(self) -> str:
        starts = [block.start for block in self.blocks if block.kind is PartKind.ASSISTANT_TEXT]
        return "".join(self.deltas[max(starts, default=0) :])

    @property
    def stops_for_a_tool(self) -> bool:
        return (self.finish_reason or "").lower() in FOR_A_TOOL


@dataclass(slots=True)
class Answer:
    """Filled in by a dialect, event by event. Text that is no string is skipped."""

    #: The JSON object of the request that it answers.
    request_fields: dict[str, Any] = field(default_factory=dict)
    choices: dict[int, Choice] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    bill: Bill = field(default_factory=Bill)
    model: str | None = None
    response_id: str | None = None
    #: The id under which the provider keeps the whole conversation.
    thread_id: str | None = None
    #: The first error's message, and the value that the provider gave it in.
    error: str | None = None
    error_value: Any = None
    #: The dialect's terminal marker has arrived.
    terminal: bool = False
    #: What the envelope around the dialect's events ended the stream with, if it did.
    envelope_marker: str | None = None
    #: This stream is of a kind that ends with no terminal marker and no stop reason.
    may_end_unmarked: bool = False
    #: The one event at which the response's id or model changed, after output had come under the first.
    identity_changed_at: int | None = None
    #: A payload showed itself to be part of a stream, so it cannot be a whole JSON answer.
    piecewise: bool = False
    #: Output that is neither text nor a tool call: audio, an image, a vector.
    other_output: bool = False
    #: The provider ran a tool itself.
    used_server_tool: bool = False
    #: The first rule of its dialect that the stream broke, and the event that broke it.
    violation: tuple[str, int] | None = None
    #: How many pieces of generated output, and how many keep-alive events, have arrived.
    outputs: int = 0
    keep_alives: int = 0
    #: The number of the event that is being read, from 1.
    event: int = 0

    def choice(self, index: Any = 0) -> Choice:
        if (choice := self.choices.get(index or 0)) is None:
            if type(index or 0) is not int:
                raise TypeError("a choice index that is no number")
            if len(self.choices) >= MAX_CHOICES:
                raise OverLimitError(f"more than {MAX_CHOICES} choices")
            choice = self.choices[index or 0] = Choice(first_event=self.event)
        return choice

    def add_text(self, text: Any, index: Any = 0) -> None:
        if text and type(text) is str:
            choice = self.choices.get(index) or self.choice(index)
            if choice.open_block is not PartKind.ASSISTANT_TEXT:
                self._begin_block(choice, PartKind.ASSISTANT_TEXT, len(choice.deltas))
            choice.deltas.append(text)
            choice.delta_events.append(self.event)
            choice.text_length += len(text)
            choice.ends_in_text = choice.ends_in_text or not text.isspace()
            self.outputs += 1

    def add_reasoning(self, text: Any, index: Any = 0) -> None:
        if text and type(text) is str:
            choice = self.choice(index)
            if choice.open_block is not PartKind.REASONING:
                self._begin_block(choice, PartKind.REASONING, len(choice.reasoning))
            choice.reasoning.append(text)
            choice.reasoning_event = self.event
            choice.reasoning_length += len(text)
            choice.ends_in_text = False
            self.outputs += 1

    def add_tool_call(
        self, key: Hashable, name: Any = None, arguments: Any = None, index: Any = 0, call_id: Any = None
    ) -> ToolCallDraft:
        """Start or continue the call known by `key`. Arguments are a piece of text, or a whole object."""
        choice = self.choice(index)
        if (draft := choice.tool_calls.get(key)) is None:
            if len(choice.tool_calls) >= MAX_TOOL_CALLS:
                raise OverLimitError(f"more than {MAX_TOOL_CALLS:,} tool calls")
            draft = choice.tool_calls[key] = ToolCallDraft()
            self._begin_block(choice, PartKind.TOOL_CALL, key)
        draft.event = self.event
        draft.name = draft.name or label(name) or ""
        draft.call_id = draft.call_id or label(call_id)
        if arguments not in (None, ""):
            draft.pieces.append(arguments if type(arguments) is str else compact_json(arguments))
            choice.arguments_length += len(draft.pieces[-1])
        choice.ends_in_text = False
        self.outputs += 1
        return draft

    def replace_arguments(self, key: Hashable, arguments: Any) -> None:
        choice = self.choice()
        pieces = choice.tool_calls[key].pieces
        choice.arguments_length -= sum(map(len, pieces))
        pieces.clear()
        self.add_tool_call(key, None, arguments)

    def add_whole_tool_call(self, name: Any, arguments: Any, call_id: Any = None) -> None:
        self.add_tool_call(object(), name, {} if arguments is None else arguments, call_id=call_id)

    def add_other_output(self, block: Any = None, index: Any = 0) -> None:
        if block and len(blocks := self.choice(index).other_blocks) < MAX_TOOL_CALLS:
            self._begin_block(self.choice(index), PartKind.OTHER, len(blocks))
            blocks.append(block)
        self.other_output = True
        self.outputs += 1

    def add_server_tool(self, block: Any = None) -> None:
        self.used_server_tool = True
        self.add_other_output(block)

    def end_block(self) -> None:
        """Keep the next text or reasoning of the first choice apart from what came before it."""
        if choice := self.choices.get(0):
            choice.open_block = None

    def _begin_block(self, choice: Choice, kind: PartKind, start: Any) -> None:
        if len(choice.blocks) < MAX_BLOCKS or kind in (PartKind.TOOL_CALL, PartKind.OTHER) or start == 0:
            choice.blocks.append(Block(kind, start, self.event))
        choice.open_block = kind

    def violate(self, rule: str | None) -> None:
        if rule and not self.violation:
            self.violation = rule, self.event

    def refuse(self, text: Any, index: Any = 0) -> None:
        choice = self.choice(index)
        if type(text) is str:
            if choice.open_block is not PartKind.REFUSAL:
                self._begin_block(choice, PartKind.REFUSAL, len(choice.refusal))
            choice.refusal.append(text)
        choice.refused = True
        self.outputs += 1

    def finish(self, reason: Any, index: Any = 0) -> None:
        choice = self.choice(index)
        # DashScope writes null as a string.
        if (name := label(reason)) and name != "null":
            stop = stop_of(name)
            # A failure, a filter or a limit stands even if a gateway follows it with a normal stop.
            if choice.stop is None or stop >= choice.stop:
                choice.finish_reason, choice.stop, choice.stop_event = name, stop, self.event

    def fail(self, error: Any) -> None:
        if not self.error:
            self.error, self.error_value = describe_error(error), error

    def fail_on(self, error: Any) -> None:
        if is_error(error):
            self.fail(error)

    def abridge(self) -> None:
        """Free the memory of all the output but the last deltas, which show whether a notice ends it."""
        for choice in self.choices.values():
            choice.deltas = [delta[-_ABRIDGED_CHARACTERS:] for delta in choice.deltas[-_ABRIDGED_DELTAS:]]
            choice.delta_events = choice.delta_events[-_ABRIDGED_DELTAS:]
            choice.reasoning, choice.refusal, choice.other_blocks, choice.blocks = [], [], [], []
            choice.open_block = None
            for call in choice.tool_calls.values():
                call.pieces.clear()

    def set_usage(self, **counts: Any) -> None:
        """Running figures are totals so far: the last of each wins."""
        for name, value in counts.items():
            if value is not None and (count := token_count(value)) is not None:
                setattr(self.usage, name, count)

    @property
    def has_stopped(self) -> bool:
        """Whether it has choices, and a stop reason for each."""
        return bool(self.choices) and all(choice.stop for choice in self.choices.values())

    @property
    def generated_nothing(self) -> bool:
        return any(choice.finish_reason in NOTHING_GENERATED for choice in self.choices.values())

    @property
    def known_usage(self) -> Usage:
        """The usage without the zeros that stand in for counts which a server does not have."""
        usage, choices = self.usage, self.choices.values()
        # Where a filter answered in the model's place, or a compaction was all the work, zeros are real.
        blocked = any(choice.stop is Stop.FILTERED for choice in choices)
        if blocked or self.bill.extras or not (self.outputs or self.other_output):
            return usage
        if usage.input_tokens == 0:
            usage = replace(usage, input_tokens=None, cached_tokens=None, cache_write_tokens=None)
        if usage.output_tokens == 0 and any(choice.deltas or choice.tool_calls for choice in choices):
            usage = replace(usage, output_tokens=None, reasoning_tokens=None)
        return usage


def label(value: Any) -> str | None:
    return value[:MAX_LABEL_CHARACTERS] if value and type(value) is str else None
