"""Breaks a recording on purpose. Each fault is a pure function from one recording to another."""

import base64
from http.client import responses

from msgspec.structs import replace

from wiretape.replay.faults.outline import Outline, outline
from wiretape.replay.faults.specs import Fault
from wiretape.replay.reshaping import decoded, with_chunks
from wiretape.streams.dialects.base import Spelled
from wiretape.streams.errors import WiretapeError
from wiretape.streams.framings.json_array import JsonArray
from wiretape.streams.jsontext import compact_json
from wiretape.streams.reading import read_recording
from wiretape.streams.recording import Chunk, End, Ending, Mark, NoteKind, Recording, Response, SocketNote
from wiretape.streams.requests import request_fields
from wiretape.streams.sockets.protocols import protocol_of_turn

NOTICE = "[Error: generation failed, please try again]"
ERROR_MESSAGE = "The server had an error while generating (injected by wiretape)."
MAX_SPLIT_CHUNKS = 2_000_000
_RETRY_AFTER_STATUSES = (429, 503, 529)


class UnfitFaultError(WiretapeError):
    """The fault makes no sense for this recording. The message says why."""


def apply_fault(recording: Recording, fault: Fault) -> Recording:
    """The recording's times must all be known, as `at_speed` leaves them."""
    if recording.connection and fault.kind in ("http", "split"):
        return _refused_turn(recording, fault)
    if fault.kind == "http":
        return _http_error(recording, int(fault.amount))
    if recording.response is None:
        raise UnfitFaultError("it got no response")
    if fault.kind == "split":
        return _split(recording, int(fault.amount))
    plain = decoded(recording)
    shape = outline(plain)
    boundary = _boundary(fault, last_boundary(plain, shape, fault.kind))
    before, after = _divide(plain, shape.offset(boundary))
    end = plain.end or End(Ending.RECORDER_STOPPED)
    # Whatever happens instead does so when the next event would have come.
    at_us = (after[0].at_us if after else end.at_us) or 0
    if fault.kind == "stall":
        delay = round(fault.amount * 1e6)
        late = [Chunk((chunk.at_us or 0) + delay, chunk.data) for chunk in after]
        return replace(with_chunks(plain, before + late), end=replace(end, at_us=(end.at_us or 0) + delay))
    injected = [Chunk(at_us, data) for data in _closing_bytes(plain, shape, fault.kind, boundary)]
    ending = Ending.UPSTREAM_CUT if fault.kind == "cut" else Ending.CLEAN
    broken = _ended(with_chunks(plain, before + injected), End(ending, at_us), len(before))
    if broken.connection and fault.kind == "end":
        close = SocketNote(NoteKind.SERVER_CLOSE, len(broken.chunks), at_us, (1000).to_bytes(2))
        return replace(broken, notes=(*broken.notes, close))
    return broken


def last_boundary(plain: Recording, shape: Outline, kind: str) -> int:
    """The largest N that a kind of fault can take. Raises UnfitFaultError if it can take none."""
    reader = shape.reader
    if kind == "stall":
        return len(shape.events)
    if plain.response is None:
        raise UnfitFaultError("it got no response")
    if plain.response.status >= 300:
        raise UnfitFaultError(f"it is an HTTP {plain.response.status}, not an answer")
    if reader.problem:
        raise UnfitFaultError(f"its body {reader.problem}")
    if kind != "cut" and not reader.streamed:
        raise UnfitFaultError("it is not a stream")
    if kind != "cut" and reader.dialect.terminal_marker is None:
        raise UnfitFaultError("its dialect is unknown, so wiretape cannot spell that in it")
    return shape.last_open


def _boundary(fault: Fault, last: int) -> int:
    if fault.events is None:
        return int(last * (fault.percent or 0) / 100)
    if fault.events > last:
        raise UnfitFaultError(f"that is past its end: N runs from 0 to {last}, or from 0% to 100%")
    return fault.events


