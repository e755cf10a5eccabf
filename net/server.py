"""An HTTP/1.1 server that hands each request on a connection to a function, in turn.

h11 does not write the responses, because it would tidy their headers and refuse to leave one unfinished.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import h11

from wiretape.core.headers import Headers, decode_headers, header
from wiretape.core.recording import MAX_REQUEST_BYTES, MB
from wiretape.net.addresses import ascii_target
from wiretape.net.connection import Connection
from wiretape.net.http1 import MAX_HEAD_BYTES, error_response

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

    async def wait_disconnected(self) -> None:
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


_BACKLOG = 4096
_LINGER_SECONDS = 2

#: Returns whether the connection can take another request.
Handler: TypeAlias = Callable[[RequestHead], Awaitable[bool]]


class HttpServer:
    def __init__(self, handler_for: Callable[[Client], Handler], idle_seconds: float) -> None:
        self._handler_for = handler_for
        self._idle_seconds = idle_seconds
        self._clients: dict[asyncio.Task[None], Client] = {}
        self._listening = True

    @property
    def busy(self) -> bool:
        return any(client.busy for client in list(self._clients.values()))

    async def start(self, listener: socket.socket) -> None:
        accept = self._accept

        class Accepted(Client):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                super().connection_made(transport)
                accept(self)

        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(Accepted, sock=listener, backlog=_BACKLOG)

    async def stop_listening(self) -> None:
        """No new request is taken, on a kept connection either. Those that have begun go on."""
        self._listening = False
        self._server.close()
        for client in self._clients.values():
            if not (client.busy or client.has_unread):
                client.transport.close()

    async def stop(self) -> None:
        await self.stop_listening()
        clients = dict(self._clients)
        for task in clients:
            task.cancel()
        await asyncio.gather(*clients, return_exceptions=True)
        for client in clients.values():
            client.transport.abort()

    def _accept(self, client: Client) -> None:
        task = asyncio.create_task(self._serve(client))
        self._clients[task] = client
        task.add_done_callback(self._clients.pop)

    async def _serve(self, client: Client) -> None:
        try:
            with suppress(OSError, EOFError):
                await self._serve_requests(client)
            await self._close(client)
        finally:
            client.transport.abort()

    async def _serve_requests(self, client: Client) -> None:
        handle = self._handler_for(client)
        try:
            while head := await client.next_head(self._idle_seconds):
                if not (await handle(head) and self._listening):
                    return
        except BadRequestError as error:
            if not client.answered:
                client.write(error_response(error.status, "bad_request", str(error)))

    async def _close(self, client: Client) -> None:
        """Flush, and then send FIN. A reset would lose the chunks before a cut."""
        if client.busy and client.sent_at is None:
            # Closing on a request that is still coming is a reset too.
            client.set_sink(lambda _: None)
            client.finish_writing()
            with suppress(TimeoutError):
                await asyncio.wait_for(client.ended.wait(), _LINGER_SECONDS)
        client.busy = client.busy and client.transport.get_write_buffer_size() > 0
        client.transport.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(client.lost.wait(), self._idle_seconds)
