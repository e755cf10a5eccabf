"""The mitmproxy addon that copies calls into the spool as they pass.

Invariants: every chunk is handed back unchanged, nothing here waits, and no error of ours reaches mitmproxy,
which would drop the chunk. A call ends once, in `response` or in `error`, never on an empty chunk.
"""

import re
import socket
import time
import uuid
from collections.abc import Callable, Iterable

from mitmproxy import ctx, http
from mitmproxy.connection import Client
from mitmproxy.proxy.mode_specs import ReverseMode
from msgspec.structs import replace

from wiretape.capture.choice import CallChoice
from wiretape.capture.spool import OpenCall, Spool
from wiretape.net.addresses import Server, ascii_target
from wiretape.streams.headers import decode_headers, is_websocket
from wiretape.streams.jsontext import shorten, storable
from wiretape.streams.recording import MB, End, Ending, Mark, Recording, Request, Response
from wiretape.streams.sessions import SESSION_HEADER, session_from_header

#: How much is kept of a request that is passing unbuffered, in case its response turns out to be a stream.
MAX_UNEXPECTED_REQUEST_BYTES = MB
_MAX_DETAIL_CHARACTERS = 500
_QUOTED_BYTES = re.compile(r""":? *(bytearray\()?\bb['"].*""", re.DOTALL)
_EVERYTHING = CallChoice(["*"])

type _Stream = Callable[[bytes], bytes | Iterable[bytes]]


class _Watch:
    """A flow that is, or may yet be, recorded."""

    def __init__(self, request: Request, session: str, client: Client) -> None:
        self.request = request
        self.session = session
        self.client = client
        self.call: OpenCall | None = None
        self.responded = False
        #: The body of a request that passes unbuffered. None if it is not being kept, or was too large.
        self.upload: bytearray | None = None
        self.start_clock()

    def start_clock(self) -> None:
        self.started_us = time.time_ns() // 1000
        self.started_ns = self.active_ns = time.monotonic_ns()

    def now_us(self) -> int:
        self.active_ns = time.monotonic_ns()
        return (self.active_ns - self.started_ns) // 1000

    def keep_upload(self, data: bytes) -> None:
        if self.upload is not None:
            self.upload += data
            if len(self.upload) > MAX_UNEXPECTED_REQUEST_BYTES:
                self.upload = None


