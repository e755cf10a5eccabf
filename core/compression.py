"""Undoes Content-Encoding, piece by piece and in bounded memory, and applies it again to an edited body."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import brotli

from wiretape.core.errors import WiretapeError
from wiretape.core.headers import Headers, header
from wiretape.core.recording import MB

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_DECODED_BYTES = 64 * MB
MAX_CODINGS = 4
_PIECE_BYTES = 64 * 1024


class UndecodableError(WiretapeError):
    """The body cannot be read past this point. The message completes "The body …"."""


class _Stage(Protocol):
    def feed(self, data: bytes) -> Iterator[bytes]: ...


class _Gzip:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof:
                if not (data := data.lstrip(b"\0")):
                    return
                self._member = zlib.decompressobj(16 + zlib.MAX_WBITS)
            piece = self._member.decompress(data, _PIECE_BYTES)
            yield piece
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not data and len(piece) < _PIECE_BYTES:
                return


class _Deflate:
    """Servers send "deflate" both with and without the zlib wrapper, and clients take both."""

    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._stream is None:
            is_wrapped = data[0] & 0x8F == 8
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if is_wrapped else -zlib.MAX_WBITS)
        while not self._stream.eof:
            piece = self._stream.decompress(data, _PIECE_BYTES)
            yield piece
            data = self._stream.unconsumed_tail
            if not data and len(piece) < _PIECE_BYTES:
                return


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        piece = self._stream.process(data, output_buffer_limit=_PIECE_BYTES)
        while piece:
            yield piece
            piece = self._stream.process(b"", output_buffer_limit=_PIECE_BYTES)


class _Zstd:
    def __init__(self) -> None:
        self._frame = zstd.ZstdDecompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or not (self._frame.eof or self._frame.needs_input):
            if self._frame.eof:
                self._frame = zstd.ZstdDecompressor()
            yield self._frame.decompress(data, _PIECE_BYTES)
            data = self._frame.unused_data if self._frame.eof else b""


_STAGES: dict[str, Callable[[], _Stage]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Deflate,
    "br": _Brotli,
    "zstd": _Zstd,
}


def codings(headers: Headers) -> list[str]:
    """List the content codings, in the order in which they were applied."""
    names = (name.strip() for name in (header(headers, "content-encoding") or "").lower().split(","))
    return [name for name in names if name not in ("", "identity", "none")]


def is_decodable(headers: Headers) -> bool:
    names = codings(headers)
    return len(names) <= MAX_CODINGS and all(name in _STAGES for name in names)


class Decoder:
    """Decodes one body. A body that merely stops early is no error: what it holds is returned."""

    def __init__(self, headers: Headers, *, limited: bool = True) -> None:
        """Only a caller that does not keep what it is given can do without the limit on its size."""
        self._limit = MAX_DECODED_BYTES if limited else sys.maxsize
        self._names = codings(headers)
        self._is_decodable = is_decodable(headers)
        self._stages = [_STAGES[name]() for name in reversed(self._names) if name in _STAGES]
        self._decoded_bytes = [0] * len(self._stages)

    def feed(self, data: bytes) -> Iterable[bytes]:
        if not self._names:
            return (data,)
        if not self._is_decodable:
            raise UndecodableError(f"has an unsupported Content-Encoding ({', '.join(self._names[:5])})")
        return self._run(0, data)

    def _run(self, depth: int, data: bytes) -> Iterator[bytes]:
        if not data:
            return
        if depth == len(self._stages):
            yield data
            return
        try:
            for piece in self._stages[depth].feed(data):
                room = self._limit - self._decoded_bytes[depth]
                self._decoded_bytes[depth] += len(piece)
                yield from self._run(depth + 1, piece[: max(room, 0)])
                if len(piece) > room:
                    raise UndecodableError(f"decompresses to more than {MAX_DECODED_BYTES // MB} MB")
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise UndecodableError(f"is not valid {self._names[-1 - depth]}") from error


def decode_body(headers: Headers, body: bytes) -> bytes:
    return b"".join(Decoder(headers).feed(body))


def encode_pieces(coding: str, pieces: list[bytes], finish: bool) -> list[bytes]:
    """Compress a body, and flush after each piece so that it can be decoded as soon as it arrives."""
    compress, flush, end = _compressor(coding)
    encoded = [compress(piece) + flush() if piece else b"" for piece in pieces]
    if finish:
        encoded[-1] += end()
    return encoded


def _compressor(coding: str) -> tuple[Callable[[bytes], bytes], Callable[[], bytes], Callable[[], bytes]]:
    if coding == "br":
        stream = brotli.Compressor(quality=5)
        return stream.process, stream.flush, stream.finish
    if coding == "zstd":
        frame = zstd.ZstdCompressor()
        return frame.compress, lambda: frame.flush(frame.FLUSH_BLOCK), frame.flush
    wbits = zlib.MAX_WBITS if coding == "deflate" else zlib.MAX_WBITS + 16
    member = zlib.compressobj(wbits=wbits)
    return member.compress, lambda: member.flush(zlib.Z_SYNC_FLUSH), member.flush
