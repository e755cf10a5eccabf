"""A recording read from end to end: what it said, and when."""

from collections.abc import Callable
from dataclasses import dataclass

from wiretape.streams.dialects.embeddings import Embeddings
from wiretape.streams.reader import BodyReader
from wiretape.streams.recording import Ending, Recording
from wiretape.streams.rules import Rules


@dataclass(frozen=True, slots=True)
class Reading:
    recording: Recording
    body: BodyReader
    first_token_us: int | None
    first_text_us: int | None
    #: The longest time without output once the body had begun, the final silence included.
    max_gap_us: int | None
    #: From the last output, or from the request if there was none, to the end.
    final_silence_us: int | None

    def finished(self, rules: Rules) -> bool:
        """Whether the response got to its end, by its own dialect's account."""
        body, end = self.body, self.recording.end
        clean = end is not None and end.ending is Ending.CLEAN
        if body.terminal or body.whole_json:
            return True
        if body.dialect.terminal_marker is None:
            return clean and not (isinstance(body.dialect, Embeddings) and body.ends_mid_event)
        choices = body.answer.choices.values()
        stopped = bool(choices) and all(choice.stop for choice in choices)
        expects_done = body.dialect.terminal_marker == "[DONE]"
        return clean and stopped and expects_done and rules.omits_done(self.recording.request.host)


def read_recording(recording: Recording, pause: Callable[[], None] | None = None) -> Reading:
    body = BodyReader(recording.request, recording.response, pause)
    answer = body.answer
    first_token = first_text = None
    last_output = recording.chunks[0].at_us if recording.chunks else None
    max_gap = keep_alives = 0
    silent = True
    for chunk in recording.chunks:
        events = body.feed(chunk.data)
        at_us = chunk.at_us
        idle = answer.keep_alives - keep_alives
        keep_alives = answer.keep_alives
        # Comments and pings keep a connection open, but they are not output.
        if len(events) <= idle and (events or not (body.framer and body.framer.mid_event)):
            continue
        silent = False
        if at_us is not None and last_output is not None:
            if at_us - last_output > max_gap:
                max_gap = at_us - last_output
            last_output = at_us
        if first_text is None and answer.outputs:
            first_token = at_us if first_token is None else first_token
            first_text = at_us if any(choice.deltas for choice in answer.choices.values()) else None
    if body.close() and answer.outputs:
        first_token = last_output if first_token is None else first_token
        if first_text is None and any(choice.deltas for choice in answer.choices.values()):
            first_text = last_output
    if not recording.chunks:
        last_output = recording.response.at_us if recording.response else None
    ended = recording.end.at_us if recording.end else None
    silence = None if ended is None or last_output is None else max(ended - last_output, 0)
    longest = None if last_output is None else max(max_gap, silence or 0)
    return Reading(recording, body, first_token, first_text, longest, ended if silent else silence)
