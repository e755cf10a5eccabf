"""How far an answer has come, and when its output arrived."""

from dataclasses import dataclass
from typing import NamedTuple

from wiretape.streams.answer import Answer


class Progress(NamedTuple):
    """Lengths are the first choice's characters so far."""

    events: int
    text: int
    reasoning: int
    arguments: int
    #: Whether any choice has output, and whether any has a stop reason.
    begun: bool
    stopped: bool
    #: Whether the terminal marker, or a whole JSON body, has arrived.
    ended: bool


@dataclass(slots=True)
class Pace:
    """Comments and pings keep a connection open, but they are not output, and do not end a gap."""

    first_token_us: int | None = None
    first_text_us: int | None = None
    #: When the body began, and from then on when the latest output came.
    last_output_us: int | None = None
    has_output: bool = False
    #: The longest time between two outputs, and when it began.
    max_gap_us: int = 0
    max_gap_start_us: int | None = None

    def note_output(self, at_us: int | None, answer: Answer) -> None:
        self.has_output = True
        if at_us is not None and self.last_output_us is not None:
            if at_us - self.last_output_us > self.max_gap_us:
                self.max_gap_us, self.max_gap_start_us = at_us - self.last_output_us, self.last_output_us
            self.last_output_us = at_us
        if self.first_text_us is None and answer.outputs:
            self.note_firsts(at_us, answer)

    def note_firsts(self, at_us: int | None, answer: Answer) -> None:
        if self.first_token_us is None:
            self.first_token_us = at_us
        if self.first_text_us is None and any(choice.deltas for choice in answer.choices.values()):
            self.first_text_us = at_us
