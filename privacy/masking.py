"""Masks the secrets in a whole response, at equal length.

This finds what no single chunk shows: a secret that is split over deltas, or an echo that came before the
secret was named. It reads beneath a Content-Encoding and inside AWS frames. Masking twice changes nothing.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from itertools import accumulate

from msgspec.structs import replace

from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.framing.base import Span
from wiretape.core.headers import header
from wiretape.core.recording import Mark, Recording, Request
from wiretape.core.steps import Steps
from wiretape.privacy.compressed import DecodedBody, recut, with_response_content
from wiretape.privacy.known_secrets import KnownSecrets
from wiretape.privacy.layout import Field, Kind, Layout, unwrapped
from wiretape.privacy.names import is_named_id
from wiretape.privacy.text import STARS, find_secrets, has_clue, holds_key_anywhere, starred
from wiretape.privacy.values import is_random

_EVENTS_PER_STEP = 50
_MAX_ENVELOPE_FIELDS = 50
_MAX_EVENTS_BYTES = 16 * 1024
# What such a path answers with is a credential, whatever the field is called.
_ISSUING_PATH = re.compile(
    r"(?i:(log|sign)[-_]?(in|on|up)|auth(enticate)?|session|key|secret|credential|(?<!_)token)s?(/[^/]*)?/?$"
)
_FIELD = re.compile(rb'"(\w++)"\s*+:\s*+"((?:[^"\\]++|\\.)*+)')
# The end of a field's name, and its string. Fields that are never streamed in pieces are passed over.
_DELTA = re.compile(
    rb'":(?<!id":)(?<!"object":)(?<!"model":)(?<!"type":)(?<!_tier":)(?<!fingerprint":)(?<!"obfuscation":)'
    rb'(?<!_at":)(?<!"role":)(?<=(....)":)\s*+"((?:[^"\\]++|\\.)*+)',
    re.DOTALL,
)
_PLAIN_EVENT = re.compile(rb"data:(?<![^\n]data:) ?+(?![{\[])([^\r\n]*)")
_INDEX = re.compile(rb'ndex":\s*+(\d++)')
_MASK = b"*" * 6
_REST_OF_KEY = re.compile(rb"(?<=\*{16})[\w+/=-]++(?:\.[\w-]{8,}+)*+")
_DIGIT = re.compile(rb"[0-9]")


class ResponseMasker:
    """Masks the texts of one call's response, and remembers each secret in order to mask its echoes."""

    def __init__(self, request: Request, known: KnownSecrets) -> None:
        self._known = known
        #: Fields of the first events that had no clue to a secret. Most come again in every event.
        self._envelope: set[bytes] = set()
        self._issues_secrets = _ISSUING_PATH.search(request.path[-200:]) is not None

    def mask(self, text: bytes, *, partial: bool) -> bytes:
        """Mask a text. `partial` says that its strings may be deltas."""
        if spans := self._find(text, partial):
            self._known.learn(text[start:stop] for start, stop in spans)
        spans += self._known.find(text)
        return starred(text, spans)

    def holds_secret(self, text: bytes) -> bool:
        return bool(self._find(text, partial=False)) or any(self._known.find(text))

    def _find(self, text: bytes, partial: bool) -> list[Span]:
        spans = list(find_secrets(text, partial=partial)) if self._has_clue(text) else []
        if self._issues_secrets:
            if is_random(text.strip()):
                spans.append((0, len(text.rstrip())))
            for field in _FIELD.finditer(text):
                if is_random(field[2]) and not is_named_id(field[1].decode()):
                    spans.append(field.span(2))
        return spans

    def _has_clue(self, text: bytes) -> bool:
        if len(text) > _MAX_EVENTS_BYTES:
            return True
        fields = set(text.replace(b"\n", b",").split(b",")) - self._envelope
        if has_clue(b",".join(fields)):
            return True
        if len(self._envelope) < _MAX_ENVELOPE_FIELDS:
            self._envelope |= fields
        return False


def mask_response(recording: Recording, known: KnownSecrets, *, stored: bool = False) -> Steps[Recording]:
    """Mask a call's response and mark the call `redacted`. If nothing changes, the same object comes back.

    `stored` says that a `Redactor` has seen each chunk, so whole events need no second search.
    """
    if recording.response is None:
        return recording
    headers = recording.response.headers
    body = DecodedBody(headers, recording.chunks)
    searched = stored and (bool(recording.connection) or body.has_whole_lines)
    masker = _BodyMasker(recording, known, header(headers, "content-type") or "", searched)
    if (content := (yield from masker.mask_body(body.content))) != body.content:
        masked = with_response_content(recording, body, content)
    elif body.is_undecodable and (raw := (yield from masker.mask_body(recording.body))) != recording.body:
        masked = replace(recording, chunks=recut(raw, recording.chunks))
    else:
        return recording
    return replace(masked, marks=masked.marks | {Mark.REDACTED})


