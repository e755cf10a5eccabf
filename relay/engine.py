"""The engine for `--upstream`: whatever a request says, it goes to that one server."""

import socket
from functools import partial

from wiretape.capture.tap import Capture
from wiretape.net.addresses import Server
from wiretape.net.client import BadRequestError, Client, RequestHead
from wiretape.net.routing import split_target
from wiretape.net.serving import HttpServer
from wiretape.relay.forwarding import Relay


class RelayEngine:
    """Create and use it on one event loop."""

    def __init__(self, listener: socket.socket, upstream: Server, relay: Relay, capture: Capture) -> None:
        self._listener = listener
        self._upstream = upstream
        self._relay = relay
        self._capture = capture
        self._server = HttpServer(lambda client: partial(self._answer, client), relay.idle_seconds)

    @property
    def busy(self) -> bool:
        return self._server.busy

    async def start(self) -> int:
        port: int = self._listener.getsockname()[1]
        await self._server.start(self._listener)
        return port

    async def stop_listening(self) -> None:
        await self._server.stop_listening()

    async def stop(self) -> None:
        await self._server.stop()
        self._relay.pool.close()

    async def _answer(self, client: Client, head: RequestHead) -> bool:
        if head.method == "CONNECT":
            raise BadRequestError(400, "this is a reverse proxy: use its address as the base URL")
        _, target = split_target(head.target)
        return await self._relay.forward(client, head._replace(target=target), self._upstream, self._capture)
