"""Forwards requests: for both engines of a recorder, and for what a replay does not answer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

from wiretape.analysis.guard.plan import GuardPlan
from wiretape.capture.socket_tap import SocketTap
from wiretape.capture.tap import OWN_HEADERS, Capture, RecordFilter, Tap
from wiretape.core.headers import APP_MODEL_HEADER, Headers, header, is_websocket, without_headers
from wiretape.core.recording import Ending, Request, Response
from wiretape.net.addresses import Server
from wiretape.net.http1 import BadResponseError, error_response
from wiretape.net.pool import Pool
from wiretape.net.routing import split_target, upstream_headers
from wiretape.net.server import BadRequestError, Client, RequestHead
from wiretape.net.upstreams import Upstreams
from wiretape.providers.registry import dialect_of_path, protocol_of_path
from wiretape.relay.exchange import ClientWriter, RoundTrip, UpstreamRequest, tunnel
from wiretape.relay.guarding import GuardedSocket, GuardedWriter, GuardFactory, RequestCopy


class Relay:
    def __init__(self, pool: Pool, idle_seconds: float, guard: GuardPlan | None = None) -> None:
        self.pool = pool
        self.idle_seconds = idle_seconds
        self.guards = guard and GuardFactory(guard)

    async def forward(
        self,
        client: Client,
        head: RequestHead,
        server: Server,
        capture: Capture | None,
        body: bytes | None = None,
        *,
        record_filter: RecordFilter | None = None,
        keep_host: bool = False,
        attempts_made: int = 0,
    ) -> bool:
        """Forwards and records one request. Returns whether the client's connection can take another.

        `body` is given if it has been read already. `keep_host` is for a client that named the server itself.
        `attempts_made` counts the guard's attempts that a replay has served.
        """
        if self.pool.connects(*client.app_ends):
            client.write(error_response(508, "loop", "this request would make wiretape connect to itself"))
            return False
        headers = _headers_to_send(head.headers, None if keep_host else server)
        if self.guards and capture and protocol_of_path(head.target.partition("?")[0]):
            headers = without_headers(headers, "sec-websocket-extensions")
        request = Request(head.method, server.origin + head.target, headers)
        upstream_request = UpstreamRequest(
            server, head.method, head.target, without_headers(headers, *OWN_HEADERS, APP_MODEL_HEADER)
        )
        pieces = client.body_pieces() if body is None else _whole(body)
        if capture and self.guards and dialect_of_path(head.method, request.path):
            copy = RequestCopy(request, self.guards.budget)
            guarded = GuardedWriter(client, head, self.guards, copy, capture, attempts_made)
            begin = partial(capture.begin, request, record_filter)
            return await self._forward_guarded(upstream_request, copy.keep(pieces), guarded, begin)
        tap = capture.begin(request, record_filter) if capture else None
        writer = ClientWriter(client, head)
        exchange = RoundTrip(self.pool, upstream_request, writer, tap)
        await exchange.run(pieces, self.idle_seconds)
        if exchange.switched:
            upstream, response = exchange.switched
            socket_tap = self._socket_tap(client, response, capture, tap)
            await tunnel(client, upstream, self.idle_seconds, socket_tap)
        return writer.reusable

    def _socket_tap(
        self, client: Client, response: Response, capture: Capture | None, tap: Tap | None
    ) -> SocketTap | None:
        if not (capture and tap):
            return None
        if not is_websocket(response.headers):
            tap.respond(response)
            tap.end(Ending.CLEAN)
            return None
        handshake = tap.hand_over(response)
        if self.guards and protocol_of_path(handshake.request.path):
            return GuardedSocket(capture, handshake, self.guards, client)
        return SocketTap(capture, handshake)

    async def _forward_guarded(
        self,
        request: UpstreamRequest,
        pieces: AsyncIterator[bytes],
        writer: GuardedWriter,
        begin_call: Callable[[], Tap | None],
    ) -> bool:
        """Sends a request as often as the guard asks. Each attempt is a call of its own."""
        try:
            while True:
                tap = begin_call()
                writer.start_attempt(tap)
                await RoundTrip(self.pool, request, writer, tap).run(pieces, self.idle_seconds)
                if not (writer.request.whole and await writer.pause_for_retry()):
                    break
                pieces = _whole(writer.request.whole.body)
            await asyncio.wait_for(writer.drain(), self.idle_seconds)
        finally:
            writer.close()
            writer.request.close()
        return writer.reusable

    async def tunnel(self, client: Client, server: Server, established: bytes) -> bool:
        try:
            upstream = await self.pool.tunnel(server)
        except BadResponseError:
            return False
        client.write(established)
        await tunnel(client, upstream, self.idle_seconds)
        return False


def _headers_to_send(headers: Headers, server: Server | None) -> Headers:
    # The client is told to continue from here, and an offer of HTTP/2 would hide the response.
    dropped = ["expect"]
    if (header(headers, "upgrade") or "").lower() == "h2c":
        dropped += ["upgrade", "connection", "http2-settings"]
    return without_headers(upstream_headers(headers, server), *dropped)


async def _whole(body: bytes) -> AsyncIterator[bytes]:
    if body:
        yield body


class ReverseProxy:
    """Sends each request to the upstream that its path names, whatever else the request says."""

    def __init__(self, upstreams: Upstreams, relay: Relay, capture: Capture) -> None:
        self._upstreams = upstreams
        self._relay = relay
        self._capture = capture

    async def answer(self, client: Client, head: RequestHead) -> bool:
        if head.method == "CONNECT":
            raise BadRequestError(400, "this is a reverse proxy: use its address as the base URL")
        _, target = split_target(head.target)
        found = self._upstreams.route(target)
        if found is None:
            self._capture.spool.warn(self._upstreams.explain_unknown())
            raise BadRequestError(404, self._upstreams.explain_unknown())
        server, target = found
        return await self._relay.forward(client, head._replace(target=target), server, self._capture)