def has_masked_answer(recording: Recording) -> bool:
    """Whether the response of a call marked `redacted` was masked, and not only its request."""
    if Mark.REDACTED not in recording.marks or recording.response is None:
        return False
    try:
        content = unwrapped(decode_body(recording.response.headers, recording.body))
    except UndecodableError:
        content = recording.body
    return any(b"****" in text for text in (content, *_joined_deltas(content)))


class _BodyMasker(ResponseMasker):
    def __init__(self, recording: Recording, known: KnownSecrets, content_type: str, searched: bool) -> None:
        super().__init__(recording.request, known)
        self._searched = searched
        self._content_type = content_type
        self._was_masked = Mark.REDACTED in recording.marks

    def mask_body(self, body: bytes) -> Steps[bytes]:
        # One pass can learn a secret whose echoes only the next finds.
        while (yield from self._may_hold_secret(unwrapped(body))):
            if (masked := (yield from self._mask_once(body))) == body:
                break
            body, self._was_masked = masked, True
        return body

    def _may_hold_secret(self, body: bytes) -> Steps[bool]:
        """Take a quick look, since finding the place of every field costs as much as the analysis does."""
        if (self._was_masked and _MASK in body) or self._ends_in_secret(body):
            return True
        if any(self._known.find(body)) if self._searched else self.holds_secret(body):
            return True
        yield
        indexes = [int(index[:9]) for index in _INDEX.findall(body)]
        if indexes != sorted(indexes):
            return True  # several texts are streamed at once
        texts = _joined_deltas(body)
        yield
        # These join one block of text to the next, so a key may not start a word.
        return any(
            holds_key_anywhere(text) or self.holds_secret(b'"%b"' % text) or self._ends_in_secret(text)
            for text in texts
        )

    def _ends_in_secret(self, text: bytes) -> bool:
        return any(self._known.find_cut_off(text))

    def _mask_once(self, body: bytes) -> Steps[bytes]:
        layout = Layout(body, self._content_type)
        channels: dict[Hashable, list[Field]] = defaultdict(list)
        logprobs: list[Field] = []
        count = 0
        for count, event in enumerate(layout.events(), 1):
            for field in event.fields:
                if field.kind in (Kind.STRING, Kind.PLAIN):
                    channels[field.kind, field.channel].append(field)
                if b"logprobs" in field.path:
                    logprobs.append(field)
            if count % _EVENTS_PER_STEP == 0:
                yield
        is_stream = count > 1
        edited = bytearray(layout.data)
        for fields in channels.values() if is_stream else ():
            self._mask_deltas(edited, fields)
            yield
        masked = self.mask(bytes(edited), partial=is_stream)
        masked = starred(masked, list(self._known.find_cut_off(masked)))
        if masked == layout.data and not (self._was_masked and _MASK in masked):
            return body
        edited = bytearray(masked)
        _blank_logprobs(edited, logprobs)
        return layout.seal(edited)

    def _mask_deltas(self, edited: bytearray, fields: list[Field]) -> None:
        """Mask the text that these deltas make together."""
        places = [slice(*field.span) for field in fields]
        pieces = [edited[place] for place in places]
        text = b"".join(pieces)
        ends = list(accumulate(map(len, pieces)))
        spans = list(self._known.find_cut_off(text))
        if self._was_masked:
            # A delta that held enough of a key was masked as it came, and the rest is in those after it.
            spans += [rest.span() for end in ends if (rest := _REST_OF_KEY.match(text, end))]
        if fields[0].kind is Kind.STRING:
            masked = self.mask(b'"%b"' % text, partial=False)[1:-1]
        else:
            masked = self.mask(text, partial=False)
        if (masked := starred(masked, spans)) != text:
            for place, piece, end in zip(places, pieces, ends, strict=True):
                edited[place] = masked[end - len(piece) : end]


def _joined_deltas(body: bytes) -> list[bytes]:
    """Join the strings that a stream sends under each name."""
    texts: dict[bytes, bytearray] = defaultdict(bytearray)
    for delta in _DELTA.finditer(body):
        texts[delta[1]] += delta[2]
    for event in _PLAIN_EVENT.finditer(body):
        texts[b""] += event[1]
    return [bytes(text) for text in texts.values()]


def _blank_logprobs(edited: bytearray, fields: list[Field]) -> None:
    """Overwrite logprobs, which repeat the answer twice: as the likeliest alternatives, and as numbers."""
    for field in fields:
        value = slice(*field.span)
        if field.kind is Kind.STRING:
            edited[value] = edited[value].translate(STARS)
        elif field.path[-1] == b"bytes":
            edited[value] = _DIGIT.sub(b"1", edited[value])
        # Legacy completions list the alternatives as keys.
        elif field.key_span and field.path[-2:-1] == (b"top_logprobs",) and field.path[-1] != b"logprob":
            edited[slice(*field.key_span)] = edited[slice(*field.key_span)].translate(STARS)
