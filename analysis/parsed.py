"""A recording read from end to end: what it said, and when."""

from dataclasses import dataclass

from wiretape.analysis.reader import BodyReader
from wiretape.core.parts import Exchange
from wiretape.core.recording import Ending, Recording, Request
from wiretape.core.rules import Rules
from wiretape.providers.base import Payload
from wiretape.providers.embeddings import Embeddings
from wiretape.providers.prompts import read_prompt, read_reply


@dataclass(frozen=True, slots=True)
class Gap:
    start_us: int
    length_us: int


@dataclass(frozen=True, slots=True)
class Reading:
    recording: Recording
    body: BodyReader

    @property
    def last_output_us(self) -> int | None:
        if self.recording.chunks:
            return self.body.pace.last_output_us
        return self.recording.response.at_us if self.recording.response else None

    @property
    def longest_gap(self) -> Gap | None:
        """The longest time without output once the body had begun, the final silence included."""
        pace, last_us = self.body.pace, self.last_output_us
        if last_us is None:
            return None
        if pace.max_gap_start_us is not None and pace.max_gap_us > (self._since_last_output() or 0):
            return Gap(pace.max_gap_start_us, pace.max_gap_us)
        return Gap(last_us, self._since_last_output() or 0)

    @property
    def max_gap_us(self) -> int | None:
        gap = self.longest_gap
        return gap.length_us if gap else None

    @property
    def final_silence_us(self) -> int | None:
        """From the last output, or from the request if there was none, to the end."""
        if self.body.pace.has_output:
            return self._since_last_output()
        return self.recording.end.at_us if self.recording.end else None

    def finished(self, rules: Rules) -> bool:
        """Whether the response got to its end, by its own dialect's account."""
        body, end = self.body, self.recording.end
        clean = end is not None and end.ending is Ending.CLEAN
        if body.terminal or body.whole_json:
            return True
        if body.dialect.terminal_marker is None:
            lacks_body = body.expectation.body_is_due and not body.opening.strip()
            return clean and not (
                lacks_body or (isinstance(body.dialect, Embeddings) and body.ends_mid_event)
            )
        return clean and self.lacks_only_done and omits_done(self.recording.request, rules)

    @property
    def lacks_only_done(self) -> bool:
        body = self.body
        choices = body.answer.choices.values()
        stopped = bool(choices) and all(choice.stop for choice in choices)
        return stopped and body.dialect.terminal_marker == "[DONE]" and not body.terminal

    def _since_last_output(self) -> int | None:
        end, last_us = self.recording.end, self.last_output_us
        if end is None or end.at_us is None or last_us is None:
            return None
        return max(end.at_us - last_us, 0)


def read_exchange(body: BodyReader) -> Exchange:
    return Exchange(read_prompt(body.request_fields), read_reply(body.answer))


def omits_done(request: Request, rules: Rules) -> bool:
    """Whether a healthy answer to this request ends without [DONE]. On any host, watsonx's chat does."""
    return rules.omits_done(request.host) or request.path.endswith("/text/chat_stream")


def read_recording(recording: Recording, fields: Payload | None = None) -> Reading:
    body = BodyReader(recording.request, recording.response, fields=fields)
    for chunk in recording.chunks:
        body.feed(chunk.data, chunk.at_us)
    body.close()
    return Reading(recording, body)
