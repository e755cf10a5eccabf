"""One client's connection, whose requests h11 reads.

h11 does not write the responses, because it would tidy their headers and refuse to leave one unfinished.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

import h11

from wiretape.net.addresses import ascii_target
from wiretape.net.connection import Connection
from wiretape.net.http1 import MAX_HEAD_BYTES
from wiretape.streams.headers import Headers, decode_headers, header
from wiretape.streams.recording import MAX_REQUEST_BYTES, MB

MAX_HEAD_SECONDS = 60
#: A FIN this soon after a request, and before its answer, says only that the client has no more to send.
#: Any other says that it has left. TCP does not tell the two apart.
HALF_CLOSE_SECONDS = 0.1


class BadRequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class RequestHead(NamedTuple):
    method: str
    target: str
    headers: Headers
    http_10: bool


class Client(Connection):
    def __init__(self) -> None:
        super().__init__()
        #: Whether any of a request has come that has not been answered in full.
        self.busy = False
        #: Whether any of its answer has been written.
        self.answered = False
        #: When the request had arrived whole, or None while more of it is to come.
        self.sent_at: float | None = None
        self.trailers: Headers = ()
        self._parser = h11.Connection(h11.SERVER)

    async def next_head(self, idle_seconds: float) -> RequestHead | None:
        """None once the client has closed the connection, or has left it unused for too long."""
        self.busy, self.answered, self.sent_at = False, False, None
        self._parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        try:
            async with asyncio.timeout(idle_seconds):
                self._parser.receive_data(await self.read())
            self.busy = True
            async with asyncio.timeout(min(idle_seconds, MAX_HEAD_SECONDS)):
                event = await self._next_event()
        except TimeoutError:
            if self.busy:
                raise BadRequestError(408, "the request's headers took too long to arrive") from None
            return None
        return _checked(event) if isinstance(event, h11.Request) else None

    async def body_pieces(self) -> AsyncIterator[bytes]:
        """Raises EOFError if the client leaves before the end."""
        if self._parser.they_are_waiting_for_100_continue:
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)
        assert isinstance(event, h11.EndOfMessage)
        self.trailers = decode_headers(event.headers.raw_items())
        self.sent_at = self.arrived
        self.unread(self._parser.trailing_data[0])

    async def body(self) -> bytes:
        body = bytearray()
        async for piece in self.body_pieces():
            body += piece
            if len(body) > MAX_REQUEST_BYTES:
                raise BadRequestError(413, f"the request is larger than {MAX_REQUEST_BYTES // MB} MB")
        return bytes(body)

    async def departure(self) -> None:
        """Returns when the client has left. What it sends meanwhile is kept for the next request."""
        await self.ended.wait()
        if not self.answered and self.arrived - (self.sent_at or 0) < HALF_CLOSE_SECONDS:
            await self.lost.wait()

    async def _next_event(self) -> object:
        data = b"begun"
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                self._parser.receive_data(data := await self.read())
        except h11.RemoteProtocolError as error:
            if not data:
                raise EOFError from None
            if error.error_status_hint == 431:
                raise _too_long() from None
            raise BadRequestError(400, "the request is not valid HTTP/1.1") from None
        return event


def _checked(event: h11.Request) -> RequestHead:
    headers = decode_headers(event.headers.raw_items())
    head = RequestHead(
        event.method.decode(), ascii_target(event.target), headers, event.http_version == b"1.0"
    )
    if len(event.target) + sum([len(name) + len(value) + 4 for name, value in headers]) > MAX_HEAD_BYTES:
        raise _too_long()
    if header(headers, "transfer-encoding") and (head.http_10 or header(headers, "content-length")):
        raise BadRequestError(400, "the request's headers leave its length in doubt")
    return head


def _too_long() -> BadRequestError:
    return BadRequestError(431, f"the request's headers are over {MAX_HEAD_BYTES // 1024} KB")
