"""Keeps credentials out of whatever is stored or printed.

Credentials are found by name in a request's headers, URL and JSON fields. They are removed there, and
masked at equal length wherever else the call repeats them. Chunks keep their order, sizes and times, and
none is released while it may end in the start of a secret. A compressed body is not searched.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from msgspec.structs import replace

from wiretape.streams.decoding import codings
from wiretape.streams.headers import Headers
from wiretape.streams.recording import Chunk, Mark, Recording, Request, Response

REDACTED = "REDACTED"
#: Shorter values, such as "test" or "ollama", would also mask ordinary words, unless they mix in digits.
MIN_SECRET_BYTES = 8
_SHORT_SECRET = re.compile(rb"(?=.*[A-Za-z])(?=.*\d).{6,}")
# What local servers and gateways tell their users to send in place of a key.
_PLACEHOLDERS = (b"anything", b"placeholder", b"not-needed", b"lm-studio")
_MIN_COOKIE_BYTES = 16
_MAX_SECRETS = 64

_SECRET_NAME = re.compile(
    r"auth|key|token|secret|passw|passphrase|pwd|cookie|credential|signature|jwt|bearer|assertion|session"
    r"|(^|[-_])(sig|code|pat|pass|sid)$",
    re.IGNORECASE,
)
# Names that fit the pattern above, but that clients act on and that hold no secret.
_HARMLESS_NAME = re.compile(
    r"rate-?limit|tokens(-|$)|token-count$|-authenticate$|^access-control-|^sec-websocket-key$|idempotency"
    r"|(status|error|country)-code$|^:authority$|^(keyword|author)s?$|^x-portkey-(provider|trace-id)$",
    re.IGNORECASE,
)
# A credential under any name. Browsers pass theirs as a WebSocket subprotocol.
_SECRET_VALUE = re.compile(r"\s*(?i:bearer)\s+(\S+)|(?:.*api-key\.|\s*)(sk-[\w-]{8,})")
# Quotes inside a prompt are escaped, so this matches only the JSON's own fields.
_SECRET_FIELD = re.compile(
    rb'"(?:api_key|apiKey|api-key|x-api-key|[Aa]uthorization|authorization_token|access_token|client_secret)"'
    rb'\s*:\s*"(?:Bearer )?([^"\\]{8,4096})"'
)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None and _HARMLESS_NAME.search(name) is None


def redact_url(url: str) -> str:
    """Drop the userinfo, and the values of query parameters that are named like credentials."""
    address, mark, query = url.partition("?")
    address = re.sub(r"(?<=://)[^/]*@", "", address, count=1)
    return address + mark + "&".join(map(_redact_parameter, query.split("&")))


def _redact_parameter(pair: str) -> str:
    name, _, value = pair.partition("=")
    if value and is_secret_name(unquote_plus(name)):
        return f"{name}={REDACTED}"
    return pair


class Redactor:
    """Redacts one call. Give it the response's head, then its chunks in order, then call `flush`."""

    def __init__(self, request: Request) -> None:
        found = [*dict.fromkeys(filter(_is_maskable, _secrets_in(request)))][:_MAX_SECRETS]
        # Longest first, so that a secret that holds another is masked whole.
        self._secrets = sorted(found, key=lambda secret: (-len(secret), secret))
        self._first_bytes = {secret[:1] for secret in self._secrets}
        self._reach = max(map(len, self._secrets), default=1) - 1
        self._held: list[Chunk] = []
        self._compressed = False
        #: Whether a body was changed.
        self.masked = False
        body = request.body
        if not codings(request.headers):
            body = self._mask_fields(self._mask_body(body))
        url = self.text(redact_url(request.url))
        self.request = Request(request.method, url, self._headers(request.headers), body)

    def response(self, response: Response) -> Response:
        self._compressed = bool(codings(response.headers))
        return replace(response, reason=self.text(response.reason), headers=self._headers(response.headers))

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret.decode("latin-1"), "*" * len(secret))
        return text

    def chunks(self, chunks: list[Chunk]) -> list[Chunk]:
        """The chunks now safe to store. One that ends in the start of a secret waits for the next."""
        if self._compressed or not self._secrets:
            return chunks
        held = self._held + chunks
        data = b"".join([each.data for each in held])
        if (masked := self._mask_body(data)) is not data:
            held = recut(masked, held)
        # No secret holds a line break, and nearly every chunk of a stream ends in one.
        unsure = 0 if masked.endswith(b"\n") else self._secret_start_length(masked)
        ready = len(held)
        while unsure > 0:
            ready -= 1
            unsure -= len(held[ready].data)
        self._held = held[ready:]
        return held[:ready]

    def flush(self) -> list[Chunk]:
        """The chunks still waiting. A secret that the body broke off in is masked as far as it got."""
        data = b"".join(chunk.data for chunk in self._held)
        if (length := self._secret_start_length(data)) >= MIN_SECRET_BYTES:
            self.masked = True
            self._held = recut(data[:-length] + b"*" * length, self._held)
        held, self._held = self._held, []
        return held

    def _headers(self, headers: Headers) -> Headers:
        return tuple((name, self._header_value(name, value)) for name, value in headers)

    def _header_value(self, name: str, value: str) -> str:
        if is_secret_name(name) or _SECRET_VALUE.match(value):
            return REDACTED
        if name.lower() in ("location", "referer"):
            value = redact_url(value)
        return self.text(value)

    def _mask_body(self, data: bytes) -> bytes:
        for secret in self._secrets:
            if secret in data:
                data = data.replace(secret, b"*" * len(secret))
                self.masked = True
        return data

    def _mask_fields(self, body: bytes) -> bytes:
        """Mask the fields that did not fit among the secrets whose echoes are looked for."""
        if len(self._secrets) < _MAX_SECRETS:
            return body
        return _SECRET_FIELD.sub(lambda field: field[0].replace(field[1], b"*" * len(field[1])), body)

    def _secret_start_length(self, data: bytes) -> int:
        """The length of the longest ending of `data` that a secret starts with."""
        earliest = len(data)
        for first in self._first_bytes:
            start = data.find(first, max(len(data) - self._reach, 0))
            while 0 <= start < earliest:
                if any(secret.startswith(data[start:]) for secret in self._secrets):
                    earliest = start
                start = data.find(first, start + 1)
        return len(data) - earliest


