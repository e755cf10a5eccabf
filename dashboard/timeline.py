"""What each chunk of a response brought, and when."""

from dataclasses import dataclass, field
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from wiretape.streams.answer import Choice
from wiretape.streams.framings.base import Event
from wiretape.streams.reader import BodyReader
from wiretape.streams.recording import Recording

MAX_POINTS = 2000
MAX_EVENTS_SHOWN = 1000
# Only the latest tool calls are checked for growth, or each chunk would cost as much as there are calls.
_OPEN_TOOL_CALLS = 100


class Point(NamedTuple):
    """The state of the answer after a chunk. Lengths are totals so far."""

    seq: int
    at_ms: float
    #: The time since the chunk before.
    gap_ms: float
    bytes: int
    kind: str
    text: int
    reasoning: int
    tools: int


@dataclass
class Timeline:
    #: Empty if the recording has no times.
    points: list[Point] = field(default_factory=list)
    #: The number, chunk and content of each event that the wanted chunks completed.
    events: list[tuple[int, int, Event]] = field(default_factory=list)
    has_more_events: bool = False
    #: When the longest time without output began, in milliseconds.
    gap_start_ms: float | None = None


def trace(recording: Recording, wanted: range, max_gap_ms: float | None) -> Timeline:
    timeline = Timeline()
    reader = BodyReader(recording.request, recording.response)
    lengths = _Lengths()
    size = 0
    last_ms = ((recording.response and recording.response.at_us) or 0) / 1000
    for seq, chunk in enumerate(recording.chunks):
        events = reader.feed(chunk.data)
        if seq == len(recording.chunks) - 1 and recording.end:
            events += reader.close()
        if seq in wanted:
            first = reader.event_count - len(events) + 1
            room = MAX_EVENTS_SHOWN - len(timeline.events)
            timeline.has_more_events |= len(events) > room
            timeline.events += [(number, seq, event) for number, event in enumerate(events[:room], first)]
        size += len(chunk.data)
        kind = lengths.update(reader.answer.choices.get(0))
        if chunk.at_us is not None:
            at_ms = chunk.at_us / 1000
            timeline.points.append(Point(seq, at_ms, round(at_ms - last_ms, 3), size, kind, *lengths.totals))
            last_ms = at_ms
    timeline.gap_start_ms = _gap_start(recording, timeline.points, max_gap_ms)
    timeline.points = _thin(timeline.points)
    return timeline


class _Lengths:
    """Counts the characters of a growing choice, reading each piece once."""

    def __init__(self) -> None:
        self.totals = [0, 0, 0]
        self._seen: dict[int, int] = {}

    def update(self, choice: Choice | None) -> str:
        """Returns what kind of output has come since the last time."""
        kind = "other"
        if choice is None:
            return kind
        arguments = [draft.pieces for draft in islice(reversed(choice.tool_calls.values()), _OPEN_TOOL_CALLS)]
        channels = {"text": [choice.deltas], "reasoning": [choice.reasoning], "tool call": arguments}
        for number, (name, lists) in enumerate(channels.items()):
            if added := sum(map(self._new_characters, lists)):
                self.totals[number] += added
                kind = name
        return kind

    def _new_characters(self, pieces: list[str]) -> int:
        seen, self._seen[id(pieces)] = self._seen.get(id(pieces), 0), len(pieces)
        return sum(map(len, pieces[seen:]))


def _gap_start(recording: Recording, points: list[Point], gap_ms: float | None) -> float | None:
    """Keep-alives can arrive inside a gap, so it is found as two moments that are just its length apart."""
    if not gap_ms:
        return None
    heads = [((recording.response and recording.response.at_us) or 0)]
    starts = [round(point.at_ms * 1000) for point in points] or heads
    moments = {*starts, recording.end and recording.end.at_us}
    return next((start / 1000 for start in reversed(starts) if start + round(gap_ms * 1000) in moments), None)


def _thin(points: list[Point]) -> list[Point]:
    """An even choice of the points, with the last few and both ends of each long pause."""
    if len(points) <= MAX_POINTS:
        return points
    pauses = nlargest(MAX_POINTS // 10, range(1, len(points)), key=lambda number: points[number].gap_ms)
    even = range(0, len(points), 2 * len(points) // MAX_POINTS + 1)
    kept = {*even, *pauses, *(number - 1 for number in pauses), *range(len(points) - 20, len(points))}
    return [points[number] for number in sorted(kept)]
