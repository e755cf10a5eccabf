"""Writes a run as one page, which loads nothing and runs nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from wiretape.analysis.parsed import ParsedCall
from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.recording import Mark, Recording, to_timestamp
from wiretape.core.rules import Rules
from wiretape.core.tags import format_tags
from wiretape.formats.html.environment import html_environment
from wiretape.formats.html.messages import Display
from wiretape.privacy.text import mask_text
from wiretape.runs.calls import RunCall, sum_up
from wiretape.runs.transcript import Transcript, build_transcript, copy_sub_agents

#: A page is for reading. More calls than this belong on a tape.
MAX_CALLS = 2000
#: Of each question or answer, and of anything else, such as a tool's result.
_SPEECH_CHARACTERS, _OTHER_CHARACTERS = 6000, 1200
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


def draw_timeline(recording: Recording) -> TimelinePicture:
    times = [chunk.at_us for chunk in recording.chunks if chunk.at_us is not None]
    length_us = max(1, (recording.end and recording.end.at_us) or 0, *times)

    def place(at_us: int) -> int:
        return at_us * WIDTH // length_us

    strokes = "".join(f"M{x} 4v20" for x in sorted(set(map(place, times))))
    gap = ParsedCall(recording).timing.longest_gap
    silence = (place(gap.start_us), place(gap.length_us)) if gap else None
    return TimelinePicture(strokes, silence, _last_bytes(recording))


def _last_bytes(recording: Recording) -> str:
    try:
        body = decode_body(recording.response.headers if recording.response else (), recording.body)
    except UndecodableError:
        return ""
    return body[-_LAST_BYTES:].decode(errors="replace")


def write_html(
    calls: Sequence[RunCall], file: IO[bytes], rules: Rules, unscrubbed: Sequence[RunCall]
) -> None:
    """Writes the page: each failure, and then each session's transcript. `calls` are oldest first.

    `unscrubbed` are the same calls with their real text, which alone shows the sub-agents.
    """
    transcripts = _transcripts(calls, rules)
    for session, real in _transcripts(unscrubbed, rules).items():
        copy_sub_agents(real, transcripts[session])
    failures = {call.id: call for call in calls if call.analysis.failed}
    template = html_environment().get_template("export.html")
    page = template.render(
        transcripts=transcripts,
        totals=sum_up(calls),
        failures=failures.values(),
        scrubbed=any(Mark.SCRUBBED in call.recording.marks for call in calls),
        display=Display((), _OTHER_CHARACTERS, image_bytes=0, speech_limit=_SPEECH_CHARACTERS),
        call_url=lambda call_id: f"#failure-{call_id}" if call_id in failures else f"#call-{call_id}",
        when=lambda call: f"{to_timestamp(call.started_us)[:23].replace('T', ' ')} UTC",
        draw=draw_timeline,
        format_tags=format_tags,
    )
    file.write(mask_text(page).encode())


def _transcripts(calls: Sequence[RunCall], rules: Rules) -> dict[str, Transcript]:
    sessions = defaultdict(list)
    for call in calls:
        sessions[call.recording.session].append(call)
    return {name: build_transcript(each, rules) for name, each in sessions.items()}