def recut(data: bytes, like: Iterable[Chunk]) -> list[Chunk]:
    """Cut `data` into chunks with the same sizes and times as others."""
    chunks = []
    start = 0
    for chunk in like:
        chunks.append(Chunk(chunk.at_us, data[start : start + len(chunk.data)]))
        start += len(chunk.data)
    return chunks


def redact(recording: Recording) -> Recording:
    """Redact a call that was recorded elsewhere. One that is already redacted comes back the same."""
    redactor = Redactor(recording.request)
    response = recording.response and redactor.response(recording.response)
    chunks = redactor.chunks(list(recording.chunks)) + redactor.flush()
    end, marks = recording.end, recording.marks
    if end and end.detail:
        end = replace(end, detail=redactor.text(end.detail))
    if redactor.masked:
        marks |= {Mark.REDACTED}
    request = redactor.request
    return replace(recording, request=request, response=response, chunks=tuple(chunks), end=end, marks=marks)


def _is_maskable(secret: bytes) -> bool:
    if len(secret) < MIN_SECRET_BYTES:
        return _SHORT_SECRET.fullmatch(secret) is not None
    return secret.lower() not in _PLACEHOLDERS


def _secrets_in(request: Request) -> Iterator[bytes]:
    for text in (*_header_secrets(request.headers), *_url_secrets(request.url)):
        if text != REDACTED and text.strip("*"):
            # An echo can be in a URL or in a JSON string that escapes slashes.
            for spelling in (text, quote(text, safe="", errors="replace"), text.replace("/", "\\/")):
                yield spelling.encode("latin-1", "replace")
    yield from (secret for secret in _SECRET_FIELD.findall(request.body) if secret.strip(b"*"))


def _header_secrets(headers: Headers) -> Iterator[str]:
    for name, value in headers:
        if name.lower() == "cookie":
            cookies = (cookie.partition("=")[2].strip() for cookie in value.split(";"))
            yield from (cookie for cookie in cookies if len(cookie) >= _MIN_COOKIE_BYTES)
        elif not is_secret_name(name):
            if found := _SECRET_VALUE.match(value):
                yield found[1] or found[2]
        # Agents repeat a session's id or name in the body, where it is data that a replay has to match.
        elif not re.search(r"session[-_]?(id|name|path)$", name, re.IGNORECASE):
            scheme, _, token = value.strip().partition(" ")
            yield token.strip() if token and scheme.isalpha() else value.strip()
            if scheme.lower() == "basic":
                yield from _basic_password(token)


def _basic_password(token: str) -> Iterator[str]:
    try:
        user, _, password = base64.b64decode(token).decode("latin-1").partition(":")
    except ValueError:
        return
    yield password or user


def _url_secrets(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    values = [parts.password or parts.username or ""]
    for name, _, value in (pair.partition("=") for pair in parts.query.split("&")):
        if is_secret_name(unquote_plus(name)):
            values.append(value)
    for value in values:
        yield from (value, unquote(value).strip())