class Tee:
    def __init__(self, spool: Spool, session: str, selection: CallChoice) -> None:
        self._spool = spool
        self._session = session
        self._selection = selection
        self._machine = storable(socket.gethostname())
        self._watches: dict[str, _Watch] = {}
        self._stopped = False

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        named = flow.request.headers.pop(SESSION_HEADER, None)
        if flow.response or flow.error or self._stopped:
            return
        head = _request_head(flow.request)
        selection = self._selection_for(flow)
        if is_websocket(head.headers):
            self._spool.warn(f"a WebSocket to {head.host} passed through, and was not recorded")
        elif selection.excludes(head):
            flow.request.stream = flow.request.stream or True
        else:
            session = session_from_header(named) or self._session
            watch = self._watches[flow.id] = _Watch(head, session, flow.client_conn)
            if flow.request.stream or not selection.expects(head):
                watch.upload = bytearray()
                flow.request.stream = self._tap(watch.keep_upload, flow.request.stream)

    def request(self, flow: http.HTTPFlow) -> None:
        watch = self._watches.get(flow.id)
        # A server can answer before the request has ended, and then the call is open already.
        if watch and not watch.responded:
            watch.start_clock()
            self._consider(flow, watch)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        # Set first, so that the response flows even if the rest fails.
        theirs = flow.response.stream = flow.response.stream or True
        if (watch := self._watches.get(flow.id)) is None:
            return
        head = flow.response.data
        response = Response(
            head.status_code,
            head.reason.decode("latin-1"),
            decode_headers(head.headers.fields),
            watch.now_us(),
            flow.response.http_version,
        )
        watch.responded = True
        if response.status in (102, 103):
            self._spool.warn(f"{watch.request.host} sent an interim response, which mitmproxy cannot pass on")
        if watch.call is None:
            self._consider(flow, watch, response)
        if (call := watch.call) is None:
            del self._watches[flow.id]
            return
        self._spool.respond(call, response)
        add_chunk, now_us = self._spool.add_chunk, watch.now_us
        flow.response.stream = self._tap(lambda data: add_chunk(call, now_us(), data), theirs)

    def response(self, flow: http.HTTPFlow) -> None:
        if watch := self._watches.pop(flow.id, None):
            # Another addon answered, so the body never passed through the stream callback.
            if watch.call and not watch.call.chunks_seen and flow.response and flow.response.raw_content:
                self._spool.add_chunk(watch.call, watch.now_us(), flow.response.raw_content)
            self._end(watch, Ending.CLEAN)

    def error(self, flow: http.HTTPFlow) -> None:
        # mitmproxy quotes what it could not parse, and a response's head can hold a cookie.
        detail = _QUOTED_BYTES.sub("", flow.error.msg) if flow.error else None
        if watch := self._watches.pop(flow.id, None):
            if not flow.client_conn.connected:
                self._end(watch, _ending_without_client(watch))
            elif watch.responded:
                self._end(watch, Ending.UPSTREAM_CUT, detail)
            else:
                if watch.call is None and flow.request.stream:
                    watch.upload = None
                    self._consider(flow, watch)
                self._end(watch, Ending.CONNECT_FAILED, detail)
        # Or mitmproxy would make up a 502, and turn the app's connection error into a status error.
        if flow.response is None and flow.killable:
            flow.kill()

    def client_disconnected(self, client: Client) -> None:
        # When mitmproxy's parser gives up on a response, as it does on trailers, no other hook fires.
        for flow_id in [key for key, watch in self._watches.items() if watch.client is client]:
            watch = self._watches.pop(flow_id)
            self._end(watch, _ending_without_client(watch))

    def done(self) -> None:
        self._stopped = True
        while self._watches:
            self._end(self._watches.popitem()[1], Ending.RECORDER_STOPPED)

    def _selection_for(self, flow: http.HTTPFlow) -> CallChoice:
        return _EVERYTHING if isinstance(flow.client_conn.proxy_mode, ReverseMode) else self._selection

    def _consider(self, flow: http.HTTPFlow, watch: _Watch, response: Response | None = None) -> None:
        """Start recording, if what is known of the call so far is reason enough."""
        body = flow.request.raw_content
        if body is None and watch.upload is not None:
            body = bytes(watch.upload)
        request = replace(watch.request, body=body or b"")
        selection = self._selection_for(flow)
        if selection.takes_request(request) or (response and selection.takes_response(response)):
            marks = frozenset([Mark.REQUEST_DROPPED] if body is None else [])
            watch.call = self._spool.open(
                Recording(
                    uuid.uuid4().hex,
                    watch.session,
                    watch.started_us,
                    request,
                    marks=marks,
                    machine=self._machine,
                )
            )
            if watch.call is None:
                self._watches.pop(flow.id, None)

    def _end(self, watch: _Watch, ending: Ending, detail: str | None = None) -> None:
        if watch.call:
            detail = detail and storable(shorten(detail, _MAX_DETAIL_CHARACTERS))
            self._spool.end(watch.call, End(ending, watch.now_us(), detail))

    def _tap(self, observe: Callable[[bytes], None], theirs: _Stream | bool) -> _Stream:
        """A stream callback that observes each chunk, then leaves it to another addon's, if there is one."""

        def stream(data: bytes) -> bytes | Iterable[bytes]:
            if data:
                try:
                    observe(data)
                except Exception as error:
                    self._spool.warn(f"could not record a chunk ({type(error).__name__})")
            # An empty chunk would end a chunked body.
            return theirs(data) if callable(theirs) else data or []

        return stream


def _request_head(request: http.Request) -> Request:
    # In transparent and SOCKS modes the host is an IP address, and only the Host header has its name.
    server = Server(request.scheme, ascii_target(request.pretty_host.encode(errors="replace")), request.port)
    url = server.origin + ascii_target(request.data.path)
    return Request(ascii_target(request.data.method), url, decode_headers(request.headers.fields))


def _ending_without_client(watch: _Watch) -> Ending:
    # mitmproxy reports its idle limit as the client leaving, so only the silence tells them apart.
    silence = (time.monotonic_ns() - watch.active_ns) / 1e9
    return Ending.TIMED_OUT if silence >= ctx.options.tcp_timeout - 0.01 else Ending.CLIENT_CLOSED
