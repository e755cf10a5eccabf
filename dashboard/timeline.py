"""What each chunk of a response brought, and when."""

from heapq import nlargest
from typing import Any, NamedTuple

from wiretape.analysis.analyze import Analysis
from wiretape.analysis.parsed import Gap, ParsedCall
from wiretape.analysis.reader import Progress
from wiretape.core.parts import PartKind
from wiretape.core.recording import Mark
from wiretape.core.rules import CallWarning, Outcome
from wiretape.dashboard.rendering import ENDINGS
from wiretape.providers.prompts import read_blocks

MAX_POINTS = 2000
#: A shorter silence is shaded only if the verdict means it.
NOTABLE_US = 1_000_000
_TRACKS = {PartKind.ASSISTANT_TEXT: "text", PartKind.REASONING: "reasoning", PartKind.TOOL_CALL: "tools"}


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


def chart_points(call: ParsedCall) -> list[Point]:
    """Returns a point for each chunk that has a time, or a sample of them."""
    recording = call.recording
    after_chunk = {event.chunk: event.progress for event in call.events}
    before = Progress(0, 0, 0, 0, begun=False, stopped=False, ended=False)
    last_ms = ((recording.response and recording.response.at_us) or 0) / 1000
    points, size = [], 0
    for seq, chunk in enumerate(recording.chunks):
        size += len(chunk.data)
        now = after_chunk.get(seq, before)
        if chunk.at_us is not None:
            at_ms = chunk.at_us / 1000
            gap_ms, kind = round(at_ms - last_ms, 3), _kind(before, now)
            points.append(Point(seq, at_ms, gap_ms, size, kind, now.text, now.reasoning, now.arguments))
            last_ms = at_ms
        before = now
    return _downsample(points)


def block_arrivals(call: ParsedCall) -> list[tuple[float | None, str | None]]:
    """Returns when each part of the first choice began, and which of a point's lengths counts its text."""
    times = {event.progress.events: call.recording.chunks[event.chunk].at_us for event in call.events}
    arrivals = []
    for _, choice in sorted(call.answer.choices.items())[:1]:
        for block, _ in read_blocks(choice):
            at_us = times.get(block.event)
            arrivals.append((at_us and at_us / 1000, _TRACKS.get(block.kind)))
    return arrivals


def chart_spec(
    call: ParsedCall, points: list[Point], analysis: Analysis, now_us: int
) -> dict[str, Any] | None:
    """Returns what static/timeline.js draws, or None if there are no times to draw."""
    recording = call.recording
    ended_empty = not recording.chunks and analysis.duration_ms is not None
    if not points and (not ended_empty or Mark.PRUNED in recording.marks):
        return None
    if recording.end:
        ending, end_ms = ENDINGS[recording.end.ending], analysis.duration_ms or 0
    else:
        ending, end_ms = "still open", (now_us - recording.started_us) / 1000
    if points:
        end_ms = max(end_ms, points[-1].at_ms)
    gap = _shaded_silence(call, analysis, round(end_ms * 1000))
    return {
        "kind": "timeline",
        "points": points,
        "outcome": analysis.outcome,
        "first_token_ms": analysis.first_token_ms,
        "end_ms": end_ms,
        "ending": ending,
        "gap": gap and [gap.start_us / 1000, gap.length_us / 1000],
        "notice_from": analysis.text.rfind(analysis.notice) if analysis.notice else -1,
    }


def _shaded_silence(call: ParsedCall, analysis: Analysis, end_us: int) -> Gap | None:
    """Returns the silence that the verdict refers to, or else the longest."""
    if analysis.outcome is Outcome.STALLED and (length := call.timing.final_silence_us):
        return Gap(end_us - length, length)
    if CallWarning.LONG_GAP in analysis.warnings:
        return call.timing.longest_gap
    chunks = call.recording.chunks
    silences = [Gap(0, (chunks[0].at_us or 0) if chunks else end_us), call.timing.longest_gap]
    if call.recording.end is None and (last_us := call.timing.last_output_us) is not None:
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
