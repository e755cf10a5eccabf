"""mitmproxy, embedded. Its state is global, so a process can run only one.

The options are fixed here, and no mitmproxy config file is read: some options turn upstream checks off.
"""

import asyncio
import fnmatch
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mitmproxy import exceptions, http, options, tcp, tls
from mitmproxy.addons.core import Core
from mitmproxy.addons.disable_h2c import DisableH2C
from mitmproxy.addons.next_layer import NextLayer
from mitmproxy.addons.proxyauth import ProxyAuth
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.master import Master
from msgspec import Struct

from wiretape.addon.handover import Handover
from wiretape.addon.routing import Http2Tunnels, Router
from wiretape.addon.tee import Tee
from wiretape.capture.tap import Capture
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MAX_REQUEST_BYTES
from wiretape.net.addresses import ProxyChain, Server, refused_ca_warning
from wiretape.net.authority import ca_folder
from wiretape.net.routing import is_password
from wiretape.relay.forwarding import Relay

#: With HTTP/2 a cut can reach the client as a clean end. Connecting eagerly hides a refused connection.
FAITHFUL_OPTIONS = {"http2": False, "connection_strategy": "lazy"}


class ProxyOptions(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    #: One of mitmproxy's, for a proxy without an upstream.
    mode: str
    upstream: Server | None
    aliased: tuple[Server, ...]
    chain: ProxyChain
    tunnel_hosts: tuple[str, ...]
    password: str | None
    idle_seconds: int
    home: Path
    upstream_roots: Path


class Proxy:
    """Create and use it on one event loop."""

    def __init__(self, chosen: ProxyOptions, capture: Capture, relay: Relay) -> None:
        warn = capture.spool.warn
        self._master = Master(options.Options())
        self._master._legacy_log_events.uninstall()  # it would outlive a failed start, and break logging
        self._listeners = Proxyserver()
        self._lifecycle = _Lifecycle(warn)
        self._capture = capture
        self._handover = Handover(relay, capture)
        self._log = _ErrorLog(warn)
        guards = [_Password(chosen.password)] if chosen.password else []
        router = Router(chosen.upstream, chosen.aliased, chosen.chain)
        stock = [Core(), DisableH2C(), self._listeners, Http2Tunnels(warn), NextLayer(), TlsConfig()]
        self._master.addons.add(*stock, self._lifecycle, *guards, router, self._handover, Tee(capture))
        try:
            self._master.options.update(**_mitmproxy_options(chosen))
        except exceptions.OptionsError as error:
            raise WiretapeError(str(error)) from error

    @property
    def busy(self) -> bool:
        return self._capture.busy or self._handover.busy

    async def start(self) -> int:
        """Returns the port, which is 0 in a mode that needs none."""
        for name in ("mitmproxy", "asyncio"):
            logging.getLogger(name).handlers = [self._log]
            logging.getLogger(name).propagate = False
        await self._handover.start()
        self._task = asyncio.create_task(self._master.run())
        await self._lifecycle.started.wait()
        if not any(server.is_running for server in self._listeners.servers):
            await self.stop()
            raise WiretapeError(f"the proxy did not start: {self._log.startup_problem}")
        self._log.started = True
        return next((address[1] for address in self._listeners.listen_addrs()), 0)

    async def stop_listening(self) -> None:
        self._lifecycle.stopping = True
        await self._listeners.servers.update([])

    async def stop(self) -> None:
        await self.stop_listening()
        await self._handover.stop()
        self._master.shutdown()
        await self._task


def _mitmproxy_options(chosen: ProxyOptions) -> dict[str, Any]:
    mode = chosen.mode
    if upstream := chosen.upstream:
        # The router turns TLS on. An https target here would also open a UDP port.
        mode = f"reverse:http://{upstream.address}"
    elif mode == "regular" and (proxies := chosen.chain.by_scheme):
        proxy = proxies.get("https") or proxies["http"]
        mode = f"upstream:{proxy.scheme}://{proxy.address}"
    return {
        **FAITHFUL_OPTIONS,
        "mode": [mode],
        "listen_host": chosen.host,
        "listen_port": chosen.port,
        "confdir": str(ca_folder(chosen.home)),
        "ssl_verify_upstream_trusted_ca": str(chosen.upstream_roots),
        "upstream_cert": False,
        # It would turn an odd response that clients accept into a 502. The router checks requests instead.
        "validate_inbound_headers": False,
        "tcp_timeout": chosen.idle_seconds,
        "stream_large_bodies": str(MAX_REQUEST_BYTES),
        "ignore_hosts": [_host_regex(pattern) for pattern in chosen.tunnel_hosts],
        # WebSockets then pass as plain bytes, to the relay.
        "websocket": False,
        "http3": False,
    }


def _host_regex(pattern: str) -> str:
    """mitmproxy matches it against "name:port"."""
    return f"^({fnmatch.translate(pattern)}|{fnmatch.translate(pattern + ':*')})"


class _Password(ProxyAuth):
    """Takes any user name."""

    def __init__(self, password: str) -> None:
        super().__init__()
        self.validator = lambda _, given: is_password(given.encode(), password)  # type: ignore[assignment]

    def configure(self, updated: set[str]) -> None:
        pass


class _Lifecycle:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.started = asyncio.Event()
        self.stopping = False
        self._warn = warn

    def running(self) -> None:
        self.started.set()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        # To its client, this is a kept connection that was closed: the request went nowhere.
        if self.stopping:
            flow.kill()

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        # mitmproxy would keep every byte of a connection that is not HTTP.
        flow.messages.clear()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        address = data.context.server.address
        self._warn(refused_ca_warning(data.conn.sni or (address[0] if address else "a host")))


class _ErrorLog(logging.Handler):
    """mitmproxy's messages can quote a request, so of those about traffic only the kind is passed on."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._warn = warn
        self.started = False
        self.startup_problem = "mitmproxy gave no reason"

    def emit(self, record: logging.LogRecord) -> None:
        if not self.started:
            self.startup_problem = record.getMessage().partition("\n")[0]
        elif record.exc_info and (kind := record.exc_info[0]) and kind is not asyncio.CancelledError:
            self._warn(f"mitmproxy could not handle a connection ({kind.__name__})")
