"""Opens connections to servers, verified and through the user's outbound proxy, and keeps them for reuse.

A connection is reused only by the client connection that it was opened for, so a call meets a server's
keep-alive timeout only if it would have done so directly. A kept connection is checked just before it is
used, and if it closes after that, TCP is asked whether the server can have read the request.
"""

import asyncio
import errno
import os
import re
import select
import socket
import ssl
from asyncio import sleep
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from wiretape.core.headers import Headers, header
from wiretape.net.addresses import ProxyChain, Server
from wiretape.net.connection import Connection, unacknowledged_bytes
from wiretape.net.http1 import BadResponseError, read_head, request_head

KEEP_SECONDS = 30
_RESET_SECONDS = 0.05
_READ_BYTES = 16 * 1024
_KEEP_ALIVE_TIMEOUT = re.compile(r"timeout=(\d{1,6})")


class Upstream(Connection):
    """A connection to a server.

    Event loops lose two things that a blocking client sees. After a failed write they close the socket
    unread, although the server may have said why it hung up. And uvloop reports a reset that arrives together
    with data as a clean end. Both are recovered from the socket.
    """

    reused = False
    is_idle = False
    _request_unread = False

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        below, inside_tls = self.transport, self.uses_tls
        await super().start_tls(context, server_name)
        if not inside_tls:
            below.set_protocol(_BelowTls(below.get_protocol(), self))

    async def left_request_unread(self) -> bool:
        """Whether a server that has closed the connection certainly never had the whole request.

        A reset alone leaves that open, since a server that crashes sends one too.
        """
        if not (self._request_unread or self.transport.is_closing()):
            await sleep(_RESET_SECONDS)
            self.check_for_reset()
        return self._request_unread

    def is_usable(self) -> bool:
        if self.ended.is_set() or self.has_unread or self.transport.is_closing():
            return False
        # The loop may not have looked at the socket since the server closed it.
        poll = select.poll()
        poll.register(self._socket.fileno(), select.POLLIN)
        return not poll.poll(0)

    def check_for_reset(self) -> None:
        with suppress(OSError, ValueError):
            error = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            self.was_reset |= error == errno.ECONNRESET
            # A reset after a FIN means that bytes reached a server that had closed.
            self._request_unread |= error == errno.EPIPE

    def remaining_bytes(self) -> Iterator[bytes]:
        """Reads what the socket still holds, just before the loop closes it."""
        with suppress(OSError, ValueError):
            while data := os.read(self._socket.fileno(), _READ_BYTES):
                yield data

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket: socket.socket = transport.get_extra_info("socket")

    def eof_received(self) -> bool:
        if self.uses_tls:
            self._end()  # a reset after TLS has ended properly cuts nothing
        self.check_for_reset()
        self._request_unread |= not self.was_reset and unacknowledged_bytes(self._socket) > 0
        return super().eof_received() and not self.is_idle

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self.uses_tls:
            for data in self.remaining_bytes():
                self.data_received(data)
        super().connection_lost(exc)


class _BelowTls(asyncio.BufferedProtocol):
    """Sits between a socket and the loop's TLS protocol, to recover what `Upstream` describes."""

    def __init__(self, tls: Any, upstream: Upstream) -> None:
        self._tls = tls
        self._upstream = upstream
        for name in ("get_buffer", "buffer_updated", "pause_writing", "resume_writing"):
            setattr(self, name, getattr(tls, name))

    def eof_received(self) -> Any:
        self._upstream.check_for_reset()
        return self._tls.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        for data in self._upstream.remaining_bytes() if exc else ():
            memoryview(self._tls.get_buffer(len(data)))[: len(data)] = data
            self._tls.buffer_updated(len(data))
        self._tls.connection_lost(exc)


class _Idle(NamedTuple):
    server: Server
    upstream: Upstream
    expiry: asyncio.TimerHandle


