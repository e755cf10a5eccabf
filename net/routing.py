"""Decides where a request goes, with which headers, and who may use the forward proxy."""

import base64
import hmac
import re
from contextlib import suppress
from typing import NamedTuple

from wiretape.core.headers import Headers, header, without_headers
from wiretape.net.addresses import Server, is_own_address, split_alias

_ABSOLUTE_TARGET = re.compile(r"(https?://[^/?]*)/?(.*)", re.IGNORECASE)


class Route(NamedTuple):
    #: None for a request to wiretape's own address.
    server: Server | None
    #: The path and query.
    target: str
    #: The origin whose alias a request to that address was made under.
    alias: str | None = None


def split_target(target: str) -> tuple[str | None, str]:
    """Splits a request target into its origin, if it is an absolute URL, and its path and query."""
    if absolute := _ABSOLUTE_TARGET.fullmatch(target):
        return absolute[1], f"/{absolute[2]}"
    return None, "/" + target.removeprefix("/")


def route(
    named: Server | None, target: str, listening: tuple[str, int] | None, upstream: Server | None = None
) -> Route:
    """`named` is the server that the client asked for, if it asked for any. An `upstream` overrules it."""
    if upstream:
        return Route(upstream, target)
    if named and not (listening and is_own_address(named, listening)):
        return Route(named, target)
    alias, target = split_alias(target) or (None, target)
    return Route(None, target, alias)


def upstream_headers(headers: Headers, server: Server | None) -> Headers:
    """Without those meant for a proxy. `server` is the one that gets the request in wiretape's place."""
    headers = without_headers(headers, "proxy-authorization", "proxy-connection")
    if server is None:
        return headers
    if header(headers, "host") is None:
        headers = (("Host", ""), *headers)
    headers = tuple((name, server.authority if name.lower() == "host" else value) for name, value in headers)
    if server.authorization and header(headers, "authorization") is None:
        return (*headers, ("Authorization", server.authorization))
    return headers


def is_password(given: bytes, password: str) -> bool:
    return hmac.compare_digest(given, password.encode())


def is_authorized(headers: Headers, password: str | None) -> bool:
    if password is None:
        return True
    scheme, _, token = (header(headers, "proxy-authorization") or "").partition(" ")
    with suppress(ValueError):
        return scheme.lower() == "basic" and is_password(base64.b64decode(token).partition(b":")[2], password)
    return False
