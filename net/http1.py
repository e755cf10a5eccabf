"""Writes HTTP/1.1 messages, and reads a server's response.

Headers are written as they were given, never tidied. A response's head is read leniently, since it is for the
client to accept or refuse an odd one. Framing is read strictly: if two parsers could disagree on where a
response ends, it is refused. No error quotes what the server sent, which can hold a cookie.
"""

import json
import re
from http.client import responses

import httptools

from wiretape.core.headers import (
    Headers,
    can_have_body,
    declared_length,
    decode_headers,
    header,
    is_chunked,
    unfold,
)
from wiretape.core.recording import Response
from wiretape.net.connection import Connection

MAX_HEAD_BYTES = 128 * 1024
_LINE_BREAKS = re.compile("[\r\n\0]+")
_HEAD_END = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"(HTTP/1\.[01]) +([1-9][0-9][0-9])(?: (.*))?")
# llhttp cannot be told of a HEAD request, and refuses heads that clients accept, so it gets only the body.
_CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def request_head(method: str, target: str, headers: Headers) -> bytes:
    return _block(f"{method} {target} HTTP/1.1", headers)


def response_head(response: Response, headers: Headers) -> bytes:
    version = "HTTP/1.0" if response.http_version == "HTTP/1.0" else "HTTP/1.1"
    return _block(f"{version} {response.status} {response.reason}", headers)


def encode_chunk(data: bytes) -> bytes:
    """Frames data as one chunk of a chunked body. Empty data would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data)


def last_chunk(trailers: Headers = ()) -> bytes:
    return _block("0", trailers)


def keeps_alive(asked: Headers, response: Response) -> bool:
    """Whether both sides' headers let the connection take another request."""
    if is_chunked(response.headers) and header(response.headers, "content-length"):
        return False  # a client that goes by the length would take the rest for the next response
    answered = (header(response.headers, "connection") or "").lower()
    if "close" in answered or "close" in (header(asked, "connection") or "").lower():
        return False
    return response.http_version != "HTTP/1.0" or "keep-alive" in answered


def json_response(status: int, body: object, extra: Headers = (), *, may_retry: bool = False) -> bytes:
    """Builds a whole response of wiretape's own. The official SDKs obey its `x-should-retry`."""
    data = json.dumps(body).encode()
    headers = (
        ("Content-Type", "application/json"),
        ("Content-Length", str(len(data))),
        ("x-should-retry", str(may_retry).lower()),
        ("Connection", "close"),
        *extra,
    )
    return response_head(Response(status, responses[status]), headers) + data


def error_response(status: int, code: str, message: str, extra: Headers = ()) -> bytes:
    """Builds an error response of wiretape's own, in the shape that most SDKs read."""
    error = {"message": f"wiretape: {message}", "type": "invalid_request_error", "param": None, "code": code}
    return json_response(status, {"error": error}, extra)


def _block(first_line: str, headers: Headers) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers), ""]
    # A header that was folded over lines when it was recorded, or a stranger's, stays one header.
    return "".join([_LINE_BREAKS.sub(" ", line) + "\r\n" for line in lines]).encode("latin-1", "replace")


class BadResponseError(Exception):
    pass


async def read_head(connection: Connection) -> Response | None:
    """Reads the next response head, interim or final. Returns None if the server closed without a byte."""
    data = bytearray()
    searched = 0
    while not (end := _HEAD_END.search(data, searched, MAX_HEAD_BYTES)):
        if len(data) >= MAX_HEAD_BYTES:
            raise BadResponseError(f"the response's headers are over {MAX_HEAD_BYTES // 1024} KB")
        searched = max(len(data) - 2, 0)
        if more := await connection.read():
            data += more
        elif data:
            raise BadResponseError("the server closed the connection in the middle of its headers")
        else:
            return None
    connection.unread(bytes(data[end.end() :]))
    return _parse_head(data[: end.start()].decode("latin-1"))


def _parse_head(text: str) -> Response:
    first, *lines = unfold(text.strip("\r\n")).split("\n")
    status = _STATUS_LINE.fullmatch(first.rstrip("\r"))
    fields = [line.partition(":") for line in lines]
    if not (status and all(name and colon for name, colon, _ in fields)):
        raise BadResponseError("the response is not valid HTTP/1.1")
    headers = tuple((name.rstrip(" \t"), value.strip(" \t\r")) for name, _, value in fields)
    return Response(int(status[2]), status[3] or "", headers, None, status[1])


class ResponseBody:
    """Removes a body's framing. This base class reads a body that ends when the connection closes."""

    chunked = False
    ends_with_connection = True
    complete = False
    #: Bytes came after its end, or in place of it. The connection is then of no more use.
    overrun = False
    trailers: Headers = ()

    def feed(self, data: bytes) -> list[bytes]:
        return [data]


class _CountedBody(ResponseBody):
    ends_with_connection = False

    def __init__(self, length: int) -> None:
        self._left = length
        self.complete = not length

    def feed(self, data: bytes) -> list[bytes]:
        piece = data[: self._left]
        self._left -= len(piece)
        self.complete, self.overrun = not self._left, len(piece) < len(data)
        return [piece] if piece else []


class _ChunkedBody(ResponseBody):
    chunked = True
    ends_with_connection = False

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._trailer_bytes = 0
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.feed_data(_CHUNKED_HEAD)
        self._parser.set_dangerous_leniencies(lenient_spaces_after_chunk_size=True)
        self.trailers = ()

    def feed(self, data: bytes) -> list[bytes]:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.overrun = True
        pieces = self._pieces.copy()
        if pieces:
            self._pieces.clear()
            self._trailer_bytes = 0
        else:
            self._trailer_bytes += len(data)
            self.overrun |= self._trailer_bytes > MAX_HEAD_BYTES
        return pieces

    def on_header(self, name: bytes, value: bytes) -> None:
        self.trailers += decode_headers([(name, value)])

    def on_message_begin(self) -> None:
        if self.complete:
            raise BadResponseError

    def on_message_complete(self) -> None:
        self.complete = True


def body_of(method: str, response: Response) -> ResponseBody:
    """Chooses the reader for a response's body, by RFC 9112, section 6.3."""
    if not can_have_body(method, response.status):
        return _CountedBody(0)
    coding, length = (header(response.headers, name) for name in ("transfer-encoding", "content-length"))
    if coding is None and length is None:
        return ResponseBody()
    if coding is None and (declared := declared_length(response.headers)) is not None:
        return _CountedBody(declared)
    if coding is not None:
        *earlier, last = (name.strip() for name in coding.lower().split(","))
        if "chunked" not in earlier:
            return _ChunkedBody() if last == "chunked" else ResponseBody()
    raise BadResponseError("the response's headers leave its length in doubt")
