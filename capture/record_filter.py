"""Which traffic is stored. A forward proxy sees all of an app's traffic, and most is none of our business."""

import re
from collections.abc import Iterable

from wiretape.core.headers import header
from wiretape.core.recording import Request, Response
from wiretape.core.rules import host_matches
from wiretape.providers.json_rpc import has_mcp_header
from wiretape.providers.requests import has_llm_path, is_worth_recording

# Their responses are credentials.
_LOGIN_PATH = re.compile(
    r"/(oauth2?|oidc|openid-connect)(/|$)|/(access_)?tokens?/?$|:generate(Access|Id)Token$", re.IGNORECASE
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
            or has_mcp_header(head.headers)
        )

    def takes_request(self, request: Request) -> bool:
        return host_matches(request.host, self._hosts) or is_worth_recording(request)

    def takes_response(self, response: Response) -> bool:
        """Whether a response is an event stream, which is stored wherever it comes from."""
        content_type = (header(response.headers, "content-type") or "").lower()
        return "event-stream" in content_type or "eventstream" in content_type


EVERYTHING = RecordFilter(["*"])
