"""Changes to a recording's pace, coding and HTTP framing, which keep its headers true to its body."""

from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from wiretape.core.compression import Decoder, UndecodableError, codings
from wiretape.core.headers import CHUNKED, is_chunked, without_headers
from wiretape.core.recording import Chunk, End, Ending, NoteKind, Recording, Response, SocketNote

T = TypeVar("T", Response, Chunk, End)

_BODY_HEADERS = ("content-type", "content-length", "content-encoding", "transfer-encoding")


def at_speed(recording: Recording, speed: float) -> Recording:
    """With every time known: one that was not recorded is the same as the one before. Speed 0 never waits."""
    latest = 0

    def scaled(at_us: int | None) -> int:
        nonlocal latest
        latest = max(latest, round(at_us / speed) if at_us and speed else 0)
        return latest

    response, end = recording.response, recording.end
    notes = [
        replace(note, at_us=round((note.at_us or 0) / speed) if speed else 0) for note in recording.notes
    ]
    return replace(
        recording,
        response=response and replace(response, at_us=scaled(response.at_us)),
        chunks=tuple([Chunk(scaled(chunk.at_us), chunk.data) for chunk in recording.chunks]),
        notes=tuple(notes),
        end=end and replace(end, at_us=scaled(end.at_us)),
    )


def delayed(recording: Recording, by_us: int) -> Recording:
    response, end = recording.response, recording.end
    return replace(
        recording,
        response=response and later(response, by_us),
        chunks=tuple([later(chunk, by_us) for chunk in recording.chunks]),
        end=end and later(end, by_us),
    )


def later(observed: T, by_us: int) -> T:
    return replace(observed, at_us=(observed.at_us or 0) + by_us)


def decoded(recording: Recording) -> Recording:
    """Each chunk replaced by what it decodes to. Unchanged if none of it decodes."""
    response = recording.response
    if response is None or not codings(response.headers):
        return recording
    decoder = Decoder(response.headers)
    chunks = []
    with suppress(UndecodableError):
        for chunk in recording.chunks:
            chunks.append(Chunk(chunk.at_us, b"".join(decoder.feed(chunk.data))))
    if len(chunks) < len(recording.chunks) and not any(chunk.data for chunk in chunks):
        return recording
    plain = replace(response, headers=without_headers(response.headers, "content-encoding"))
    return with_chunks(replace(recording, response=plain), chunks)


def with_chunks(recording: Recording, chunks: list[Chunk]) -> Recording:
    """With another body, in chunked framing: the only one that shows both boundaries and a cut."""
    response = recording.response
    assert response
    if not (recording.connection or is_chunked(response.headers)):
        headers = (*without_headers(response.headers, "content-length", "transfer-encoding"), CHUNKED)
        response = replace(response, headers=headers, http_version="HTTP/1.1")
    return replace(recording, response=response, chunks=tuple([chunk for chunk in chunks if chunk.data]))


def with_document(recording: Recording, response: Response, body: bytes) -> Recording:
    """Answered whole by this JSON, at the response's time."""
    others = without_headers(response.headers, *_BODY_HEADERS)
    headers = (*others, ("Content-Type", "application/json"), ("Content-Length", str(len(body))))
    at_us = response.at_us
    whole = replace(response, headers=headers)
    return replace(recording, response=whole, chunks=(Chunk(at_us, body),), end=End(Ending.CLEAN, at_us))


def with_close(recording: Recording, payload: bytes) -> Recording:
    """With a close frame from the server after its last chunk."""
    at_us = recording.end.at_us if recording.end else None
    close = SocketNote(NoteKind.SERVER_CLOSE, len(recording.chunks), at_us, payload)
    return replace(recording, notes=(*recording.notes, close))
