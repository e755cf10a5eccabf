"""Keeps credentials out of whatever is stored or printed.

Credentials are found by name in a request's headers, URL and body, compressed or not. They are removed there,
and masked at equal length wherever else the call repeats them. Chunks keep their order, sizes and times, and
none is released while it may end in the start of a secret. A compressed response is searched only if it is
an error, which is where servers quote keys. It is then held back whole.
Redacting a redacted call changes nothing.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from urllib.parse import quote, unquote

from msgspec.structs import replace

from wiretape.streams.decoding import codings
from wiretape.streams.headers import Headers, header
from wiretape.streams.privacy.bodies import body_credentials, json_credentials, starred
from wiretape.streams.privacy.compressed import edit_body, edit_request, recut
from wiretape.streams.privacy.fields import Span
from wiretape.streams.privacy.header_values import header_secrets, redact_header
from wiretape.streams.privacy.urls import REDACTED, redact_url, url_secrets
from wiretape.streams.recording import MB, Chunk, End, Ending, Mark, Recording, Request, Response, SocketNote
from wiretape.streams.tags import Tags

#: Shorter values, such as "test" or "ollama", would also mask ordinary words, unless they mix in digits.
MIN_SECRET_BYTES = 8
_SHORT_SECRET = re.compile(rb"(?=.*[A-Za-z])(?=.*\d).{6,}")
# What local servers and gateways tell their users to send in place of a key.
_PLACEHOLDERS = (b"anything", b"placeholder", b"not-needed", b"lm-studio")
_MAX_SECRETS = 64
_MAX_SECRET_BYTES = 8192
MAX_HELD_ERROR_BYTES = MB


class Redactor:
    """Redacts one call. Give it the response's head, then its chunks in order, then call `flush`."""

    def __init__(self, request: Request) -> None:
        self._secrets: list[bytes] = []
        self._first_bytes: set[bytes] = set()
        self._reach = 0
        self._held: list[Chunk] = []
        self._compressed = False
        self._error: Response | None = None
        self._error_bytes = 0
        #: The response's head anew, if `flush` has changed its Content-Length.
        self.amended: Response | None = None
        #: Whether a body was changed.
        self.masked = False
        self._learn(_spellings([*header_secrets(request.headers), *url_secrets(request.url)]))
        mask = partial(self._mask_request_body, header(request.headers, "content-type") or "")
        if codings(request.headers):
            request = edit_request(request, mask, keep_undecodable=True)
        else:
            request = replace(request, body=mask(request.body))
        url = self.text(redact_url(request.url))
        self.request = replace(request, url=url, headers=self._headers(request.headers))

    def messages[T: (Chunk, SocketNote)](self, messages: Iterable[T]) -> list[T]:
        """In place of `chunks`, for a WebSocket, whose messages each stand alone."""
        return [replace(each, data=self.message(each.data)) for each in messages]

    def message(self, text: bytes) -> bytes:
        """Masks the credential fields in a piece of JSON text, at equal length, and later their echoes."""
        return self._mask_spans(text, json_credentials(text))

    def response(self, response: Response) -> Response:
        self._compressed = bool(codings(response.headers))
        safe = replace(response, reason=self.text(response.reason), headers=self._headers(response.headers))
        if self._compressed and self._secrets and response.status >= 400:
            self._error = safe
        return safe

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret.decode("latin-1"), "*" * len(secret))
        return text

    def tags(self, tags: Tags) -> Tags:
        """An app that attributes its calls by API key has put the key here."""
        return tuple((key, self.text(value)) for key, value in tags)

    def chunks(self, chunks: list[Chunk]) -> list[Chunk]:
        """The chunks now safe to store. One that ends in the start of a secret waits for the next."""
        if self._error:
            self._held += chunks
            self._error_bytes += sum(len(chunk.data) for chunk in chunks)
            if self._error_bytes <= MAX_HELD_ERROR_BYTES:
                return []
            chunks, self._held, self._error = self._held, [], None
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

    def flush(self, end: End | None) -> list[Chunk]:
        """The chunks still waiting. A secret that the body broke off in is masked as far as it got."""
        if self._error:
            return self._flush_error(self._error, whole=end is not None and end.ending is Ending.CLEAN)
        data = b"".join(chunk.data for chunk in self._held)
        if (length := self._secret_start_length(data)) >= MIN_SECRET_BYTES:
            self.masked = True
            self._held = recut(data[:-length] + b"*" * length, self._held)
        held, self._held = self._held, []
        return held

    def _flush_error(self, error: Response, *, whole: bool) -> list[Chunk]:
        held, self._held = self._held, []
        headers, chunks = edit_body(error.headers, held, self._mask_body, whole=whole, keep_undecodable=True)
        if headers != error.headers:
            self.amended = replace(error, headers=headers)
        return list(chunks)

    def _headers(self, headers: Headers) -> Headers:
        return tuple((name, self.text(redact_header(name, value))) for name, value in headers)

    def _learn(self, secrets: Iterable[bytes]) -> None:
        """Echoes of these are looked for from now on, as far as there is room."""
        found = [*dict.fromkeys([*self._secrets, *filter(_is_maskable, secrets)])][:_MAX_SECRETS]
        # Longest first, so that a secret that holds another is masked whole.
        self._secrets = sorted(found, key=lambda secret: (-len(secret), secret))
        self._first_bytes = {secret[:1] for secret in self._secrets}
        self._reach = max(map(len, self._secrets), default=1) - 1

    def _mask_request_body(self, content_type: str, body: bytes) -> bytes:
        return self._mask_spans(body, body_credentials(body, content_type))

    def _mask_spans(self, data: bytes, found: Iterable[Span]) -> bytes:
        if spans := list(found):
            values = [data[start:stop].decode("latin-1") for start, stop in spans[:_MAX_SECRETS]]
            self._learn(_spellings([*values, *map(unquote, values)]))
            masked = starred(data, spans)
            self.masked |= masked != data
            data = masked
        return self._mask_body(data)

    def _mask_body(self, data: bytes) -> bytes:
        for secret in self._secrets:
            if secret in data:
                data = data.replace(secret, b"*" * len(secret))
                self.masked = True
        return data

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


