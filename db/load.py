"""Reads recordings and analyses back, exactly as they were stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from itertools import starmap
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any, NamedTuple

import msgspec

from wiretape.analysis.analyze import Analysis
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.headers import Headers
from wiretape.core.jsontext import shorten
from wiretape.core.recording import (
    Chunk,
    End,
    Ending,
    GuardAction,
    Mark,
    Recording,
    Request,
    Response,
    SocketNote,
    to_unix_us,
)
from wiretape.db.bodies import load_body_parts, unpack
from wiretape.db.connection import open_database, snapshot
from wiretape.db.links import stored_keys
from wiretape.db.store import ANSWER_COLUMNS, DERIVED_COLUMNS

_EXCHANGE = "SELECT * FROM calls JOIN _exchanges ON call_id = id"
_JUDGED = "id NOT IN (SELECT call_id FROM _leases)"
_MIN_UID_PREFIX = 8
_decode_headers = msgspec.json.Decoder(Headers).decode
_decode_tags = msgspec.json.Decoder(dict[str, str]).decode


class UnknownCallError(WiretapeError):
    pass


class DamagedCallError(WiretapeError):
    def __init__(self, call_id: int, cause: Exception) -> None:
        super().__init__(f"call {call_id} is damaged in the database: {cause}")
        self.call_id = call_id


class DamagedCalls:
    """Lets a command finish with the sound calls, and then fail with the numbers of the others."""

    def __init__(self) -> None:
        self.errors: list[DamagedCallError] = []

    @contextmanager
    def skipping(self) -> Iterator[None]:
        try:
            yield
        except DamagedCallError as error:
            self.errors.append(error)

    def raise_if_any(self) -> None:
        if self.errors:
            others = shorten(", ".join(str(error.call_id) for error in self.errors[1:]), 200)
            left_out = f"It was left out, as were these: {others}" if others else "It was left out"
            raise WiretapeError(f"{self.errors[0]}. {left_out}")


def find_call(connection: Connection, reference: str) -> int:
    """The id of the call that an id, a uid or the start of a uid refers to."""
    reference = reference.strip().lstrip("#")
    rows = connection.execute("SELECT id FROM calls WHERE uid = ?", [reference]).fetchall()
    if not rows and reference.isdecimal() and len(reference) < 19:
        rows = connection.execute("SELECT id FROM calls WHERE id = ?", [int(reference)]).fetchall()
    if not rows and len(reference) >= _MIN_UID_PREFIX:
        rows = connection.execute(
            "SELECT id FROM calls WHERE uid BETWEEN :start AND :start || '~' LIMIT 2",
            {"start": reference.lower()},
        ).fetchall()
    if len(rows) > 1:
        raise UnknownCallError(f"several calls have a uid that starts with {reference}: give more of it")
    if not rows:
        raise UnknownCallError(f"there is no call {reference}: `wiretape calls` lists them")
    return int(rows[0][0])


def holds_uid(connection: Connection, uid: str) -> bool:
    return connection.execute("SELECT 1 FROM calls WHERE uid = ?", [uid]).fetchone() is not None


def holds_session(connection: Connection, name: str) -> bool:
    return connection.execute("SELECT 1 FROM sessions WHERE name = ?", [name]).fetchone() is not None


def check_session(connection: Connection, name: str) -> None:
    if holds_session(connection, name):
        return
    missing = f"there is no session {name!r}: "
    if name.isdecimal():
        raise OptionError(missing, "for one call, use ", Option("call", name))
    names = {row[0].lower(): row[0] for row in connection.execute("SELECT name FROM sessions")}
    for close in get_close_matches(name.lower(), names, n=1):
        raise WiretapeError(f"{missing}did you mean {names[close]!r}?")
    raise WiretapeError(f"{missing}`wiretape sessions` lists them")


def judged_call_ids(connection: Connection, session: str | None = None) -> list[int]:
    """The calls that have ended and have their verdict, oldest first."""
    if session is not None:
        check_session(connection, session)
    where, values = ("", []) if session is None else ("AND session = ?", [session])
    rows = connection.execute(f"SELECT id FROM calls WHERE {_JUDGED} {where} ORDER BY started_at, id", values)
    return [row[0] for row in rows]


class StoredRequest(NamedTuple):
    """As much of a call as matching needs."""

    call_id: int
    session: str
    #: Without its body.
    head: Request
    body_parts: list[bytes]
    marks: frozenset[Mark]


def load_requests(connection: Connection, call_ids: list[int]) -> Iterator[StoredRequest]:
    """Load only the calls' requests. A history that one resends after another is inflated once."""
    rows = connection.execute(
        "SELECT calls.id, session, method, url, marks, request_headers, request_parts"
        " FROM json_each(?) AS wanted CROSS JOIN calls ON calls.id = wanted.value"
        " CROSS JOIN _exchanges ON call_id = calls.id ORDER BY wanted.key",
        [msgspec.json.encode(call_ids).decode()],
    )
    known: dict[int, bytes] = {}
    for row in rows:
        try:
            head = Request(row["method"], row["url"], _decode_headers(row["request_headers"]))
            body_parts = load_body_parts(connection, row["request_parts"], known)
        except ValueError as error:
            raise DamagedCallError(row["id"], error) from error
        yield StoredRequest(row["id"], row["session"], head, body_parts, _marks(row))


