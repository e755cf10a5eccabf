"""One call: its verdict, what was said, when each chunk came, and the bytes themselves."""

from sqlite3 import Connection
from typing import Any

from wiretape.dashboard.formats import ENDINGS, Top, spell_bytes
from wiretape.dashboard.messages import MAX_TEXT_CHARACTERS, Display, request_text
from wiretape.dashboard.remarks import NOTES, REMARKS
from wiretape.dashboard.scope import Scope
from wiretape.dashboard.timeline import chart_spec, trace
from wiretape.db.connection import snapshot
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.reports.browsing import neighbours
from wiretape.db.reports.failures import retry_of
from wiretape.db.reports.listing import get_call
from wiretape.streams.analysis import ANALYZER_VERSION, analyze
from wiretape.streams.conversations.news import last_answer
from wiretape.streams.conversations.parts import Exchange, Part
from wiretape.streams.conversations.reading import read_exchange, read_prompt, read_reply
from wiretape.streams.decoding import codings
from wiretape.streams.outcomes import Outcome
from wiretape.streams.recording import Mark, NoteKind, Recording, SocketNote, to_unix_us
from wiretape.streams.rules import Rules

CHUNKS_A_PAGE = 200
MAX_BYTES_SHOWN = 2000
#: Of the history, of what is new, and of each choice.
MAX_PARTS = 200
MAX_CHOICES = 16
MAX_NOTES = 200


def build(connection: Connection, scope: Scope, call_id: int) -> dict[str, Any]:
    with snapshot(connection):
        call, recording = get_call(connection, call_id), load_recording(connection, call_id)
        analysis = load_analysis(connection, call_id)
        previous = call["previous"] and load_recording(connection, call["previous"])
        related = {
            "retry": retry_of(connection, call_id),
            "neighbours": neighbours(connection, call_id, call["session"]),
        }
    if is_open := call["outcome"] == Outcome.IN_PROGRESS:
        analysis = analyze(recording, Rules())
    first = min(scope.position or 0, max(len(recording.chunks) - 1, 0)) // CHUNKS_A_PAGE * CHUNKS_A_PAGE
    shown = range(first, min(first + CHUNKS_A_PAGE, len(recording.chunks)))
    timeline = trace(recording, shown)
    body = timeline.reading.body
    said = _conversation(Exchange(read_prompt(body.request_fields), read_reply(body.answer)), previous)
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


def _conversation(exchange: Exchange, previous: Recording | None) -> dict[str, Any]:
    prompt, reply = exchange.prompt, exchange.reply
    context: tuple[Part, ...] = exchange.parts
    # Such a request holds results whose calls are only in the answer that it continues.
    if previous and prompt.previous_response_id:
        context += read_exchange(previous).reply.parts
    display = Display(context)
    choices = [display.show_all(each[:MAX_PARTS], MAX_TEXT_CHARACTERS) for each in reply.choices[:1]]
    choices += [display.show_all(each[:MAX_PARTS]) for each in reply.choices[1:MAX_CHOICES]]
    start = last_answer(prompt.parts).stop
    history, news = prompt.parts[:start], prompt.parts[start:]
    return {
        "prompt": prompt,
        "reply": reply,
        "choices": choices,
        "first_choice_is_whole": any(choices[:1])
        and [each.text for each in choices[0]] == [each.text for each in reply.parts],
        "news": Top(display.show_all(news[-MAX_PARTS:]), len(news)),
        "history": Top(display.show_all(history[-MAX_PARTS:]), len(history)),
    }


def _notes(recording: Recording) -> dict[str, Any]:
    notes = [note for note in recording.notes if note.kind in NOTES]
    rows = [(NOTES[note.kind], _note_text(note)) for note in notes[-MAX_NOTES:]]
    return {"notes": Top(rows, len(notes))}


def _note_text(note: SocketNote) -> str:
    if note.kind in (NoteKind.SERVER_CLOSE, NoteKind.CLIENT_CLOSE) and note.data:
        return f"code {int.from_bytes(note.data[:2])} {spell_bytes(note.data[2:], MAX_BYTES_SHOWN)}"
    return spell_bytes(note.data, MAX_BYTES_SHOWN)