def _divide(recording: Recording, offset: int) -> tuple[list[Chunk], list[Chunk]]:
    chunks = list(recording.chunks)
    for index, chunk in enumerate(chunks):
        if offset < len(chunk.data):
            head, tail = Chunk(chunk.at_us, chunk.data[:offset]), Chunk(chunk.at_us, chunk.data[offset:])
            return [*chunks[:index], head], [tail, *chunks[index + 1 :]]
        offset -= len(chunk.data)
    return chunks, []


def _closing_bytes(plain: Recording, shape: Outline, kind: str, boundary: int) -> list[bytes]:
    if kind in ("cut", "end"):
        return []
    dialect = shape.dialect_at(plain, boundary)
    spelled = dialect.spell_notice(NOTICE) if kind == "notice" else dialect.spell_error(ERROR_MESSAGE)
    framer = shape.reader.framer
    if spelled is None or framer is None:
        raise UnfitFaultError(f"{dialect.name} has no way to say that")
    if shape.events and shape.events[0].name == "chunk":
        spelled = [_wrapped_for_bedrock(event, kind) for event in spelled]
    frames = [framer.frame(name, _data(payload)) for name, payload in spelled]
    if isinstance(framer, JsonArray):
        return [(b",\n" if boundary else b"[") + b",\n".join(frames) + b"]"]
    return frames


def _data(payload: object) -> bytes:
    return (payload if isinstance(payload, str) else compact_json(payload)).encode(errors="replace")


def _wrapped_for_bedrock(event: Spelled, kind: str) -> Spelled:
    """InvokeModel carries a model's own events inside its own, and reports errors itself."""
    if kind == "error":
        return "modelStreamErrorException", {"message": ERROR_MESSAGE}
    return "chunk", {"bytes": base64.b64encode(_data(event[1])).decode()}


def _split(recording: Recording, size: int) -> Recording:
    if sum(len(chunk.data) for chunk in recording.chunks) > size * MAX_SPLIT_CHUNKS:
        raise UnfitFaultError(f"that would make more than {MAX_SPLIT_CHUNKS:,} chunks of it")
    pieces = [
        Chunk(chunk.at_us, chunk.data[start : start + size])
        for chunk in recording.chunks
        for start in range(0, len(chunk.data), size)
    ]
    return with_chunks(recording, pieces)


def _refused_turn(recording: Recording, fault: Fault) -> Recording:
    protocol = protocol_of_turn(recording.request)
    if fault.kind == "split" or protocol is None:
        raise UnfitFaultError("it is on a WebSocket")
    status, asked = int(fault.amount), request_fields(recording.request)
    error = protocol.error(status, f"{responses.get(status, 'Error')} (injected by wiretape).", asked)
    refused = _ended(replace(recording, chunks=(Chunk(0, _data(error)),)), End(Ending.CLEAN, 0), 0)
    if protocol.closes_on_error:
        return replace(
            refused, notes=(*refused.notes, SocketNote(NoteKind.SERVER_CLOSE, 1, 0, (1011).to_bytes(2)))
        )
    return refused


def _http_error(recording: Recording, status: int) -> Recording:
    reason = responses.get(status, "Error")
    dialect = read_recording(recording).body.dialect
    body = _data(dialect.spell_http_error(status, f"{reason} (injected by wiretape)."))
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    if status in _RETRY_AFTER_STATUSES:
        headers.append(("Retry-After", "1"))
    at_us = recording.response.at_us if recording.response else 0
    answered = replace(
        recording, response=Response(status, reason, tuple(headers), at_us), chunks=(Chunk(at_us, body),)
    )
    return _ended(answered, End(Ending.CLEAN, at_us), 0)


def _ended(recording: Recording, end: End, kept_chunks: int) -> Recording:
    """What followed, and what the recorder missed of the real ending, no longer matter."""
    notes = [
        note
        for note in recording.notes
        if note.kind is NoteKind.BEFORE
        or (note.kind in (NoteKind.SENT, NoteKind.FRAMES) and note.after < kept_chunks)
    ]
    return replace(recording, end=end, marks=recording.marks - {Mark.LOST, Mark.CAPPED}, notes=tuple(notes))
