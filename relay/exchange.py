"""Carries one request to its server and the response back, or a tunnel's bytes both ways.

- Three jobs run side by side: the upload and then a watch on the client, the download, and the idle limit.
  The first to end gives the ending, and the others are cancelled.
- A server never gets a request twice. One goes out anew only if a kept connection was closed before the
  server had read it.
- A chunk is written to the client before the capture hears of it.
- A failure is passed on by closing the client's connection, never as a made-up response.
"""

import asyncio
import ssl
from asyncio import sleep
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from wiretape.capture.socket_tap import SocketTap
from wiretape.capture.tap import Tap
from wiretape.core.headers import Headers, is_chunked, without_headers
from wiretape.core.recording import MB, End, Ending, Response
from wiretape.net.addresses import Server
from wiretape.net.clock import monotonic
from wiretape.net.connection import Connection
from wiretape.net.http1 import (
    BadResponseError,
    ResponseBody,
    body_of,
    encode_chunk,
    keeps_alive,
    last_chunk,
    read_head,
    response_head,
)
from wiretape.net.pool import Pool, Upstream
from wiretape.net.server import Client, RequestHead

T = TypeVar("T")


async def first_to_end(*jobs: Coroutine[Any, Any, T]) -> T:
    """Returns the result of the first job to end, and cancels the rest. In a tie, the last listed wins."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in reversed(tasks) if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
            # Or asyncio would log an error that nobody has asked for.
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def wait_idle(seconds: float, last_heard: Callable[[], float]) -> None:
    """Returns once nothing has been heard for this long. `last_heard` gives a time of the monotonic clock."""
    left = seconds
    while left > 0:
        await sleep(left)
        left = last_heard() + seconds - monotonic()


async def tunnel(
    client: Connection, upstream: Connection, idle_seconds: float, tap: SocketTap | None = None
) -> None:
    """Copies bytes both ways until the server closes, the client is lost, or both are idle for too long."""

    def pass_on(receiver: Connection, data: bytes) -> None:
        if tap:
            tap.pass_on(data, receiver.write, from_client=receiver is upstream)
        else:
            receiver.write(data)

    async def from_the_client() -> Ending:
        await client.ended.wait()
        if tap:
            tap.end(Ending.CLIENT_CLOSED)
        upstream.finish_writing()
        await client.lost.wait()
        return Ending.CLIENT_CLOSED

    async def from_the_server() -> Ending:
        await upstream.ended.wait()
        return Ending.UPSTREAM_CUT

    async def idle() -> Ending:
        await wait_idle(idle_seconds, lambda: max(client.arrived, upstream.arrived))
        return Ending.TIMED_OUT

    ending = Ending.RECORDER_STOPPED
    try:
        upstream.set_sink(partial(pass_on, client), client)
        client.set_sink(partial(pass_on, upstream), upstream)
        ending = await first_to_end(from_the_client(), from_the_server(), idle())
    finally:
        upstream.transport.close()
        if tap:
            tap.end(ending)


class ClientWriter:
    """Writes one response to the client. One that is never finished reaches the client as a cut."""

    def __init__(self, client: Client, asked: RequestHead) -> None:
        self.client = client
        #: Whether the response has ended, and the connection can take another request.
        self.reusable = False
        #: If it has one, this is set once nothing more of the response is wanted.
        self.dismissed: asyncio.Event | None = None
        self._asked = asked
        self._chunked = False
        self._keep_alive = False
        self._delimited = True

    def conclude(self, end: End) -> End:
        """Called when the round trip is over, however it ended. Adds what the guard did, if anything."""
        return end

    async def drain(self) -> None:
        """Returns once all that was sent to this writer has been dealt with."""

    def interim(self, response: Response) -> None:
        if not self._asked.http_10:
            self.client.write(response_head(response, response.headers))

    def begin(self, response: Response, body: ResponseBody) -> None:
        headers, old_client = response.headers, self._asked.http_10
        if body.chunked and old_client:
            headers = without_headers(headers, "transfer-encoding")
        self._chunked = body.chunked and not old_client
        self._delimited = not (body.ends_with_connection or (body.chunked and old_client))
        self._keep_alive = self._delimited and not old_client and keeps_alive(self._asked.headers, response)
        if not self._delimited:
            self.client.reset_on_close(True)
        self.client.answered = True
        self.client.write(response_head(response, headers))

    def send(self, pieces: list[bytes]) -> None:
        self.client.write(b"".join(map(encode_chunk, pieces) if self._chunked else pieces))

    def finish(self, trailers: Headers) -> None:
        if self._chunked:
            self.client.write(last_chunk(trailers))
        if not self._delimited:
            self.client.reset_on_close(False)
        self.reusable = self._keep_alive and self.client.sent_at is not None


#: So much of a request is held: while its connection is made, and in case that turns out to be stale.
_MAX_BUFFER_BYTES = MB
_LAST_BYTES_SECONDS = 1
_STALE = "the server had just closed the connection that wiretape kept for it, and nothing is sent twice"


class _StaleError(OSError):
    pass


class UpstreamRequest(NamedTuple):
    """A request as its server is to get it."""

    server: Server
    method: str
    target: str
    headers: Headers


class RoundTrip:
    """Sends one request to its server, and relays the response to the client."""

    def __init__(self, pool: Pool, request: UpstreamRequest, writer: ClientWriter, tap: Tap | None) -> None:
        #: The connection, if the server has switched it to another protocol, and the head that said so.
        self.switched: tuple[Upstream, Response] | None = None
        self._pool = pool
        self._request = request
        self._writer = writer
        self._client = writer.client
        self._tap = tap
        self._upstream: Upstream | None = None
        #: All of the request so far, or None once it has been let go.
        self._buffer: bytearray | None = bytearray(pool.head_for(*request))
        self._connected = asyncio.Event()
        self._uploaded = asyncio.Event()
        self._body = ResponseBody()
        self._body_over = asyncio.Event()

    async def run(self, body: AsyncIterator[bytes], idle_seconds: float) -> End:
        end = End(Ending.CLIENT_CLOSED)
        try:
            jobs = [self._upload(body), self._idle(idle_seconds), self._download()]
            if self._writer.dismissed:
                jobs.insert(0, _dismissal(self._writer.dismissed))
            end = await first_to_end(*jobs)
        except asyncio.CancelledError:
            end = End(Ending.RECORDER_STOPPED)
            raise
        finally:
            if self._upstream and not self.switched:
                self._upstream.set_sink(None, self._client)
                self._upstream.transport.abort()
            end = self._writer.conclude(end)
            if self._tap and not self.switched:
                self._tap.held_back = self._client.is_full or self._client.ended_full
                self._tap.end_as(end)
        return end

    async def _upload(self, body: AsyncIterator[bytes]) -> End:
        chunked = is_chunked(self._request.headers)
        with suppress(EOFError):
            async for piece in body:
                await self._write(encode_chunk(piece) if chunked else piece)
                if self._tap:
                    self._tap.upload(piece)
            if chunked:
                await self._write(last_chunk(self._client.trailers))
            if self._tap:
                self._tap.sent()
            self._uploaded.set()
            await self._client.wait_disconnected()
        return End(Ending.CLIENT_CLOSED)

    async def _write(self, data: bytes) -> None:
        if self._buffer is not None and len(self._buffer) + len(data) > _MAX_BUFFER_BYTES:
            while not self._connected.is_set():
                await self._connected.wait()
            self._buffer = None
        if self._buffer is not None:
            self._buffer += data
        if self._upstream:
            self._upstream.write(data)
            await self._upstream.drain()

    async def _idle(self, seconds: float) -> End:
        await wait_idle(seconds, lambda: max(self._client.arrived, (self._upstream or self._client).arrived))
        return End(Ending.TIMED_OUT)

    async def _download(self) -> End:
        try:
            upstream, response = await self._send_request()
            self._body = body_of(self._request.method, response)
        except (OSError, BadResponseError) as error:
            end = self._failure(error)
            # The rest of the request is read, so that the recording has it.
            await self._uploaded.wait()
            return end
        self._writer.begin(response, self._body)
        if response.status == 101:
            await self._uploaded.wait()
            self.switched = upstream, response
            return End(Ending.CLEAN)
        if self._tap and not self._tap.respond(response):
            self._tap = None
        return await self._relay_body(upstream, response)

    async def _send_request(self) -> tuple[Upstream, Response]:
        upstream = await self._send_on(partial(self._pool.take, self._client))
        response = await self._final_head(upstream)
        if response is None and upstream.reused:
            unread = await upstream.left_request_unread()
            if unread and self._buffer is not None:
                upstream.transport.abort()
                upstream = await self._send_on(self._pool.connect)
                response = await self._final_head(upstream)
            elif unread or upstream.was_reset:
                raise _StaleError
        self._buffer = None
        if response is None:
            raise ConnectionResetError("the server closed the connection")
        return upstream, response

    async def _send_on(self, connect: Callable[[Server], Awaitable[Upstream]]) -> Upstream:
        self._upstream = None
        self._connected.clear()
        try:
            self._upstream = upstream = await connect(self._request.server)
            assert self._buffer
            upstream.write(bytes(self._buffer))
            return upstream
        finally:
            self._connected.set()

    async def _final_head(self, upstream: Upstream) -> Response | None:
        while (response := await read_head(upstream)) and response.status < 200 and response.status != 101:
            upstream.reused = False
            self._writer.interim(response)
            await self._client.drain()
        return response

    def _failure(self, error: Exception) -> End:
        if self._upstream:
            self._upstream.transport.abort()
        if isinstance(error, _StaleError):
            return End(Ending.RECORDER_STOPPED, detail=_STALE)
        if isinstance(error, ssl.SSLCertVerificationError):
            return End(Ending.CONNECT_FAILED, detail=f"its certificate was refused: {error.verify_message}")
        return End(Ending.CONNECT_FAILED, detail=str(error) or type(error).__name__)

    async def _relay_body(self, upstream: Upstream, response: Response) -> End:
        body = self._body
        if not body.complete:
            upstream.set_sink(self._on_data, self._client)
        if not body.complete:
            await first_to_end(self._body_over.wait(), upstream.ended.wait())
        await self._writer.drain()
        if not (body.complete or body.ends_with_connection):
            why = "its chunked body is malformed" if body.overrun else "the server closed the connection"
            return End(Ending.UPSTREAM_CUT, detail=why)
        # A server that refuses an upload resets because of the bytes that it left unread.
        refused_upload = response.status >= 400 and not self._uploaded.is_set()
        if not body.complete and upstream.ended_by_reset and not refused_upload:
            return End(Ending.UPSTREAM_CUT, detail="the server reset the connection")
        upstream.set_sink(None, self._client)
        self._writer.finish(body.trailers)
        whole = body.complete and not body.overrun and self._uploaded.is_set()
        if whole and keeps_alive(self._request.headers, response):
            self._pool.keep(self._client, self._request.server, upstream, response.headers)
            self._upstream = None
        return End(Ending.CLEAN)

    def _on_data(self, data: bytes) -> None:
        body = self._body
        if pieces := body.feed(data):
            self._writer.send(pieces)
            if tap := self._tap:
                for piece in pieces:
                    tap.chunk(piece)
        if body.complete or body.overrun:
            assert self._upstream
            self._upstream.set_sink(None)
            self._body_over.set()


async def _dismissal(dismissed: asyncio.Event) -> End:
    """The server is given a moment to end its response, so that the recording has all of it."""
    await dismissed.wait()
    await sleep(_LAST_BYTES_SECONDS)
    return End(Ending.CLIENT_CLOSED)
