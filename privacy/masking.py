"""Masks well-known key shapes in bodies, at equal length, before a call leaves the machine.

A key is found even if it is split over deltas or lies beneath a Content-Encoding. Masking a masked call
changes nothing, so a tape can be exported again, and a live request can be masked to match one.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import accumulate

from msgspec.structs import replace

from wiretape.core.framing.base import Span
from wiretape.core.recording import Mark, Recording, Request
from wiretape.privacy.bodies import STARS, starred
from wiretape.privacy.compressed import edit_request, edit_response
from wiretape.privacy.layout import Field, Kind, Layout

_URL_SAFE = "[A-Za-z0-9_-]"
_ALPHANUMERIC = "[A-Za-z0-9]"
#: Prefixes, and what follows each. docs/tapes.md lists them.
SHAPES = {
    ("sk-", "csk-", "nvapi-", "glpat-", "github_pat_"): f"{_URL_SAFE}{{20,}}+",
    ("gsk_", "xai-", "pplx-", "hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_"): f"{_ALPHANUMERIC}{{30,}}+",
    ("sk_live_", "sk_test_", "whsec_"): f"{_ALPHANUMERIC}{{20,}}+",
    ("xoxa-", "xoxb-", "xoxp-", "xoxs-"): f"[0-9]{_URL_SAFE}{{15,}}+",
    ("AIza", "ya29."): f"{_URL_SAFE}{{30,}}+",
    ("AKIA", "ASIA"): f"[A-Z0-9]{{16}}(?!{_ALPHANUMERIC})",
    ("eyJ",): rf"{_URL_SAFE}{{8,500}}+\.eyJ{_URL_SAFE}{{8,}}+\.{_URL_SAFE}*+",
    ("-----BEGIN ",): r"[A-Z ]{0,20}PRIVATE KEY-----(?:(?:\s|\\++[nr])*+(?:[A-Za-z0-9+/=]|\\++/)++(?!:))*+",
}


def _pattern(prefix: str, rest: str) -> str:
    # A key starts a word, or follows an escape such as \n. Looking back after the prefix keeps the scan fast.
    start = re.escape(prefix)
    boundary = rf"(?<!{_ALPHANUMERIC}{start})|(?<=\\[nrt]{start})|(?<=\\u....{start})|(?<=%..{start})"
    return f"{start}(?:{boundary}){rest}" if prefix[0].isalnum() else start + rest


_KEY = re.compile(
    "|".join(_pattern(prefix, rest) for prefixes, rest in SHAPES.items() for prefix in prefixes).encode()
)
_SLUG = re.compile(rb"[a-z]{1,15}+(?:-[a-z]{1,15}+){3,}+")


def find_keys(text: bytes) -> Iterator[Span]:
    return (found.span() for found in _KEY.finditer(text) if not _SLUG.fullmatch(found[0]))


_DIGIT = re.compile(rb"[0-9]")


def mask_keys(recording: Recording) -> Recording:
    """Marks the call `redacted` if anything was masked. A masked call comes back the same."""
    masked = edit_response(recording, _mask_response, keep_undecodable=True)
    notes = tuple(replace(note, data=mask_text(note.data)) for note in recording.notes)
    tags = tuple((key, mask_text(value.encode()).decode()) for key, value in recording.tags)
    masked = replace(masked, request=mask_request(recording.request), notes=notes, tags=tags)
    if masked == recording:
        return recording
    return replace(masked, marks=masked.marks | {Mark.REDACTED})


def mask_request(request: Request) -> Request:
    """The request as a tape would hold it."""
    return edit_request(request, mask_text, keep_undecodable=True)


def mask_text(text: bytes) -> bytes:
    spans = list(find_keys(text))
    return starred(text, spans) if spans else text


def _mask_response(content_type: str, body: bytes) -> bytes:
    # A key masked within its own delta can reveal that a word, and so a key, starts in the next.
    while (masked := _mask_once(content_type, body)) != body:
        body = masked
    return body


def _mask_once(content_type: str, body: bytes) -> bytes:
    layout = Layout(body, content_type)
    channels: dict[Hashable, list[Span]] = defaultdict(list)
    logprobs: list[Field] = []
    for event in layout.events():
        for field in event.fields:
            if field.kind is Kind.STRING or field.kind is Kind.PLAIN:
                channels[field.channel].append(field.span)
            if b"logprobs" in field.path:
                logprobs.append(field)
    keys = [*find_keys(layout.data)]
    for spans in channels.values():
        keys += _split_keys(layout.data, spans)
    if not keys:
        return body
    edited = bytearray(starred(layout.data, keys))
    _blank_logprobs(edited, logprobs)
    return layout.seal(edited)


def _split_keys(data: bytes, spans: list[Span]) -> Iterator[Span]:
    """Where the pieces lie of each key in the text that these deltas make."""
    ends = list(accumulate(stop - start for start, stop in spans))
    for position, key_end in find_keys(b"".join([data[start:stop] for start, stop in spans])):
        while position < key_end:
            number = bisect_right(ends, position)
            offset = spans[number][1] - ends[number]
            piece_end = min(key_end, ends[number])
            yield position + offset, piece_end + offset
            position = piece_end


def _blank_logprobs(edited: bytearray, fields: list[Field]) -> None:
    """They spell the answer twice more: as the likeliest alternatives, and as numbers."""
    for field in fields:
        value = slice(*field.span)
        if field.kind is Kind.STRING:
            edited[value] = edited[value].translate(STARS)
        elif field.path[-1] == b"bytes":
            edited[value] = _DIGIT.sub(b"1", edited[value])
        # Legacy completions list the alternatives as keys.
        elif field.key_span and field.path[-2:-1] == (b"top_logprobs",) and field.path[-1] != b"logprob":
            edited[slice(*field.key_span)] = edited[slice(*field.key_span)].translate(STARS)
