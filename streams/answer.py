"""What a response said, in terms that are the same for every dialect."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from wiretape.streams.jsontext import compact_json, shorten

MAX_CHOICES = 256
MAX_TOOL_CALLS = 4096
MAX_TOKEN_COUNT = 10**12
MAX_LABEL_CHARACTERS = 200
MAX_MESSAGE_CHARACTERS = 500
_MESSAGE_KEYS = ("message", "Message", "msg", "status_msg", "detail", "code", "type")


class OverLimitError(Exception):
    """An answer holds more of something than is kept. The message completes "The body holds …"."""


class Stop(Enum):
    """What a provider's stop reason means, from the mildest to the gravest."""

    NORMAL = auto()
    TOKEN_LIMIT = auto()
    FILTERED = auto()
    ERROR = auto()


@dataclass(slots=True)
class Usage:
    """Input includes cached tokens and output includes reasoning. None is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(slots=True)
class ToolCallDraft:
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    takes_json: bool = True
    call_id: str | None = None
    #: The event that last added to it.
    event: int = 0


@dataclass(slots=True)
class Choice:
    deltas: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    tool_calls: dict[Hashable, ToolCallDraft] = field(default_factory=dict)
    refusal: list[str] = field(default_factory=list)
    #: Output that is neither text nor a call for the client to run, as the provider spelled it.
    other_blocks: list[Any] = field(default_factory=list)
    finish_reason: str | None = None
    stop: Stop | None = None
    stop_event: int = 0
    refused: bool = False
    ends_in_text: bool = False
    #: Characters so far.
    text_length: int = 0
    reasoning_length: int = 0
    arguments_length: int = 0


@dataclass(slots=True)
class Answer:
    """Filled in by a dialect, event by event. A value of the wrong type raises TypeError."""

    choices: dict[int, Choice] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    response_id: str | None = None
    error: str | None = None
    #: The dialect's terminal marker has arrived.
    terminal: bool = False
    #: A payload showed itself to be part of a stream, so it cannot be a whole JSON answer.
    piecewise: bool = False
    #: Output that is neither text nor a tool call: audio, an image, a vector.
    other_output: bool = False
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
            choice = self.choices[index or 0] = Choice()
        return choice

    def add_text(self, text: Any, index: Any = 0) -> None:
        if text:
            if type(text) is not str:
                raise TypeError("text that is no string")
            choice = self.choices.get(index) or self.choice(index)
            choice.deltas.append(text)
            choice.text_length += len(text)
            choice.ends_in_text = choice.ends_in_text or not text.isspace()
            self.outputs += 1

    def add_reasoning(self, text: Any, index: Any = 0) -> None:
        if text:
            if type(text) is not str:
                raise TypeError("reasoning that is no string")
            choice = self.choice(index)
            choice.reasoning.append(text)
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
            blocks.append(block)
        self.other_output = True
        self.outputs += 1

    def refuse(self, text: Any, index: Any = 0) -> None:
        if type(text) is str:
            self.choice(index).refusal.append(text)
        self.choice(index).refused = True
        self.outputs += 1

    def finish(self, reason: Any, index: Any = 0) -> None:
        choice = self.choice(index)
        # DashScope writes null as a string.
        if (name := label(reason)) and name != "null":
            stop = _STOPS.get(name.lower(), Stop.NORMAL)
            # A failure, a filter or a limit stands even if a gateway follows it with a normal stop.
            if choice.stop is None or stop.value >= choice.stop.value:
                choice.finish_reason, choice.stop, choice.stop_event = name, stop, self.event

    def fail(self, error: Any) -> None:
        self.error = self.error or describe_error(error)

    def fail_on(self, error: Any) -> None:
        if is_error(error):
            self.fail(error)

    def set_usage(self, **counts: Any) -> None:
        """Running figures are totals so far: the last of each wins."""
        for name, value in counts.items():
            if (count := token_count(value)) is not None:
                setattr(self.usage, name, count)


def token_count(value: Any) -> int | None:
    if type(value) in (int, float) and 0 <= value <= MAX_TOKEN_COUNT:
        return int(value)
    return None


def first_count(*values: Any) -> int | None:
    """The first of several spellings that holds a count."""
    return next((count for value in values if (count := token_count(value)) is not None), None)


def token_sum(*values: Any) -> int | None:
    """The sum of those counts that are known."""
    counts = [count for value in values if (count := token_count(value)) is not None]
    return sum(counts) if counts else None


def label(value: Any) -> str | None:
    return value[:MAX_LABEL_CHARACTERS] if value and type(value) is str else None


def is_error(value: Any) -> bool:
    """Whether an `error` field says anything. Healthy answers carry null there, or an object of blanks."""
    return any(value.values()) if isinstance(value, dict) else bool(value)


def describe_error(error: Any) -> str:
    """The message in any provider's error value, on one line."""
    if isinstance(error, list) and len(error) == 1:
        error = error[0]
    while isinstance(error, dict) and error.get("error") and isinstance(error["error"], dict | str):
        error = error["error"]
    if isinstance(error, dict):
        error = next((error[key] for key in _MESSAGE_KEYS if error.get(key)), error)
    text = error if isinstance(error, str) else compact_json(error)
    return shorten(" ".join(text[: 4 * MAX_MESSAGE_CHARACTERS].split()), MAX_MESSAGE_CHARACTERS) or "error"


# One table for all dialects, because gateways pass one provider's reasons through another's format.
_STOPS = {
    reason: stop
    for stop, reasons in {
        Stop.TOKEN_LIMIT: "length max_tokens max_output_tokens model_length model_context_window_exceeded "
        "error_limit incomplete",
        Stop.FILTERED: "content_filter content_filtered guardrail_intervened refusal safety recitation "
        "blocklist prohibited_content spii image_safety image_prohibited_content image_recitation "
        "language model_armor sensitive error_toxic",
        Stop.ERROR: "error abort aborted failed timeout network_error server_error engine_overloaded "
        "insufficient_system_resource malformed_function_call unexpected_tool_call too_many_tool_calls "
        "malformed_model_output malformed_tool_use malformed_response missing_thought_signature",
    }.items()
    for reason in reasons.split()
}
