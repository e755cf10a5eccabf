"""Replaces prompts and answers with filler, and keeps what a verdict rests on.

Filler has the size of the text that it replaces, so chunks keep their boundaries and times. Whatever is not
known to be protocol, a notice or an error counts as text, and so does what an error quotes of that text.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from wiretape.analysis.notice_wording import wording_of
from wiretape.analysis.notices import find_notice
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.reader import BodyReader
from wiretape.core.framing.base import Span
from wiretape.core.headers import header
from wiretape.core.recording import Chunk, Mark, Recording, SocketNote
from wiretape.core.rules import Rules
from wiretape.privacy import protocol_words
from wiretape.privacy.compressed import DecodedBody, with_request_content, with_response_content
from wiretape.privacy.filler import FILL, KEEP, fill, json_plan, parsed, path_plan
from wiretape.privacy.header_values import harmless_headers
from wiretape.privacy.layout import Field, Kind, Layout
from wiretape.privacy.urls import REDACTED
from wiretape.providers.errors import describe_error
from wiretape.providers.sockets import payload_of

T = TypeVar("T")

#: Past this, what only might be a notice is more likely an answer.
MAX_DOUBTFUL_NOTICE_CHARACTERS = 200
#: An error that repeats this many words in a row of the call's text is quoting it.
QUOTED_WORDS = 4
_MIN_QUOTED_CHARACTERS = 8
_WORD = re.compile(r"\w+")
_RARE_WORD = re.compile(r"(?=.*[\d_]).{12,}|.{20,}")
_DECORATION = re.compile(r"[\W_]{0,16}")
_QUERY_VALUE = re.compile(
    rf"(?<=[?&])(?!(?:alt|api-version|beta|stream)=)([^&=]*=)(?!{REDACTED}(?:&|$))([^&]*)"
)


def scrub(recording: Recording, rules: Rules) -> Recording:
    """Replace a call's text with filler of the same size. Times, ending, notices and errors stay."""
    failed = recording.response is not None and recording.response.status >= 400
    scrubber = _Scrubber(ParsedCall(recording), rules, failed)
    request = recording.request
    body = DecodedBody(request.headers, [Chunk(None, request.body)])
    if (content := scrubber.request(body.content)) != body.content or body.is_undecodable:
        request = with_request_content(request, body, content)
    url = _QUERY_VALUE.sub(lambda pair: pair[1] + FILL * len(pair[2]), request.url)
    notes = tuple(map(scrubber.note, recording.notes))
    if recording.connection and not recording.request.body:
        # The messages of a whole socket can be of any kind, and need not make one body.
        chunks = [replace(chunk, data=scrubber.message(chunk.data)) for chunk in recording.chunks]
        scrubbed = replace(recording, chunks=tuple(chunks))
    else:
        scrubbed = _scrub_response(recording, scrubber)
    response = scrubbed.response
    return replace(
        scrubbed,
        request=replace(request, url=url, headers=harmless_headers(request.headers)),
        response=response and replace(response, headers=harmless_headers(response.headers)),
        marks=recording.marks | {Mark.SCRUBBED},
        notes=notes,
        tags=tuple((key, FILL * len(value)) for key, value in recording.tags),
    )


def _scrub_response(recording: Recording, scrubber: "_Scrubber") -> Recording:
    if recording.response is None:
        return recording
    body = DecodedBody(recording.response.headers, recording.chunks)
    content = scrubber.response(header(recording.response.headers, "content-type") or "", body.content)
    if content == body.content and not body.is_undecodable:
        return recording
    return with_response_content(recording, body, content)


def _generated_texts(body: BodyReader) -> Iterator[str]:
    for choice in body.answer.choices.values():
        drafts = (draft.pieces for draft in choice.tool_calls.values())
        yield from map("".join, (choice.deltas, choice.reasoning, *drafts))


def _notice_texts(call: ParsedCall, rules: Rules) -> list[str]:
    notice = find_notice(call, rules)
    if notice is None:
        return []
    if notice.evidence is None:
        # Outside brackets, what only might be a notice is too often the model's own words.
        wording = wording_of(notice.text)
        return [notice.text[:MAX_DOUBTFUL_NOTICE_CHARACTERS]] if wording and wording.is_bracketed else []
    # A pattern can match the last line of a whole answer, the rest of which is no notice.
    matches = [found[0] for pattern in rules.notice_patterns if (found := re.search(pattern, notice.text))]
    return matches or [notice.text]


class _Text:
    """One text, in as many pieces as it was streamed in."""

    def __init__(self, data: bytes, fields: list[Field]) -> None:
        self._spans = [field.span for field in fields]
        self._raws = [data[start:stop] for start, stop in self._spans]
        self._escaped = fields[0].kind is Kind.STRING
        self._pieces = [parsed(raw, escaped=self._escaped) for raw in self._raws]
        self._key = fields[0].path[-1] if fields[0].path else None

    @cached_property
    def text(self) -> str:
        return "".join(self._pieces)

    def plan(self, notices: list[str]) -> str:
        text = self.text
        if self._key == b"jsonPath":
            return path_plan(text)
        plan = ""
        if self._key == b"arguments" or text.lstrip().startswith("{"):
            plan = json_plan(text)
        for notice in notices:
            if (start := text.rfind(notice)) >= 0:
                plan = _marked(plan or FILL * len(text), [_with_decoration(text, start, len(notice))], KEEP)
        return plan

    def write(self, edited: bytearray, plan: str) -> None:
        position = 0
        for (start, stop), raw, piece in zip(self._spans, self._raws, self._pieces, strict=True):
            # The verdict passes over blank deltas, so they stay blank.
            if not piece.isspace():
                steps = plan[position : position + len(piece)]
                edited[start:stop] = fill(raw, steps, escaped=self._escaped)
            position += len(piece)


