"""HTTP headers, and what they say about a body."""

import re
from collections.abc import Iterable
from typing import TypeAlias

# Latin-1 text, which holds any header byte. Order, letter case and repeats are kept.
Headers: TypeAlias = tuple[tuple[str, str], ...]

#: Stored with a request in which a fork replaced the model, and never sent. It names the app's own.
APP_MODEL_HEADER = "x-wiretape-app-model"
#: Stored with a WebSocket's turn: the model that a message before its own turn named for the whole socket.
SOCKET_MODEL_HEADER = "x-wiretape-socket-model"
CHUNKED = ("Transfer-Encoding", "chunked")
_STREAM_TYPES = ("event-stream", "eventstream", "ndjson", "jsonl", "stream+json")
_FOLD = re.compile(r"\r?\n[ \t]+")
_LENGTH = re.compile("[0-9]{1,18}")
_BOUNDARY = re.compile(r'multipart/.*?boundary="?([^";]+)', re.IGNORECASE)


def header(headers: Headers, name: str) -> str | None:
    """Return the value of the header with this lower-case name. Repeats are joined by commas."""
    values = [value for key, value in headers if key.lower() == name]
    return ", ".join(values) if values else None


def without_headers(headers: Headers, *names: str) -> Headers:
    return tuple((key, value) for key, value in headers if key.lower() not in names)


def decode_headers(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    return tuple((name.decode("latin-1"), value.decode("latin-1")) for name, value in fields)


def unfold(text: str) -> str:
    """Join a header that is folded over several lines (RFC 9112, 5.2)."""
    return _FOLD.sub(" ", text)


def is_chunked(headers: Headers) -> bool:
    return "chunked" in (header(headers, "transfer-encoding") or "").lower()


def is_websocket(headers: Headers) -> bool:
    return "websocket" in (header(headers, "upgrade") or "").lower()


def is_stream_type(content_type: str) -> bool:
    return any(name in content_type.lower() for name in _STREAM_TYPES)


def declared_length(headers: Headers) -> int | None:
    """Return the Content-Length, if there is one and it is one number."""
    values = {value.strip() for value in (header(headers, "content-length") or "").split(",")}
    value = values.pop()
    return int(value) if not values and _LENGTH.fullmatch(value) else None


def multipart_boundary(content_type: str | None) -> bytes | None:
    found = _BOUNDARY.match(content_type or "")
    return found[1].encode("latin-1") if found else None


def with_length(headers: Headers, length: int) -> Headers:
    """Corrects a Content-Length in its place, and adds none."""
    return tuple(
        (name, str(length) if name.lower() == "content-length" else value) for name, value in headers
    )


def can_have_body(method: str, status: int) -> bool:
    return method != "HEAD" and status >= 200 and status not in (204, 304)
