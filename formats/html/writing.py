"""Writes a run as one page, which loads nothing and runs nothing. The template escapes all text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import IO

from wiretape.analysis.parsed import read_recording
from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.escaping import abridged, escaped
from wiretape.core.recording import Mark, Recording, to_timestamp
from wiretape.core.rules import Rules
from wiretape.core.tags import format_tags
from wiretape.core.units import format_ms, format_size, plural
from wiretape.privacy.masking import mask_text
from wiretape.runs import wording
from wiretape.runs.calls import RunCall, sum_up
from wiretape.runs.transcript import build_transcript

WIDTH = 600
_LAST_BYTES = 600


@dataclass(frozen=True)
class TimelinePicture:
    #: An SVG path with a stroke for each place where a chunk came. Empty if there are no times.
    strokes: str
    #: Where the longest silence starts, and its width.
    silence: tuple[int, int] | None
    #: The end of the body, decoded.
    last_bytes: str


def draw(recording: Recording) -> TimelinePicture:
    times = [chunk.at_us for chunk in recording.chunks if chunk.at_us is not None]
    length_us = max(1, (recording.end and recording.end.at_us) or 0, *times)

    def place(at_us: int) -> int:
        return at_us * WIDTH // length_us

    strokes = "".join(f"M{x} 4v20" for x in sorted(set(map(place, times))))
    gap = read_recording(recording).longest_gap
    silence = (place(gap.start_us), place(gap.length_us)) if gap else None
    return TimelinePicture(strokes, silence, _last_bytes(recording))


def _last_bytes(recording: Recording) -> str:
    try:
        body = decode_body(recording.response.headers if recording.response else (), recording.body)
    except UndecodableError:
        return ""
    return body[-_LAST_BYTES:].decode(errors="replace")


#: A page is for reading. More calls than this belong on a tape.
MAX_CALLS = 2000
#: Characters of each question or answer, and of anything else, such as a tool's result.
SAID_CHARACTERS, ASIDE_CHARACTERS = 6000, 1200


def write_html(calls: Sequence[RunCall], file: IO[bytes], rules: Rules) -> None:
    """`calls` are oldest first."""
    # Imported here, since the other formats have no use for it.
    from jinja2 import Environment, StrictUndefined

    sessions = defaultdict(list)
    for call in calls:
        sessions[call.recording.session].append(call)
    environment = Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined
    )
    template = environment.from_string(
        files("wiretape.formats.html").joinpath("page.html").read_text("utf-8")
    )
    page = template.generate(
        transcripts={name: build_transcript(each, rules) for name, each in sessions.items()},
        totals=sum_up(calls),
        failures=[call for call in calls if call.analysis.failed],
        scrubbed=any(Mark.SCRUBBED in call.recording.marks for call in calls),
        words=wording,
        said=lambda text: abridged(text, SAID_CHARACTERS),
        aside=lambda text: abridged(text, ASIDE_CHARACTERS),
        when=lambda call: f"{to_timestamp(call.started_us)[:23].replace('T', ' ')} UTC",
        draw=draw,
        format_ms=format_ms,
        format_size=format_size,
        format_tags=format_tags,
        plural=plural,
    )
    shown = escaped("".join(page), keep="\t\r\n")
    file.write(mask_text(shown.encode()))
