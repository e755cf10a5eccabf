"""The mitmproxy addons that decide where each connection goes: to the relay, or through a tunnel."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from urllib.parse import quote
from weakref import WeakKeyDictionary

from mitmproxy import connection, http, tls
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.proxy.layers.modes import Socks5AuthData
from mitmproxy.proxy.mode_specs import RegularMode, Socks5Mode, UpstreamMode
from msgspec.structs import replace

from wiretape.addon.handover import Handover
from wiretape.capture.tap import Capture
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import decode_headers, header
from wiretape.core.tags import TAGS_HEADER
from wiretape.net.addresses import ProxyChain, Server, is_loopback, parse_server
from wiretape.net.routing import PROXY_CHALLENGE, Login, proxy_login, route, split_target
from wiretape.net.server import BadRequestError, Client, RequestHandler, RequestHead
from wiretape.relay.forwarding import Relay

_NOT_A_BASE_URL = (
    "this is wiretape's forward proxy: set HTTPS_PROXY to its address, "
    "or start it with --upstream URL to use that address as a base URL"
)
_NO_PASSWORD = "this proxy needs its password"
_PREFACE = b"PRI * HTTP/2"


class Interceptor:
    """Hands every HTTP connection to the relay. mitmproxy keeps only CONNECT, TLS and what is not HTTP."""

    def __init__(self, handover: Handover, handler_for: Callable[[Context], RequestHandler]) -> None:
        self._handover = handover
        self._handler_for = handler_for

    def next_layer(self, upcoming: layer.NextLayer) -> None:
        chosen, context = upcoming.layer, upcoming.context
        if isinstance(chosen, layers.ClientTLSLayer) and isinstance(chosen.child_layer, layers.HttpLayer):
            # This hook is then called again, with the first decrypted bytes.
            decrypted = layer.NextLayer(context)
            decrypted.layer, chosen.child_layer = chosen.child_layer, decrypted
        elif isinstance(chosen, layers.HttpLayer) and context.client.transport_protocol == "tcp":
            opens_tunnel = b"CONNECT ".startswith(upcoming.data_client()[:8])
            if chosen.mode is HTTPMode.transparent or not opens_tunnel:
                upcoming.layer = self._handover.take(context, self._handler_for(context))

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        # Only a request after a refused CONNECT gets here. Its client will open another connection.
        flow.kill()


class ForwardProxy:
    """Checks each client's password, and sends its requests to the servers that it named."""

    def __init__(
        self,
        relay: Relay,
        capture: Capture,
        aliased: Iterable[Server],
        chain: ProxyChain,
        password: str | None,
    ) -> None:
        self._relay = relay
        self._capture = capture
        # Only these, or any web page could reach any server through this port.
        self._aliased = {server.origin: server for server in aliased}
        self._chain = chain
        self._password = password
        #: The login with which each tunnel was opened.
        self._logins: WeakKeyDictionary[connection.Client, Login] = WeakKeyDictionary()

    def socks5_auth(self, data: Socks5AuthData) -> None:
        self._logins[data.client_conn] = login = Login(data.username, data.password.encode())
        data.valid = login.matches(self._password)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._logins[flow.client_conn] = login = proxy_login(decode_headers(flow.request.headers.fields))
        if not login.matches(self._password):
            flow.response = http.Response.make(407, _NO_PASSWORD, dict(PROXY_CHALLENGE))
        elif isinstance(mode := flow.client_conn.proxy_mode, UpstreamMode):
            flow.server_conn.via = (mode.scheme, mode.address)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        for proxy in self._chain.by_scheme.values():
            if proxy.authorization and flow.server_conn.address == (proxy.host, proxy.port):
                flow.request.headers["Proxy-Authorization"] = proxy.authorization

    def handler_for(self, context: Context) -> RequestHandler:
        return partial(self._answer, context)

    async def _answer(self, context: Context, client: Client, head: RequestHead) -> bool:
        app = context.client
        login = self._logins.get(app) or proxy_login(head.headers)
        if not login.matches(self._password):
            raise BadRequestError(407, _NO_PASSWORD, PROXY_CHALLENGE)
        if head.method == "CONNECT":
            return False  # mitmproxy takes it on the client's next connection
        origin, target = split_target(head.target)
        # In the other modes, mitmproxy gives the client's real destination as the socket's address.
        explicit = isinstance(app.proxy_mode, RegularMode | UpstreamMode | Socks5Mode)
        named = _named_server(context, head, origin)
        found = route(named, target, app.sockname if explicit else None)
        server = found.server
        if server is None and is_loopback(app.peername[0]):
            server = self._aliased.get(found.alias or "")
        if server is None:
            raise BadRequestError(400, _NOT_A_BASE_URL)
        headers = head.headers
        if user := login.user_tag(self._password):
            headers = ((TAGS_HEADER, f"user={quote(user)}"), *headers)
        head = head._replace(target=found.target, headers=headers)
        return await self._relay.forward(client, head, server, self._capture, keep_host=server is named)


def _named_server(context: Context, head: RequestHead, origin: str | None) -> Server | None:
    """Returns the server that the client asked for: its tunnel's, or else the one that its request names."""
    host_header = header(head.headers, "host")
    if context.server.address is None:
        try:
            return parse_server(origin or f"http://{host_header}") if origin or host_header else None
        except WiretapeError as error:
            raise BadRequestError(400, str(error)) from None
    host, port, *_ = context.server.address
    is_decrypted = isinstance(context.layers[-2], layers.ClientTLSLayer)
    server = Server("https" if is_decrypted else "http", host, port)
    # In transparent and SOCKS modes the address is an IP address, and the name comes later.
    name = context.client.sni if is_decrypted else host_header
    with suppress(WiretapeError):
        if name and (name := parse_server(f"http://{name}").host) != host:
            return replace(server, host=name, connect_to=host)
    return server


class Http2Tunnels:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned = False

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        offered = data.client_hello.alpn_protocols
        if b"h2" in offered and not any(name.startswith(b"http/1") for name in offered):
            data.ignore_connection = self._tunnel(data.context)

    def next_layer(self, upcoming: layer.NextLayer) -> None:
        if upcoming.data_client().startswith(_PREFACE) and self._tunnel(upcoming.context):
            upcoming.layer = layers.TCPLayer(upcoming.context, ignore=True)

    def _tunnel(self, context: Context) -> bool:
        address = context.server.address
        if address and not self._warned:
            self._warned = True
            self._warn(
                f"a client of {address[0]} speaks only HTTP/2, so it passes through, and is not recorded"
            )
        return address is not None