def load_recording(connection: Connection, call_id: int, parts: dict[int, bytes] | None = None) -> Recording:
    """Load one call. Pass the same `parts` for each call of a run, so that its history is inflated once."""
    with snapshot(connection):
        row = _one(connection, f"{_EXCHANGE} WHERE id = ?", call_id)
        try:
            body = b"".join(load_body_parts(connection, row["request_parts"], {} if parts is None else parts))
            return Recording(
                uid=row["uid"],
                session=row["session"],
                started_us=to_unix_us(datetime.fromisoformat(row["started_at"])),
                request=Request(row["method"], row["url"], _decode_headers(row["request_headers"]), body),
                response=row["response"] and msgspec.json.decode(row["response"], type=Response),
                chunks=tuple(load_chunks(connection, call_id)),
                end=row["ending"] and _end(row),
                marks=_marks(row),
                machine=row["machine"],
                utc_offset_minutes=row["utc_offset_minutes"],
                connection=row["connection"],
                tags=tuple(_decode_tags(row["tags"]).items()),
                notes=_notes(connection, call_id) if row["connection"] else (),
            )
        except (ValueError, TypeError) as error:
            raise DamagedCallError(call_id, error) from error


def load_chunks(connection: Connection, call_id: int) -> list[Chunk]:
    """Load a call's chunks, packed or in rows. Raises ValueError if they are damaged."""
    with snapshot(connection):
        cursor = connection.cursor()
        cursor.row_factory = None
        packed = cursor.execute("SELECT packed FROM _packed_chunks WHERE call_id = ?", [call_id]).fetchone()
        chunks = unpack(packed[0]) if packed else []
        query = "SELECT at_us, data FROM chunks WHERE call_id = ? AND seq >= ? ORDER BY seq"
        chunks += starmap(Chunk, cursor.execute(query, [call_id, len(chunks)]))
    return chunks


def load_analysis(connection: Connection, call_id: int) -> Analysis:
    """The stored analysis. Its text is empty if the call is open or was pruned."""
    row = _one(connection, "SELECT * FROM calls LEFT JOIN answers ON call_id = id WHERE id = ?", call_id)
    values: dict[str, Any] = {name: row[name] for name in DERIVED_COLUMNS}
    values |= {name: row[name] or "" for name in ANSWER_COLUMNS}
    try:
        values |= {name: msgspec.json.decode(values[name] or "[]") for name in ("warnings", "tool_calls")}
        values["link_keys"] = stored_keys(connection, call_id)
        return msgspec.convert(values, Analysis, strict=False)
    except ValueError as error:
        raise DamagedCallError(call_id, error) from error


def load_calls(database: Path, call_ids: list[int]) -> list[tuple[Recording, Analysis]]:
    """Load calls with their analyses, oldest first."""
    if not call_ids:
        return []
    with open_database(database) as connection, snapshot(connection):
        return [
            (load_recording(connection, each), load_analysis(connection, each)) for each in sorted(call_ids)
        ]


def _one(connection: Connection, query: str, call_id: int) -> Row:
    row: Row | None = connection.execute(query, [call_id]).fetchone()
    if row is None:
        raise UnknownCallError(f"there is no call {call_id}: `wiretape calls` lists them")
    return row


def _notes(connection: Connection, call_id: int) -> tuple[SocketNote, ...]:
    rows = connection.execute(
        "SELECT kind, after, at_us, data, binary FROM _socket_notes WHERE call_id = ? ORDER BY seq", [call_id]
    )
    return msgspec.convert(list(map(tuple, rows)), tuple[SocketNote, ...], strict=False)


def _end(row: Row) -> End:
    guard = row["guard"] and GuardAction(row["guard"])
    observed = Ending(row["ending"]), row["end_us"], row["end_detail"], bool(row["lagged"])
    return End(*observed, guard, row["guard_attempt"], row["attempt_group"])


def _marks(row: Row) -> frozenset[Mark]:
    return msgspec.json.decode(row["marks"], type=frozenset[Mark])
