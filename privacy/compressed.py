"""Edits a body beneath its Content-Encoding, keeping its chunks' number and times.

An edit keeps the length of what it is given, so each chunk decodes to as many bytes as before. A body that
was cut short, or could not be decoded, is still so afterwards, because its verdict rests on that.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import TypeAlias

from msgspec.structs import replace

from wiretape.core.compression import Decoder, UndecodableError, codings, encode_pieces
from wiretape.core.headers import Headers, declared_length, header, with_length
from wiretape.core.recording import Chunk, Ending, Recording, Request

#: Returns as many bytes as it is given.
Edit: TypeAlias = Callable[[bytes], bytes]

# No coding can go on with this byte, so a body that could not be decoded stays one.
_UNDECODABLE = b"\xff"


def edit_request(request: Request, edit: Edit, *, keep_undecodable: bool) -> Request:
    body = [Chunk(None, request.body)]
    headers, chunks = edit_body(request.headers, body, edit, whole=True, keep_undecodable=keep_undecodable)
    return replace(request, headers=headers, body=b"".join([chunk.data for chunk in chunks]))


def edit_response(
    recording: Recording, edit: Callable[[str, bytes], bytes], *, keep_undecodable: bool
) -> Recording:
    """`edit` gets the Content-Type before the body."""
    if (response := recording.response) is None:
        return recording
    headers, chunks = edit_body(
        response.headers,
        recording.chunks,
        partial(edit, header(response.headers, "content-type") or ""),
        whole=recording.end is not None and recording.end.ending is Ending.CLEAN,
        keep_undecodable=keep_undecodable,
    )
    return replace(recording, response=replace(response, headers=headers), chunks=chunks)


def recut(data: bytes, like: Iterable[Chunk]) -> list[Chunk]:
    """Cut `data` into chunks with the same sizes and times as others."""
    chunks = []
    start = 0
    for chunk in like:
        chunks.append(Chunk(chunk.at_us, data[start : start + len(chunk.data)]))
        start += len(chunk.data)
    return chunks


def edit_body(
    headers: Headers, chunks: Sequence[Chunk], edit: Edit, *, whole: bool, keep_undecodable: bool
) -> tuple[Headers, tuple[Chunk, ...]]:
    """The same headers and chunks come back if nothing changes. `whole` says that the body got to its end."""
    pieces, lost = _decode(headers, chunks)
    plain = b"".join([piece.data for piece in pieces])
    edited = edit(plain)
    if edited == plain and not lost:
        return headers, tuple(chunks)
    if not codings(headers):
        return headers, tuple(recut(edited, chunks))
    raw = b"".join([chunk.data for chunk in chunks])
    if edited == plain and keep_undecodable:
        # Plain text under a wrong label is the usual cause.
        return headers, tuple(recut(edit(raw), chunks))
    encoded = [piece.data for piece in recut(edited, pieces)]
    finish = not lost and (whole or declared_length(headers) == len(raw))
    if plain:
        for name in codings(headers):
            encoded = encode_pieces(name, encoded, finish)
    for number in range(len(chunks) - lost, len(chunks)):
        encoded[number] += _UNDECODABLE * len(chunks[number].data)
    if (length := declared_length(headers)) is not None:
        growth = sum(map(len, encoded)) - len(raw)
        headers = with_length(headers, max(length + growth, 0))
    return headers, _spread(encoded, chunks)


def _decode(headers: Headers, chunks: Sequence[Chunk]) -> tuple[list[Chunk], int]:
    """What each chunk decodes to, and how many chunks at the end could not be decoded."""
    if not codings(headers):
        return list(chunks), 0
    decoder = Decoder(headers)
    pieces: list[Chunk] = []
    for number, chunk in enumerate(chunks):
        decoded = bytearray()
        try:
            for piece in decoder.feed(chunk.data):
                decoded += piece
        except UndecodableError:
            rest = [Chunk(each.at_us, b"") for each in chunks[number + 1 :]]
            return [*pieces, Chunk(chunk.at_us, bytes(decoded)), *rest], len(chunks) - number
        pieces.append(Chunk(chunk.at_us, bytes(decoded)))
    return pieces, 0


def _spread(pieces: list[bytes], like: Sequence[Chunk]) -> tuple[Chunk, ...]:
    """A chunk that decodes to nothing takes a byte from its neighbour, as an empty one is never sent."""
    data = b"".join(pieces)
    cuts = [0]
    for number, end in enumerate(accumulate(map(len, pieces)), 1):
        room = len(data) - (len(pieces) - number)
        cuts.append(min(max(min(end, room), cuts[-1] + 1), len(data)))
    spans = zip(like, pairwise(cuts), strict=True)
    return tuple(Chunk(chunk.at_us, data[start:stop]) for chunk, (start, stop) in spans if stop > start)
