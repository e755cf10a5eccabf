"""When a call's chunks came, as a picture of fixed size however many there were."""

from dataclasses import dataclass

from wiretape.streams.decoding import UndecodableError, decode_body
from wiretape.streams.reading import read_recording
from wiretape.streams.recording import Recording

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
