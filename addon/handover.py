"""The mitmproxy addon that hands some calls to the relay, which carries and records them from there.

mitmproxy rewrites a WebSocket's frames, and turns a cut into a close. It cannot hold a response back,
or send a request again, either. So for a socket, and for a call that is guarded, it only intercepts, and
sends the request on to a port of this process. That port takes nothing but a request that bears a token
which was made for it, and the token says where the request goes.
"""

import secrets
from functools import partial

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from wiretape.capture.record_filter import EVERYTHING, RecordFilter
from wiretape.capture.tap import Capture
from wiretape.core.headers import decode_headers, header, is_stream_type, is_websocket, without_headers
from wiretape.core.recording import Request
from wiretape.net.addresses import Server, ascii_target
from wiretape.net.listening import listen
from wiretape.net.server import BadRequestError, Client, HttpServer, RequestHead
from wiretape.providers.requests import has_llm_path
from wiretape.relay.forwarding import Relay

HANDED_OVER = "wiretape"
_TOKEN_HEADER = "x-wiretape-handover"


class Handover:
    def __init__(self, relay: Relay, capture: Capture) -> None:
        self._relay = relay
        self._capture = capture
        self._listener = listen("127.0.0.1", 0)
        self._address = self._listener.getsockname()
        self._server = HttpServer(lambda client: partial(self._answer, client), relay.idle_seconds)
        self._destinations: dict[str, tuple[Server, RecordFilter | None]] = {}

    @property
    def busy(self) -> bool:
        """Between two attempts no call is open."""
        return self._server.busy

    async def start(self) -> None:
        await self._server.start(self._listener)

    async def stop(self) -> None:
        await self._server.stop()
        self._relay.pool.close()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, client = flow.request, flow.client_conn
        if flow.response or flow.error:
            return
        if self._relay.pool.connects(client.peername, client.sockname):
            flow.kill()  # it has come round in a loop
        elif self._is_for_the_relay(flow):
            token = flow.metadata[HANDED_OVER] = request.headers[_TOKEN_HEADER] = secrets.token_hex()
            self._destinations[token] = _server_of(request), choice_for(flow)
            request.scheme, request.authority, flow.server_conn.via = "http", "", None
            request.data.host, request.data.port = self._address
            request.stream = True

    def _is_for_the_relay(self, flow: http.HTTPFlow) -> bool:
        head = request_head(flow.request)
        if is_websocket(head.headers):
            return True
        if not self._relay.guards or head.method != "POST":
            return False
        wants_a_stream = is_stream_type(header(head.headers, "accept") or "")
        return wants_a_stream or has_llm_path(head.method, head.path) or choice_for(flow) is EVERYTHING

    def error(self, flow: http.HTTPFlow) -> None:
        self._destinations.pop(flow.metadata.get(HANDED_OVER, ""), None)

    async def _answer(self, client: Client, head: RequestHead) -> bool:
        destination = self._destinations.pop(header(head.headers, _TOKEN_HEADER) or "", None)
        if destination is None:
            raise BadRequestError(400, "this port is for wiretape's own use")
        head = head._replace(headers=without_headers(head.headers, _TOKEN_HEADER))
        server, choice = destination
        return await self._relay.forward(client, head, server, self._capture, choice=choice)


def choice_for(flow: http.HTTPFlow) -> RecordFilter | None:
    """A reverse proxy stores every call."""
    return EVERYTHING if isinstance(flow.client_conn.proxy_mode, ReverseMode) else None


def request_head(request: http.Request) -> Request:
    url = _server_of(request).origin + ascii_target(request.data.path)
    return Request(ascii_target(request.data.method), url, decode_headers(request.headers.fields))


def _server_of(request: http.Request) -> Server:
    # In transparent and SOCKS modes the host is an IP address, and only the Host header has its name.
    return Server(request.scheme, ascii_target(request.pretty_host.encode(errors="replace")), request.port)
