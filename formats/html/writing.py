"""Writes a run as one page, which loads nothing and runs nothing. The template escapes every value."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from typing import IO

from wiretape.formats.html.timeline import draw
from wiretape.streams.privacy.masking import mask_text
from wiretape.streams.recording import Mark, to_timestamp
from wiretape.streams.rules import Rules
from wiretape.streams.runs import wording
from wiretape.streams.runs.calls import RunCall, sum_up
from wiretape.streams.runs.transcript import tell
from wiretape.streams.showing import abridged, escaped
from wiretape.streams.tags import format_tags
from wiretape.streams.units import format_ms, format_size, plural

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
        transcripts={name: tell(each, rules) for name, each in sessions.items()},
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
