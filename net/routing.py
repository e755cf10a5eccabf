"""Decides where a request goes, with which headers, and who may use the forward proxy."""

import base64
import hmac
import re
from contextlib import suppress
from typing import NamedTuple

from wiretape.core.headers import Headers, header, without_headers
from wiretape.net.addresses import Server, is_own_address, split_alias

#: The user name in the proxy URL that a wrapped command gets.
DEFAULT_USER = "wiretape"
PROXY_CHALLENGE = (("Proxy-Authenticate", 'Basic realm="wiretape"'),)
_ABSOLUTE_TARGET = re.compile(r"(https?://[^/?]*)/?(.*)", re.IGNORECASE)


class Route(NamedTuple):
    #: None for a request to wiretape's own address.
    server: Server | None
    #: The path and query.
    target: str
    #: The origin whose alias a request to that address was made under.
    alias: str | None = None
    #: The upstream whose name it was made under.
    upstream: Server | None = None


def split_target(target: str) -> tuple[str | None, str]:
    """Splits a request target into its origin, if it is an absolute URL, and its path and query."""
    if absolute := _ABSOLUTE_TARGET.fullmatch(target):
        return absolute[1], f"/{absolute[2]}"
    return None, "/" + target.removeprefix("/")


def route(named: Server | None, target: str, listening: tuple[str, int] | None) -> Route:
    """Routes a request to a forward proxy. `named` is the server that the client asked for, if any."""
    if named and not (listening and is_own_address(named, listening)):
        return Route(named, target)
    alias, target = split_alias(target) or (None, target)
    return Route(None, target, alias)


def upstream_headers(headers: Headers, server: Server | None) -> Headers:
    """Drops the headers meant for a proxy. With `server`, also sets its Host header and its login."""
    headers = without_headers(headers, "proxy-authorization", "proxy-connection")
    if server is None:
        return headers
    if header(headers, "host") is None:
        headers = (("Host", ""), *headers)
    headers = tuple((name, server.authority if name.lower() == "host" else value) for name, value in headers)
    if server.authorization and header(headers, "authorization") is None:
        return (*headers, ("Authorization", server.authorization))
    return headers


class Login(NamedTuple):
    """What a client gave the forward proxy. Any user name is accepted."""

    user: str = ""
    password: bytes = b""

    def matches(self, password: str | None) -> bool:
        return password is None or hmac.compare_digest(self.password, password.encode())

    def user_tag(self, password: str | None) -> str:
        """Returns the user name, unless wiretape chose it, or it is the password."""
        return "" if self.user in (DEFAULT_USER, password) else self.user


def proxy_login(headers: Headers) -> Login:
    scheme, _, token = (header(headers, "proxy-authorization") or "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            user, _, password = base64.b64decode(token).partition(b":")
            return Login(user.decode(errors="replace"), password)
    return Login()
