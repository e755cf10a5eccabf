"""Keeps credentials out of whatever is stored or printed.

Credentials are found by name in a request's headers, URL and body, compressed or not. They are removed there,
and masked at equal length wherever else the call repeats them. Chunks keep their order, sizes and times, and
none is released while it may end in the start of a secret. A compressed response is searched only if it is
an error, which is where servers quote keys. It is then held back whole.
Redacting a redacted call changes nothing.
"""

from collections.abc import Iterable
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

from msgspec.structs import replace

from wiretape.core.compression import codings
from wiretape.core.framing.base import Span
from wiretape.core.headers import Headers, header
from wiretape.core.recording import MB, Chunk, End, Ending, Mark, Recording, Request, Response, SocketNote
from wiretape.core.tags import Tags
from wiretape.privacy.bodies import body_credentials, json_credentials, starred
from wiretape.privacy.compressed import edit_body, edit_request, recut
from wiretape.privacy.header_values import header_secrets, redact_header
from wiretape.privacy.known_secrets import MIN_SECRET_BYTES, KnownSecrets
from wiretape.privacy.names import redact_url, url_secrets

T = TypeVar("T", Chunk, SocketNote)

MAX_HELD_ERROR_BYTES = MB


class Redactor:
    """Redacts one call. Give it the response's head, then its chunks in order, then call `flush`."""

    def __init__(self, request: Request) -> None:
        self._echoes = KnownSecrets()
        self._held: list[Chunk] = []
        self._compressed = False
        self._error: Response | None = None
        self._error_bytes = 0
        #: The response's head anew, if `flush` has changed its Content-Length.
        self.amended: Response | None = None
        #: Whether a body was changed.
        self.masked = False
        self._echoes.learn([*header_secrets(request.headers), *url_secrets(request.url)])
        mask = partial(self._mask_request_body, header(request.headers, "content-type") or "")
        if codings(request.headers):
            request = edit_request(request, mask, keep_undecodable=True)
        else:
            request = replace(request, body=mask(request.body))
        url = self.text(redact_url(request.url))
        self.request = replace(request, url=url, headers=self._headers(request.headers))

    def messages(self, messages: Iterable[T]) -> list[T]:
        """In place of `chunks`, for a WebSocket, whose messages each stand alone."""
        return [replace(each, data=self.message(each.data)) for each in messages]

    def message(self, text: bytes) -> bytes:
        """Masks the credential fields in a piece of JSON text, at equal length, and later their echoes."""
        return self._mask_spans(text, json_credentials(text))

    def response(self, response: Response) -> Response:
        self._compressed = bool(codings(response.headers))
        safe = replace(response, reason=self.text(response.reason), headers=self._headers(response.headers))
        if self._compressed and self._echoes and response.status >= 400:
            self._error = safe
        return safe

    def text(self, text: str) -> str:
        # Latin-1 gives one byte for each character.
        raw = text.encode("latin-1", "replace")
        if (masked := self._echoes.masked(raw)) == raw:
            return text
        return "".join("*" if byte == ord("*") else kept for kept, byte in zip(text, masked, strict=True))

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
        if self._compressed or not self._echoes:
            return chunks
        held = self._held + chunks
        data = b"".join([each.data for each in held])
        if (masked := self._mask_body(data)) != data:
            held = recut(masked, held)
        unsure = self._echoes.started_length(masked)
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
        if (length := self._echoes.started_length(data)) >= MIN_SECRET_BYTES:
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

    def _mask_request_body(self, content_type: str, body: bytes) -> bytes:
        return self._mask_spans(body, body_credentials(body, content_type))

    def _mask_spans(self, data: bytes, found: Iterable[Span]) -> bytes:
        if spans := list(found):
            values = {data[start:stop].decode("latin-1") for start, stop in spans}
            self._echoes.learn(values | {unquote(value, "latin-1") for value in values})
            masked = starred(data, spans)
            self.masked |= masked != data
            data = masked
        return self._mask_body(data)

    def _mask_body(self, data: bytes) -> bytes:
        masked = self._echoes.masked(data)
        self.masked |= masked != data
        return masked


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
