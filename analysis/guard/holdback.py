"""The bytes that the app has not had yet. They leave unchanged, in order, and up to an event's end."""

import re
import zlib
from collections import deque
from contextlib import suppress

from wiretape.core.compression import Decoder, UndecodableError, codings, decode_body, encode_pieces
from wiretape.core.headers import Headers
from wiretape.core.recording import MB

# How deflate ends what it has flushed.
_FLUSHED = b"\x00\x00\xff\xff"
_AFTER_A_FLUSH = re.compile(b"(?<=" + _FLUSHED + b")")


class HoldBudget:
    """What all calls together may hold."""

    def __init__(self, call_bytes: int = 32 * MB, total_bytes: int = 256 * MB) -> None:
        self.call_bytes = call_bytes
        self.free_bytes = total_bytes


class Holdback:
    """Offsets count the decoded body."""

    def __init__(self) -> None:
        self.size = 0
        self.received = 0
        self.released = 0
        self._allowed = 0
        self._held: deque[bytes] = deque()

    def add(self, data: bytes) -> None:
        self._held.append(data)
        self.size += len(data)
        self.received += len(data)

    def allow(self, offset: int) -> None:
        self._allowed = offset

    def release(self) -> list[bytes]:
        if self._allowed >= self.received:
            return self.release_all()
        pieces = []
        while (room := self._allowed - self.released) > 0:
            piece = self._held.popleft()
            if len(piece) > room:
                self._held.appendleft(piece[room:])
            pieces.append(piece[:room])
            self.released += len(pieces[-1])
            self.size -= len(pieces[-1])
        return pieces

    def release_all(self) -> list[bytes]:
        pieces = list(self._held)
        self._held.clear()
        self.size, self.released = 0, self.received
        return pieces

    def continuation(self, data: bytes) -> bytes | None:
        """What has to follow the released bytes for the app to read `data`, if anything can."""
        return data


class CompressedHoldback(Holdback):
    """Compressed bytes cannot be divided at will. They leave where the server flushed after an event."""

    def __init__(self, headers: Headers) -> None:
        super().__init__()
        self._headers = headers
        self._coding = codings(headers)[-1].removeprefix("x-")
        self._decoder = Decoder(headers)
        self._gone: list[bytes] = []
        self._tail = b""
        #: For each held piece, where it ends if the body could be continued from there.
        self._ends: deque[int | None] = deque()
        self._boundaries: set[int] = set()

    def add(self, data: bytes) -> None:
        pieces = [piece for piece in _AFTER_A_FLUSH.split(data) if piece]
        self._held += pieces
        self.size += len(data)
        for piece in pieces:
            size = sum(map(len, self._decoder.feed(piece)))
            self.received += size
            self._tail = (self._tail + piece[-4:])[-4:]
            flushed = self._tail == _FLUSHED if self._coding in ("gzip", "deflate") else size > 0
            self._ends.append(self.received if flushed else None)

    def allow(self, offset: int) -> None:
        self._boundaries.add(offset)

    def release(self) -> list[bytes]:
        if not self._boundaries:
            return []
        ready = [(count, end) for count, end in enumerate(self._ends, 1) if end in self._boundaries]
        # An event that ends inside a piece that is whole has no flush of its own.
        self._boundaries &= {self.received}
        if not ready:
            return []
        count, end = ready[-1]
        self.released = end or 0
        pieces = [self._held.popleft() for _ in range(count)]
        for _ in pieces:
            self._ends.popleft()
        self._gone += pieces
        return pieces

    def continuation(self, data: bytes) -> bytes | None:
        more = _block(self._coding, data) if self._gone else encode_pieces(self._coding, [data], True)[0]
        # Whether the server had really flushed can be told only by trying.
        with suppress(UndecodableError):
            if decode_body(self._headers, b"".join([*self._gone, more]))[self.released :] == data:
                return more
        return None


def _block(coding: str, data: bytes) -> bytes:
    """One more block for a stream that has just been flushed. `data` is under 64 KB."""
    if coding == "zstd":
        return (len(data) << 3).to_bytes(3, "little") + data  # RFC 8878, 3.1.1.2: a raw block
    if coding == "br":
        return ((len(data) - 1) << 3 | 1 << 19).to_bytes(3, "little") + data  # RFC 7932, 9.2: uncompressed
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH)
