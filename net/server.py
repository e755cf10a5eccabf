"""An HTTP/1.1 server that hands each request on a connection to a function, in turn.

h11 does not write the responses, because it would tidy their headers and refuse to leave one unfinished.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import h11

from wiretape.core.headers import Headers, decode_headers, header
from wiretape.core.recording import MAX_REQUEST_BYTES, MB
from wiretape.net.addresses import Server, ascii_target
from wiretape.net.connection import Connection, abort_when_flushed, resets_on_close, set_reset_on_close
from wiretape.net.http1 import MAX_HEAD_BYTES, error_response

MAX_HEAD_SECONDS = 60
#: A FIN this soon after a request, and before its answer, says only that the client has no more to send.
#: Any other says that it has left. TCP does not tell the two apart.
HALF_CLOSE_SECONDS = 0.1
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


class BadRequestError(Exception):
    """A request that wiretape refuses. The server answers it, and closes the connection."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


class RequestHead(NamedTuple):
    method: str
    target: str
    headers: Headers
    http_10: bool


class Client(Connection):
    """A client's connection, from which requests are read in turn."""

    def __init__(self) -> None:
        super().__init__()
        #: Whether any of a request has come that has not been answered in full.
        self.busy = False
        #: Whether any of its answer has been written.
        self.answered = False
        #: When the request had arrived whole, or None while more of it is to come.
        self.sent_at: float | None = None
        self.trailers: Headers = ()
        #: The app's own connection, if this one only carries its bytes from a proxy in this process.
        self.app_transport: asyncio.Transport | None = None
        #: The server that the client takes this one for, once it has asked for a tunnel.
        self.tunnelled: Server | None = None
        self._parser = h11.Connection(h11.SERVER)

    @property
    def app_ends(self) -> tuple[object, object]:
        """The app's address, and the one that it connected to."""
        transport = self.app_transport or self.transport
        return transport.get_extra_info("peername"), transport.get_extra_info("sockname")

    def reset_on_close(self, wanted: bool) -> None:
        """Chooses a reset over a FIN, which would pass for the end of a body that has no framing."""
        set_reset_on_close(self.app_transport or self.transport, wanted)

    async def next_head(self, idle_seconds: float) -> RequestHead | None:
        """Reads the next request's head. Returns None once the client has closed, or is idle for too long."""
        self.busy, self.answered, self.sent_at = False, False, None
        self._parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        try:
            async with asyncio.timeout(idle_seconds):
                self._parser.receive_data(await self._read_request_start())
            self.busy = True
            async with asyncio.timeout(min(idle_seconds, MAX_HEAD_SECONDS)):
                event = await self._next_event()
        except TimeoutError:
            if self.busy:
                raise BadRequestError(408, "the request's headers took too long to arrive") from None
            return None
        return _checked(event) if isinstance(event, h11.Request) else None

    async def body_pieces(self) -> AsyncIterator[bytes]:
        """Yields the request's body as it arrives. Raises EOFError if the client leaves before the end."""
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

    async def _read_request_start(self) -> bytes:
        """Mends two things that servers accept and h11 refuses: blank lines, and raw UTF-8 in the target."""
        while (data := await self.read()) and not data.lstrip(b"\r\n"):
            pass
        line, line_break, rest = data.lstrip(b"\r\n").partition(b"\n")
        return _NOT_ASCII.sub(lambda found: b"%%%02X" % found[0][0], line) + line_break + rest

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
#: One, as in uvloop, keeps a burst waiting. With no limit, a burst's handshakes stall the open streams.
_ACCEPTS_PER_TURN = 8
_ACCEPT_AGAIN_SECONDS = 0.1
_LINGER_SECONDS = 2
_MAX_LINGER_SECONDS = 30

#: Answers one request, and returns whether the connection can take another.
RequestHandler: TypeAlias = Callable[[Client, RequestHead], Awaitable[bool]]


class HttpServer:
    """Serves on a bound socket, which it closes. Use it on one event loop."""

    def __init__(self, listener: socket.socket, handle: RequestHandler, idle_seconds: float) -> None:
        self._listener = listener
        self._handle = handle
        self._idle_seconds = idle_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        self._clients: set[Client] = set()
        self._listening = True

    @property
    def busy(self) -> bool:
        return any(client.busy for client in list(self._clients))

    async def start(self) -> int:
        """Returns the port."""
        self._listener.setblocking(False)
        self._listener.listen(_BACKLOG)
        self._watch_listener()
        return int(self._listener.getsockname()[1])

    async def stop_listening(self) -> None:
        """No new request is taken, on a kept connection either. Those that have begun go on."""
        if self._listening:
            self._listening = False
            asyncio.get_running_loop().remove_reader(self._listener.fileno())
            self._listener.close()
        for client in self._clients:
            if not (client.busy or client.has_unread):
                client.transport.close()

    async def stop(self) -> None:
        await self.stop_listening()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _watch_listener(self) -> None:
        if self._listening:
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                connected, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # no file descriptor is left
                loop = asyncio.get_running_loop()
                loop.remove_reader(self._listener.fileno())
                loop.call_later(_ACCEPT_AGAIN_SECONDS, self._watch_listener)
                return
            task = asyncio.create_task(self._serve(connected))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, connected: socket.socket) -> None:
        _, client = await asyncio.get_running_loop().connect_accepted_socket(Client, connected)
        self._clients.add(client)
        try:
            with suppress(OSError, EOFError):
                await self._serve_requests(client)
            await self._close(client)
        finally:
            self._clients.remove(client)
            client.transport.abort()

    async def _serve_requests(self, client: Client) -> None:
        try:
            while self._listening and (head := await client.next_head(self._idle_seconds)):
                if not await self._handle(client, head):
                    return
        except BadRequestError as error:
            if not client.answered:
                client.write(error_response(error.status, "bad_request", str(error), error.headers))

    async def _close(self, client: Client) -> None:
        """Flushes and closes. A reset that came too early would lose the chunks before a cut."""
        if resets_on_close(client.transport):
            await abort_when_flushed(client.transport)
        elif client.busy and client.sent_at is None:
            await _discard_upload(client)
        client.busy = client.busy and client.transport.get_write_buffer_size() > 0
        client.transport.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(client.lost.wait(), self._idle_seconds)


async def _discard_upload(client: Client) -> None:
    """Reads on while an upload continues, since closing would reset the client before it reads its answer."""
    client.set_sink(lambda _: None)
    client.finish_writing()
    for _ in range(_MAX_LINGER_SECONDS // _LINGER_SECONDS):
        last_arrival = client.arrived
        with suppress(TimeoutError):
            await asyncio.wait_for(client.ended.wait(), _LINGER_SECONDS)
        if client.ended.is_set() or client.arrived == last_arrival:
            return
