"""How an engine hands over what it sees: a call begins, headers come, a chunk comes, it ends.

- Nothing here waits, or knows how the bytes travel. One thread, the engine's, makes every call.
- A tap may never become a recording. That is decided as early as can be: when the request has been sent,
  or else when the response shows itself to be a stream.
- Times count from the moment that the request had arrived whole.
- The uploads that are being held share the queue's limit. One that would pass it is dropped.
- A tap ends once. Later calls of its methods are ignored.
"""

import re
import socket
import uuid
from collections.abc import Iterable

from msgspec.structs import replace

from wiretape.capture.health import MAX_LAG_SECONDS, LagWatch
from wiretape.capture.spool import OpenCall, Spool
from wiretape.core.headers import header, is_websocket, without_headers
from wiretape.core.jsontext import shorten, storable
from wiretape.core.recording import (
    HELD_BACK,
    MAX_REQUEST_BYTES,
    MB,
    Chunk,
    End,
    Ending,
    Mark,
    Recording,
    Request,
    Response,
)
from wiretape.core.rules import host_matches
from wiretape.core.sessions import SESSION_HEADER, session_from_header
from wiretape.core.tags import TAGS_HEADER, Tags, with_header_tags
from wiretape.net.clock import monotonic, now_us, utc_offset_minutes
from wiretape.net.listening import exhausted_resource
from wiretape.providers.json_rpc import has_mcp_header
from wiretape.providers.requests import has_llm_path, is_worth_recording

#: These are addressed to wiretape, so an engine does not pass them on.
OWN_HEADERS = (SESSION_HEADER, TAGS_HEADER)
#: How much is kept of a request that is no LLM call, in case its response turns out to be a stream.
MAX_UNEXPECTED_REQUEST_BYTES = MB
_MAX_DETAIL_CHARACTERS = 500
_LAGGING = (
    f"the recorder fell over {MAX_LAG_SECONDS * 1000:.0f} ms behind, and delayed calls, which are marked"
    " recorder_lag. Give it a core of its own, or spread the calls over more recorders. Standing in for"
    " one upstream takes a fraction of the work of a forward proxy."
)
# Their responses are credentials.
_LOGIN_PATH = re.compile(
    r"/(oauth2?|oidc|openid-connect)(/|$)|/(access_)?tokens?/?$|:generate(Access|Id)Token$", re.IGNORECASE
)


class RecordFilter:
    """Chooses what is stored. A forward proxy sees all of an app's traffic, and stores little of it."""

    def __init__(self, hosts: Iterable[str]) -> None:
        """Everything that goes to `hosts` is stored."""
        self._hosts = tuple(hosts)

    def excludes(self, head: Request) -> bool:
        return _LOGIN_PATH.search(head.path) is not None and not has_llm_path(head.method, head.path)

    def expects(self, head: Request) -> bool:
        """Whether a request is likely to be stored, so that all of its body is worth holding."""
        return (
            host_matches(head.host, self._hosts)
            or has_llm_path(head.method, head.path)
            or has_mcp_header(head.headers)
        )

    def takes_request(self, request: Request) -> bool:
        return host_matches(request.host, self._hosts) or is_worth_recording(request)

    def takes_response(self, response: Response) -> bool:
        """Whether a response is an event stream, which is stored wherever it comes from."""
        content_type = (header(response.headers, "content-type") or "").lower()
        return "event-stream" in content_type or "eventstream" in content_type


EVERYTHING = RecordFilter(["*"])


class Capture:
    """Makes a tap for each call of one engine, with the session and tags that it is recorded under."""

    def __init__(self, spool: Spool, session: str, record_filter: RecordFilter, tags: Tags = ()) -> None:
        self.spool = spool
        self.taps: set[Tap] = set()
        self._blank = Recording(
            "", session, 0, Request("", ""), machine=storable(socket.gethostname()), tags=tags
        )
        self._record_filter = record_filter
        self.lag = LagWatch(lambda: self.busy)
        self.held_bytes = 0
        self._stopped = False

    @property
    def busy(self) -> bool:
        return bool(self.taps or self.spool.health.open_calls)

    def begin(self, head: Request, record_filter: RecordFilter | None = None) -> "Tap | None":
        """Start watching a call, given its request without the body. Returns None for one never stored."""
        record_filter = record_filter or self._record_filter
        if self._stopped or record_filter.excludes(head):
            return None
        session = session_from_header(_own_header(head, SESSION_HEADER)) or self._blank.session
        tap = Tap(self, replace(self._draft(head), session=session), record_filter)
        self.taps.add(tap)
        self.lag.start()
        return tap

    def add(self, whole: Recording) -> None:
        """Store a call that has ended, as a new call of this capture's session that begins now."""
        opened = replace(
            self._draft(whole.request),
            uid=uuid.uuid4().hex,
            started_us=now_us(),
            response=whole.response,
            marks=whole.marks,
            connection=whole.connection,
        )
        if call := self.spool.open(opened):
            for piece in whole.chunks + whole.notes:
                self.spool.add(call, piece)
            self.spool.end(call, whole.end or End(Ending.RECORDER_STOPPED))

    def _draft(self, request: Request) -> Recording:
        tags, broken_rule = with_header_tags(self._blank.tags, _own_header(request, TAGS_HEADER))
        if broken_rule:
            self.spool.warn(f"left out a tag in X-Wiretape-Tags: {broken_rule}")
        request = replace(request, headers=without_headers(request.headers, *OWN_HEADERS))
        return replace(self._blank, tags=tags, utc_offset_minutes=utc_offset_minutes(), request=request)

    def end_call(self, call: OpenCall, end: End, started: float) -> None:
        lagged = self.lag.was_late_since(started)
        if lagged and not self.spool.health.lagged_calls:
            self.spool.warn(_LAGGING)
        detail = end.detail and storable(shorten(end.detail, _MAX_DETAIL_CHARACTERS))
        self.spool.end(call, replace(end, detail=detail, lagged=lagged))

    def stop(self) -> None:
        self._stopped = True
        for tap in list(self.taps):
            tap.end(Ending.RECORDER_STOPPED)


