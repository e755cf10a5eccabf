"""Decides who may reach `wiretape dashboard`.

Every request needs the token, since other users of the machine can reach loopback. A browser keeps its
sign-in in a cookie, which it also sends for pages on other ports, so their requests are refused.
"""

import hmac
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, quote, urlencode

from datasette.utils.asgi import Request, Response
from filelock import FileLock

from wiretape.core.errors import WiretapeError
from wiretape.dashboard.rendering import render_refusal

Message: TypeAlias = dict[str, Any]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Message, Any, Send], Awaitable[None]]

OVERVIEW_PATH = "/-/wiretape/"
TOKEN_VARIABLE = "WIRETAPE_DASHBOARD_TOKEN"
COOKIE_SECONDS = 365 * 86_400
_LOOPBACK_HOST = re.compile(r"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
# Cookies ignore the port, so other apps' come too, and Python's parser gives up or raises on many of them.
_OWN_COOKIE = re.compile(rb'(?:wiretape|ds)_\w+=(?:[\w.-]*|"[\w.-]*")')
# What is no plain page: data, downloads, and whatever runs SQL that the address holds.
_DATA_PATH = re.compile(r"\.(csv|jsono?|db|blob)/?$|/(body|request)$")
_DATA_PARAMETERS = {"sql", "_where", "_format"}
_HEADERS = [
    # For Datasette's own pages, which have inline scripts. The dashboard's pages bring a stricter policy.
    (
        b"content-security-policy",
        b"default-src 'self'; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; "
        b"img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    # Or a site that opens a search in a new window could time it.
    (b"cross-origin-opener-policy", b"same-origin"),
]


def choose_token(home: Path | None) -> str:
    """Returns the token of the environment, or else the one kept in `home`, or without that a new one."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    token = secrets.token_urlsafe(24)
    if home is None:
        return token
    path = home / "dashboard-token"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Two dashboards that start at once must end up with one token.
        with FileLock(f"{path}.lock", mode=0o600):
            path.touch(mode=0o600)
            path.chmod(0o600)
            if kept := path.read_text("utf-8-sig", "replace").strip():
                return kept
            path.write_text(f"{token}\n")
    except OSError as error:
        raise WiretapeError(
            f"cannot keep the dashboard's token in {home} ({error.strerror}):"
            f" set WIRETAPE_HOME to a folder of yours, or set {TOKEN_VARIABLE}"
        ) from error
    return token


class AuthMiddleware:
    """Passes on the requests that have the token and that no other site made."""

    def __init__(self, app: App, token: str, *, loopback: bool) -> None:
        self._app = app
        self._token = token
        self._loopback = loopback
        digest = hmac.new(token.encode(errors="replace"), b"cookie", "sha256").hexdigest()
        # Cookies ignore the port, so two dashboards with two tokens need two names.
        self._cookie_name, self._cookie_value = f"wiretape_{digest[:8]}", digest[8:]

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
        query = urlencode([pair for pair in pairs if pair[0] != "token"], safe=":,")
        scope = scope | {"headers": _without_other_cookies(scope["headers"]), "query_string": query.encode()}
        signs_in = _equal(dict(pairs).get("token", "").strip(), self._token)
        send = _with_headers(send, [*_HEADERS, self._cookie_header()] if signs_in else _HEADERS)
        if response := self._intercept(Request(scope, receive), signs_in):
            await response.asgi_send(send)
        else:
            await self._app(scope, receive, send)

    def _intercept(self, request: Request, signs_in: bool) -> Response | None:
        """Returns a refusal or a redirect, or None to pass the request on."""
        if self._loopback and not _LOOPBACK_HOST.fullmatch(request.headers.get("host", "")):
            # A web page can point a name of its own at 127.0.0.1.
            return Response.text("This dashboard answers only to localhost, 127.0.0.1 and [::1].\n", 403)
        if _is_cross_site(request) and not _opens_a_plain_page(request):
            return _refusal(request, 403, "Another site made this request, which is not for a plain page.")
        if not (signs_in or self._is_signed_in(request)):
            return _refusal(
                request, 401, "Open the address that `wiretape dashboard` printed, with its token."
            )
        # The token leaves a browser's address bar, where it would be shared along with a link.
        if request.path == "/" or (signs_in and _is_navigation(request)):
            return Response.redirect(_address(request))
        return None

    def _is_signed_in(self, request: Request) -> bool:
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _equal(credential.strip(), self._token):
            return True
        return _equal(request.cookies.get(self._cookie_name, ""), self._cookie_value)

    def _cookie_header(self) -> tuple[bytes, bytes]:
        attributes = f"Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax"
        return b"set-cookie", f"{self._cookie_name}={self._cookie_value}; {attributes}".encode()


def _equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def _is_cross_site(request: Request) -> bool:
    """Whether a page of another origin made the request. Another port of this host is another origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send no Sec-Fetch headers over plain HTTP, except to loopback.
    source = request.headers.get("origin") or request.headers.get("referer")
    return bool(source) and source.partition("://")[2].partition("/")[0] != request.headers.get("host")


def _is_navigation(request: Request) -> bool:
    """Whether a browser is loading this into a tab, and not into a frame or a script."""
    headers = request.headers
    if "sec-fetch-mode" in headers:
        return (headers["sec-fetch-mode"], headers.get("sec-fetch-dest", "document")) == (
            "navigate",
            "document",
        )
    return "text/html" in headers.get("accept", "") and "origin" not in headers


def _opens_a_plain_page(request: Request) -> bool:
    asks_for_data = _DATA_PATH.search(request.scope["path"]) or _DATA_PARAMETERS.intersection(request.args)
    return request.method == "GET" and _is_navigation(request) and not asks_for_data


def _address(request: Request) -> str:
    """Returns the request's path and query. One slash leads it, so that it cannot name another host."""
    path = quote(request.scope["path"].lstrip("/"))
    return (f"/{path}" if path else OVERVIEW_PATH) + f"?{request.query_string}".removesuffix("?")


def _refusal(request: Request, status: int, message: str) -> Response:
    headers = {"Cache-Control": "no-store"} | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    if not _is_navigation(request):
        return Response.text(f"{message}\n", status, headers)
    path, _, query = _address(request).partition("?")
    return Response.html(
        render_refusal(status, path, parse_qsl(query, keep_blank_values=True)), status, headers
    )


def _without_other_cookies(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    cookies = [each.strip() for name, value in headers if name == b"cookie" for each in value.split(b";")]
    kept = [pair for pair in headers if pair[0] != b"cookie"]
    if own := list(filter(_OWN_COOKIE.fullmatch, cookies)):
        kept.append((b"cookie", b"; ".join(own)))
    return kept


def _with_headers(send: Send, headers: list[tuple[bytes, bytes]]) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *headers]}
        await send(message)

    return send_with_headers
