"""Hands a connection that mitmproxy has intercepted to the relay, which carries and records its requests.

mitmproxy's own HTTP layer hangs on interim responses and trailers, rewrites WebSocket frames, and can neither
hold a response back nor send a request again. So it only decrypts, and copies the bytes to a port of this
process. That port serves only the connections that mitmproxy has opened to it.
"""

import asyncio

from mitmproxy import connection, ctx
from mitmproxy.proxy import commands, events, layer, layers
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.server import ConnectionHandler, ConnectionIO
from mitmproxy.proxy.server_hooks import ServerConnectionHookData
from mitmproxy.utils.asyncio_utils import create_task
from mitmproxy.version import VERSION

from wiretape.core.errors import WiretapeError
from wiretape.net.connection import abort_when_flushed, resets_on_close
from wiretape.net.listening import listen
from wiretape.net.server import BadRequestError, Client, HttpServer, RequestHandler, RequestHead

_FLUSH_SECONDS = 1


def check_mitmproxy() -> None:
    """Refuses a mitmproxy that lacks the private attributes which `transport_of` reads."""
    found = {
        "Proxyserver.connections": hasattr(ctx.master.addons.get("proxyserver"), "connections"),
        "ConnectionHandler.transports": "transports" in ConnectionHandler.__annotations__,
        "ConnectionIO.writer": "StreamWriter" in str(ConnectionIO.__annotations__.get("writer")),
    }
    if missing := [name for name, is_there in found.items() if not is_there]:
        raise WiretapeError(
            f"mitmproxy {VERSION} has no {missing[0]}, without which some calls would get a wrong verdict:"
            " install mitmproxy 12.3"
        )


def transport_of(client: connection.Client, side: connection.Connection) -> asyncio.Transport | None:
    """Returns the socket behind a client's connection or its server's. A closed or captured one has none."""
    handler = ctx.master.addons.get("proxyserver").connections.get(client.id)
    streams = handler and handler.transports.get(side)
    if streams and isinstance(streams.writer, asyncio.StreamWriter):
        return streams.writer.transport  # type: ignore[return-value]
    return None


class Handover:
    def __init__(self, idle_seconds: float) -> None:
        listener = listen("127.0.0.1", 0)
        self.address = listener.getsockname()
        self.server = HttpServer(listener, self._answer, idle_seconds)
        self._handlers: dict[connection.Client, RequestHandler] = {}
        #: mitmproxy's connections to the port, by the address that they come from.
        self._links: dict[object, ServerConnectionHookData] = {}

    @property
    def is_copying(self) -> bool:
        """Whether mitmproxy may have more of the relay's bytes to pass to a client."""
        return any(
            link.server.state & connection.ConnectionState.CAN_READ for link in list(self._links.values())
        )

    async def stop(self) -> None:
        await self.server.stop()
        deadline = asyncio.get_running_loop().time() + _FLUSH_SECONDS
        while self.is_copying and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)

    def expect(self, client: connection.Client, handler: RequestHandler) -> None:
        """Names the function that answers the requests which mitmproxy sends to the port for this client."""
        self._handlers[client] = handler

    def take(self, context: Context, handler: RequestHandler) -> layer.Layer:
        """Returns the layer that hands the rest of a client's connection over to `handler`."""
        self.expect(context.client, handler)
        link = context.fork()
        link.server = connection.Server(address=self.address)
        return _CopyingLayer(link, ignore=True)

    def server_connected(self, data: ServerConnectionHookData) -> None:
        if data.server.address == self.address:
            self._links[data.server.sockname] = data

    def server_disconnected(self, data: ServerConnectionHookData) -> None:
        if data.server.address == self.address:
            self._links.pop(data.server.sockname, None)

    def client_disconnected(self, client: connection.Client) -> None:
        self._handlers.pop(client, None)

    async def _answer(self, client: Client, head: RequestHead) -> bool:
        link = self._links.get(client.ends[1])
        if link is None or link.client not in self._handlers:
            raise BadRequestError(400, "this port is for wiretape's own use")
        client.app_transport = transport_of(link.client, link.client)
        return await self._handlers[link.client](client, head)


class _CopyingLayer(layers.TCPLayer):
    """Copies bytes, and passes each side's end on as it was.

    mitmproxy has no command for a reset, and in a CONNECT tunnel it turns a half-close into a full one.
    """

    def relay_messages(self, event: events.Event) -> layer.CommandGenerator[None]:
        for command in super().relay_messages(event):
            is_half_close = isinstance(command, commands.CloseTcpConnection) and command.half_close
            if not (is_half_close and self._finish_writing(command)):
                yield command

    def _finish_writing(self, command: commands.CloseTcpConnection) -> bool:
        transport = transport_of(self.context.client, command.connection)
        if transport is None or transport.is_closing():
            return False
        if resets_on_close(transport):
            create_task(abort_when_flushed(transport), name="reset", keep_ref=True)
            return True
        try:
            transport.write_eof()
        except OSError:  # the peer has sent a reset, which the loop has not seen
            return False
        return True
