"""Where a recorded stream's events lie, and which of the boundaries between them matter most."""

from dataclasses import dataclass

from wiretape.streams.answer import Answer
from wiretape.streams.dialects.base import Dialect
from wiretape.streams.framings.base import Event
from wiretape.streams.reader import BodyReader
from wiretape.streams.recording import Recording


@dataclass(frozen=True)
class Outline:
    """A boundary is the number of events before it."""

    body: bytes
    #: After the whole body.
    reader: BodyReader
    events: list[Event]
    #: The last boundary at which the stream is still unfinished.
    last_open: int
    #: Before the first token, inside tool arguments, before the finish and before the terminal marker.
    telling: frozenset[int]

    def offset(self, boundary: int) -> int:
        return self.events[boundary - 1].end if boundary else 0

    def dialect_at(self, recording: Recording, boundary: int) -> Dialect:
        """The dialect as it stands after reading up to a boundary."""
        reader = BodyReader(recording.request, recording.response)
        reader.feed(self.body[: self.offset(boundary)])
        kind = type(self.reader.dialect)
        return reader.dialect if type(reader.dialect) is kind else kind(Answer())


def outline(recording: Recording) -> Outline:
    """The recording must not be compressed."""
    body = recording.body
    whole = BodyReader(recording.request, recording.response)
    events = whole.feed(body) + whole.close()
    reader = BodyReader(recording.request, recording.response)
    answer = reader.answer
    first_token = finish = terminal = None
    in_arguments: list[int] = []
    start = pieces = 0
    for before, event in enumerate(events):
        reader.feed(body[start : event.end])
        start = event.end
        if before == len(events) - 1:
            reader.close()
        if first_token is None and answer.outputs:
            first_token = before
        choices = answer.choices.values()
        if (count := sum(len(call.pieces) for each in choices for call in each.tool_calls.values())) > pieces:
            in_arguments.append(before)
            pieces = count
        if finish is None and any(choice.stop for choice in choices):
            finish = before
        if answer.terminal or reader.terminal or reader.whole_json:
            terminal = before
            break
    last_open = len(events) if terminal is None else terminal
    middle = in_arguments[len(in_arguments) // 2] if in_arguments else None
    telling = frozenset(each for each in (0, first_token, middle, finish, last_open) if each is not None)
    return Outline(body, whole, events, last_open, telling)
