"""What each chunk of a response brought, and when."""

from dataclasses import dataclass, field
from heapq import nlargest
from typing import Any, NamedTuple

from wiretape.analysis.analyze import Analysis
from wiretape.analysis.parsed import Gap, Reading
from wiretape.analysis.reader import BodyReader, Progress
from wiretape.core.framing.base import Event
from wiretape.core.recording import Mark, Recording
from wiretape.core.rules import CallWarning, Outcome
from wiretape.dashboard.rendering import ENDINGS

MAX_POINTS = 2000
MAX_EVENTS_SHOWN = 1000
#: A shorter silence is shaded only if the verdict means it.
NOTABLE_US = 1_000_000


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
    reading: Reading
    #: Empty if the recording has no times.
    points: list[Point] = field(default_factory=list)
    #: The number, chunk and content of each event that the wanted chunks completed.
    events: list[tuple[int, int, Event]] = field(default_factory=list)
    has_more_events: bool = False


def trace(recording: Recording, wanted: range) -> Timeline:
    reader = BodyReader(recording.request, recording.response)
    timeline = Timeline(Reading(recording, reader))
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
    timeline.points = _downsample(timeline.points)
    return timeline


def chart_spec(timeline: Timeline, analysis: Analysis, now_us: int) -> dict[str, Any] | None:
    """Returns what static/timeline.js draws, or None if there are no times to draw."""
    recording = timeline.reading.recording
    ended_empty = not recording.chunks and analysis.duration_ms is not None
    if not timeline.points and (not ended_empty or Mark.PRUNED in recording.marks):
        return None
    if recording.end:
        ending, end_ms = ENDINGS[recording.end.ending], analysis.duration_ms or 0
    else:
        ending, end_ms = "still open", (now_us - recording.started_us) / 1000
    if timeline.points:
        end_ms = max(end_ms, timeline.points[-1].at_ms)
    gap = _shaded_silence(timeline.reading, analysis, round(end_ms * 1000))
    return {
        "kind": "timeline",
        "points": timeline.points,
        "outcome": analysis.outcome,
        "first_token_ms": analysis.first_token_ms,
        "end_ms": end_ms,
        "ending": ending,
        "gap": gap and [gap.start_us / 1000, gap.length_us / 1000],
        "notice_from": analysis.text.rfind(analysis.notice) if analysis.notice else -1,
    }


def _shaded_silence(reading: Reading, analysis: Analysis, end_us: int) -> Gap | None:
    """Returns the silence that the verdict refers to, or else the longest."""
    if analysis.outcome is Outcome.STALLED and (length := reading.final_silence_us):
        return Gap(end_us - length, length)
    if CallWarning.LONG_GAP in analysis.warnings:
        return reading.longest_gap
    chunks = reading.recording.chunks
    silences = [Gap(0, (chunks[0].at_us or 0) if chunks else end_us), reading.longest_gap]
    if reading.recording.end is None and (last_us := reading.last_output_us) is not None:
        silences.append(Gap(last_us, end_us - last_us))
    longest = max(filter(None, silences), key=lambda gap: gap.length_us)
    return longest if longest.length_us >= NOTABLE_US else None


def _kind(before: Progress, now: Progress) -> str:
    if now.arguments > before.arguments:
        return "tool call"
    if now.reasoning > before.reasoning:
        return "reasoning"
    return "text" if now.text > before.text else "other"


def _downsample(points: list[Point]) -> list[Point]:
    """Returns an even sample of the points, with the last few and both ends of each long pause."""
    if len(points) <= MAX_POINTS:
        return points
    pauses = nlargest(MAX_POINTS // 10, range(1, len(points)), key=lambda number: points[number].gap_ms)
    even = range(0, len(points), 2 * len(points) // MAX_POINTS + 1)
    kept = {*even, *pauses, *(number - 1 for number in pauses), *range(len(points) - 20, len(points))}
    return [points[number] for number in sorted(kept)]
