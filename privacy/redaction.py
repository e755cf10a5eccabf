"""Keeps secrets out of whatever is stored, printed or exported.

One rule finds them: the call's own credentials, known key shapes, and values given to a credential's name.
A value is masked where it stands as a secret, and elsewhere in the call unless it could be an ordinary word.
Bodies keep their length, and chunks their order, sizes and times. Redacting twice changes nothing.

`redact` applies the rule to a whole call. A recorder applies it in two parts: a `Redactor` masks what each
chunk shows before it is stored, and `masking.mask_response` masks the rest once the call has ended.
"""

from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace

from wiretape.core.compression import Decoder, UndecodableError, codings
from wiretape.core.headers import Headers, declared_length, header, is_stream_type
from wiretape.core.recording import Chunk, End, Mark, Recording, Request, Response, SocketNote
from wiretape.core.steps import run_steps
from wiretape.core.tags import Tags
from wiretape.privacy.bodies import find_in_request, json_credentials
from wiretape.privacy.compressed import DecodedBody, recut, with_request_content
from wiretape.privacy.header_values import header_secrets, redact_header
from wiretape.privacy.known_secrets import KnownSecrets
from wiretape.privacy.layout import unwrapped
from wiretape.privacy.masking import ResponseMasker, mask_response
from wiretape.privacy.text import find_secrets, has_clue, starred, unfinished_length
from wiretape.privacy.urls import path_credentials, redact_url, url_secrets
from wiretape.providers.requests import has_llm_path, is_mcp_call

T = TypeVar("T", Chunk, SocketNote)

#: How much of an unfinished event is searched again with the next chunk, for the name before a value.
_CONTEXT_BYTES = 1024
_MAX_PASSES = 4


def redact(recording: Recording) -> Recording:
    """Redact a whole call. One that is redacted already comes back equal."""
    redactor = Redactor(recording.request)
    response = recording.response and redactor.response(recording.response)
    safe = replace(recording, request=redactor.request, response=response, tags=redactor.tags(recording.tags))
    if recording.connection:
        notes, chunks = redactor.messages(recording.notes), redactor.messages(recording.chunks)
        safe = replace(safe, notes=tuple(notes), chunks=tuple(chunks))
    if redactor.masked:
        safe = replace(safe, marks=safe.marks | {Mark.REDACTED})
    safe = run_steps(mask_response(safe, redactor.known))
    return replace(safe, end=safe.end and redactor.end(safe.end))


class Redactor:
    """Redacts one call as it happens. Give it the response's head, then its chunks, then call `flush`."""

    def __init__(self, request: Request) -> None:
        self.known = KnownSecrets()
        #: Whether a body was changed.
        self.masked = False
        #: The call with its whole response, if `flush` had to encode chunks anew that it gave out earlier.
        self.rewritten: Recording | None = None
        self._masker = ResponseMasker(request, self.known)
        self._response: Response | None = None
        self._stream: _PlainStream | _EncodedStream = _PlainStream(self._masker, self.known, partial=True)
        self._learn([*header_secrets(request.headers), *url_secrets(request.url)])
        url = self._url(request)
        request = self._mask_request_body(request)
        self.request = replace(
            request, url=self.text(url, named=False), headers=self._headers(request.headers)
        )

    def response(self, response: Response) -> Response:
        headers = response.headers
        content_type = header(headers, "content-type") or ""
        self._learn(header_secrets(tuple(each for each in headers if each[0].lower() == "set-cookie")))
        if codings(headers) or "amazon.eventstream" in content_type:
            self._stream = _EncodedStream(self._masker, headers)
        elif declared_length(headers) is not None and not is_stream_type(content_type):
            self._stream = _PlainStream(self._masker, self.known, partial=False)
        self._response = replace(response, reason=self.text(response.reason), headers=self._headers(headers))
        return self._response

    def chunks(self, chunks: list[Chunk]) -> list[Chunk]:
        """Take the next chunks, and return those that are now safe to store."""
        ready = self._stream.feed(chunks)
        self.masked |= self._stream.masked
        return ready

    def flush(self, end: End) -> list[Chunk]:
        """Return the chunks that were held back, or else set `rewritten`."""
        stream = self._stream
        if isinstance(stream, _PlainStream):
            ready = stream.feed([], ended=True)
            self.masked |= stream.masked
            return ready
        if stream.holds_secret:
            whole = Recording("", "", 0, self.request, self._response, tuple(stream.chunks), end)
            self.rewritten = run_steps(mask_response(whole, self.known))
            self.masked |= self.rewritten is not whole
        return []

    def messages(self, messages: Iterable[T]) -> list[T]:
        """Mask a WebSocket's messages, which each stand alone."""
        return [replace(each, data=self.message(each.data)) for each in messages]

    def message(self, data: bytes) -> bytes:
        spans = list(json_credentials(data))
        self.known.learn(data[start:stop] for start, stop in spans)
        masked = self._masker.mask(starred(data, spans), partial=True)
        self.masked |= masked != data
        return masked

    def text(self, text: str, *, named: bool = True) -> str:
        """Mask the secrets in a short text, or without `named` only their echoes."""
        # Latin-1 gives one byte for each character.
        raw = text.encode("latin-1", "replace")
        if not (spans := [*self.known.find(raw), *(find_secrets(raw) if named and has_clue(raw) else ())]):
            return text
        masked = starred(raw, spans)
        return "".join(
            kept if old == new else chr(new) for kept, old, new in zip(text, raw, masked, strict=True)
        )

    def tags(self, tags: Tags) -> Tags:
        """Mask tags' values, since an app may attribute its calls by API key."""
        return tuple((key, self.text(value)) for key, value in tags)

    def end(self, end: End) -> End:
        return replace(end, detail=end.detail and self.text(end.detail))

    def _learn(self, secrets: Iterable[str]) -> None:
        self.known.learn(secret.encode("latin-1", "replace") for secret in secrets)

    def _url(self, request: Request) -> str:
        url = redact_url(request.url)
        raw = url.encode("latin-1", "replace")
        path = urlsplit(url).path
        start = url.find(path, url.find("//") + 2)
        listens = "event-stream" in (header(request.headers, "accept") or "") and request.method == "GET"
        is_mcp = is_mcp_call(request) or (listens and not has_llm_path(request.method, path))
        spans = [*path_credentials(raw[start : start + len(path)], is_mcp=is_mcp)]
        self.known.learn(raw[start + first : start + last] for first, last in spans)
        self.known.learn(raw[first:last] for first, last in find_secrets(raw))
        return url

    def _headers(self, headers: Headers) -> Headers:
        return tuple((name, self.text(redact_header(name, value))) for name, value in headers)

    def _mask_request_body(self, request: Request) -> Request:
        content_type = header(request.headers, "content-type") or ""
        own = KnownSecrets(self.known.pieces)

        def mask(content: bytes) -> bytes:
            # A mask can show a further secret, as when an echo is the start of a longer value.
            for _ in range(_MAX_PASSES):
                masked = starred(
                    content, [*find_in_request(content, content_type, self.known), *own.find(content)]
                )
                if masked == content:
                    break
                content = masked
            return content

        body = DecodedBody(request.headers, [Chunk(None, request.body)])
        if (content := mask(body.content)) != body.content:
            masked = with_request_content(request, body, content)
        else:
            masked = replace(request, body=mask(request.body)) if body.is_undecodable else request
        self.masked = masked.body != request.body
        return masked