class _Scrubber:
    """Scrubs one call's bodies. The request comes first, to know when an error quotes the prompt."""

    def __init__(self, call: ParsedCall, rules: Rules, failed: bool) -> None:
        self._notices = _notice_texts(call, rules)
        self._error = call.answer.error
        self._private = list(_generated_texts(call.body))
        self._failed = failed

    def request(self, body: bytes) -> bytes:
        layout = Layout(body, "")
        edited = bytearray(layout.data)
        for event in layout.events():
            for field in _text_fields(event.fields, layout.data, edited):
                text = _Text(layout.data, [field])
                text.write(edited, text.plan([]))
                self._private.append(text.text)
        return layout.seal(edited)

    def message(self, data: bytes) -> bytes:
        return self.request(data) if data.startswith(b"{") and payload_of(data) else FILL.encode() * len(data)

    def note(self, note: SocketNote) -> SocketNote:
        """The reason in a close frame stays, as an error's message does."""
        if note.kind.is_close:
            return note
        return replace(note, data=self.message(note.data))

    def response(self, content_type: str, body: bytes) -> bytes:
        layout = Layout(body, content_type)
        edited = bytearray(layout.data)
        channels: dict[Hashable, list[Field]] = defaultdict(list)
        errors: list[_Text] = []
        for event in layout.events():
            in_error = self._failed or protocol_words.is_error_event(event, layout.data)
            for field in _text_fields(event.fields, layout.data, edited):
                reported = protocol_words.is_error_message(field, in_error=in_error)
                if reported or self._is_the_error(field, layout):
                    errors.append(_Text(layout.data, [field]))
                else:
                    channels[field.kind, field.channel].append(field)
        for fields in channels.values():
            text = _Text(layout.data, fields)
            text.write(edited, text.plan(self._notices))
        for error, quotes in _quotes(errors, self._private).items():
            error.write(edited, _marked(KEEP * len(error.text), quotes, FILL))
        return layout.seal(edited)

    def _is_the_error(self, field: Field, layout: Layout) -> bool:
        """Whether this is the message that the verdict quotes, wherever the provider put it."""
        if not self._error or not (raw := layout.data[slice(*field.span)]).strip():
            return False
        return describe_error(parsed(raw, escaped=field.kind is Kind.STRING)) == self._error


def _text_fields(fields: list[Field], data: bytes, edited: bytearray) -> Iterator[Field]:
    """Scrubs keys and numbers as it goes, and yields the strings that are not the protocol's own."""
    for field in fields:
        if field.key_span and not protocol_words.is_public_key(field):
            edited[slice(*field.key_span)] = fill(data[slice(*field.key_span)], "", escaped=True)
        raw = data[slice(*field.span)]
        if field.kind is Kind.BARE:
            edited[slice(*field.span)] = protocol_words.scrubbed_bare(field, raw)
        elif raw and not protocol_words.is_label(field, raw):
            yield field


def _quotes(errors: list[_Text], private: list[str]) -> dict[_Text, list[Span]]:
    """Where each error repeats a private text."""
    if not errors:
        return {}
    places: dict[tuple[str, ...], list[tuple[_Text, Span]]] = defaultdict(list)
    for error in errors:
        words = list(_WORD.finditer(error.text))
        for length in range(1, QUOTED_WORDS + 1):
            for run in _runs(words, length):
                places[tuple(word[0] for word in run)].append((error, (run[0].start(), run[-1].end())))
    quotes: dict[_Text, list[Span]] = defaultdict(list)
    for text in private:
        for phrase in _phrases(text):
            for error, span in places.pop(phrase, ()):
                quotes[error].append(span)
    return quotes


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    """What gives a text away: any few words in a row, all of a shorter text, or one rare word."""
    words = _WORD.findall(text)
    if words and len(text) >= _MIN_QUOTED_CHARACTERS:
        yield from _runs(words, min(len(words), QUOTED_WORDS))
        yield from ((word,) for word in words if _RARE_WORD.fullmatch(word))


def _runs(items: list[T], length: int) -> Iterable[tuple[T, ...]]:
    return zip(*(islice(items, offset, None) for offset in range(length)), strict=False)


def _with_decoration(text: str, start: int, length: int) -> Span:
    """A notice's span, with the white space, emphasis and emoji around it that the verdict looks past."""
    before = _DECORATION.findall(text[:start][::-1][:16])[0]
    after = _DECORATION.findall(text[start + length :][:16])[0]
    return start - len(before), start + length + len(after)


def _marked(plan: str, spans: list[Span], step: str) -> str:
    steps = list(plan)
    for start, stop in spans:
        steps[start:stop] = step * (stop - start)
    return "".join(steps)
