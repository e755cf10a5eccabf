"""Keeps bytes until they are wanted: the first few in memory, and the rest in a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial

from wiretape.streams.decoding import zstd
from wiretape.streams.errors import WiretapeError
from wiretape.streams.recording import MB

MAX_HELD_BYTES = 32 * MB

#: Gives the bytes back, on any thread.
type Shelved = Callable[[], bytes]


class Shelf:
    """The file has no name, so nobody else can read or change it. It goes with the last `Shelved`."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._file_bytes = 0

    def put(self, data: bytes) -> Shelved:
        if self._held_bytes + len(data) <= MAX_HELD_BYTES:
            self._held_bytes += len(data)
            return partial(bytes, data)
        # The temporary folder may well be in memory.
        packed, offset = zstd.compress(data, 1), self._file_bytes
        try:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(packed)
        except OSError as error:
            folder = tempfile.gettempdir()
            raise WiretapeError(f"cannot use a temporary file in {folder}: {error.strerror}") from error
        self._file_bytes += len(packed)
        return partial(self._read, offset, len(packed))

    @cached_property
    def _descriptor(self) -> int:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _read(self, offset: int, size: int) -> bytes:
        return zstd.decompress(os.pread(self._descriptor, size, offset))
