"""The mitmproxy addon that decides where each request goes."""

import json
from collections.abc import Iterable
from typing import Any

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.net.server_spec import ServerSpec
from mitmproxy.proxy.mode_specs import RegularMode, Socks5Mode, UpstreamMode
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from wiretape.net.addresses import ProxyChain, Server, is_loopback, is_own_address, split_alias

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
        if self._upstream:
            _redirect(flow, self._upstream)
            # Or the certificate would be checked against a name from the client's own TLS handshake.
            flow.server_conn.sni = self._upstream.host
        elif _is_for_the_proxy_itself(flow):
            origin, target = split_alias(request.path) or ("", "")
            if origin not in self._aliased or not is_loopback(client.peername[0]):
                return 400, _NOT_A_BASE_URL
            request.path = target
            _redirect(flow, self._aliased[origin])
        self._choose_proxy(flow)
        return None

    def _choose_proxy(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        for name in ("Proxy-Authorization", "Proxy-Connection"):
            request.headers.pop(name, None)
        server = Server(request.scheme, request.host, request.port)
        proxy = self._chain.proxy_for(server)
        via: ServerSpec | None = proxy and (proxy.scheme, (proxy.host, proxy.port))  # type: ignore[assignment]
        flow.server_conn.via = via
        # Only a proxy that is asked for plain HTTP gets the whole URL. A server might act on it.
        in_the_clear = proxy and request.scheme == "http" and flow.server_conn.address is None
        request.authority = server.authority if in_the_clear else ""
        if in_the_clear and proxy and proxy.authorization:
            request.headers["Proxy-Authorization"] = proxy.authorization


def _refuse(flow: http.HTTPFlow, status: int, message: str) -> None:
    if flow.request.stream:
        flow.kill()  # mitmproxy cannot answer a request that it has decided to stream
        return
    body = json.dumps({"error": {"message": message, "type": "wiretape_error"}})
    flow.response = http.Response.make(
        status, body, {"Content-Type": "application/json", "Connection": "close"}
    )


def _is_for_the_proxy_itself(flow: http.HTTPFlow) -> bool:
    request, client = flow.request, flow.client_conn
    # In the other modes, mitmproxy gives the client's real destination as the socket's address.
    explicit = isinstance(client.proxy_mode, RegularMode | UpstreamMode | Socks5Mode)
    return explicit and is_own_address(Server(request.scheme, request.host, request.port), client.sockname)


def _redirect(flow: http.HTTPFlow, server: Server) -> None:
    request = flow.request
    request.scheme, request.data.host, request.data.port = server.scheme, server.host, server.port
    request.headers["Host"] = server.authority
    if server.authorization and "authorization" not in request.headers:
        request.headers["Authorization"] = server.authorization


def _socket_pair(source: Any, destination: Any) -> tuple[Any, ...]:
    return (*source[:2], *destination[:2]) if source and destination else ()
