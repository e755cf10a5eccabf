"""How bodies are stored compactly: requests as shared parts, and a call's chunks as one packed value.

A packed value is three lists: the time from each chunk to the next, the chunks' sizes, and all their bytes.
Kept apart like this, an envelope that every chunk repeats compresses to a few bytes each time.
"""

import hashlib
import json
import zlib
from collections.abc import Sequence
from sqlite3 import Connection

import msgspec

from wiretape.core.compression import zstd
from wiretape.core.recording import MB, Chunk
from wiretape.providers.requests import split_request

#: How many parts of other requests a cache keeps.
_MAX_SPARE_PARTS = 1000


def store_body(connection: Connection, body: bytes) -> list[int]:
    """Store the parts of a request body that are new. Returns the ids of all of them."""
    parts = split_request(body)
    digests = [hashlib.sha256(part).digest()[:20] for part in parts]
    marks = ", ".join("?" * len(digests))
    known = dict(connection.execute(f"SELECT digest, id FROM _parts WHERE digest IN ({marks})", digests))
    for digest, part in zip(digests, parts, strict=True):
        if digest not in known:
            added = connection.execute("INSERT INTO _parts (digest, uses) VALUES (?, 0)", [digest])
            known[digest] = added.lastrowid
            connection.execute(
                "INSERT INTO _part_data VALUES (?, ?)", [known[digest], zlib.compress(part, 3)]
            )
    ids = [known[digest] for digest in digests]
    _count_uses(connection, json.dumps(ids), 1)
    return ids


def load_body_parts(connection: Connection, part_ids: str, parts: dict[int, bytes]) -> list[bytes]:
    """Load the parts in a JSON array of ids, with `parts` as a cache for one `snapshot`."""
    try:
        ids = json.loads(part_ids)
        if len(parts) > 2 * len(ids) + _MAX_SPARE_PARTS:
            parts.clear()
        rows = connection.execute(
            "SELECT id, deflated FROM _part_data WHERE id IN (SELECT value FROM json_each(?))",
            [json.dumps([each for each in ids if each not in parts])],
        )
        parts.update((part_id, zlib.decompress(deflated)) for part_id, deflated in rows)
        return [parts[each] for each in ids]
    except (zlib.error, TypeError, KeyError, ValueError) as error:
        raise ValueError("part of its request cannot be read") from error


def release_body(connection: Connection, part_ids: str) -> None:
    """Give up one use of each part, and delete those that no other body uses."""
    _count_uses(connection, part_ids, -1)
    connection.execute(
        "DELETE FROM _parts WHERE id IN (SELECT value FROM json_each(?)) AND uses = 0", [part_ids]
    )


def _count_uses(connection: Connection, part_ids: str, change: int) -> None:
    connection.execute(
        "UPDATE _parts SET uses = uses + ? * used.times"
        " FROM (SELECT value, count(*) AS times FROM json_each(?) GROUP BY value) AS used"
        " WHERE _parts.id = used.value",
        [change, part_ids],
    )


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
    """Turn a packed value into chunks again. Raises ValueError if it is damaged."""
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
