"""The mitmproxy addons that decide where each request goes, and that tunnel HTTP/2-only clients."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from mitmproxy import http, tls
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import context, layer, layers
from mitmproxy.proxy.mode_specs import RegularMode, Socks5Mode, UpstreamMode
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from wiretape.core.headers import decode_headers, encode_headers
from wiretape.net.addresses import ProxyChain, Server, is_loopback
from wiretape.net.routing import route, upstream_headers

_NOT_A_BASE_URL = (
    "this is wiretape's forward proxy: set HTTPS_PROXY to its address, "
    "or start it with --upstream URL to use that address as a base URL"
)


class Router:
    def __init__(self, upstream: Server | None, aliased: Iterable[Server], chain: ProxyChain) -> None:
        self._upstream = upstream
        # Only these, or any web page could reach any server through this port.
        self._aliased = {server.origin: server for server in aliased}
        self._chain = chain
        self._own_sockets: set[tuple[Any, ...]] = set()

    def server_connected(self, data: ServerConnectionHookData) -> None:
        self._own_sockets.add(_socket_pair(data.server.sockname, data.server.peername))

    def server_disconnected(self, data: ServerConnectionHookData) -> None:
        self._own_sockets.discard(_socket_pair(data.server.sockname, data.server.peername))

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if isinstance(mode := flow.client_conn.proxy_mode, UpstreamMode):
            flow.server_conn.via = (mode.scheme, mode.address)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        for proxy in self._chain.by_scheme.values():
            if proxy.authorization and flow.server_conn.address == (proxy.host, proxy.port):
                flow.request.headers["Proxy-Authorization"] = proxy.authorization

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not (flow.response or flow.error) and (refusal := self._route(flow)):
            _refuse(flow, *refusal)

    def _route(self, flow: http.HTTPFlow) -> tuple[int, str] | None:
        """Returns a status and a message if the request can go nowhere."""
        request, client = flow.request, flow.client_conn
        try:
            validate_headers(request)
        except ValueError:
            return 400, "the request's headers are malformed, or leave its length in doubt"
        if _socket_pair(client.peername, client.sockname) in self._own_sockets:
            return 508, "this request would make wiretape connect to itself"
        named = Server(request.scheme, request.host, request.port)
        # In the other modes, mitmproxy gives the client's real destination as the socket's address.
        explicit = isinstance(client.proxy_mode, RegularMode | UpstreamMode | Socks5Mode)
        server, target, alias = route(
            named, request.path, client.sockname if explicit else None, self._upstream
        )
        if server is None and is_loopback(client.peername[0]):
            server = self._aliased.get(alias or "")
        if server is None:
            return 400, _NOT_A_BASE_URL
        headers = upstream_headers(
            decode_headers(request.headers.fields), None if server is named else server
        )
        request.headers.fields = encode_headers(headers)
        request.path = target
        request.scheme, request.data.host, request.data.port = server.scheme, server.host, server.port
        if self._upstream:
            # Or the certificate would be checked against a name from the client's own TLS handshake.
            flow.server_conn.sni = server.host
        self._choose_proxy(flow, server)
        return None

    def _choose_proxy(self, flow: http.HTTPFlow, server: Server) -> None:
        request = flow.request
        request.authority, flow.server_conn.via = "", None
        if proxy := self._chain.proxy_for(server):
            flow.server_conn.via = (proxy.scheme, (proxy.host, proxy.port))  # type: ignore[assignment]
            # Only a proxy that is asked for plain HTTP gets the whole URL. A server might act on it.
            if server.scheme == "http" and flow.server_conn.address is None:
                request.authority = server.authority
                if proxy.authorization:
                    request.headers["Proxy-Authorization"] = proxy.authorization


def _refuse(flow: http.HTTPFlow, status: int, message: str) -> None:
    if flow.request.stream:
        flow.kill()  # mitmproxy cannot answer a request that it has decided to stream
        return
    body = json.dumps({"error": {"message": message, "type": "wiretape_error"}})
    flow.response = http.Response.make(
        status, body, {"Content-Type": "application/json", "Connection": "close"}
    )


def _socket_pair(source: Any, destination: Any) -> tuple[Any, ...]:
    return (*source[:2], *destination[:2]) if source and destination else ()


_PREFACE = b"PRI * HTTP/2"


class Http2Tunnels:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._said = False

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        offered = data.client_hello.alpn_protocols
        if b"h2" in offered and not any(name.startswith(b"http/1") for name in offered):
            data.ignore_connection = self._tunnel(data.context)

    def next_layer(self, upcoming: layer.NextLayer) -> None:
        if upcoming.data_client().startswith(_PREFACE) and self._tunnel(upcoming.context):
            upcoming.layer = layers.TCPLayer(upcoming.context, ignore=True)

    def _tunnel(self, connection: context.Context) -> bool:
        address = connection.server.address
        if address and not self._said:
            self._said = True
            self._warn(
                f"a client of {address[0]} speaks only HTTP/2, so it passes through, and is not recorded"
            )
        return address is not None
