"""Writes recordings and analyses. Call these inside a transaction."""

from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

import msgspec

from wiretape.analysis.analyze import Analysis
from wiretape.core.batching import batched
from wiretape.core.recording import Chunk, End, Mark, Recording, Response, SocketNote, to_timestamp
from wiretape.core.rules import Outcome
from wiretape.db.bodies import release_body, store_body
from wiretape.db.links import link_call

ANSWER_COLUMNS = ("prompt", "text", "reasoning", "tool_calls", "searchable", "possible_notice")
DERIVED_COLUMNS = tuple(
    name for name in Analysis.__struct_fields__ if name not in (*ANSWER_COLUMNS, "link_keys")
)
_ROWS_PER_INSERT = 50


def add_call(connection: Connection, recording: Recording, analysis: Analysis) -> int:
    """Store a call that the database does not hold yet, and return its id."""
    request = recording.request
    started_at = to_timestamp(recording.started_us)
    session = {"name": recording.session, "start": started_at}
    connection.execute(
        "INSERT INTO sessions (name, started_at) SELECT :name, :start"
        " WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE name = :name)",
        session,
    )
    connection.execute(
        "UPDATE sessions SET started_at = :start WHERE name = :name AND started_at > :start", session
    )
    response, end = recording.response, recording.end
    row = {
        "uid": recording.uid,
        "session": recording.session,
        "machine": recording.machine,
        "started_at": started_at,
        "method": request.method,
        "url": request.url,
        "host": request.host,
        "status": response and response.status,
        "ending": end and end.ending,
        "marks": _json(sorted(recording.marks)),
        "guard": end and end.guard,
        "guard_attempt": end and end.attempt,
        "transport": recording.transport,
        "connection": recording.connection,
        "tags": _json(dict(recording.tags)),
        **dict(zip(DERIVED_COLUMNS, _values(analysis, DERIVED_COLUMNS), strict=True)),
    }
    insert = f"INSERT INTO calls ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING id"
    call_id: int = connection.execute(insert, list(row.values())).fetchone()[0]
    sent = [_json(request.headers), _json(store_body(connection, request.body))]
    received = [response and _json(response), end and end.at_us, end and end.detail, bool(end and end.lagged)]
    connection.execute(
        "INSERT INTO _exchanges (call_id, request_headers, request_parts, response, end_us, end_detail,"
        " lagged, attempt_group, utc_offset_minutes) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [call_id, *sent, *received, end and end.attempt_group, recording.utc_offset_minutes],
    )
    add_chunks(connection, [(call_id, 0, recording.chunks)])
    add_notes(connection, call_id, 0, recording.notes)
    if analysis.outcome is not Outcome.IN_PROGRESS:
        link_call(connection, call_id, analysis)
        if Mark.PRUNED not in recording.marks:
            set_answer(connection, call_id, analysis)
    return call_id


def set_response(connection: Connection, call_id: int, response: Response) -> None:
    connection.execute("UPDATE calls SET status = ? WHERE id = ?", [response.status, call_id])
    connection.execute("UPDATE _exchanges SET response = ? WHERE call_id = ?", [_json(response), call_id])


def add_chunks(connection: Connection, runs: Iterable[tuple[int, int, Iterable[Chunk]]]) -> None:
    """Insert runs of chunks, each as (call id, first seq, chunks). One that is there already is skipped."""
    values: list[Any] = []
    for call_id, first_seq, chunks in runs:
        for seq, chunk in enumerate(chunks, first_seq):
            values += call_id, seq, chunk.at_us, chunk.data
    # Starting a statement costs as much as inserting a row, so each inserts many.
    whole = len(values) - len(values) % (4 * _ROWS_PER_INSERT)
    for rows, part in ((_ROWS_PER_INSERT, values[:whole]), (1, values[whole:])):
        placeholders = ", ".join(["(?, ?, ?, ?)"] * rows)
        connection.executemany(
            f"INSERT OR IGNORE INTO chunks (call_id, seq, at_us, data) VALUES {placeholders}",
            batched(part, 4 * rows),
        )


def add_notes(connection: Connection, call_id: int, first_seq: int, notes: Iterable[SocketNote]) -> None:
    connection.executemany(
        "INSERT OR IGNORE INTO _socket_notes VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(call_id, seq, *msgspec.structs.astuple(note)) for seq, note in enumerate(notes, first_seq)],
    )


def add_late_notes(connection: Connection, uid: str, first_seq: int, notes: Iterable[SocketNote]) -> None:
    """Add notes to a socket's turn that has ended, unless it has been pruned since."""
    rows = connection.execute("SELECT id FROM calls WHERE uid = ? AND NOT instr(marks, 'pruned')", [uid])
    for (call_id,) in rows.fetchall():
        add_notes(connection, call_id, first_seq, notes)


