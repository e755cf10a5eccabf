"""The mitmproxy addon that tells the capture what passes.

Every chunk is handed back unchanged, and no error of ours reaches mitmproxy, which would drop the chunk.
A call ends in `response` or in `error`, never on an empty chunk.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

from mitmproxy import ctx, http
from mitmproxy.connection import Client

from wiretape.addon.handover import HANDED_OVER, choice_for, request_head
from wiretape.capture.tap import OWN_HEADERS, Capture, Tap
from wiretape.core.headers import decode_headers, is_websocket
from wiretape.core.recording import Ending, Response

_QUOTED_BYTES = re.compile(r""":? *(bytearray\()?\bb['"].*""", re.DOTALL)
_LOOK_SECONDS = 0.1
# mitmproxy counts silence from when it reads a chunk, which on a busy machine is well before we see it.
_IDLE_SLACK_SECONDS = 0.25

_Stream: TypeAlias = Callable[[bytes], bytes | Iterable[bytes]]


class Tee:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._warn = capture.spool.warn
        self._taps: dict[http.HTTPFlow, Tap] = {}
        self._next_look: asyncio.TimerHandle | None = None

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error or HANDED_OVER in flow.metadata:
            return
        head = request_head(flow.request)
        for name in OWN_HEADERS:
            flow.request.headers.pop(name, None)
        if is_websocket(head.headers):
            self._warn(f"a WebSocket to {head.host} passed through, and was not recorded")
        elif tap := self._capture.begin(head, choice_for(flow)):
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

    def client_disconnected(self, client: Client) -> None:
        # When mitmproxy's parser gives up on a response, as it does on trailers, no other hook fires.
        for flow in [each for each in self._taps if each.client_conn is client]:
            _end_without_client(self._taps.pop(flow))

    def done(self) -> None:
        self._capture.stop()

    def _look_for_slow_clients(self) -> None:
        """Once a client has left, nothing shows any more that it was the one that held its stream up."""
        self._next_look = None
        if self._taps:
            self._next_look = asyncio.get_running_loop().call_later(
                _LOOK_SECONDS, self._look_for_slow_clients
            )
        for flow, tap in self._taps.items():
            if flow.client_conn.connected:
                tap.held_back = tap.silent_seconds > _LOOK_SECONDS and _has_backlog(flow.client_conn)


def _has_backlog(client: Client) -> bool:
    try:
        handler = ctx.master.addons.get("proxyserver").connections[client.id]
        return bool(handler.transports[client].writer.transport.get_write_buffer_size())
    except (AttributeError, KeyError):
        return False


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
