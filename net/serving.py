"""Takes connections, and hands each request on one to a function, in turn."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from wiretape.net.client import BadRequestError, Client, RequestHead
from wiretape.net.http1 import own_error

_BACKLOG = 4096
_LINGER_SECONDS = 2

#: Returns whether the connection can take another request.
type Answerer = Callable[[RequestHead], Awaitable[bool]]


class HttpServer:
    def __init__(self, answerer_for: Callable[[Client], Answerer], idle_seconds: float) -> None:
        self._answerer_for = answerer_for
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
                await self._converse(client)
            await self._close(client)
        finally:
            client.transport.abort()

    async def _converse(self, client: Client) -> None:
        answer = self._answerer_for(client)
        try:
            while head := await client.next_head(self._idle_seconds):
                if not (await answer(head) and self._listening):
                    return
        except BadRequestError as error:
            if not client.answered:
                client.write(own_error(error.status, "bad_request", str(error)))

    async def _close(self, client: Client) -> None:
        """Flush, and then send FIN. A reset would lose the chunks before a cut."""
        if client.busy and client.sent_at is None:
            # Closing on a request that is still coming is a reset too.
            client.divert(lambda _: None)
            client.finish_writing()
            with suppress(TimeoutError):
                await asyncio.wait_for(client.ended.wait(), _LINGER_SECONDS)
        client.busy = client.busy and client.transport.get_write_buffer_size() > 0
        client.transport.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(client.lost.wait(), self._idle_seconds)
