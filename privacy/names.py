"""Judges how surely the name of a header, parameter, field or variable is a credential's."""

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    """How surely a name is a credential's. Each place has a level from which a name counts."""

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
    r"|(^|-)(sig|code|pat|pass|pw|creds|sid)$"
)
_LIKELY = re.compile(
    r"(key|token|secrets?|auth|authentication|jwt|bearer|assertion|(^|-)(pat|pass|pwd?|creds))$"
)
_CERTAIN = re.compile(
    r"((api|access|secret|private|subscription|account|master|signing|encryption|auth|client)-?keys?"
    r"|(api|access|refresh|auth|authorization|bearer|session|security|id|bot)-?token|(^|-)secret|clientsecret"
    r"|(db|sql|pg|postgres|redis|mq|smtp|mail|ftp|ssh|ldap|admin|root|user|auth|require)-?(pass|pwd?)"
    r"|password|passwd|passphrase|passcode|authorization|credentials?|connection-?string)$"
)
_SUFFIX = re.compile(
    r"(-?\d++|-(value|json|header|data|base|hex|old|new|prod|production|live|staging|stage|dev|test|confirm\w*)"
    r"|(?<=secret)-string)+$"
)
# Names that fit the patterns above, but that clients act on and that hold no secret.
_HARMLESS = re.compile(
    r"rate-?limit|tokens(-|$)|token-count$|-authenticate$|^access-control-|^sec-websocket-key$|idempotency"
    r"|(status|error|country)-code$|^:authority$|^(keyword|author)s?$|^x-portkey-(provider|trace-id)$"
)
# These would be likely, were they not well-known settings.
_SETTING = re.compile(
    r"(cache|public|publishable|site|partition|sort|primary|foreign|object|hot)-?key$"
    r"|(^|-)(pub|host|gpg|row|hash|lookup|routing|dedup|storage|file|s3|issue|project|item)-key$"
    r"|(^|-)(stop|eos|bos|pad|unk|page|next|progress|max|per|first|last)-token$"
    r"|(continuation|pagination|cursor|sync|resume|resumption)-token$"
)
# These name a label, an action or an error.
_ABOUT_A_SECRET = re.compile(
    r"(^|-)(show|hide|forgot|reset|change|invalid|wrong|missing)-(password|api-key)$"
)
_ID = re.compile(
    r"(?<!session)(^|-)(ids?|uuid|hash|sha\d*|digest|fingerprint|name|url|uri|path|file|model|org)$"
)
_SESSION = re.compile("session", re.IGNORECASE)


def words_of(name: str) -> str:
    """Write a name as lower-case words joined by hyphens, whatever its letter case and separators."""
    return _WORD_START.sub("-", name).lower().strip("-")


@lru_cache(maxsize=2048)
def secrecy(name: str) -> Secrecy:
    if _HARMLESS.search(name.lower()):
        return Secrecy.NONE
    words = words_of(name)
    stem = _SUFFIX.sub("", words)
    if _CERTAIN.search(stem):
        return Secrecy.LIKELY if _ABOUT_A_SECRET.search(stem) else Secrecy.CERTAIN
    if _LIKELY.search(stem) and not _SETTING.search(stem):
        return Secrecy.LIKELY
    return Secrecy.POSSIBLE if _POSSIBLE.search(words) else Secrecy.NONE


def is_secret_name(name: str) -> bool:
    """Whether a header, or a parameter of a URL or a form, holds a credential."""
    return secrecy(name[-MAX_NAME_CHARACTERS:]) >= Secrecy.POSSIBLE


def is_named_id(name: str) -> bool:
    """Whether a field such as `key_id` or `public_key` is no secret, however random its value looks."""
    words = words_of(name)
    return bool(_ID.search(words) or _SETTING.search(words))


def names_a_session(name: str) -> bool:
    """Whether "session" is all that makes this name a secret one, as in X-Session-Id."""
    return _SESSION.search(name) is not None and not is_secret_name(_SESSION.sub("", name))
