"""One call: its verdict, what was said, what each chunk brought and when, and its bytes."""

import shlex
from heapq import nlargest
from sqlite3 import Connection
from typing import Any, NamedTuple

from wiretape.analysis.analyze import ANALYZER_VERSION, Analysis, analyze
from wiretape.analysis.parsed import Gap, ParsedCall
from wiretape.analysis.reader import Progress
from wiretape.core.compression import codings
from wiretape.core.parts import PartKind, Prompt
from wiretape.core.recording import Mark, NoteKind, Recording, SocketNote, to_unix_us
from wiretape.core.rules import CallWarning, Outcome
from wiretape.dashboard.rendering import ENDINGS
from wiretape.dashboard.scope import Scope
from wiretape.db.connection import snapshot
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.failures import retry_of
from wiretape.db.reports.listing import get_call, neighbours, place_in_session
from wiretape.db.runs import load_run
from wiretape.formats.html.messages import (
    MAX_PARTS,
    MAX_TEXT_CHARACTERS,
    Display,
    Top,
    format_bytes,
    request_text,
)
from wiretape.providers.prompts import read_blocks
from wiretape.runs.caching import cache_miss
from wiretape.runs.calls import RunCall
from wiretape.runs.transcript import new_in_request

REMARKS = {
    CallWarning.POSSIBLE_NOTICE: "The text ends with something that may be a failure notice.",
    CallWarning.EMPTY_ANSWER: "The answer has no text and no tool call.",
    CallWarning.NO_FINISH_REASON: "No finish reason came.",
    CallWarning.BROKEN_TOOL_ARGUMENTS: "A tool call's arguments are not valid JSON.",
    CallWarning.MISSING_USAGE: "Usage was due, and none came.",
    CallWarning.LONG_GAP: "Output stopped for a long time.",
    CallWarning.UNTERMINATED_EVENT: "The last event has no terminator, so some clients drop it.",
    CallWarning.UNKNOWN_FINISH_REASON: "The stop reason is not one that wiretape knows.",
    CallWarning.MISSING_TOOL_CALL: "The answer stops for a tool call, and has none that can be run.",
    CallWarning.LEAKED_MARKUP: "The text holds a model's tool-call, reasoning or control markup.",
    CallWarning.REPETITION: "The answer ends in a loop.",
    CallWarning.GARBLED_TEXT: "The answer has replacement characters, and the request has none.",
    CallWarning.HIDDEN_TOKEN_LIMIT: "The stop is reported as normal, but every allowed token was used.",
    CallWarning.PROTOCOL_VIOLATION: "The stream breaks its format's rules, so an SDK raises or misreads it.",
    CallWarning.RECORDER_LAG: "The recorder was too busy to time this call well.",
    CallWarning.MALFORMED_EVENT: "An event cannot be parsed, so an SDK raises.",
    CallWarning.INVALID_JSON: "The request demands JSON, and the text is not JSON.",
    CallWarning.UNKNOWN_TOOL: "The answer calls a tool that was never offered.",
    CallWarning.SCHEMA_MISMATCH: "A tool call's arguments, or the JSON text, miss the request's schema.",
    Mark.REDACTED: "A credential in the body was masked.",
    Mark.LOST: "Some chunks could not be recorded.",
    Mark.CAPPED: "The response was over the capture limit, so only its start was kept.",
    Mark.REQUEST_DROPPED: "The request's body was not kept.",
    Mark.SCRUBBED: "Its text was replaced when it was exported.",
    Mark.PRUNED: "Its request, chunks and text were deleted. The verdict and figures remain.",
}
NOTES = {
    NoteKind.BEFORE: "server, before the turn",
    NoteKind.AFTER: "server, after the turn",
    NoteKind.SENT: "client",
    NoteKind.SENT_AFTER: "client, after the turn",
    NoteKind.SERVER_CLOSE: "the server closed",
    NoteKind.CLIENT_CLOSE: "the client closed",
    NoteKind.CUT: "cut, with no close frame",
}


CHUNKS_PER_PAGE = 200
MAX_BYTES_SHOWN = 2000
MAX_EVENTS_SHOWN = 1000
MAX_CHOICES = 16
MAX_NOTES = 200
MAX_POINTS = 2000
#: A shorter silence is shaded only if the verdict means it.
NOTABLE_US = 1_000_000
_TRACKS = {PartKind.ASSISTANT_TEXT: "text", PartKind.REASONING: "reasoning", PartKind.TOOL_CALL: "tools"}


