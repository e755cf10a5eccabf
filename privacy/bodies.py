"""Finds the credentials in a request's body: JSON, a form, or multipart.

JSON is read token by token, so it may be cut short, broken, or several documents. That is slow, so one quick
scan first looks for a name or a URL that could matter, and nearly every request has none.
Prose is never searched: a prompt is stored as it is.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from wiretape.core.framing.base import Span
from wiretape.core.headers import multipart_boundary
from wiretape.privacy.filler import parsed
from wiretape.privacy.layout import Field, Kind, walk_json
from wiretape.privacy.names import MAX_NAME_CHARACTERS, Secrecy, secrecy, url_credentials

STARS = bytes(byte if byte in b"\r\n" else ord("*") for byte in range(256))

_URL_START = rb"[a-zA-Z+]{2,20}+:\\?/\\?/"
# A field's name, or an empty one for a URL with a query or a login.
# Quotes inside a prompt are escaped, so this sees only the JSON's own.
_CLUE = re.compile(
    rb'"(?<!\\")(?:([\w.\\ -]{1,%d}+)"\s*+:|%b[^"\s?@#]*+[?@#])' % (MAX_NAME_CHARACTERS, _URL_START)
)
_URL = re.compile(_URL_START + rb"\S*+")
_SCHEME = re.compile(rb"Bearer (?=\S)")
#: What these hold is read as headers are.
_HEADER_HOLDER = re.compile(rb"(?i:headers|query_?params|_query|cookies|^env)$")
#: Under these lies what a person, a model or a tool has said.
_CONVERSATION = frozenset(
    b"messages input contents chat_history tool_results arguments args item output logprobs"
    b" clientContent serverContent toolCall toolResponse".split()
)
#: These say what kind of credential an object holds, or describe a property that is named like one.
_DESCRIPTIONS = frozenset((b"type", b"kind", b"method", b"scheme", b"name", b"title", b"description"))
_SCHEMA_HOLDERS = frozenset((b"properties", b"$defs", b"definitions", b"parameter_definitions"))
_TYPE_NAMES = frozenset((b"string", b"str", b"integer", b"number", b"boolean"))

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
_FORM_START = re.compile(rb"[\w.%\[\]+-]{1,200}+=")
_PART_HEAD = re.compile(rb"\r?\n((?:[^\r\n]++\r?\n){0,20}+)\r?\n")
_PART_NAME = re.compile(rb'(?i:;\s*name)="?([^";\r\n]{1,%d})' % MAX_NAME_CHARACTERS)


def starred(data: bytes, spans: Iterable[Span]) -> bytes:
    edited = bytearray(data)
    for start, stop in spans:
        edited[start:stop] = data[start:stop].translate(STARS)
    return bytes(edited)


def body_credentials(body: bytes, content_type: str) -> Iterator[Span]:
    """The body's look counts for more than its label, since curl calls everything a form."""
    if boundary := multipart_boundary(content_type):
        return _multipart_credentials(body, b"--" + boundary)
    if _FORM_START.match(body):
        return _shifted(url_credentials("?" + body.decode("latin-1")), -1)
    return json_credentials(body)


def json_credentials(text: bytes) -> Iterator[Span]:
    if not any(map(_is_worth_a_look, set(_CLUE.findall(text)))):
        return
    #: The string before, in a header that is given as ["X-Key", "…"] or {"name": "X-Key", "value": "…"}.
    before: Field | None = None
    for field in filter(None, walk_json(text, [(0, len(text))])):
        if field.kind is Kind.PLAIN:
            # It is nested too deep to be searched.
            yield field.span
        elif field.kind is Kind.STRING:
            start, stop = field.span
            if _holds_credential(field, _name_of(field, before, text), text[start:stop]):
                scheme = _SCHEME.match(text, start, stop)
                yield (scheme.end() if scheme else start), stop
            elif _URL.fullmatch(text, start, stop):
                yield from _shifted(url_credentials(text[start:stop].decode("latin-1")), start)
            before = field


@lru_cache(maxsize=4096)
def _is_worth_a_look(name: bytes) -> bool:
    return not name or _secrecy(name) >= Secrecy.LIKELY or _HEADER_HOLDER.search(name) is not None


def _name_of(field: Field, before: Field | None, text: bytes) -> bytes:
    name = field.path[-1] if field.path else b""
    if before and before.scope is field.scope:
        is_pair = not field.scope.is_object and _HEADER_HOLDER.search(name)
        if is_pair or name == b"value":
            return text[slice(*before.span)]
    return name


def _holds_credential(field: Field, name: bytes, value: bytes) -> bool:
    holders = field.scope.path
    holder = holders[-1] if holders else b""
    if value in _TYPE_NAMES:
        return False
    if _secrecy(name) is Secrecy.CERTAIN:
        return True
    if name in _DESCRIPTIONS or not _SCHEMA_HOLDERS.isdisjoint(holders):
        return False
    if _HEADER_HOLDER.search(holder):
        return _secrecy(name) >= Secrecy.POSSIBLE or _SCHEME.match(value) is not None
    if not _CONVERSATION.isdisjoint(holders):
        return False
    return _secrecy(name) is Secrecy.LIKELY or _secrecy(holder) is Secrecy.CERTAIN


def _multipart_credentials(body: bytes, delimiter: bytes) -> Iterator[Span]:
    position = 0
    for part in body.split(delimiter):
        if head := _PART_HEAD.match(part):
            value = part[head.end() :].removesuffix(b"\n").removesuffix(b"\r")
            name = _PART_NAME.search(head[1])
            start = position + head.end()
            if name and _secrecy(name[1]) >= Secrecy.LIKELY:
                yield start, start + len(value)
            elif _JSON_START.match(value):
                yield from _shifted(json_credentials(value), start)
            elif _URL.fullmatch(value):
                yield from _shifted(url_credentials(value.decode("latin-1")), start)
        position += len(part) + len(delimiter)


def _secrecy(name: bytes) -> Secrecy:
    return secrecy(parsed(name[-MAX_NAME_CHARACTERS:], escaped=True))


def _shifted(spans: Iterable[Span], offset: int) -> Iterator[Span]:
    return ((start + offset, stop + offset) for start, stop in spans)