def redact(recording: Recording) -> Recording:
    """Redact a call that was recorded elsewhere. One that is already redacted comes back the same."""
    redactor = Redactor(recording.request)
    response = recording.response and redactor.response(recording.response)
    if recording.connection:
        recording = replace(recording, notes=tuple(redactor.messages(recording.notes)))
        chunks = redactor.messages(recording.chunks)
    else:
        chunks = redactor.chunks(list(recording.chunks)) + redactor.flush(recording.end)
    end, marks = recording.end, recording.marks
    if end and end.detail:
        end = replace(end, detail=redactor.text(end.detail))
    if redactor.masked:
        marks |= {Mark.REDACTED}
    request, response = redactor.request, redactor.amended or response
    recording = replace(recording, tags=redactor.tags(recording.tags))
    return replace(recording, request=request, response=response, chunks=tuple(chunks), end=end, marks=marks)


def _is_maskable(secret: bytes) -> bool:
    if len(secret) < MIN_SECRET_BYTES:
        return _SHORT_SECRET.fullmatch(secret) is not None
    return secret.lower() not in _PLACEHOLDERS


def _spellings(secrets: list[str]) -> Iterator[bytes]:
    """An echo can be in a URL, or in a JSON string that escapes slashes."""
    for text in secrets:
        if text != REDACTED and text.strip("*") and len(text) <= _MAX_SECRET_BYTES:
            for spelling in (text, quote(text, safe="", errors="replace"), text.replace("/", "\\/")):
                yield spelling.encode("latin-1", "replace")