def build(connection: Connection, scope: Scope, call_id: int) -> dict[str, Any]:
    with snapshot(connection):
        call, recording = get_call(connection, call_id), load_recording(connection, call_id)
        analysis = load_analysis(connection, call_id)
        pair = load_run(connection, [call["previous"], call_id], scope.rules) if call["previous"] else []
        place = place_in_session(connection, call_id)
        related = {
            "retry": retry_of(connection, call_id),
            "fork": f"wiretape fork {shlex.quote(call['session'])} --at {place}",
            "neighbours": neighbours(connection, call_id, call["session"]),
        }
    if is_open := call["outcome"] == Outcome.IN_PROGRESS:
        analysis = analyze(recording, scope.rules)
    first = min(scope.position or 0, max(len(recording.chunks) - 1, 0)) // CHUNKS_PER_PAGE * CHUNKS_PER_PAGE
    shown = range(first, min(first + CHUNKS_PER_PAGE, len(recording.chunks)))
    parsed = ParsedCall(recording)
    points = chart_points(parsed)
    events = [(each.progress.events, each.chunk, each) for each in parsed.events if each.chunk in shown]
    said = _conversation(parsed, pair[:1])
    is_pruned = Mark.PRUNED in recording.marks
    return {
        "call": call,
        "recording": recording,
        "analysis": analysis,
        "is_open": is_open,
        "is_pruned": is_pruned,
        "is_outdated": call["analyzer_version"] < ANALYZER_VERSION and not is_pruned,
        "ending": recording.end and ENDINGS[recording.end.ending],
        "remarks": {name: text for name, text in REMARKS.items() if name in call["warnings"] + call["marks"]},
        "playable": bool(points) and said["first_choice_is_whole"] and not is_open,
        "cache_miss": pair and cache_miss(pair[0], pair[1], scope.rules),
        "timeline": chart_spec(parsed, points, analysis, to_unix_us(scope.now)),
        "shown": shown,
        "page_size": CHUNKS_PER_PAGE,
        "chunks": [(seq, recording.chunks[seq]) for seq in shown],
        "events": events[:MAX_EVENTS_SHOWN],
        "has_more_events": len(events) > MAX_EVENTS_SHOWN,
        "format_bytes": lambda data: format_bytes(data, MAX_BYTES_SHOWN),
        "codings": codings(recording.response.headers) if recording.response else [],
        "request_body": request_text(recording.request),
        **_notes(recording),
        **related,
        **said,
    }


def _conversation(parsed: ParsedCall, earlier: list[RunCall]) -> dict[str, Any]:
    prompt, reply = parsed.prompt, parsed.reply
    # Where the provider keeps the history, a result's call is only in the answer before.
    display = Display([*(part for call in earlier for part in call.reply.parts), *parsed.parts])
    choices = [
        [display.show(part, None if number else MAX_TEXT_CHARACTERS) for part in parts[:MAX_PARTS]]
        for number, parts in enumerate(reply.choices[:MAX_CHOICES])
    ]
    is_whole = any(choices[:1]) and [each.text for each in choices[0]] == [each.text for each in reply.parts]
    start = _first_new_part(prompt, earlier)
    return {
        "prompt": prompt,
        "reply": reply,
        "choices": choices,
        "arrivals": block_arrivals(parsed),
        "display": display,
        "first_choice_is_whole": is_whole,
        "new_parts": display.latest(prompt.parts[start:]),
        "history": display.latest(prompt.parts[:start]),
    }


def _first_new_part(prompt: Prompt, earlier: list[RunCall]) -> int:
    start: int = new_in_request(prompt, earlier[0].prompt if earlier else None).start
    if start or not earlier:
        return start
    # Where the provider keeps the history, only the instructions are sent again.
    opening = tuple(earlier[0].opening)
    return len(opening) if prompt.parts[: len(opening)] == opening else 0


def _notes(recording: Recording) -> dict[str, Any]:
    notes = [note for note in recording.notes if note.kind in NOTES]
    rows = [(NOTES[note.kind], _note_text(note)) for note in notes[-MAX_NOTES:]]
    return {"notes": Top(rows, len(notes))}


def _note_text(note: SocketNote) -> str:
    if note.kind.is_close and note.data:
        return f"code {int.from_bytes(note.data[:2])} {format_bytes(note.data[2:], MAX_BYTES_SHOWN)}"
    return format_bytes(note.data, MAX_BYTES_SHOWN)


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