class _PlainStream:
    """Masks chunks as they come. One that ends in what may be the start of a secret waits for the next."""

    def __init__(self, masker: ResponseMasker, known: KnownSecrets, *, partial: bool) -> None:
        self.masked = False
        self._masker = masker
        self._known = known
        self._partial = partial
        self._held: list[Chunk] = []
        self._context = b""

    def feed(self, chunks: list[Chunk], *, ended: bool = False) -> list[Chunk]:
        held = self._held + chunks
        if not held:
            return []
        start = len(self._context)
        text = b"".join([self._context, *(chunk.data for chunk in held)])
        is_between_events = text.endswith((b"\n\n", b"}\n", b"\r\n\r\n"))
        unsure = 0
        if not (ended or is_between_events):
            unsure = max(unfinished_length(text), self._known.unfinished_length(text))
        sure = len(text) - unsure
        masked = self._masker.mask(text[:sure], partial=self._partial) + text[sure:]
        if unsure:
            masked = starred(masked, list(self._known.find(text)))
        elif ended:
            masked = starred(masked, list(self._known.find_cut_off(masked)))
        if masked[start:] != text[start:]:
            self.masked = True
            held = list(recut(masked[start:], held))
        ready, ready_end = len(held), len(text)
        while ready and ready_end > sure:
            ready -= 1
            ready_end -= len(held[ready].data)
        self._held = held[ready:]
        self._context = b"" if is_between_events else masked[:ready_end][-_CONTEXT_BYTES:]
        return held[:ready]


class _EncodedStream:
    """Watches chunks that cannot be edited one by one. Once they show a secret, it holds back the rest."""

    masked = False

    def __init__(self, masker: ResponseMasker, headers: Headers) -> None:
        self.chunks: list[Chunk] = []
        self.holds_secret = False
        self._masker = masker
        self._decoder = Decoder(headers)
        self._context = b""

    def feed(self, chunks: list[Chunk]) -> list[Chunk]:
        self.chunks += chunks
        if chunks and not self.holds_secret:
            data = b"".join([chunk.data for chunk in chunks])
            try:
                self.holds_secret = any(map(self._shows_secret, self._decoder.feed(data)))
            except UndecodableError:
                self._decoder = Decoder(())
                self.holds_secret = self._shows_secret(data)
        return [] if self.holds_secret else chunks

    def _shows_secret(self, piece: bytes) -> bool:
        text = self._context + piece
        self._context = b"" if text.endswith(b"\n\n") else text[-_CONTEXT_BYTES:]
        return self._masker.holds_secret(unwrapped(text))
