"""One call: its verdict, what was said, when each chunk came, and the bytes themselves."""

import json
from sqlite3 import Connection
from typing import Any

import msgspec

from wiretape.dashboard.conversation import conversation
from wiretape.dashboard.formats import ENDINGS, abridge, spell_bytes
from wiretape.dashboard.scope import Scope
from wiretape.dashboard.timeline import Timeline, trace
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.browsing import neighbours
from wiretape.db.reports.failures import retry_of
from wiretape.db.reports.listing import get_call
from wiretape.streams.analysis import ANALYZER_VERSION, Analysis, analyze
from wiretape.streams.decoding import codings
from wiretape.streams.outcomes import CallWarning, Outcome
from wiretape.streams.recording import Mark, Recording, Request, to_unix_us
from wiretape.streams.requests import request_json
from wiretape.streams.rules import Rules

CHUNKS_A_PAGE = 200
MAX_BYTES_SHOWN = 2000
MAX_TEXT_CHARACTERS = 200_000
MAX_TOOL_CALLS_SHOWN = 100

_REMARKS = {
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
    Mark.REDACTED: "A credential in the body was masked.",
    Mark.LOST: "Some chunks could not be recorded.",
    Mark.CAPPED: "The response was over the capture limit, so only its start was kept.",
    Mark.REQUEST_DROPPED: "The request's body was not kept.",
    Mark.SCRUBBED: "Its text was replaced when it was exported.",
    Mark.PRUNED: "Its request, chunks and text were deleted. The verdict and figures remain.",
}


def build(connection: Connection, scope: Scope, call_id: int) -> dict[str, Any]:
    call, recording = get_call(connection, call_id), load_recording(connection, call_id)
    is_open = call["outcome"] == Outcome.IN_PROGRESS
    analysis = analyze(recording, Rules()) if is_open else load_analysis(connection, call_id)
    first = min(scope.position or 0, max(len(recording.chunks) - 1, 0)) // CHUNKS_A_PAGE * CHUNKS_A_PAGE
    shown = range(first, min(first + CHUNKS_A_PAGE, len(recording.chunks)))
    timeline = trace(recording, shown)
    answer = _answer(analysis)
    flags = call["warnings"] + call["marks"]
    return {
        "call": call,
        "recording": recording,
        "analysis": analysis,
        "is_open": is_open,
        "is_pruned": Mark.PRUNED in recording.marks,
        "is_outdated": call["analyzer_version"] < ANALYZER_VERSION and Mark.PRUNED not in recording.marks,
        "ending": recording.end and ENDINGS[recording.end.ending],
        "remarks": {name: text for name, text in _REMARKS.items() if name in flags},
        "retry": retry_of(connection, call_id),
        "neighbours": neighbours(connection, call_id, call["session"]),
        "answer": answer,
        "playable": bool(timeline.points) and answer["is_whole"] and not is_open,
        "timeline": _timeline_spec(recording, analysis, timeline, scope),
        "shown": shown,
        "page_size": CHUNKS_A_PAGE,
        "chunks": [(seq, recording.chunks[seq]) for seq in shown],
        "events": timeline.events,
        "has_more_events": timeline.has_more_events,
        "spell": lambda data: spell_bytes(data, MAX_BYTES_SHOWN),
        "codings": codings(recording.response.headers) if recording.response else [],
        **_request(recording.request),
    }


def _request(request: Request) -> dict[str, Any]:
    value = request_json(request)
    messages, left_out = conversation(value if isinstance(value, dict) else {})
    if value is None:
        body = spell_bytes(request.body, MAX_TEXT_CHARACTERS)
    else:
        body = abridge(json.dumps(value, indent=2, ensure_ascii=False), MAX_TEXT_CHARACTERS)
    return {"messages": messages, "messages_left_out": left_out, "request_body": body}


def _answer(analysis: Analysis) -> dict[str, Any]:
    text, reasoning = (abridge(each, MAX_TEXT_CHARACTERS) for each in (analysis.text, analysis.reasoning))
    tool_calls = [
        msgspec.structs.replace(each, arguments=abridge(each.arguments, MAX_TEXT_CHARACTERS // 4))
        for each in analysis.tool_calls[:MAX_TOOL_CALLS_SHOWN]
    ]
    texts_are_whole = text == analysis.text and reasoning == analysis.reasoning
    around_notice = (text, "", "")
    # The notice can also end another choice than the one that is shown.
    if analysis.notice and analysis.notice in text:
        around_notice = text.rpartition(analysis.notice)
    return {
        "text": around_notice,
        "reasoning": reasoning,
        "tool_calls": tool_calls,
        "is_empty": not (text or reasoning or tool_calls),
        "is_whole": texts_are_whole and tuple(tool_calls) == analysis.tool_calls,
    }


def _timeline_spec(
    recording: Recording, analysis: Analysis, timeline: Timeline, scope: Scope
) -> dict[str, Any] | None:
    ended_empty = not recording.chunks and analysis.duration_ms is not None
    if not timeline.points and (not ended_empty or Mark.PRUNED in recording.marks):
        return None
    last_ms = timeline.points[-1].at_ms if timeline.points else 0
    ending, open_ms = "still open", (to_unix_us(scope.now) - recording.started_us) / 1000
    if recording.end:
        ending, open_ms = ENDINGS[recording.end.ending], 0
    return {
        "kind": "timeline",
        "points": timeline.points,
        "outcome": analysis.outcome,
        "first_token_ms": analysis.first_token_ms,
        "end_ms": max(analysis.duration_ms or open_ms or 0, last_ms),
        "ending": ending,
        "gap": None if timeline.gap_start_ms is None else [timeline.gap_start_ms, analysis.max_gap_ms],
        "notice_from": analysis.text.rfind(analysis.notice) if analysis.notice else -1,
    }
