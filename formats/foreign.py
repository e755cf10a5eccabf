"""Makes recordings of what other tools kept: whole bodies, with headers that may no longer describe them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from wiretape.core.compression import Decoder, UndecodableError, codings
from wiretape.core.headers import (
    Headers,
    can_have_body,
    declared_length,
    is_stream_type,
    with_length,
    without_headers,
)
from wiretape.core.jsontext import storable
from wiretape.core.recording import Chunk, Ending, Recording, Request
from wiretape.formats.checks import check_recording, unfolded
from wiretape.privacy.urls import redact_url
from wiretape.providers.requests import is_worth_recording

_URL_CHARACTERS = "".join(map(chr, range(0x21, 0x7F)))


def is_wanted(request: Request, content_type: str) -> bool:
    """Whether this is an LLM call or a stream, rather than a page, a script or a sign-in."""
    if request.method == "OPTIONS" or not request.url.lower().startswith(("http://", "https://")):
        return False
    try:
        return is_stream_type(content_type) or is_worth_recording(request)
    except ValueError:
        return False


def make_request(method: str, url: str, headers: Headers, body: bytes) -> Request:
    address = quote(storable(url.strip().partition("#")[0]), safe=_URL_CHARACTERS + "\r\n\0")
    return Request(method.upper(), address, _describing(headers, body, whole=True), body)


def make_headers(fields: Iterable[tuple[str, str | bytes]]) -> Headers:
    """HTTP/2's pseudo-headers are dropped, as the method, URL and status say the same."""
    return tuple((name, wire_text(value)) for name, value in fields if not name.startswith(":"))


def wire_text(value: str | bytes) -> str:
    if isinstance(value, str) and max(value, default="") <= "\xff":
        return value
    return wire_bytes(value).decode("latin-1")


def wire_bytes(value: str | bytes | None) -> bytes:
    if isinstance(value, str):
        return storable(value).encode()
    return value or b""


def http_version(text: str) -> str:
    text = text.upper()
    if re.match("H(TTP/)?2", text):
        return "HTTP/2.0"
    if re.match("H(TTP/)?3", text):
        return "HTTP/3"
    return text if text == "HTTP/1.0" else "HTTP/1.1"


class CallCompleter:
    """Completes the calls of one file, in their order."""

    def __init__(self) -> None:
        self._seen: Counter[bytes] = Counter()

    def complete(self, draft: Recording, body: bytes, moment: str) -> Recording:
        """Adds the body as one chunk without a time, and a uid if there is none. Raises ValueError.

        `moment` is the file's own word on when the call was made, which tells otherwise equal calls apart.
        """
        if (response := draft.response) and can_have_body(draft.request.method, response.status):
            whole = draft.end is not None and draft.end.ending is Ending.CLEAN
            response = replace(response, headers=_describing(response.headers, body, whole=whole))
            chunks = (Chunk(None, body),) if body else ()
            draft = replace(draft, response=response, chunks=chunks)
        # Checked before its uid is derived, so that only sound values are hashed.
        recording = unfolded(replace(draft, uid=draft.uid or "pending"))
        check_recording(recording)
        return replace(recording, uid=draft.uid or self._uid(recording, moment))

    def _uid(self, call: Recording, moment: str) -> str:
        """The same whatever the file is named, however it is laid out, and whatever else it holds."""
        request, status = call.request, call.response and call.response.status
        identity = (moment, request.method, redact_url(request.url), request.body, status, call.body)
        digest = hashlib.sha256(msgspec.msgpack.encode(identity)).digest()
        self._seen[digest] += 1
        return hashlib.sha256(digest + str(self._seen[digest]).encode()).hexdigest()[:32]


def _describing(headers: Headers, body: bytes, *, whole: bool) -> Headers:
    """Headers that agree with the body, which the other tool may have decoded or its user edited."""
    if codings(headers) and not _is_encoded(headers, body):
        return with_length(without_headers(headers, "content-encoding"), len(body))
    cut_short = not whole and (declared_length(headers) or 0) > len(body)
    return headers if cut_short else with_length(headers, len(body))


def _is_encoded(headers: Headers, body: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        # Raw deflate and brotli have no signature, and some text decodes as either.
        body.decode()
        return False
    try:
        return any(Decoder(headers).feed(body))
    except UndecodableError:
        return False
