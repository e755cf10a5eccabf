"""One call: its verdict, what was said, when each chunk came, and its bytes."""

import shlex
from sqlite3 import Connection
from typing import Any

from wiretape.analysis.analyze import ANALYZER_VERSION, analyze
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.compression import codings
from wiretape.core.parts import Prompt
from wiretape.core.recording import Mark, NoteKind, Recording, SocketNote, to_unix_us
from wiretape.core.rules import CallWarning, Outcome
from wiretape.dashboard.rendering import ENDINGS
from wiretape.dashboard.scope import Scope
from wiretape.dashboard.timeline import block_arrivals, chart_points, chart_spec
from wiretape.db.connection import snapshot
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.browsing import neighbours, place_in_session
from wiretape.db.reports.failures import retry_of
from wiretape.db.reports.listing import get_call
from wiretape.db.runs import load_run
from wiretape.formats.html.messages import (
    MAX_PARTS,
    MAX_TEXT_CHARACTERS,
    Display,
    Top,
    format_bytes,
    request_text,
)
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
