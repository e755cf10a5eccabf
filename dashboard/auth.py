"""Decides who may reach `wiretape dashboard`.

On loopback anyone on the machine may, but only under a loopback name: otherwise a web page could point its
own name at 127.0.0.1 and read the recordings. Elsewhere a token is needed, under any name.
"""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, quote, urlencode

from datasette.utils.asgi import Request, Response

Message: TypeAlias = dict[str, Any]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Message, Any, Send], Awaitable[None]]

OVERVIEW_PATH = "/-/wiretape/"
_LOOPBACK_HOST = re.compile(r"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
# Cookies ignore the port, so other apps' come too, and Python's parser gives up or raises on many of them.
_OWN_COOKIE = re.compile(rb'(?:wiretape|ds)_\w+=(?:[\w.-]*|"[\w.-]*")')
# For Datasette's own pages, which have inline scripts. The dashboard's pages bring a stricter one.
_POLICY = (
    b"default-src 'self'; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; "
    b"img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


class AuthMiddleware:
    def __init__(self, app: App, token: str | None) -> None:
        self._app = app
        self._token = token
        # Cookies ignore the port, so two dashboards on one host need two names.
        self._cookie = f"wiretape_{hashlib.sha256((token or '').encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        if scope["type"] == "http":
            scope = scope | {"headers": _without_other_cookies(scope["headers"])}
        if scope["type"] == "http" and (answer := self._intercept(Request(scope, receive))):
            await answer.asgi_send(send)
        elif scope.get("path") == "/":
            await Response.redirect(OVERVIEW_PATH).asgi_send(send)
        else:
            await self._app(scope, receive, _with_policy(send))

    def _intercept(self, request: Request) -> Response | None:
        if self._token is None:
            if _LOOPBACK_HOST.fullmatch(request.headers.get("host", "")):
                return None
            return Response.text("This dashboard answers only to localhost, 127.0.0.1 and [::1].\n", 403)
        if self._is_token(request.args.get("token", "")):
            return self._log_in(request)
        if self._is_token(request.cookies.get(self._cookie, "")):
            return None
        return Response.text("To log in, open the address that `wiretape dashboard` printed.\n", 401)

    def _is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), (self._token or "").encode())

    def _log_in(self, request: Request) -> Response:
        """Moves the token out of the address bar, where it would be shared along with a link."""
        query = urlencode([pair for pair in parse_qsl(request.query_string) if pair[0] != "token"])
        path = "/" + quote(request.scope["path"].lstrip("/"))
        response = Response.redirect(f"{path}?{query}".removesuffix("?"))
        response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return response


def _without_other_cookies(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    cookies = [each.strip() for name, value in headers if name == b"cookie" for each in value.split(b";")]
    kept = [pair for pair in headers if pair[0] != b"cookie"]
    if own := list(filter(_OWN_COOKIE.fullmatch, cookies)):
        kept.append((b"cookie", b"; ".join(own)))
    return kept


def _with_policy(send: Send) -> Send:
    async def send_with_policy(message: Message) -> None:
        if message["type"] == "http.response.start":
            added = [(b"content-security-policy", _POLICY), (b"x-content-type-options", b"nosniff")]
            message = {**message, "headers": [*message.get("headers", ()), *added]}
        await send(message)

    return send_with_policy