def _own_header(head: Request, name: str) -> str:
    return (header(head.headers, name) or "").encode("latin-1").decode(errors="replace")


class Tap:
    """Observes one HTTP call."""

    def __init__(self, capture: Capture, draft: Recording, record_filter: RecordFilter) -> None:
        #: Whether the request is likely to be stored, so that all of its body is worth holding.
        self.expected = record_filter.expects(draft.request)
        self.uid = uuid.uuid4().hex
        self.responded = False
        #: The engine sets this while it does not read from the server, because the client is not reading.
        self.held_back = False
        self._capture = capture
        self._spool = capture.spool
        self._draft = draft
        self._record_filter = record_filter
        self._call: OpenCall | None = None
        self._sent = False
        #: None once the body is known not to be whole.
        self._upload: bytearray | None = bytearray()
        self._start_clock()

    @property
    def silent_seconds(self) -> float:
        return monotonic() - self._active

    def upload(self, data: bytes) -> None:
        if self._upload is None:
            return
        self._upload += data
        self._capture.held_bytes += len(data)
        limit = MAX_REQUEST_BYTES if self.expected else MAX_UNEXPECTED_REQUEST_BYTES
        if len(self._upload) > limit or self._capture.held_bytes > self._spool.max_queue_bytes:
            self.drop_upload()

    def drop_upload(self) -> None:
        self._capture.held_bytes -= len(self._upload or b"")
        self._upload = None

    def sent(self) -> None:
        # A server can answer before the request has ended, and then the clock is running already.
        if not self.responded:
            self._sent = True
            self._start_clock()
            # A handshake that succeeds is no call of its own.
            if not is_websocket(self._draft.request.headers):
                self._maybe_record()

    def respond(self, response: Response) -> bool:
        """Note the response's head. Returns whether the call is being recorded, and so wants its chunks."""
        self.responded = True
        response = replace(response, at_us=self._now_us())
        self._maybe_record(response)
        if self._call is None:
            self.end(Ending.CLEAN)
            return False
        self._spool.respond(self._call, response)
        return True

    def hand_over(self, response: Response) -> Recording:
        """End this tap, as the server has accepted a WebSocket. Returns the handshake, for a SocketTap."""
        self._capture.taps.discard(self)
        return replace(self._draft, response=response)

    def chunk(self, data: bytes) -> None:
        if self._call:
            try:
                self._spool.add(self._call, Chunk(self._now_us(), data))
            except Exception as error:
                self._spool.warn(f"could not record a chunk ({type(error).__name__})")

    def cut(self, detail: str | None) -> None:
        """End the call because the server's side failed."""
        self.end(Ending.UPSTREAM_CUT if self.responded else Ending.CONNECT_FAILED, detail)

    def end(self, ending: Ending, detail: str | None = None) -> None:
        self.end_as(End(ending, detail=detail))

    def end_as(self, end: End) -> None:
        """End the call with this, at the present time."""
        ending, detail = end.ending, end.detail
        if ending is Ending.CONNECT_FAILED:
            self._maybe_record()
            if shortage := exhausted_resource(detail):
                ending, detail = Ending.RECORDER_STOPPED, shortage
                self._spool.warn(f"a call could not be carried: {shortage}")
        elif self.held_back and ending in (Ending.CLIENT_CLOSED, Ending.TIMED_OUT):
            ending, detail = Ending.CLIENT_CLOSED, HELD_BACK
        self._capture.taps.discard(self)
        self.drop_upload()
        call, self._call = self._call, None
        if call:
            end = replace(end, ending=ending, at_us=self._now_us(), detail=detail)
            self._capture.end_call(call, end, self._started)

    def _maybe_record(self, response: Response | None = None) -> None:
        """Start recording, if what is known of the call so far is reason enough."""
        if self._call or self not in self._capture.taps:
            return
        draft = replace(self._draft, uid=self.uid, started_us=self._started_us)
        if self._sent and self._upload is not None:
            draft = replace(draft, request=replace(draft.request, body=bytes(self._upload)))
        else:
            draft = replace(draft, marks=frozenset([Mark.REQUEST_DROPPED]))
        if self._record_filter.takes_request(draft.request) or (
            response and self._record_filter.takes_response(response)
        ):
            self.drop_upload()
            self._call = self._spool.open(draft)
            if self._call is None:
                self._capture.taps.discard(self)

    def _start_clock(self) -> None:
        self._started_us = now_us()
        self._started = self._active = monotonic()

    def _now_us(self) -> int:
        self._active = monotonic()
        return int((self._active - self._started) * 1e6)
