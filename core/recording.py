"""What was observed of one call. Everything else is derived from these values.

Times are integer microseconds. `started_us` is Unix time; every `at_us` counts from the moment the
request had been received, and is None where the source kept no times.
"""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from urllib.parse import urlsplit

from msgspec import Struct

from wiretape.core.headers import Headers
from wiretape.core.script import ScriptedCall
from wiretape.core.tags import Tags

MB = 1024 * 1024
MAX_REQUEST_BYTES = 64 * MB
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Ending(StrEnum):
    """What the connection did."""

    CLEAN = "clean"
    UPSTREAM_CUT = "upstream_cut"
    TIMED_OUT = "timed_out"
    CLIENT_CLOSED = "client_closed"
    CONNECT_FAILED = "connect_failed"
    RECORDER_STOPPED = "recorder_stopped"


class Mark(StrEnum):
    """A way in which the stored call differs from one that a provider answered."""

    LOST = "lost"
    CAPPED = "capped"
    REQUEST_DROPPED = "request_dropped"
    REDACTED = "redacted"
    SCRUBBED = "scrubbed"
    PRUNED = "pruned"
    #: A fork served it from a recording, so no total counts its tokens, cost or latency again.
    REPLAYED = "replayed"


class Request(Struct, frozen=True):
    method: str
    url: str
    headers: Headers = ()
    body: bytes = b""

    @property
    def path(self) -> str:
        return urlsplit(self.url).path or "/"

    @property
    def host(self) -> str:
        """The host name, with the port if the URL gives one."""
        return urlsplit(self.url).netloc.rpartition("@")[2].lower()


class Response(Struct, frozen=True):
    """A response's head."""

    status: int
    reason: str = ""
    headers: Headers = ()
    at_us: int | None = None
    http_version: str = "HTTP/1.1"


class Chunk(Struct, frozen=True, gc=False, array_like=True):
    """A piece of response body as it reached the proxy, still compressed."""

    at_us: int | None
    data: bytes


class NoteKind(StrEnum):
    #: The server sent it before the turn began, or after it had ended.
    BEFORE = "before"
    AFTER = "after"
    #: The client sent it during the call, or after the socket's last turn.
    SENT = "sent"
    SENT_AFTER = "sent_after"
    #: From here on the chunks are binary messages, or text again.
    FRAMES = "frames"
    #: A close frame, with its payload.
    SERVER_CLOSE = "server_close"
    CLIENT_CLOSE = "client_close"
    #: The server's side ended without one.
    CUT = "cut"

    @property
    def is_close(self) -> bool:
        return self in (NoteKind.SERVER_CLOSE, NoteKind.CLIENT_CLOSE)


class SocketNote(Struct, frozen=True, gc=False, array_like=True):
    """What passed on a WebSocket beside a call's request and chunks.

    `after` is how many chunks came before it. In a note of the kind BEFORE it is how many of the request's
    messages did, and `at_us` is the pause since the message before it.
    """

    kind: NoteKind
    after: int
    at_us: int | None = None
    data: bytes = b""
    binary: bool = False


#: The detail of a CLIENT_CLOSED whose silence was the client's doing, and so is no stall.
HELD_BACK = "it was reading more slowly than the server sent"


class GuardAction(StrEnum):
    RAISED = "raised"
    RETRIED = "retried"


class End(Struct, frozen=True):
    ending: Ending
    at_us: int | None = None
    detail: str | None = None
    #: The recorder was too busy at some point of the call to time it well.
    lagged: bool = False
    #: What the guard did in place of passing the response on.
    guard: GuardAction | None = None
    #: Which of the guard's attempts at a request this was, from 1. None for a call that it did not watch.
    attempt: int | None = None
    #: An id that the attempts at one request share, if there was more than one.
    attempt_group: str | None = None


class Recording(Struct, frozen=True):
    """One call. `response` is None if no head arrived, and `end` is None while the call is open."""

    uid: str
    session: str
    started_us: int
    request: Request
    response: Response | None = None
    chunks: tuple[Chunk, ...] = ()
    end: End | None = None
    marks: frozenset[Mark] = frozenset()
    machine: str | None = None
    #: The id that the calls of one WebSocket share. None for HTTP.
    connection: str | None = None
    notes: tuple[SocketNote, ...] = ()
    tags: Tags = ()
    #: How far the recorder's clock was ahead of UTC, if that is known.
    utc_offset_minutes: int | None = None
    #: The tests that use this call. Only tapes keep them.
    tests: tuple[str, ...] = ()
    #: What a tape's author wrote, if the call is scripted. The fields above then hold a sample of it.
    script: ScriptedCall | None = None

    @property
    def transport(self) -> str:
        return "websocket" if self.connection else "http"

    @property
    def body(self) -> bytes:
        return b"".join([chunk.data for chunk in self.chunks])


def to_datetime(unix_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=unix_us)


def to_unix_us(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def to_timestamp(unix_us: int) -> str:
    """ISO 8601 in UTC at a fixed width, so that timestamps sort as text."""
    return to_datetime(unix_us).isoformat(timespec="microseconds").replace("+00:00", "Z")
