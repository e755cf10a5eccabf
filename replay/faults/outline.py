"""Where a recorded stream's events lie, and which of the boundaries between them matter most."""

from dataclasses import dataclass
from itertools import pairwise

from wiretape.streams.answer import Answer
from wiretape.streams.dialects.base import Dialect
from wiretape.streams.framings.base import Event
from wiretape.streams.progress import Progress
from wiretape.streams.reader import BodyReader
from wiretape.streams.recording import Recording


@dataclass(frozen=True)
class Outline:
    """A boundary is the number of events before it."""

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
        left = self.offset(boundary)
        for chunk in recording.chunks:
            if left > 0:
                reader.feed(chunk.data[:left])
            left -= len(chunk.data)
        kind = type(self.reader.dialect)
        return reader.dialect if type(reader.dialect) is kind else kind(Answer())


def outline(recording: Recording) -> Outline:
    """The recording must not be compressed."""
    stages: list[Progress] = []
    reader = BodyReader(
        recording.request, recording.response, on_event=lambda _: stages.append(reader.progress)
    )
    events = [event for chunk in recording.chunks for event in reader.feed(chunk.data)] + reader.close()
    last_open = next((at for at, stage in enumerate(stages) if stage.ended), len(events))
    stages = stages[: last_open + 1]
    first_token = [at for at, stage in enumerate(stages) if stage.begun]
    finish = [at for at, stage in enumerate(stages) if stage.stopped]
    lengths = [0, *(stage.arguments for stage in stages)]
    in_arguments = [at for at, (before, after) in enumerate(pairwise(lengths)) if after > before]
    middle = in_arguments[len(in_arguments) // 2 :]
    telling = frozenset([0, *first_token[:1], *middle[:1], *finish[:1], last_open])
    return Outline(reader, events, last_open, telling)
