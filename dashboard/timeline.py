"""What each chunk of a response brought, and when."""

from dataclasses import dataclass, field
from heapq import nlargest
from typing import NamedTuple

from wiretape.streams.framings.base import Event
from wiretape.streams.progress import Progress
from wiretape.streams.reader import BodyReader
from wiretape.streams.reading import Reading
from wiretape.streams.recording import Recording

MAX_POINTS = 2000
MAX_EVENTS_SHOWN = 1000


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


def trace(recording: Recording, wanted: range) -> Timeline:
    timeline = Timeline()
    reader = BodyReader(recording.request, recording.response)
    before = reader.progress
    size = 0
    last_ms = ((recording.response and recording.response.at_us) or 0) / 1000
    for seq, chunk in enumerate(recording.chunks):
        events = reader.feed(chunk.data, chunk.at_us)
        if seq == len(recording.chunks) - 1 and recording.end:
            events += reader.close()
        if seq in wanted:
            room = MAX_EVENTS_SHOWN - len(timeline.events)
            timeline.has_more_events |= len(events) > room
            timeline.events += [(n, seq, event) for n, event in enumerate(events[:room], before.events + 1)]
        size += len(chunk.data)
        now = reader.progress
        if chunk.at_us is not None:
            at_ms = chunk.at_us / 1000
            gap_ms, kind = round(at_ms - last_ms, 3), _kind(before, now)
            timeline.points.append(
                Point(seq, at_ms, gap_ms, size, kind, now.text, now.reasoning, now.arguments)
            )
            last_ms = at_ms
        before = now
    if (gap := Reading(recording, reader).longest_gap) and gap.length_us:
        timeline.gap_start_ms = gap.start_us / 1000
    timeline.points = _thin(timeline.points)
    return timeline


def _kind(before: Progress, now: Progress) -> str:
    if now.arguments > before.arguments:
        return "tool call"
    if now.reasoning > before.reasoning:
        return "reasoning"
    return "text" if now.text > before.text else "other"


def _thin(points: list[Point]) -> list[Point]:
    """An even choice of the points, with the last few and both ends of each long pause."""
    if len(points) <= MAX_POINTS:
        return points
    pauses = nlargest(MAX_POINTS // 10, range(1, len(points)), key=lambda number: points[number].gap_ms)
    even = range(0, len(points), 2 * len(points) // MAX_POINTS + 1)
    kept = {*even, *pauses, *(number - 1 for number in pauses), *range(len(points) - 20, len(points))}
    return [points[number] for number in sorted(kept)]
