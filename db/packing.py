"""A call's chunks as one value: a zstd frame, with a checksum, of three things in MessagePack.

They are the time from each chunk to the next, the chunks' sizes, and all their bytes. Kept apart like this,
an envelope that every chunk repeats costs a few bytes each time.
"""

from collections.abc import Sequence

import msgspec

from wiretape.streams.decoding import zstd
from wiretape.streams.recording import MB, Chunk

#: A larger response stays in rows, so that a stranger's database cannot expand without bound.
MAX_PACKED_BYTES = 128 * MB
_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 9,
    zstd.CompressionParameter.checksum_flag: 1,
}
_decode = msgspec.msgpack.Decoder(tuple[list[int | None], list[int], bytes]).decode


def pack(chunks: Sequence[Chunk]) -> bytes:
    steps: list[int | None] = []
    last_us = 0
    for chunk in chunks:
        if chunk.at_us is None:
            steps.append(None)
        else:
            steps.append(chunk.at_us - last_us)
            last_us = chunk.at_us
    pieces = [chunk.data for chunk in chunks]
    plain = msgspec.msgpack.encode([steps, list(map(len, pieces)), b"".join(pieces)])
    return zstd.compress(plain, options=_OPTIONS)


def unpack(packed: bytes) -> list[Chunk]:
    """Raises ValueError if it is damaged."""
    frame = zstd.ZstdDecompressor()
    try:
        plain = frame.decompress(packed, 2 * MAX_PACKED_BYTES)
    except zstd.ZstdError:
        plain = b""
    if not (plain and frame.eof):
        raise ValueError("its packed chunks cannot be read")
    steps, sizes, body = _decode(plain)
    chunks = []
    at_us = start = 0
    for step, size in zip(steps, sizes, strict=True):
        at_us += step or 0
        chunks.append(Chunk(None if step is None else at_us, body[start : start + size]))
        start += size
    return chunks
