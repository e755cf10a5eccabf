"""Writes an HTTP Archive (HAR 1.2) for a browser's network panel, one entry at a time."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeAlias
from urllib.parse import parse_qsl

import msgspec
from msgspec.structs import replace

from wiretape.analysis.analyze import analyze
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.headers import Headers, header
from wiretape.core.installation import installed
from wiretape.core.recording import End, Ending, NoteKind, Recording, Request, Response, to_timestamp
from wiretape.core.rules import Rules
from wiretape.formats.har.reading import WiretapeFields
from wiretape.formats.har.sockets import har_messages

Json: TypeAlias = dict[str, Any]

_NO_RESPONSE = Response(0, http_version="")


def write_har(recordings: Iterable[Recording], file: IO[bytes], rules: Rules) -> None:
    creator = json.dumps({"name": "wiretape", "version": installed().version})
    file.write(f'{{"log": {{"version": "1.2", "creator": {creator}, "entries": ['.encode())
    for number, entry in enumerate(_entries(recordings, rules)):
        file.write(b",\n" if number else b"\n")
        file.write(json.dumps(entry).encode())
    file.write(b"\n]}}\n")


def _entries(recordings: Iterable[Recording], rules: Rules) -> Iterator[Json]:
    """A WebSocket is one entry, so its calls are held, and come last."""
    sockets: dict[str, list[Recording]] = {}
    for recording in recordings:
        if recording.connection:
            sockets.setdefault(recording.connection, []).append(recording)
        else:
            yield _entry(recording, rules)
    for connection, turns in sockets.items():
        yield _socket_entry(connection, turns, rules)


def _socket_entry(connection: str, turns: list[Recording], rules: Rules) -> Json:
    first, last = turns[0], turns[-1]
    request = replace(first.request, url=first.request.url.replace("http", "ws", 1), body=b"")
    ending = last.end.ending if last.end else Ending.RECORDER_STOPPED
    if any(note.kind is NoteKind.CUT for note in last.notes) and ending is Ending.CLEAN:
        ending = Ending.UPSTREAM_CUT
    calls = [(turn.uid, tuple(sorted(turn.marks))) for turn in turns]
    own = _own_fields(turns, uid=connection, ending=ending, calls=calls)
    return _entry(replace(first, request=request, chunks=()), rules) | {
        "comment": ", ".join(analyze(turn, rules).outcome for turn in turns),
        "_resourceType": "websocket",
        "_webSocketMessages": msgspec.to_builtins(har_messages(turns)),
        "_wiretape": own,
    }


def _own_fields(recordings: list[Recording], **fields: Any) -> Any:
    """Returns `_wiretape` for an entry, which is one call or the turns of one WebSocket."""
    first, ends = recordings[0], {each.uid: each.end for each in recordings if each.end}
    own = WiretapeFields(
        session=first.session,
        machine=first.machine,
        tags=dict(first.tags),
        guard={uid: end.guard for uid, end in ends.items() if end.guard},
        attempts={uid: (end.attempt, end.attempt_group) for uid, end in ends.items() if end.attempt},
        **fields,
    )
    return msgspec.to_builtins(own)


def _entry(recording: Recording, rules: Rules) -> Json:
    end = recording.end or End(Ending.RECORDER_STOPPED)
    analysis = analyze(recording, rules)
    wait = analysis.headers_ms if recording.response else analysis.duration_ms
    receive = max((analysis.duration_ms or 0) - (wait or 0), 0)
    marks = tuple(sorted(recording.marks))
    return {
        "startedDateTime": to_timestamp(recording.started_us),
        "time": round((wait or 0) + receive, 3),
        "request": _request(recording.request),
        "response": _response(recording),
        "cache": {},
        "timings": {"send": 0, "wait": wait or 0, "receive": round(receive, 3)},
        "comment": f"{analysis.outcome}: {analysis.reason}",
        "_resourceType": "fetch",
        "_eventSourceMessages": _timed_events(recording),
        "_wiretape": _own_fields(
            [recording], uid=recording.uid, ending=end.ending, detail=end.detail, marks=marks
        ),
    }


def _request(request: Request) -> Json:
    query = parse_qsl(request.url.partition("?")[2], keep_blank_values=True)
    fields: Json = {"method": request.method, "url": request.url, "httpVersion": "HTTP/1.1"}
    fields |= {"queryString": _pairs(query), **_message(request.headers, request.body)}
    if request.body:
        fields["postData"] = _content(request.headers, request.body)
    return fields


def _response(recording: Recording) -> Json:
    response, body = recording.response or _NO_RESPONSE, recording.body
    return {
        "status": response.status,
        "statusText": response.reason,
        "httpVersion": response.http_version,
        **_message(response.headers, body),
        "content": _content(response.headers, body),
        "redirectURL": header(response.headers, "location") or "",
    }


def _message(headers: Headers, body: bytes) -> Json:
    return {"cookies": [], "headers": _pairs(headers), "headersSize": -1, "bodySize": len(body)}


def _pairs(pairs: Iterable[tuple[str, str]]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in pairs]


def _content(headers: Headers, body: bytes) -> Json:
    """HAR holds bodies decoded. One that cannot be is written as it came."""
    with suppress(UndecodableError):
        body = decode_body(headers, body)
    described = {"size": len(body), "mimeType": header(headers, "content-type") or ""}
    try:
        return {**described, "text": body.decode()}
    except UnicodeDecodeError:
        return {**described, "text": base64.b64encode(body).decode(), "encoding": "base64"}


def _timed_events(recording: Recording) -> list[Json]:
    """What Chrome shows in its EventStream tab."""
    call = ParsedCall(recording)
    events = call.events
    if not isinstance(call.body.framer, ServerSentEvents):
        return []
    if call.body.unterminated:
        events = events[:-1]  # a browser drops it
    return [
        {
            "time": (recording.started_us + at_us) / 1e6,
            "eventName": event.name or "message",
            "eventId": event.id,
            "data": event.data.decode(errors="replace"),
        }
        for event in events
        if (at_us := recording.chunks[event.chunk].at_us) is not None
    ]
