"""One client's connection, whose requests h11 reads.

h11 does not write the responses, because it would tidy their headers and refuse to leave one unfinished.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import SupportsIndex

import h11

from wiretape.streams.recording import MAX_REQUEST_BYTES

READ_BYTES = 256 * 1024
_MAX_HEAD_BYTES = 128 * 1024


class RequestTooLargeError(Exception):
    pass


class StampingReader(asyncio.StreamReader):
    """Notes when bytes last came, so that a request that waits its turn is not served late throughout."""

    arrived = 0.0

    def feed_data(self, data: Iterable[SupportsIndex]) -> None:
        self.arrived = asyncio.get_running_loop().time()
        super().feed_data(data)


class Client:
    def __init__(self, reader: StampingReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self._parser = h11.Connection(h11.SERVER)

    @property
    def unparsed(self) -> bytes:
        return self._parser.trailing_data[0]

    async def next_head(self) -> h11.Request | None:
        """None once the client has closed the connection."""
        early = self.unparsed
        self._parser = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD_BYTES)
        if early:
            self._parser.receive_data(early)
        event = await self._next_event()
        return event if isinstance(event, h11.Request) else None

    async def body_pieces(self) -> AsyncIterator[bytes]:
        if self._parser.they_are_waiting_for_100_continue:
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def body(self) -> bytes:
        body = bytearray()
        async for piece in self.body_pieces():
            body += piece
            if len(body) > MAX_REQUEST_BYTES:
                raise RequestTooLargeError
        return bytes(body)

    async def departure(self) -> None:
        """Returns when the client closes. What it sends meanwhile is kept for the next request."""
        while data := await self.reader.read(READ_BYTES):
            self._parser.receive_data(data)
            if len(self.unparsed) > _MAX_HEAD_BYTES:
                await self.writer.wait_closed()

    async def _next_event(self) -> object:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(await self.reader.read(READ_BYTES))
        return event
