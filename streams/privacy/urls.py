"""The one rule for URLs: a login is a credential, and so is the value of a parameter named like one."""

import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

from wiretape.streams.framings.base import Span
from wiretape.streams.privacy.names import is_secret_name

REDACTED = "REDACTED"
# The repeats let these read a URL in JSON, once each escape has been widened to its own length.
_LOGIN = re.compile(r"://++([^/?\s\"]*)@")
_PARAMETER = re.compile(r"[?&#;]([^?&#;=\s]++)=++")
_VALUE = re.compile(r'[^&\s"<>]++')
_ESCAPED_SIGN = re.compile(r"\\(?:/|u00(26|2[fF]|3[dD]))")
_INNER_URL = re.compile(r'%3[fF][^&\s"<>]++')
_ENCODED_SIGN = re.compile(r"%(26|3[dfDF])")


def redact_url(text: str) -> str:
    """Drops the login, and the credentials among the parameters, of each URL in the text."""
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
