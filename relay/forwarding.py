"""The one way that a request is passed on: for `--upstream`, and for what a replay does not answer."""

from collections.abc import AsyncIterator

from wiretape.capture.choice import CallChoice
from wiretape.capture.socket_tap import SocketTap
from wiretape.capture.tap import OWN_HEADERS, Capture
from wiretape.net.addresses import Server
from wiretape.net.client import Client, RequestHead
from wiretape.net.http1 import own_error
from wiretape.net.pool import Pool
from wiretape.net.responses import BadResponseError
from wiretape.net.routing import onward_headers
from wiretape.relay.exchange import Exchange, Onward
from wiretape.relay.outlet import Outlet
from wiretape.relay.tunnel import tunnel
from wiretape.streams.headers import Headers, header, is_websocket, without_headers
from wiretape.streams.recording import Ending, Request


class Relay:
    def __init__(self, pool: Pool, idle_seconds: float) -> None:
        self.pool = pool
        self.idle_seconds = idle_seconds

    async def forward(
        self,
        client: Client,
        head: RequestHead,
        server: Server,
        capture: Capture | None,
        body: bytes | None = None,
        choice: CallChoice | None = None,
    ) -> bool:
        """`body` is given if it has been read already. Returns whether the connection can be used again."""
        if self.pool.connects(*reversed(client.ends)):
            client.write(own_error(508, "loop", "this request would make wiretape connect to itself"))
            return False
        headers = _for_the_server(head.headers, server)
        asked = Request(head.method, server.origin + head.target, headers)
        tap = capture.begin(asked, choice) if capture else None
        onward = Onward(server, head.method, head.target, without_headers(headers, *OWN_HEADERS))
        outlet = Outlet(client, head)
        exchange = Exchange(self.pool, onward, outlet, tap)
        await exchange.run(client.body_pieces() if body is None else _whole(body), self.idle_seconds)
        if exchange.switched:
            upstream, response = exchange.switched
            socket_tap = None
            if capture and tap and is_websocket(response.headers):
                socket_tap = SocketTap(capture, tap.hand_over(response))
            elif tap and tap.respond(response):
                tap.end(Ending.CLEAN)
            await tunnel(client, upstream, self.idle_seconds, socket_tap)
        return outlet.reusable

    async def tunnel(self, client: Client, server: Server, established: bytes) -> bool:
        try:
            upstream = await self.pool.tunnel(server)
        except BadResponseError:
            return False
        client.write(established)
        await tunnel(client, upstream, self.idle_seconds)
        return False


def _for_the_server(headers: Headers, server: Server) -> Headers:
    # The client is told to continue from here, and an offer of HTTP/2 would hide the response.
    dropped = ["expect"]
    if (header(headers, "upgrade") or "").lower() == "h2c":
        dropped += ["upgrade", "connection", "http2-settings"]
    return without_headers(onward_headers(headers, server), *dropped)


async def _whole(body: bytes) -> AsyncIterator[bytes]:
    if body:
        yield body
