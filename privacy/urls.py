"""Finds the credentials in a URL: its login, parameters and path."""

import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from wiretape.core.framing.base import Span
from wiretape.privacy.names import is_secret_name
from wiretape.privacy.values import is_hex, is_password, is_random

REDACTED = "REDACTED"
# The repeats let these read a URL in JSON, once each escape has been widened to its own length.
_LOGIN = re.compile(r"://++([^/?\s\"]*)@")
_PARAMETER = re.compile(r"[?&#;]([^?&#;=\s]++)=++")
_VALUE = re.compile(r'[^&\s"<>]++')
_ESCAPED_SIGN = re.compile(r"\\(?:/|u00(26|2[fF]|3[dD]))")
_INNER_URL = re.compile(r'%3[fF][^&\s"<>]++')
_ENCODED_SIGN = re.compile(r"%(26|3[dfDF])")

_MIN_SEGMENT_BYTES = 20
_SEGMENT = re.compile(rb"/([^/?#]*+)|[?#].*")
#: What follows these in a path is an id, unless they are `keys` or the like.
_COLLECTION = re.compile(rb"(?i:(?!.*(?:key|token|secret))[\w.-]{3,}s|model|id|commit|blob|tree)")
_URL_IN_TEXT = re.compile(
    rb"""://(?:([^\s:/@"'\\]*+(?:@[\w.-]++(?=:))?)(?::(?!\d++[/?])([^\s/"\\]+|[\w+/=]{8,}+))?@(?=[\w\[$%{]))?"""
    rb"""([^\s/"'<>`)\\]*+)([^\s"'<>`)\\]*+)"""
)
# Whoever knows one of these addresses can use the service.
_PRIVATE_HOST = re.compile(rb"(?:mcp|hooks)\.")
_PRIVATE_PATH = re.compile(rb"/(?:mcp|sse)/?(?:\?|$)|/(?:mcp|webhooks/\d++)/[^/]{20}")


def redact_url(text: str) -> str:
    """Drop the login, and the credentials among the parameters, of each URL in the text."""
    pieces, position = [], 0
    for start, stop in sorted(url_credentials(text)):
        if start < position:
            continue
        pieces.append(text[position:start])
        position = stop
        if text.startswith("@", stop):
            position += 1
        else:
            pieces.append(REDACTED)
    return "".join([*pieces, text[position:]])


def url_secrets(text: str) -> Iterator[str]:
    """The credentials that `redact_url` takes out, as they are written and as they are meant."""
    for start, stop in url_credentials(text):
        secret = text[start:stop]
        if text.startswith("@", stop):
            user, _, password = secret.partition(":")
            secret = password or user
        yield from (secret, unquote(secret, "latin-1"))


def url_credentials(text: str) -> Iterator[Span]:
    """Where the credentials lie in a URL, or in a text that holds some. It may be spelled as in JSON."""
    if "\\" in text:
        text = _ESCAPED_SIGN.sub(_widened, text)
    for login in _LOGIN.finditer(text):
        yield login.span(1)
    yield from _parameters(text)
    # A parameter can hold another URL, percent-encoded.
    for inner in _INNER_URL.finditer(text):
        for start, stop in _parameters(_ENCODED_SIGN.sub(_widened, inner[0])):
            yield inner.start() + start, inner.start() + stop


def _parameters(text: str) -> Iterator[Span]:
    position = 0
    while parameter := _PARAMETER.search(text, position):
        position = parameter.end()
        if is_secret_name(unquote_plus(parameter[1])) and (value := _VALUE.match(text, position)):
            yield value.span()
            position = value.end()


def _widened(escape: re.Match[str]) -> str:
    return chr(int(escape[1] or "2f", 16)) * len(escape[0])


def path_credentials(path: bytes, *, is_mcp: bool = False) -> Iterator[Span]:
    """Yield the span of each random segment that is no id. In an MCP server's path, none counts as an id."""
    is_private = is_mcp or _PRIVATE_PATH.search(path)
    before = b""
    for found in _SEGMENT.finditer(path):
        segment = found[1] or b""
        if len(segment) >= _MIN_SEGMENT_BYTES and is_random(segment.replace(b"%3D", b"=")):
            follows_a_name = not before or is_secret_name(before.decode("latin-1"))
            if is_private or not (_COLLECTION.fullmatch(before) or (is_hex(segment) and not follows_a_name)):
                yield found.span(1)
        before = segment


@lru_cache(maxsize=256)
def may_hold_secret(url: str) -> bool:
    """Whether a URL could be changed by redaction, which needs the whole request to be sure."""
    raw = url.encode("latin-1", "replace")
    return redact_url(url) != url or any(map(is_random, re.split(rb"[/?&=%]", raw)))


def find_in_urls(text: bytes) -> Iterator[Span]:
    """Yield the span of each password in a text's URLs, and of the secret in an MCP or webhook address."""
    for url in _URL_IN_TEXT.finditer(text):
        user, password, host, path = url.groups()
        if password and is_password(password):
            yield url.span(2)
        if user and is_random(user):
            yield url.span(1)
        if _PRIVATE_HOST.match(host) or _PRIVATE_PATH.search(path):
            for start, stop in path_credentials(path, is_mcp=True):
                yield url.start(4) + start, url.start(4) + stop
