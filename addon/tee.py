"""Records the flows of a user's own mitmdump, which stay in mitmproxy so that other addons see them.

Every chunk is handed back unchanged, and no error of ours reaches mitmproxy, which would drop the chunk.
A call ends in `response` or in `error`, never on an empty chunk.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

from mitmproxy import connection, ctx, http
from mitmproxy.proxy.mode_specs import ReverseMode

from wiretape.addon.handover import Handover, transport_of
from wiretape.capture.tap import EVERYTHING, OWN_HEADERS, Capture, RecordFilter, Tap
from wiretape.core.headers import decode_headers, is_websocket
from wiretape.core.recording import Ending, Request, Response
from wiretape.net.addresses import Server, ascii_target
from wiretape.relay.forwarding import Relay

_QUOTED_BYTES = re.compile(r""":? *(bytearray\()?\bb['"].*""", re.DOTALL)
_LOOK_SECONDS = 0.1
# mitmproxy counts silence from when it reads a chunk, which on a busy machine is well before we see it.
_IDLE_SLACK_SECONDS = 0.25

_Stream: TypeAlias = Callable[[bytes], bytes | Iterable[bytes]]


class Tee:
    def __init__(self, capture: Capture, relay: Relay | None) -> None:
        """WebSockets are handed to `relay`. Without one, they pass unrecorded."""
        self.handover = relay and Handover(relay.idle_seconds)
        self._relay = relay
        self._capture = capture
        self._warn = capture.spool.warn
        self._taps: dict[http.HTTPFlow, Tap] = {}
        self._next_look: asyncio.TimerHandle | None = None

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error:
            return
        head = _request_head(flow.request)
        if is_websocket(head.headers) and self._relay and self.handover:
            self._hand_over(flow, self._relay, self.handover)
            return
        for name in OWN_HEADERS:
            flow.request.headers.pop(name, None)
        if is_websocket(head.headers):
            self._warn(f"a WebSocket to {head.host} passed through, and was not recorded")
        elif tap := self._capture.begin(head, _filter_for(flow)):
            self._taps[flow] = tap
            if flow.request.stream or not tap.expected:
                flow.request.stream = _observing(tap.upload, flow.request.stream)
        else:
            flow.request.stream = flow.request.stream or True

    def request(self, flow: http.HTTPFlow) -> None:
        if tap := self._taps.get(flow):
            if not flow.request.stream:
                tap.upload(flow.request.raw_content or b"")
            elif flow.request.stream is True:
                tap.drop_upload()  # mitmproxy found it too large to hold
            tap.sent()

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        assert response
        # Set first, so that the response flows even if the rest fails.
        theirs = response.stream = response.stream or True
        if (tap := self._taps.get(flow)) is None:
            return
        if response.status_code in (102, 103):
            self._warn(f"{flow.request.pretty_host} sent an interim response, which mitmproxy cannot pass on")
        reason, headers = response.data.reason.decode("latin-1"), decode_headers(response.headers.fields)
        if tap.respond(Response(response.status_code, reason, headers, None, response.http_version)):
            response.stream = _observing(tap.chunk, theirs)
            if self._next_look is None:
                self._look_for_slow_clients()
            # If another addon has answered, its body will not pass through the callback.
            if response.raw_content:
                tap.chunk(response.raw_content)

    def response(self, flow: http.HTTPFlow) -> None:
        if tap := self._taps.pop(flow, None):
            tap.end(Ending.CLEAN)

    def error(self, flow: http.HTTPFlow) -> None:
        if tap := self._taps.pop(flow, None):
            forwarded = flow.request.stream or flow.request.raw_content is not None
            if flow.client_conn.connected and forwarded and flow.error:
                # mitmproxy quotes what it could not parse, and a response's head can hold a cookie.
                tap.cut(_QUOTED_BYTES.sub("", flow.error.msg))
            else:
                _end_without_client(tap)
        # Or mitmproxy would make up a 502, and turn the app's connection error into a status error.
        if flow.response is None and flow.killable:
            flow.kill()

    def client_disconnected(self, client: connection.Client) -> None:
        # When mitmproxy's parser gives up on a response, as it does on trailers, no other hook fires.
        for flow in [each for each in self._taps if each.client_conn is client]:
            _end_without_client(self._taps.pop(flow))

    def done(self) -> None:
        self._capture.stop()

    def _hand_over(self, flow: http.HTTPFlow, relay: Relay, handover: Handover) -> None:
        request = flow.request
        server, record_filter = _server_of(request), _filter_for(flow)
        forward = partial(relay.forward, server=server, capture=self._capture, record_filter=record_filter)
        handover.expect(flow.client_conn, forward)
        request.scheme, request.authority, flow.server_conn.via = "http", "", None
        request.data.host, request.data.port = handover.address
        request.stream = True

    def _look_for_slow_clients(self) -> None:
        """Notes which clients hold their streams up, since nothing shows that once they have left."""
        self._next_look = None
        if self._taps:
            self._next_look = asyncio.get_running_loop().call_later(
                _LOOK_SECONDS, self._look_for_slow_clients
            )
        for flow, tap in self._taps.items():
            if flow.client_conn.connected:
                tap.held_back = tap.silent_seconds > _LOOK_SECONDS and _has_backlog(flow.client_conn)


def _has_backlog(client: connection.Client) -> bool:
    transport = transport_of(client, client)
    return transport is not None and transport.get_write_buffer_size() > 0


def _filter_for(flow: http.HTTPFlow) -> RecordFilter | None:
    """Returns a filter that stores every call, if this one came to a reverse proxy."""
    return EVERYTHING if isinstance(flow.client_conn.proxy_mode, ReverseMode) else None


def _request_head(request: http.Request) -> Request:
    url = _server_of(request).origin + ascii_target(request.data.path)
    return Request(ascii_target(request.data.method), url, decode_headers(request.headers.fields))


def _server_of(request: http.Request) -> Server:
    # In transparent and SOCKS modes the host is an IP address, and only the Host header has its name.
    return Server(request.scheme, ascii_target(request.pretty_host.encode(errors="replace")), request.port)


def _observing(observe: Callable[[bytes], None], theirs: _Stream | bool) -> _Stream:
    """A stream callback that observes each chunk, then leaves it to another addon's, if there is one."""

    def stream(data: bytes) -> bytes | Iterable[bytes]:
        if data:
            observe(data)
        if callable(theirs):
            return theirs(data)
        return data or []  # an empty chunk would end a chunked body

    return stream


def _end_without_client(tap: Tap) -> None:
    # mitmproxy reports its idle limit as the client leaving, so only the silence tells them apart.
    timed_out = tap.silent_seconds >= ctx.options.tcp_timeout - _IDLE_SLACK_SECONDS
    tap.end(Ending.TIMED_OUT if timed_out else Ending.CLIENT_CLOSED)
