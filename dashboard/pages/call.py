"""One call: its verdict, what was said, when each chunk came, and the bytes themselves."""

from sqlite3 import Connection
from typing import Any

from wiretape.dashboard.formats import ENDINGS, Top, spell_bytes
from wiretape.dashboard.messages import MAX_PARTS, MAX_TEXT_CHARACTERS, Display, request_text
from wiretape.dashboard.remarks import NOTES, REMARKS
from wiretape.dashboard.scope import Scope
from wiretape.dashboard.timeline import chart_spec, trace
from wiretape.db.connection import snapshot
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.browsing import neighbours
from wiretape.db.reports.failures import retry_of
from wiretape.db.reports.listing import get_call
from wiretape.db.runs import load_run
from wiretape.streams.analysis import ANALYZER_VERSION, analyze
from wiretape.streams.conversations.news import last_answer
from wiretape.streams.conversations.parts import Exchange, Part
from wiretape.streams.conversations.reading import read_exchange
from wiretape.streams.decoding import codings
from wiretape.streams.outcomes import Outcome
from wiretape.streams.recording import Mark, Recording, SocketNote, to_unix_us
from wiretape.streams.runs.caching import cache_miss
from wiretape.streams.runs.calls import RunCall

CHUNKS_A_PAGE = 200
MAX_BYTES_SHOWN = 2000
MAX_CHOICES = 16
MAX_NOTES = 200


def build(connection: Connection, scope: Scope, call_id: int) -> dict[str, Any]:
    with snapshot(connection):
        call, recording = get_call(connection, call_id), load_recording(connection, call_id)
        analysis = load_analysis(connection, call_id)
        pair = load_run(connection, [call["previous"], call_id], scope.rules) if call["previous"] else []
        related = {
            "retry": retry_of(connection, call_id),
            "neighbours": neighbours(connection, call_id, call["session"]),
        }
    if is_open := call["outcome"] == Outcome.IN_PROGRESS:
        analysis = analyze(recording, scope.rules)
    first = min(scope.position or 0, max(len(recording.chunks) - 1, 0)) // CHUNKS_A_PAGE * CHUNKS_A_PAGE
    shown = range(first, min(first + CHUNKS_A_PAGE, len(recording.chunks)))
    timeline = trace(recording, shown)
    body = timeline.reading.body
    said = _conversation(read_exchange(body), pair[:1])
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
        "playable": bool(timeline.points) and said["first_choice_is_whole"] and not is_open,
        "cache_miss": pair and cache_miss(pair[0], pair[1], scope.rules),
        "timeline": chart_spec(timeline, analysis, to_unix_us(scope.now)),
        "shown": shown,
        "page_size": CHUNKS_A_PAGE,
        "chunks": [(seq, recording.chunks[seq]) for seq in shown],
        "events": timeline.events,
        "has_more_events": timeline.has_more_events,
        "spell": lambda data: spell_bytes(data, MAX_BYTES_SHOWN),
        "codings": codings(recording.response.headers) if recording.response else [],
        "request_body": request_text(recording.request),
        **_notes(recording),
        **related,
        **said,
    }


def _conversation(exchange: Exchange, earlier: list[RunCall]) -> dict[str, Any]:
    prompt, reply = exchange.prompt, exchange.reply
    # Where the provider keeps the history, a result's call is only in the answer before.
    display = Display([*(part for call in earlier for part in call.reply.parts), *exchange.parts])
    choices = [
        [display.show(part, None if number else MAX_TEXT_CHARACTERS) for part in parts[:MAX_PARTS]]
        for number, parts in enumerate(reply.choices[:MAX_CHOICES])
    ]
    is_whole = any(choices[:1]) and [each.text for each in choices[0]] == [each.text for each in reply.parts]
    start = _start_of_news(prompt.parts, earlier)
    return {
        "prompt": prompt,
        "reply": reply,
        "choices": choices,
        "first_choice_is_whole": is_whole,
        "news": display.latest(prompt.parts[start:]),
        "history": display.latest(prompt.parts[:start]),
    }


def _start_of_news(parts: tuple[Part, ...], earlier: list[RunCall]) -> int:
    answered = last_answer(parts)
    # A request can end with the first words of its own answer.
    if answered.stop == len(parts):
        answered = last_answer(parts[: answered.start])
    if answered.stop or not earlier:
        return int(answered.stop)
    # Where the provider keeps the history, only the instructions are sent again.
    opening = tuple(earlier[0].opening)
    return len(opening) if parts[: len(opening)] == opening else 0


def _notes(recording: Recording) -> dict[str, Any]:
    notes = [note for note in recording.notes if note.kind in NOTES]
    rows = [(NOTES[note.kind], _note_text(note)) for note in notes[-MAX_NOTES:]]
    return {"notes": Top(rows, len(notes))}


def _note_text(note: SocketNote) -> str:
    if note.kind.is_close and note.data:
        return f"code {int.from_bytes(note.data[:2])} {spell_bytes(note.data[2:], MAX_BYTES_SHOWN)}"
    return spell_bytes(note.data, MAX_BYTES_SHOWN)
