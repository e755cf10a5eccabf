"""Connections to servers: verified, through the user's own proxy if there is one, and kept for the next call.

A server may close a kept connection at any moment. So one is checked just before it is used, and if it
closes after that, TCP is asked whether the server can have read the request.
"""

import asyncio
import fcntl
import re
import select
import socket
import ssl
import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from wiretape.core.headers import Headers, header
from wiretape.net.addresses import ProxyChain, Server
from wiretape.net.connection import Connection
from wiretape.net.http1 import BadResponseError, read_head, request_head

KEEP_SECONDS = 30
MAX_KEPT = 256
_RESET_SECONDS = 0.05
_SERVERS_TIMEOUT = re.compile(r"timeout=(\d{1,6})")


class Upstream(Connection):
    reused = False
    #: Set while it waits in the pool.
    expiry: asyncio.TimerHandle | None = None
    _unacknowledged = False

    async def left_request_unread(self) -> bool:
        """Once the server has closed: whether it is certain that it never had the whole request.

        A reset alone leaves that open, since a server that crashes sends one too.
        """
        if self._unacknowledged or self.transport.is_closing():
            return self._unacknowledged
        # Closing a socket with bytes unread sends a reset after the FIN.
        await asyncio.sleep(_RESET_SECONDS)
        own = self.transport.get_extra_info("socket")
        return not self.transport.is_closing() and own.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0

    def is_quiet(self) -> bool:
        if self.ended.is_set() or self.has_unread or self.transport.is_closing():
            return False
        # The loop may not have looked at the socket since the server closed it.
        poll = select.poll()
        poll.register(self._descriptor(), select.POLLIN)
        return not poll.poll(0)

    def eof_received(self) -> bool:
        with suppress(OSError, AttributeError, ValueError):
            unacknowledged = fcntl.ioctl(self._descriptor(), termios.TIOCOUTQ, bytes(4))
            self._unacknowledged = int.from_bytes(unacknowledged, sys.byteorder) > 0
        return super().eof_received() and self.expiry is None

    def _descriptor(self) -> int:
        return int(self.transport.get_extra_info("socket").fileno())


class Pool:
    def __init__(self, chain: ProxyChain, roots: Callable[[], Path]) -> None:
        """`roots` gives the file of certificates to trust. Being slow, it waits for the first use of TLS."""
        self._chain = chain
        self.trust = cache(lambda: _client_context(roots()))
        self._kept: dict[str, dict[Upstream, None]] = {}
        self._in_use: WeakValueDictionary[tuple[object, object], Upstream] = WeakValueDictionary()

    def connects(self, source: object, destination: object) -> bool:
        """Whether this pool has a connection between these addresses, as when a name has led back here."""
        return (source, destination) in self._in_use

    async def take(self, server: Server) -> Upstream:
        """Raises OSError or BadResponseError."""
        kept = self._kept.get(server.origin)
        while kept:
            upstream, _ = kept.popitem()
            assert upstream.expiry
            upstream.expiry.cancel()
            upstream.expiry = None
            if upstream.is_quiet():
                return upstream
            upstream.transport.close()
        return await self.connect(server)

    async def connect(self, server: Server) -> Upstream:
        if server.scheme == "http":
            return await self._open(self._chain.proxy_for(server) or server)
        if proxy := self._chain.proxy_for(server):
            return await self._through(proxy, server, secure=True)
        return await self._open(server)

    async def tunnel(self, server: Server) -> Upstream:
        """A bare connection, for a client that will speak to the server itself."""
        if proxy := self._chain.proxy_for(server):
            return await self._through(proxy, server, secure=False)
        return await self._open(Server("http", server.host, server.port))

    def head_for(self, server: Server, method: str, target: str, headers: Headers) -> bytes:
        """Only a proxy that is asked for plain HTTP gets the whole URL. A server might act on it."""
        if server.scheme == "http" and (proxy := self._chain.proxy_for(server)):
            return request_head(method, server.origin + target, (*headers, *_login(proxy)))
        return request_head(method, target, headers)

    def keep(self, server: Server, upstream: Upstream, answered: Headers) -> None:
        kept = self._kept.setdefault(server.origin, {})
        seconds = KEEP_SECONDS
        if hint := _SERVERS_TIMEOUT.search(header(answered, "keep-alive") or ""):
            seconds = min(seconds, int(hint[1]) - 1)
        if len(kept) >= MAX_KEPT or seconds <= 0:
            upstream.transport.close()
            return
        kept[upstream] = None
        upstream.reused = True
        upstream.expiry = asyncio.get_running_loop().call_later(seconds, self._drop, server.origin, upstream)

    def close(self) -> None:
        for kept in self._kept.values():
            for upstream in kept:
                upstream.transport.abort()

    def _drop(self, origin: str, upstream: Upstream) -> None:
        del self._kept[origin][upstream]
        upstream.transport.close()

    async def _open(self, server: Server) -> Upstream:
        context = self.trust() if server.scheme == "https" else None
        loop = asyncio.get_running_loop()
        _, upstream = await loop.create_connection(Upstream, server.host, server.port, ssl=context)
        self._in_use[upstream.ends] = upstream
        return upstream

    async def _through(self, proxy: Server, server: Server, *, secure: bool) -> Upstream:
        upstream = await self._open(proxy)
        try:
            upstream.write(
                request_head("CONNECT", server.address, (("Host", server.address), *_login(proxy)))
            )
            answer = await read_head(upstream)
            if answer is None or not 200 <= answer.status < 300:
                said = f"HTTP {answer.status}" if answer else "no answer"
                raise BadResponseError(f"the proxy {proxy.address} refused to connect ({said})")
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
