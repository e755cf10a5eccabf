"""Who may use a forward proxy. It takes any user name with its password."""

import base64
import hmac
from contextlib import suppress

from wiretape.streams.headers import Headers, header


def is_password(given: bytes, password: str) -> bool:
    return hmac.compare_digest(given, password.encode())


def admits(headers: Headers, password: str | None) -> bool:
    if password is None:
        return True
    scheme, _, token = (header(headers, "proxy-authorization") or "").partition(" ")
    with suppress(ValueError):
        return scheme.lower() == "basic" and is_password(base64.b64decode(token).partition(b":")[2], password)
    return False