class Pool:
    def __init__(self, chain: ProxyChain, roots: Callable[[], Path]) -> None:
        """`roots` gives the file of certificates to trust. Being slow, it waits for the first use of TLS."""
        self._chain = chain
        self.trust = cache(lambda: _client_context(roots()))
        self._idle: dict[Connection, _Idle] = {}
        self._opened: WeakValueDictionary[tuple[object, object], Upstream] = WeakValueDictionary()

    def connects(self, source: object, destination: object) -> bool:
        """Whether this pool has a connection between these addresses, as when a name has led back here."""
        return (source, destination) in self._opened

    async def take(self, client: Connection, server: Server) -> Upstream:
        """Returns the connection that was kept for this client, or a new one."""
        idle = self._idle.get(client)
        if idle and idle.server == server and idle.upstream.is_usable():
            del self._idle[client]
            idle.expiry.cancel()
            idle.upstream.is_idle = False
            return idle.upstream
        self._drop(client)
        return await self.connect(server)

    def keep(self, client: Connection, server: Server, upstream: Upstream, response: Headers) -> None:
        """Keeps a connection for this client's next request, until the client leaves or the time is up."""
        seconds = KEEP_SECONDS
        if hint := _KEEP_ALIVE_TIMEOUT.search(header(response, "keep-alive") or ""):
            seconds = min(seconds, int(hint[1]) - 1)
        if seconds <= 0 or client.ended.is_set() or upstream.ended.is_set():
            upstream.transport.close()
            return
        upstream.reused = upstream.is_idle = True
        client.on_end = drop = partial(self._drop, client)
        self._idle[client] = _Idle(server, upstream, asyncio.get_running_loop().call_later(seconds, drop))

    async def connect(self, server: Server) -> Upstream:
        """Opens a connection for requests to `server`. Raises OSError or BadResponseError."""
        proxy = self._chain.proxy_for(server)
        if proxy and server.scheme == "https":
            return await self._open_through(proxy, server, secure=True)
        return await self._open(proxy or server)

    async def tunnel(self, server: Server) -> Upstream:
        """Opens a bare connection, for a client that will speak to the server itself."""
        if proxy := self._chain.proxy_for(server):
            return await self._open_through(proxy, server, secure=False)
        return await self._open(Server("http", server.host, server.port))

    def head_for(self, server: Server, method: str, target: str, headers: Headers) -> bytes:
        """Writes a request's head. Only a proxy gets an absolute URL, since a server might act on it."""
        if server.scheme == "http" and (proxy := self._chain.proxy_for(server)):
            return request_head(method, server.origin + target, (*headers, *_login(proxy)))
        return request_head(method, target, headers)

    def close(self) -> None:
        for idle in self._idle.values():
            idle.upstream.transport.abort()

    def _drop(self, client: Connection) -> None:
        client.on_end = None
        if idle := self._idle.pop(client, None):
            idle.expiry.cancel()
            idle.upstream.transport.close()

    async def _open(self, server: Server) -> Upstream:
        loop = asyncio.get_running_loop()
        _, upstream = await loop.create_connection(Upstream, server.destination.host, server.port)
        self._opened[upstream.ends] = upstream
        if server.scheme == "https":
            await upstream.start_tls(self.trust(), server.host)
        return upstream

    async def _open_through(self, proxy: Server, server: Server, *, secure: bool) -> Upstream:
        upstream = await self._open(proxy)
        address = server.destination.address
        try:
            upstream.write(request_head("CONNECT", address, (("Host", address), *_login(proxy))))
            response = await read_head(upstream)
            if response is None or not 200 <= response.status < 300:
                status = f"HTTP {response.status}" if response else "no answer"
                raise BadResponseError(f"the proxy {proxy.address} refused to connect ({status})")
            if secure:
                await upstream.start_tls(self.trust(), server.host)
        except BaseException:
            upstream.transport.abort()
            raise
        return upstream


def _login(proxy: Server) -> Headers:
    return (("Proxy-Authorization", proxy.authorization),) if proxy.authorization else ()


def _client_context(roots: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=roots)
    # As in mitmproxy, curl and Python before 3.13. Many a company's own root fails the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["http/1.1"])
    return context
