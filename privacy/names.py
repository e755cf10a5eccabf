"""Which names of headers, parameters and fields hold a credential, and where those lie in a URL."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from wiretape.core.framing.base import Span


class Secrecy(IntEnum):
    """Each place has a level from which a name counts."""

    NONE = 0
    #: Counts in headers, URLs and forms. In JSON, `code` and `signature` are a model's output.
    POSSIBLE = 1
    #: Counts in a request's settings too. Among a tool's arguments, `key` is one on a keyboard.
    LIKELY = 2
    #: Counts everywhere.
    CERTAIN = 3


#: A longer name is known by its end.
MAX_NAME_CHARACTERS = 100
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# These see a name as lower-case words, joined by hyphens.
_POSSIBLE = re.compile(
    r"auth|key|token|secret|passw|passphrase|pwd|cookie|credential|signature|jwt|bearer|assertion|session"
    r"|(^|-)(sig|code|pat|pass|sid)$"
)
_LIKELY = re.compile(r"(key|token|secrets?|auth|authentication|jwt|bearer|assertion|(^|-)(pat|pass|pwd))$")
_CERTAIN = re.compile(
    r"((api|access|secret|private|subscription|account|master|signing|encryption)-?keys?"
    r"|(api|access|refresh|auth|authorization|bearer|session|security|id)-?token|(^|-)secret|clientsecret"
    r"|password|passwd|passphrase|authorization|credentials?|connection-?string)$"
)
_SUFFIX = re.compile(r"(-?\d++|-value|-json|-header)+$")
# Names that fit the patterns above, but that clients act on and that hold no secret.
_HARMLESS = re.compile(
    r"rate-?limit|tokens(-|$)|token-count$|-authenticate$|^access-control-|^sec-websocket-key$|idempotency"
    r"|(status|error|country)-code$|^:authority$|^(keyword|author)s?$|^x-portkey-(provider|trace-id)$"
)
# These would be likely, were they not well-known settings.
_SETTING = re.compile(
    r"(cache|public|partition|sort|primary|object|hot)-?key$"
    r"|(^|-)(stop|eos|bos|pad|unk|page|next|progress|max|per|first|last)-token$"
)
_SESSION = re.compile("session", re.IGNORECASE)


@lru_cache(maxsize=2048)
def secrecy(name: str) -> Secrecy:
    if _HARMLESS.search(name.lower()):
        return Secrecy.NONE
    words = _WORD_START.sub("-", name).lower().strip("-")
    stem = _SUFFIX.sub("", words)
    if _CERTAIN.search(stem):
        return Secrecy.CERTAIN
    if _LIKELY.search(stem) and not _SETTING.search(stem):
        return Secrecy.LIKELY
    return Secrecy.POSSIBLE if _POSSIBLE.search(words) else Secrecy.NONE


def is_secret_name(name: str) -> bool:
    """For a header, or a parameter of a URL or a form."""
    return secrecy(name[-MAX_NAME_CHARACTERS:]) >= Secrecy.POSSIBLE


def names_a_session(name: str) -> bool:
    """Whether "session" is all that makes this name a secret one, as in X-Session-Id."""
    return _SESSION.search(name) is not None and not is_secret_name(_SESSION.sub("", name))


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
