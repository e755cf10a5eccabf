"""Edits a body beneath its Content-Encoding, keeping its chunks' number and times.

An edit keeps the length of what it is given, so each chunk decodes to as many bytes as before. A body that
was cut short, or could not be decoded, is still so afterwards, because its verdict rests on that.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from wiretape.core.compression import Decoder, UndecodableError, codings, encode_pieces
from wiretape.core.headers import Headers, declared_length, with_length
from wiretape.core.recording import Chunk, Ending, Recording, Request

# No coding can go on with this byte, so a body that could not be decoded stays one.
_UNDECODABLE = b"\xff"


class DecodedBody:
    """A body's content, which can be replaced by other content of the same length."""

    def __init__(self, headers: Headers, chunks: Sequence[Chunk]) -> None:
        self._headers = headers
        self._chunks = chunks
        self._pieces, self._lost = _decode(headers, chunks)
        self.content = b"".join([piece.data for piece in self._pieces])

    @property
    def is_undecodable(self) -> bool:
        """Whether some of it is not in its coding. Plain text under a wrong label is the usual cause."""
        return self._lost > 0

    @property
    def has_whole_lines(self) -> bool:
        """Whether each chunk decodes to whole lines, as those of an event stream mostly do."""
        return not self._lost and all(piece.data[-1:] in b"\n" for piece in self._pieces)

    def encode(self, content: bytes, *, whole: bool) -> tuple[Headers, tuple[Chunk, ...]]:
        """The headers and chunks for new content. `whole` says that the body got to its end.

        What could not be decoded is overwritten.
        """
        headers, chunks, lost = self._headers, self._chunks, self._lost
        if not codings(headers):
            return headers, recut(content, chunks)
        size = sum(len(chunk.data) for chunk in chunks)
        encoded = [piece.data for piece in recut(content, self._pieces)]
        if content:
            for name in codings(headers):
                encoded = encode_pieces(
                    name, encoded, not lost and (whole or declared_length(headers) == size)
                )
        for number in range(len(chunks) - lost, len(chunks)):
            encoded[number] += _UNDECODABLE * len(chunks[number].data)
        if (length := declared_length(headers)) is not None:
            headers = with_length(headers, max(length + sum(map(len, encoded)) - size, 0))
        return headers, _spread(encoded, chunks)


def with_request_content(request: Request, body: DecodedBody, content: bytes) -> Request:
    headers, chunks = body.encode(content, whole=True)
    return replace(request, headers=headers, body=b"".join([chunk.data for chunk in chunks]))


def with_response_content(recording: Recording, body: DecodedBody, content: bytes) -> Recording:
    assert recording.response
    whole = recording.end is not None and recording.end.ending is Ending.CLEAN
    headers, chunks = body.encode(content, whole=whole)
    return replace(recording, response=replace(recording.response, headers=headers), chunks=chunks)


def recut(data: bytes, like: Iterable[Chunk]) -> tuple[Chunk, ...]:
    """Cut `data` into chunks with the same sizes and times as others."""
    chunks = []
    start = 0
    for chunk in like:
        chunks.append(Chunk(chunk.at_us, data[start : start + len(chunk.data)]))
        start += len(chunk.data)
    return tuple(chunks)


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
    """Make chunks of encoded pieces. An empty one is never sent, so it takes a neighbour's byte."""
    data = b"".join(pieces)
    cuts = [0]
    for number, end in enumerate(accumulate(map(len, pieces)), 1):
        room = len(data) - (len(pieces) - number)
        cuts.append(min(max(min(end, room), cuts[-1] + 1), len(data)))
    spans = zip(like, pairwise(cuts), strict=True)
    return tuple(Chunk(chunk.at_us, data[start:stop]) for chunk, (start, stop) in spans if stop > start)
