"""HTTP/1.1 as wiretape writes it: heads as they were given, never tidied, and chunked bodies."""

import json
import re
from http.client import responses

from wiretape.core.headers import Headers, header
from wiretape.core.recording import Response

MAX_HEAD_BYTES = 128 * 1024
_LINE_BREAKS = re.compile("[\r\n\0]+")


def request_head(method: str, target: str, headers: Headers) -> bytes:
    return _block(f"{method} {target} HTTP/1.1", headers)


def response_head(response: Response, headers: Headers) -> bytes:
    version = "HTTP/1.0" if response.http_version == "HTTP/1.0" else "HTTP/1.1"
    return _block(f"{version} {response.status} {response.reason}", headers)


def in_chunk(data: bytes) -> bytes:
    """`data` must not be empty, which would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data)


def last_chunk(trailers: Headers = ()) -> bytes:
    return _block("0", trailers)


def stays_open(asked: Headers, response: Response) -> bool:
    """Whether both sides' headers let the connection take another request."""
    answered = (header(response.headers, "connection") or "").lower()
    if "close" in answered or "close" in (header(asked, "connection") or "").lower():
        return False
    return response.http_version != "HTTP/1.0" or "keep-alive" in answered


def own_response(status: int, body: object, extra: Headers = (), *, may_retry: bool = False) -> bytes:
    """A whole answer of wiretape's own. The official SDKs heed what it says of retrying."""
    data = json.dumps(body).encode()
    headers = (
        ("Content-Type", "application/json"),
        ("Content-Length", str(len(data))),
        ("x-should-retry", str(may_retry).lower()),
        ("Connection", "close"),
        *extra,
    )
    return response_head(Response(status, responses[status]), headers) + data


def own_error(status: int, code: str, message: str, extra: Headers = ()) -> bytes:
    """In OpenAI's shape."""
    error = {"message": f"wiretape: {message}", "type": "invalid_request_error", "param": None, "code": code}
    return own_response(status, {"error": error}, extra)


def _block(first_line: str, headers: Headers) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers), ""]
    # A header that was folded over lines when it was recorded, or a stranger's, stays one header.
    return "".join([_LINE_BREAKS.sub(" ", line) + "\r\n" for line in lines]).encode("latin-1", "replace")