def add_marks(connection: Connection, call_id: int, marks: Iterable[Mark]) -> None:
    connection.execute(
        "UPDATE calls SET marks = (SELECT json_group_array(value) FROM"
        " (SELECT value FROM json_each(calls.marks) UNION SELECT value FROM json_each(?))) WHERE id = ?",
        [_json(list(marks)), call_id],
    )


def set_end(connection: Connection, call_id: int, end: End) -> None:
    connection.execute(
        "UPDATE calls SET ending = ?, guard = ?, guard_attempt = ? WHERE id = ?",
        [end.ending, end.guard, end.attempt, call_id],
    )
    connection.execute(
        "UPDATE _exchanges SET end_us = ?, end_detail = ?, lagged = ?, attempt_group = ? WHERE call_id = ?",
        [end.at_us, end.detail, end.lagged, end.attempt_group, call_id],
    )


def replace_chunks(connection: Connection, call_id: int, chunks: Iterable[Chunk]) -> None:
    # Zeroed in place first: deleting a row moves others, and SQLite can leave a copy of what it moves.
    connection.execute("UPDATE chunks SET data = zeroblob(length(data)) WHERE call_id = ?", [call_id])
    for table in ("chunks", "_packed_chunks"):
        connection.execute(f"DELETE FROM {table} WHERE call_id = ?", [call_id])
    add_chunks(connection, [(call_id, 0, chunks)])


def replace_response(connection: Connection, call_id: int, masked: Recording) -> None:
    """Store a call's response anew, once more of it has been masked."""
    if masked.response:
        set_response(connection, call_id, masked.response)
    replace_chunks(connection, call_id, masked.chunks)
    add_marks(connection, call_id, masked.marks)


def replace_request(connection: Connection, call_id: int, masked: Recording) -> None:
    """Store anew a call's request, and all else but its response that can hold a secret."""
    request = masked.request
    # Setting the host too fires the triggers that move the call to the sums of its new tags.
    values = [request.url, request.host, _json(dict(masked.tags)), call_id]
    connection.execute("UPDATE calls SET url = ?, host = ?, tags = ? WHERE id = ?", values)
    (old,) = connection.execute(
        "SELECT request_parts FROM _exchanges WHERE call_id = ?", [call_id]
    ).fetchone()
    connection.execute(
        "UPDATE _exchanges SET request_headers = ?, request_parts = ?, end_detail = ? WHERE call_id = ?",
        [
            _json(request.headers),
            _json(store_body(connection, request.body)),
            masked.end and masked.end.detail,
            call_id,
        ],
    )
    release_body(connection, old)
    connection.execute("DELETE FROM _socket_notes WHERE call_id = ?", [call_id])
    add_notes(connection, call_id, 0, masked.notes)


def set_figures(connection: Connection, call_id: int, analysis: Analysis) -> None:
    assignments = ", ".join(f"{name} = ?" for name in DERIVED_COLUMNS)
    values = _values(analysis, DERIVED_COLUMNS)
    connection.execute(f"UPDATE calls SET {assignments} WHERE id = ?", [*values, call_id])
    link_call(connection, call_id, analysis)


def set_answer(connection: Connection, call_id: int, analysis: Analysis) -> None:
    connection.execute("DELETE FROM answers WHERE call_id = ?", [call_id])
    values = _values(analysis, ANSWER_COLUMNS)
    connection.execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", [call_id, *values])


def drop_bodies(connection: Connection, call_id: int) -> None:
    """Delete a call's request body, chunks and text. Its figures and verdict stay."""
    rows = connection.execute("SELECT request_parts FROM _exchanges WHERE call_id = ?", [call_id])
    for row in rows.fetchall():
        release_body(connection, row[0])
    connection.execute("UPDATE _exchanges SET request_parts = '[]' WHERE call_id = ?", [call_id])
    for table in ("chunks", "_packed_chunks", "_socket_notes", "answers"):
        connection.execute(f"DELETE FROM {table} WHERE call_id = ?", [call_id])
    add_marks(connection, call_id, [Mark.PRUNED])


def delete_call(connection: Connection, call_id: int) -> None:
    drop_bodies(connection, call_id)
    for row in connection.execute("DELETE FROM calls WHERE id = ? RETURNING session", [call_id]).fetchall():
        connection.execute(
            "DELETE FROM sessions WHERE name = :name"
            " AND NOT EXISTS (SELECT 1 FROM calls WHERE session = :name)",
            {"name": row[0]},
        )


def _values(analysis: Analysis, names: tuple[str, ...]) -> list[Any]:
    values = (getattr(analysis, name) for name in names)
    return [_json(value) if isinstance(value, tuple) else value for value in values]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
