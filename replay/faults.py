"""Breaks a recording on purpose. Each fault is a pure function from one recording to another."""

from dataclasses import dataclass
from http.client import responses
from itertools import pairwise

from msgspec.structs import replace

from wiretape.analysis.parsed import read_recording
from wiretape.analysis.reader import BodyReader, Progress
from wiretape.core.errors import WiretapeError
from wiretape.core.framing.base import Event
from wiretape.core.recording import Chunk, End, Ending, Mark, NoteKind, Recording, Response
from wiretape.net.websocket import NORMAL_CLOSURE, close_payload
from wiretape.providers.answer import Answer
from wiretape.providers.base import Dialect
from wiretape.providers.bedrock import Bedrock
from wiretape.providers.requests import request_fields
from wiretape.providers.sockets import protocol_of_turn
from wiretape.providers.writing import closing_frames, event_data, wrapped_for_bedrock
from wiretape.replay.fault_specs import Fault
from wiretape.replay.reshaping import decoded, later, with_chunks, with_close, with_document


@dataclass(frozen=True)
class Outline:
    """A boundary is the number of events before it."""

    #: After the whole body.
    reader: BodyReader
    events: list[Event]
    #: The last boundary at which the stream is still unfinished.
    last_open: int
    #: Before the first token, inside tool arguments, before the finish and before the terminal marker.
    telling: frozenset[int]

    def offset(self, boundary: int) -> int:
        return self.events[boundary - 1].end if boundary else 0

    def dialect_at(self, recording: Recording, boundary: int) -> Dialect:
        """The dialect as it stands after reading up to a boundary."""
        reader = BodyReader(recording.request, recording.response)
        left = self.offset(boundary)
        for chunk in recording.chunks:
            if left > 0:
                reader.feed(chunk.data[:left])
            left -= len(chunk.data)
        kind = type(self.reader.dialect)
        return reader.dialect if type(reader.dialect) is kind else kind(Answer())


def outline(recording: Recording) -> Outline:
    """The recording must not be compressed."""
    stages: list[Progress] = []
    reader = BodyReader(
        recording.request, recording.response, on_event=lambda _: stages.append(reader.progress)
    )
    events = [event for chunk in recording.chunks for event in reader.feed(chunk.data)] + reader.close()
    last_open = next((at for at, stage in enumerate(stages) if stage.ended), len(events))
    stages = stages[: last_open + 1]
    first_token = [at for at, stage in enumerate(stages) if stage.begun]
    finish = [at for at, stage in enumerate(stages) if stage.stopped]
    lengths = [0, *(stage.arguments for stage in stages)]
    in_arguments = [at for at, (before, after) in enumerate(pairwise(lengths)) if after > before]
    middle = in_arguments[len(in_arguments) // 2 :]
    telling = frozenset([0, *first_token[:1], *middle[:1], *finish[:1], last_open])
    return Outline(reader, events, last_open, telling)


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
        late = [later(chunk, delay) for chunk in after]
        return replace(with_chunks(plain, before + late), end=later(end, delay))
    injected = [Chunk(at_us, data) for data in _closing_bytes(plain, shape, fault.kind, boundary)]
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
    spelled = dialect.notice_events(NOTICE) if kind == "notice" else dialect.error_events(ERROR_MESSAGE)
    framer = shape.reader.framer
    if spelled is None or framer is None:
        raise UnfitFaultError(f"{dialect.name} has no way to say that")
    is_invoke_model = bool(shape.events) and shape.events[0].name == "chunk"
    if is_invoke_model and kind == "notice":
        spelled = wrapped_for_bedrock(spelled)
    elif is_invoke_model:
        spelled = Bedrock(Answer()).error_events(ERROR_MESSAGE)  # it reports errors itself
    return closing_frames(framer, spelled, is_first=not boundary)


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
    dialect = read_recording(recording).body.dialect
    body = event_data(dialect.error_body(status, f"{reason} (injected by wiretape)."))
    headers = (("Retry-After", "1"),) if status in _RETRY_AFTER_STATUSES else ()
    at_us = recording.response.at_us if recording.response else 0
    answered = with_document(recording, Response(status, reason, headers, at_us), body)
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
