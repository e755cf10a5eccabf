"""Breaks a recording on purpose. Each fault is a pure function from one recording to another."""

from http.client import responses
from itertools import pairwise

from msgspec.structs import replace

from wiretape.analysis.faults.reshaping import decoded, later, with_chunks, with_close, with_document
from wiretape.analysis.faults.specs import Fault
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.errors import WiretapeError
from wiretape.core.framing.websocket import NORMAL_CLOSURE, close_payload
from wiretape.core.recording import Chunk, End, Ending, Mark, NoteKind, Recording, Response
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.requests import request_fields
from wiretape.providers.writing import error_frames, event_data, notice_frames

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
    call = ParsedCall(plain)
    boundary = _boundary(fault, last_boundary(call, fault.kind))
    before, after = _divide(plain, call.offset_after(boundary))
    end = plain.end or End(Ending.RECORDER_STOPPED)
    # Whatever happens instead does so when the next event would have come.
    at_us = (after[0].at_us if after else end.at_us) or 0
    if fault.kind == "stall":
        delay = round(fault.amount * 1e6)
        late = [later(chunk, delay) for chunk in after]
        return replace(with_chunks(plain, before + late), end=later(end, delay))
    injected = [Chunk(at_us, data) for data in _closing_bytes(call, fault.kind, boundary)]
    ending = Ending.UPSTREAM_CUT if fault.kind == "cut" else Ending.CLEAN
    broken = _ended(with_chunks(plain, before + injected), End(ending, at_us), len(before))
    if broken.connection and fault.kind == "end":
        return with_close(broken, NORMAL_CLOSURE)
    return _as_reported(broken) if fault.kind == "error" else broken


def _as_reported(failed: Recording) -> Recording:
    protocol = protocol_of_turn(failed.request)
    if protocol and protocol.closes_on_error:
        return with_close(failed, close_payload(ERROR_MESSAGE))
    return failed


def last_boundary(call: ParsedCall, kind: str) -> int:
    """The largest N that a kind of fault can take. Raises UnfitFaultError if it can take none."""
    plain, events, reader = call.recording, call.events, call.body
    if kind == "stall":
        return len(events)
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
    return last_open_boundary(call)


def last_open_boundary(call: ParsedCall) -> int:
    """The largest number of events after which the stream is still unfinished."""
    return next((count for count, event in enumerate(call.events) if event.progress.ended), len(call.events))


def notable_boundaries(call: ParsedCall) -> set[int]:
    """Event counts at the start, in tool arguments, and before the first token, the finish and the end."""
    last_open = last_open_boundary(call)
    stages = [event.progress for event in call.events[: last_open + 1]]
    first_token = [at for at, stage in enumerate(stages) if stage.begun]
    finish = [at for at, stage in enumerate(stages) if stage.stopped]
    lengths = [0, *(stage.arguments for stage in stages)]
    in_arguments = [at for at, (before, after) in enumerate(pairwise(lengths)) if after > before]
    middle = in_arguments[len(in_arguments) // 2 :]
    return {0, *first_token[:1], *middle[:1], *finish[:1], last_open}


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


def _closing_bytes(call: ParsedCall, kind: str, boundary: int) -> list[bytes]:
    if kind in ("cut", "end"):
        return []
    dialect = call.dialect_after(boundary)
    write, text = (notice_frames, NOTICE) if kind == "notice" else (error_frames, ERROR_MESSAGE)
    framer = call.body.framer
    if not (framer and (frames := write(dialect, framer, text, is_first=not boundary))):
        raise UnfitFaultError(f"{dialect.name} has no way to say that")
    return frames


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
    refused = replace(recording, chunks=(Chunk(0, event_data(error)),))
    return _as_reported(_ended(refused, End(Ending.CLEAN, 0), 0))


def _http_error(recording: Recording, status: int) -> Recording:
    reason = responses.get(status, "Error")
    dialect = ParsedCall(recording).dialect
    body = event_data(dialect.error_body(status, f"{reason} (injected by wiretape)."))
    headers = (("Retry-After", "1"),) if status in _RETRY_AFTER_STATUSES else ()
    at_us = recording.response.at_us if recording.response else 0
    answered = with_document(
        recording, Response(status, reason, headers + dialect.error_headers(status), at_us), body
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
