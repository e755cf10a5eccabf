"""One socket, for either end of a proxy.

- What arrives waits for `read`, unless a sink is set. A sink gets it within the loop's own callback, with no
  task to wake, which is what makes a stream cheap.
- No buffer grows without bound: reading stops while too much waits for `read`, and while the connection
  that a sink writes to is full.
- The peer's FIN ends reading only. Writing goes on until the connection is closed or lost.
"""

import asyncio
import fcntl
import socket
import ssl
import struct
import sys
import termios
from asyncio import sleep
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from wiretape.net.clock import monotonic

_MAX_WAITING_BYTES = 256 * 1024
_MAX_FLUSH_SECONDS = 5
_FLUSH_POLL_SECONDS = 0.01


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        #: When bytes, or the end of them, last came.
        self.arrived = monotonic()
        #: Nothing more will come.
        self.ended = asyncio.Event()
        #: Nothing more can be written either.
        self.lost = asyncio.Event()
        self.on_end: Callable[[], None] | None = None
        self.uses_tls = False
        self.was_reset = False
        #: Whether a reset came in place of a proper end, and not after one.
        self.ended_by_reset = False
        #: Whether it was full when the peer finished.
        self.ended_full = False
        self._sink: Callable[[bytes], None] | None = None
        self._source: Connection | None = None
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def is_full(self) -> bool:
        """Whether the peer is reading more slowly than it is written to."""
        return not self._writable.is_set()

    @property
    def ends(self) -> tuple[object, object]:
        """Its own address, and its peer's."""
        return self.transport.get_extra_info("sockname"), self.transport.get_extra_info("peername")

    @property
    def has_unread(self) -> bool:
        return bool(self._waiting)

    async def read(self) -> bytes:
        """Returns all the bytes that have arrived, or b"" once the peer has finished."""
        while not (self._waiting or self.ended.is_set()):
            self._readable.clear()
            await self._readable.wait()
        data = self._take_waiting()
        self._set_reading(True)
        return data

    def unread(self, data: bytes) -> None:
        if data:
            self._waiting.insert(0, data)

    def set_sink(self, sink: Callable[[bytes], None] | None, into: "Connection | None" = None) -> None:
        """Sends buffered and future bytes to `sink`, no faster than the peer of `into` reads."""
        self._sink = sink
        if into:
            into._source = self if sink else None
        self._set_reading(not (sink and into and into.is_full))
        if sink and self._waiting:
            sink(self._take_waiting())

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def finish_writing(self) -> None:
        """Half-closes the connection, or closes it under TLS, which cannot close one direction alone."""
        if self.transport.is_closing() or not self.transport.can_write_eof():
            self.transport.close()
            return
        try:
            self.transport.write_eof()
        except OSError:  # the peer has sent a reset, which the loop has not seen
            self.transport.abort()

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Upgrades to TLS: as a client that verifies `server_name`, or without one as the server."""
        secured = await asyncio.get_running_loop().start_tls(
            self.transport, self, context, server_side=server_name is None, server_hostname=server_name
        )
        self.transport = cast(asyncio.Transport, secured)
        self.uses_tls = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.arrived = monotonic()
        if self._sink:
            self._sink(data)
            return
        self._waiting.append(data)
        self._waiting_bytes += len(data)
        self._readable.set()
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self._set_reading(False)

    def eof_received(self) -> bool:
        self._end()
        return self.transport.can_write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self.was_reset |= exc is not None
        self._end()
        self.lost.set()
        self.resume_writing()

    def pause_writing(self) -> None:
        self._writable.clear()
        if self._source:
            self._source._set_reading(False)

    def resume_writing(self) -> None:
        self._writable.set()
        if self._source:
            self._source._set_reading(True)

    def _end(self) -> None:
        if not self.ended.is_set():
            self.arrived = monotonic()
            self.ended_full = self.is_full
            self.ended_by_reset = self.was_reset
            self.ended.set()
            self._readable.set()
            if self.on_end:
                self.on_end()

    def _take_waiting(self) -> bytes:
        data, self._waiting, self._waiting_bytes = b"".join(self._waiting), [], 0
        return data

    def _set_reading(self, wanted: bool) -> None:
        if self.ended.is_set() or self.transport.is_closing():
            return
        if wanted:
            self.transport.resume_reading()
        else:
            self.transport.pause_reading()


def set_reset_on_close(transport: asyncio.Transport, wanted: bool) -> None:
    """Makes closing the socket send a reset in place of a FIN, even if the process is killed."""
    if not transport.is_closing():
        linger = struct.pack("ii", wanted, 0)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


def resets_on_close(transport: asyncio.Transport) -> bool:
    if transport.is_closing():
        return False
    return bool(transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_LINGER))


async def abort_when_flushed(transport: asyncio.Transport) -> None:
    """Aborts once the peer has all that was written, since a reset discards what is still unsent."""
    for _ in range(int(_MAX_FLUSH_SECONDS / _FLUSH_POLL_SECONDS)):
        await sleep(_FLUSH_POLL_SECONDS)
        if transport.is_closing():
            break
        if not (
            transport.get_write_buffer_size() or unacknowledged_bytes(transport.get_extra_info("socket"))
        ):
            break
    transport.abort()


def unacknowledged_bytes(connected: socket.socket) -> int:
    """Counts the bytes written that the peer has not acknowledged, or 0 where the system cannot say."""
    with suppress(OSError, AttributeError, ValueError):
        return int.from_bytes(fcntl.ioctl(connected.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return 0
