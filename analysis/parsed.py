"""A recording, parsed: its request, prompt, events, answer and timing. Each is worked out once, on demand."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from wiretape.analysis.reader import BodyReader, Progress
from wiretape.core.framing.base import Event
from wiretape.core.parts import Part, Prompt, Reply
from wiretape.core.recording import Ending, Recording
from wiretape.core.rules import Rules
from wiretape.providers.answer import Answer
from wiretape.providers.base import Dialect, Payload
from wiretape.providers.prompts import read_prompt, read_reply
from wiretape.providers.registry import find_route
from wiretape.providers.requests import request_fields, socket_model
from wiretape.providers.routes import Route


class ParsedEvent(Event, kw_only=True, gc=False):
    #: The index of the chunk that completed the event.
    chunk: int
    #: How far the answer had come once the event was read.
    progress: Progress


class Gap(NamedTuple):
    start_us: int
    length_us: int


class Timing(NamedTuple):
    """When output came, in microseconds since the request. None where the recording has no times."""

    first_token_us: int | None
    first_text_us: int | None
    last_output_us: int | None
    #: The longest time without output once the body had begun, the final silence included.
    longest_gap: Gap | None
    #: From the last output, or from the request if there was none, to the end.
    final_silence_us: int | None


class ParsedCall:
    def __init__(self, recording: Recording, body: BodyReader | None = None) -> None:
        """Pass `body` if a reader has already read the response, as the guard's does while it arrives."""
        self.recording = recording
        if body:
            self.body, self.request_fields = body, body.request_fields

    @property
    def route(self) -> Route | None:
        """The LLM API route that the request is on."""
        return find_route(self.recording.request.method, self.recording.request.path)

    @cached_property
    def request_fields(self) -> Payload:
        """The request's JSON object, or an empty one."""
        return request_fields(self.recording.request)

    @cached_property
    def prompt(self) -> Prompt:
        """The request's instructions, messages, tools and settings."""
        return read_prompt(self.request_fields)

    @cached_property
    def body(self) -> BodyReader:
        """The reader, after it has read the whole response."""
        for _ in self.read_in_steps():
            pass
        return self.body

    def read_in_steps(self) -> Iterator[None]:
        """Read the response into `body`, and yield after about each half millisecond of work."""
        body = self._new_reader()
        for chunk in self.recording.chunks:
            yield from body.feed_in_steps(chunk.data, chunk.at_us, [])
        body.close()
        self.body = body

    @cached_property
    def events(self) -> list[ParsedEvent]:
        """The response's events. They take memory, so only this property keeps them. It also fills `body`."""
        events = []

        def keep(event: Event) -> None:
            fields = event.data, event.end, event.name, event.id
            events.append(ParsedEvent(*fields, chunk=body.chunk_count - 1, progress=body.progress))

        body = self._new_reader()
        body.on_event = keep
        for chunk in self.recording.chunks:
            body.feed(chunk.data, chunk.at_us)
        body.close()
        self.body = body
        return events

    @property
    def dialect(self) -> Dialect:
        return self.body.dialect

    @property
    def answer(self) -> Answer:
        """The response's deltas, tool calls, stop reasons, usage and error."""
        return self.body.answer

    @cached_property
    def reply(self) -> Reply:
        """The answer as the parts of a conversation."""
        return read_reply(self.answer)

    @property
    def parts(self) -> tuple[Part, ...]:
        """The conversation up to the end of this call."""
        return self.prompt.parts + self.reply.parts

    @cached_property
    def timing(self) -> Timing:
        pace, response, end = self.body.pace, self.recording.response, self.recording.end
        end_us = end.at_us if end else None
        last_us = pace.last_output_us
        if response and not self.recording.chunks:
            last_us = response.at_us
        silence_us = longest = None
        if last_us is not None:
            silence_us = None if end_us is None else max(end_us - last_us, 0)
            longest = Gap(last_us, silence_us or 0)
            if pace.max_gap_start_us is not None and pace.max_gap_us > longest.length_us:
                longest = Gap(pace.max_gap_start_us, pace.max_gap_us)
        final_silence_us = silence_us if pace.has_output else end_us
        return Timing(pace.first_token_us, pace.first_text_us, last_us, longest, final_silence_us)

    def finished(self, rules: Rules) -> bool:
        """Whether the response got to its end, by its own dialect's account."""
        body, end = self.body, self.recording.end
        clean = end is not None and end.ending is Ending.CLEAN
        if body.terminal or body.whole_json:
            return True
        if body.dialect.terminal_marker is None:
            lacks_body = body.expectation.body_is_due and not body.opening.strip()
            is_cut_document = type(body.dialect) is not Dialect and body.ends_mid_event
            return clean and not (lacks_body or is_cut_document)
        if body.answer.may_end_unmarked or body.is_resumable:
            return clean and not body.ends_mid_event
        route = self.route
        omits_done = rules.omits_done(self.recording.request.host) or (route and route.omits_terminal_marker)
        return (
            clean
            and body.answer.has_stopped
            and body.dialect.terminal_marker == "[DONE]"
            and bool(omits_done)
        )

    def offset_after(self, event_count: int) -> int:
        """The offset in the decoded body at which the first `event_count` events end."""
        return self.events[event_count - 1].end if event_count else 0

    def dialect_after(self, event_count: int) -> Dialect:
        """The dialect in the state that the first `event_count` events leave. Needs an uncompressed body."""
        reader = self._new_reader()
        left = self.offset_after(event_count)
        for chunk in self.recording.chunks:
            if left > 0:
                reader.feed(chunk.data[:left])
            left -= len(chunk.data)
        kind = type(self.dialect)
        return reader.dialect if type(reader.dialect) is kind else kind(Answer(self.request_fields))

    def _new_reader(self) -> BodyReader:
        body = BodyReader(self.recording.request, self.recording.response, fields=self.request_fields)
        if self.recording.connection and not body.request_model:
            body.request_model = socket_model(self.recording)
        return body
