"""The lines of a tape, as docs/tapes.md describes them. Unknown keys are ignored."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from wiretape.core.headers import Headers
from wiretape.core.recording import MB, Ending, GuardAction, Mark, NoteKind

VERSION = 2
#: A tape with no WebSocket call is written as this, so that every release reads it.
HTTP_VERSION = 1
#: Room for the largest request, even if every byte of it needs a six-character escape.
MAX_LINE_CHARACTERS = 400 * MB


class Bytes(Struct, omit_defaults=True, kw_only=True):
    text: str | None = None
    base64: bytes | None = None


class BodyPart(Bytes):
    id: str | None = None


class RequestRecord(Struct):
    method: str
    url: str
    headers: Headers = ()
    #: A string is the id of an earlier part.
    body: tuple[BodyPart | str, ...] = ()


class ResponseRecord(Struct):
    status: int
    reason: str = ""
    http_version: str = "HTTP/1.1"
    at_us: int | None = None
    headers: Headers = ()


class HeaderRecord(Struct, tag="wiretape", omit_defaults=True):
    version: int
    #: A call follows. Without this, a tape cut off between two calls would look whole.
    more: bool = False


class CallRecord(Struct, tag="call", omit_defaults=True, kw_only=True):
    uid: str
    session: str
    machine: str | None = None
    started_us: int
    utc_offset_minutes: Annotated[int, Meta(gt=-24 * 60, lt=24 * 60)] | None = None
    marks: tuple[Mark, ...] = ()
    connection: str | None = None
    tags: dict[str, str] = {}
    tests: tuple[str, ...] = ()
    request: RequestRecord
    response: ResponseRecord | None = None


class ChunkRecord(Bytes, tag="chunk", gc=False):
    at_us: int | None = None


class NoteRecord(Bytes, tag="note", gc=False):
    kind: NoteKind
    after: int
    at_us: int | None = None
    binary: bool = False


class EndRecord(Struct, tag="end", omit_defaults=True):
    ending: Ending
    at_us: int | None = None
    detail: str | None = None
    lagged: bool = False
    guard: GuardAction | None = None
    attempt: Annotated[int, Meta(ge=1, le=1000)] | None = None
    attempt_group: str | None = None
    more: bool = False


Record: TypeAlias = HeaderRecord | CallRecord | ChunkRecord | NoteRecord | EndRecord
