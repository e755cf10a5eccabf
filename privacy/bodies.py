"""Finds the secrets in a request's body: JSON, a form, or multipart.

Besides the search of any text, a request's own fields are judged by their names and places alone. For that,
JSON is read token by token, so it may be cut short, broken, or several documents. That is slow, so one quick
scan first looks for a name or a URL that could matter, and nearly every request has none.

An agent resends its history on every turn, so what was found in each message is cached.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial
from urllib.parse import unquote_to_bytes

from wiretape.core.framing.base import Span
from wiretape.core.headers import multipart_boundary
from wiretape.privacy.filler import parsed
from wiretape.privacy.known_secrets import KnownSecrets
from wiretape.privacy.layout import Field, Kind, walk_json
from wiretape.privacy.names import MAX_NAME_CHARACTERS, Secrecy, secrecy
from wiretape.privacy.text import find_secrets, starred
from wiretape.privacy.urls import url_credentials
from wiretape.providers.requests import split_request

MAX_CACHED_SCANS = 50_000
_MAX_PASSES = 8
_scans: dict[Hashable, list[Span]] = {}
_MESSAGE = re.compile(rb"\s*+(,?)\s*+\{")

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


def find_in_request(body: bytes, content_type: str, known: KnownSecrets) -> list[Span]:
    """Find the secrets in a decoded request body, and their echoes. `known` learns them.

    The body's look counts for more than its label, since curl calls everything a form.
    """
    spans: list[Span] = []
    if boundary := multipart_boundary(content_type):
        spans += _multipart_credentials(body, b"--" + boundary)
    elif _FORM_START.match(body):
        spans += _shifted(url_credentials("?" + body.decode("latin-1")), -1)
    sections = list(_sections(body))
    searches = [partial(_find_in_section, is_message=each, is_json=not boundary) for each in (False, True)]
    for start, text, is_message in sections:
        if found := _cached(searches[is_message], text, (is_message, not boundary)):
            spans += _shifted(found, start)
    values = frozenset(body[start:stop] for start, stop in spans)
    secrets = [*values, *map(unquote_to_bytes, values)]
    known.learn(secrets)
    # The call's other credentials are left out: a signature is new on each turn, and would void the cache.
    if repeatable := KnownSecrets(secrets):
        for start, text, _ in sections:
            spans += _shifted(_cached(repeatable.find, text, hash(values)), start)
    return spans


def _sections(body: bytes) -> Iterator[tuple[int, bytes, bool]]:
    """Cut a body into its messages and what lies around them. Yields each start, text, and which it is."""
    done = position = 0
    before = b""
    for part in split_request(body):
        opening = _MESSAGE.match(part)
        if opening and (opening[1] or before[-100:].rstrip().endswith(b"[")):
            if done < position:
                yield done, body[done:position], False
            yield position, part, True
            done = position + len(part)
        position += len(part)
        before = part
    yield done, body[done:], False


def _cached(search: Callable[[bytes], Iterable[Span]], text: bytes, variant: Hashable) -> list[Span]:
    # Keyed by the hash, so that the cache holds neither messages nor secrets.
    key = (hash(text), len(text), variant)
    if (spans := _scans.get(key)) is None:
        if len(_scans) >= MAX_CACHED_SCANS:
            _scans.clear()
        spans = _scans[key] = list(search(text))
    return spans


def _find_in_section(text: bytes, *, is_message: bool, is_json: bool) -> Iterator[Span]:
    spans = [*find_secrets(text), *(json_credentials(text, is_message=is_message) if is_json else ())]
    yield from spans
    # Masking one key can show that another starts right after it.
    for _ in range(_MAX_PASSES if spans else 0):
        text = starred(text, spans)
        if not (spans := list(find_secrets(text))):
            return
        yield from spans


def json_credentials(text: bytes, *, is_message: bool = False) -> Iterator[Span]:
    """Yield the span of each string that is a credential by its name. In a message fewer names count."""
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
            if _holds_credential(field, _name_of(field, before, text), text[start:stop], is_message):
                scheme = _SCHEME.match(text, start, stop)
                yield (scheme.end() if scheme else start), stop
            elif _URL.fullmatch(text, start, stop):
                spans = _shifted(url_credentials(text[start:stop].decode("latin-1")), start)
                # In a message `find_secrets` judges a login, and leaves one such as git@.
                yield from (span for span in spans if not (is_message and text.startswith(b"@", span[1])))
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


def _holds_credential(field: Field, name: bytes, value: bytes, is_message: bool) -> bool:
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
    if is_message or not _CONVERSATION.isdisjoint(holders):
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
