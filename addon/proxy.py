"""Runs mitmproxy in this process, in front of the relay. Its state is global, so a process can run only one.

The options are fixed here, and no mitmproxy config file is read: some options turn upstream checks off.
"""

import asyncio
import fnmatch
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mitmproxy import exceptions, options, tcp, tls
from mitmproxy.addons.core import Core
from mitmproxy.addons.next_layer import NextLayer
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.master import Master
from mitmproxy.proxy.server_hooks import ServerConnectionHookData
from msgspec import Struct

from wiretape.addon.handover import Handover, check_mitmproxy
from wiretape.addon.routing import ForwardProxy, Http2Tunnels, Interceptor
from wiretape.capture.tap import Capture
from wiretape.core.errors import WiretapeError
from wiretape.net.addresses import ProxyChain, Server, refused_ca_warning
from wiretape.net.authority import ca_folder
from wiretape.net.listening import exhausted_resource
from wiretape.net.upstreams import Upstreams
from wiretape.relay.forwarding import Relay, ReverseProxy

#: With HTTP/2 a cut can reach the client as a clean end. Connecting eagerly hides a refused connection.
FAITHFUL_OPTIONS = {"http2": False, "connection_strategy": "lazy"}
# The relay's idle limit must come first, since mitmproxy's looks like a client that has left.
_IDLE_MARGIN_SECONDS = 5


class ProxyOptions(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    #: One of mitmproxy's, for a proxy without an upstream.
    mode: str
    upstreams: Upstreams
    aliased: tuple[Server, ...]
    chain: ProxyChain
    tunnel_hosts: tuple[str, ...]
    password: str | None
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
        self._handover = Handover(relay.idle_seconds)
        self._log = _ErrorLog(warn)
        stock = [Core(), self._listeners, NextLayer(), TlsConfig()]
        if chosen.upstreams:
            reverse = ReverseProxy(chosen.upstreams, relay, capture)
            addons = [*stock, Interceptor(self._handover, lambda _: reverse.answer)]
        else:
            forward = ForwardProxy(relay, capture, chosen.aliased, chosen.chain, chosen.password)
            addons = [Http2Tunnels(warn), *stock, forward, Interceptor(self._handover, forward.handler_for)]
        self._master.addons.add(*addons, self._handover, self._lifecycle)
        check_mitmproxy()
        # In SOCKS mode, mitmproxy asks for a login only if this option is on.
        self._master.options.add_option("proxyauth", bool, chosen.password is not None, "")
        try:
            self._master.options.update(**_mitmproxy_options(chosen, relay.idle_seconds))
        except exceptions.OptionsError as error:
            raise WiretapeError(str(error)) from error

    @property
    def busy(self) -> bool:
        return self._handover.server.busy or (self._lifecycle.stopping and self._handover.is_copying)

    async def start(self) -> int:
        """Returns the port, which is 0 in a mode that needs none."""
        for name in ("mitmproxy", "asyncio"):
            logging.getLogger(name).handlers = [self._log]
            logging.getLogger(name).propagate = False
        await self._handover.server.start()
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
        await self._handover.server.stop_listening()

    async def stop(self) -> None:
        await self.stop_listening()
        await self._handover.stop()
        self._master.shutdown()
        await self._task


def _mitmproxy_options(chosen: ProxyOptions, idle_seconds: float) -> dict[str, Any]:
    mode = chosen.mode
    if chosen.upstreams:
        # The relay chooses the server, so mitmproxy never connects to this one.
        mode = "reverse:http://wiretape.invalid"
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
        "tcp_timeout": int(idle_seconds) + _IDLE_MARGIN_SECONDS,
        "ignore_hosts": [_host_regex(pattern) for pattern in chosen.tunnel_hosts if not chosen.upstreams],
        "http3": False,
    }


def _host_regex(pattern: str) -> str:
    """Translates a host pattern into the regular expression that mitmproxy matches against "name:port"."""
    return f"^({fnmatch.translate(pattern)}|{fnmatch.translate(pattern + ':*')})"


class _Lifecycle:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.started = asyncio.Event()
        self.stopping = False
        self._warn = warn

    def running(self) -> None:
        self.started.set()

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        if resource := exhausted_resource(data.server.error):
            self._warn(f"a call could not be carried: {resource}")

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
