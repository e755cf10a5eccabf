"""Which traffic is stored. A forward proxy sees all of an app's traffic, and most is none of our business."""

import re
from collections.abc import Iterable

from wiretape.core.headers import header, is_stream_type
from wiretape.core.recording import Request, Response
from wiretape.core.rules import host_matches
from wiretape.providers.requests import has_llm_path, is_llm_call, request_fields, request_json

# Their responses are credentials.
_LOGIN_PATH = re.compile(
    r"/(oauth2?|oidc|openid-connect)(/|$)|/(access_)?tokens?/?$|:generate(Access|Id)Token$", re.IGNORECASE
)
# A background response is polled, streamed and cancelled under its id.
_RESPONSE_PATH = re.compile(r"/responses/(resp_[^/]+(/cancel|/input_items)?|compact|input_tokens)$")
_MCP_METHOD = re.compile(
    r"initialize|ping|(tools|resources|prompts|completion|logging|notifications|tasks|server)/[\w/]+"
)


class RecordFilter:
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
            or _has_mcp_header(head)
        )

    def takes_request(self, request: Request) -> bool:
        return (
            host_matches(request.host, self._hosts)
            or is_llm_call(request)
            or _RESPONSE_PATH.search(request.path) is not None
            or _is_mcp(request)
            or (b'"stream"' in request.body and request_fields(request).get("stream") is True)
        )

    def takes_response(self, response: Response) -> bool:
        """A stream is stored wherever it comes from, unless it is a file that is being downloaded."""
        headers = response.headers
        kind = header(headers, "content-type") or ""
        return is_stream_type(kind) and (
            "event-stream" in kind.lower() or not header(headers, "content-length")
        )


def _has_mcp_header(head: Request) -> bool:
    return any(header(head.headers, name) for name in ("mcp-session-id", "mcp-protocol-version"))


def _is_mcp(request: Request) -> bool:
    """Other JSON-RPC, such as a wallet's, is none of our business."""
    if _has_mcp_header(request):
        return True
    match request_json(request) if b'"jsonrpc"' in request.body else None:
        case {"jsonrpc": _, "method": str(method)} | [{"jsonrpc": _, "method": str(method)}, *_]:
            return _MCP_METHOD.fullmatch(method) is not None
    return False


EVERYTHING = RecordFilter(["*"])
