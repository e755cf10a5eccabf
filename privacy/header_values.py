"""Redacts headers for storage, and chooses those that a scrubbed call keeps."""

import base64
import hashlib
import re
from collections.abc import Iterator

from wiretape.core.headers import Headers
from wiretape.privacy.bodies import json_credentials
from wiretape.privacy.names import is_secret_name, names_a_session
from wiretape.privacy.text import starred
from wiretape.privacy.urls import REDACTED, redact_url, url_secrets

_MIN_COOKIE_BYTES = 16
# A credential under any name.
_SECRET_VALUE = re.compile(r"\s*(?i:bearer)\s+(\S+)|\s*(sk-[\w-]{8,})")
# Browsers cannot set a WebSocket's headers, so they offer a subprotocol: "api-key.KEY", or "token" and "KEY".
_SECRET_PROTOCOL = re.compile(
    r"(?i:key|token|bearer|auth|authorization|jwt)(?:\.|\s*,\s*)([^\s,]+)|\b((?:sk-|ek_|eyJ)[^\s,]{8,})"
)
_DIGEST = re.compile(r"sha256:[0-9a-f]{16}")
# Agents repeat a session's id or name in the body, where it is data that a replay has to match.
_SESSION_LABEL = re.compile(r"session[-_]?(id|name|path)$", re.IGNORECASE)
_HARMLESS = re.compile(
    r"host|date|server|connection|keep-alive|upgrade|user-agent|accept|accept-encoding|cache-control|vary"
    r"|content-(type|length|encoding)|transfer-encoding|sec-websocket-(version|extensions|protocol)"
    r"|retry-after(-ms)?|x-should-retry|(x-|anthropic-)?rate-?limit[\w-]*|x-accel-buffering"
    r"|(x-|apim-|x-amzn-)?request-?id|cf-ray|x-amzn-errortype|x-amzn-bedrock-content-type|x-wiretape-socket-model"
    r"|anthropic-(version|beta)|openai-(beta|version|processing-ms)|x-stainless-(lang|package-version|retry-count)",
    re.IGNORECASE,
)


def redact_header(name: str, value: str) -> str:
    if _unnamed_secrets(name, value):
        return REDACTED
    if is_secret_name(name):
        return _digest(value) if names_a_session(name) else REDACTED
    if value.startswith("{"):
        raw = value.encode("latin-1", "replace")
        return starred(raw, list(json_credentials(raw))).decode("latin-1")
    if "?" in value or "://" in value:
        return redact_url(value)
    return value


def header_secrets(headers: Headers) -> Iterator[str]:
    """Yield the credentials in headers, so that their echoes can be masked."""
    for name, value in headers:
        if name.lower() in ("cookie", "set-cookie"):
            pairs = value.split(";")[: 1 if name.lower() == "set-cookie" else None]
            cookies = (pair.partition("=")[2].strip() for pair in pairs)
            yield from (cookie for cookie in cookies if len(cookie) >= _MIN_COOKIE_BYTES)
        elif not is_secret_name(name):
            yield from _unnamed_secrets(name, value) or _inner_secrets(value)
        elif not (_SESSION_LABEL.search(name) or _DIGEST.fullmatch(value)):
            scheme, _, token = value.strip().partition(" ")
            yield token.strip() if token and scheme.isalpha() else value.strip()
            if scheme.lower() == "basic":
                yield from _basic_password(token)


def harmless_headers(headers: Headers) -> Headers:
    """Keep the headers that are known to say nothing of the user, and those that are redacted."""
    return tuple(
        (name, value)
        for name, value in headers
        if _HARMLESS.fullmatch(name) or value == REDACTED or _DIGEST.fullmatch(value)
    )


def _unnamed_secrets(name: str, value: str) -> list[str]:
    if found := _SECRET_VALUE.match(value):
        return [found[1] or found[2]]
    if name.lower() == "sec-websocket-protocol":
        return [named or shaped for named, shaped in _SECRET_PROTOCOL.findall(value)]
    return []


def _inner_secrets(value: str) -> Iterator[str]:
    if value.startswith("{"):
        yield from (value[start:stop] for start, stop in json_credentials(value.encode("latin-1", "replace")))
    elif "?" in value or "://" in value:
        yield from url_secrets(value)


def _digest(value: str) -> str:
    """Hash a session's id, so that its calls can be grouped but the session cannot be taken over."""
    if value == REDACTED or _DIGEST.fullmatch(value):
        return value
    return "sha256:" + hashlib.sha256(value.strip().encode("latin-1", "replace")).hexdigest()[:16]


def _basic_password(token: str) -> Iterator[str]:
    try:
        user, _, password = base64.b64decode(token).decode("latin-1").partition(":")
    except ValueError:
        return
    yield password or user
