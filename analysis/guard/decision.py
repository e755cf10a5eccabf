"""The guard's decision on one response, as a state machine that is fed what the server sends.

    WATCHING ─→ PASSED    all that is held is released, and the rest follows unchanged
             ─→ RAISED    what is held is dropped, and an error takes its place
             ─→ RETRYING  the app has had nothing, and the request is to be sent again

- The verdict is that of `judge`, on the same reader, so the guard and the database cannot disagree.
- While watching live it releases whole events, up to the first that could be a notice or is part of the
  ending. Otherwise it releases nothing, not even the head.
- What it cannot judge, or cannot hold, passes unchanged. So does everything after a fault in this module.
"""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from wiretape.analysis.guard.holdback import CompressedHoldback, Holdback, HoldBudget
from wiretape.analysis.guard.plan import GuardPlan, changes_state, is_worth_retrying
from wiretape.analysis.notices import could_be_notice
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.reader import BodyReader
from wiretape.analysis.verdict import judge, judge_finished
from wiretape.core.compression import codings
from wiretape.core.framing.aws import AwsEventStream
from wiretape.core.framing.base import Event, Framer, Opaque
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.headers import header, is_stream_type
from wiretape.core.jsontext import shorten
from wiretape.core.recording import End, Ending, GuardAction, Recording, Request, Response
from wiretape.core.rules import Outcome
from wiretape.providers.answer import Answer
from wiretape.providers.base import Payload
from wiretape.providers.bedrock import Bedrock
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.writing import closing_frames

T = TypeVar("T")

REFUSAL_STATUS = 502
_NOTICE_REASON = "The text ended with a failure notice."


class Decision(Enum):
    WATCHING = auto()
    PASSED = auto()
    RAISED = auto()
    RETRYING = auto()


_ACTIONS = {Decision.RAISED: GuardAction.RAISED, Decision.RETRYING: GuardAction.RETRIED}


class Guard:
    def __init__(
        self,
        request: Request,
        response: Response,
        plan: GuardPlan,
        uid: str,
        attempt: int,
        budget: HoldBudget,
    ) -> None:
        """`attempt` counts from 1."""
        self.decision = Decision.WATCHING
        #: Why it passed without a verdict, if it did.
        self.unguarded: str | None = None
        #: Once raised: the error's message, its body if it is a whole response, and whether to cut after it.
        self.message = ""
        self.refusal: Payload | None = None
        self.cuts = False
        self._call = Recording(uid, "", 0, request, response)
        self._plan = plan
        self._attempt = attempt
        self._budget = budget
        self._charged = 0
        self._body = body = BodyReader(request, response, on_event=self._on_event)
        self._holdback = CompressedHoldback(response.headers) if codings(response.headers) else Holdback()
        is_repeatable = response.status != 101 and not changes_state(request, body.request_fields)
        self._retries = plan.mode == "retry" and is_repeatable
        #: Whether the app's SDK should try again after a refusal.
        self.invites_retry = is_repeatable and not self._retries
        self.is_live = not self._retries and _is_stream(request, response, body.request_fields)
        self._holding = self._has_ended = False
        self._error_event = b""
        #: For each choice, how many deltas have been looked at, and whether the latest could be a notice.
        self._suspects: dict[int, tuple[int, bool]] = {}
        if response.status >= 300 or (body.dialect.terminal_marker is None and not body.streamed):
            self.decision = Decision.PASSED

    @property
    def head_is_due(self) -> bool:
        return self.is_live or self.decision is Decision.PASSED

    @property
    def action(self) -> GuardAction | None:
        return _ACTIONS.get(self.decision)

    def feed(self, data: bytes) -> list[bytes]:
        """Returns what the app is to get now."""
        if self.decision is Decision.PASSED:
            return [data]
        return self._safely(self._read, data)

    def end(self, ending: Ending) -> list[bytes]:
        """Must be called however the response ends, and returns the last that the app is to get."""
        return self._safely(self._conclude, ending)

    def _safely(self, step: Callable[[T], list[bytes]], given: T) -> list[bytes]:
        if self.decision is not Decision.WATCHING:
            return []
        try:
            pieces = step(given)
        except Exception as error:
            pieces = self._pass(f"the guard could not read it ({type(error).__name__})")
        held = self._holdback.size if self.decision is Decision.WATCHING else 0
        self._budget.free_bytes -= held - self._charged
        self._charged = held
        return pieces

    def _read(self, data: bytes) -> list[bytes]:
        body, holdback = self._body, self._holdback
        holdback.add(data)
        events = body.feed(data)
        is_known = body.knows_dialect and body.terminal_marker
        if body.problem or not (body.is_empty or body.answer.error or is_known):
            return self._pass("its format is not known")
        if body.answer.error:
            return self._decide(Outcome.STREAM_ERROR, f"The server reported an error: {body.answer.error}")
        # These two may send usage, or another candidate, after their marker, and end when the body does.
        if self._holding and body.terminal and type(body.dialect) not in (Gemini, Bedrock):
            return self._decide(*judge_finished(body, self._plan.rules))
        if holdback.size > min(self._budget.call_bytes, self._charged + self._budget.free_bytes):
            return self._pass("it is too large to hold")
        if not self.is_live:
            return []
        # Comments keep a connection open, so they must not wait for the next event.
        if (
            not (events or self._holding)
            and data.endswith((b"\n\n", b"\n\r\n"))
            and self._is_between_events()
        ):
            holdback.allow(holdback.received)
        return holdback.release()

    def _is_between_events(self) -> bool:
        return self._body.framer is not None and not self._body.framer.mid_event

    def _on_event(self, event: Event) -> None:
        body = self._body
        answer = body.answer
        if answer.error and not self._error_event:
            self._error_event = event.name.encode() + event.data
        suspected, all_stopped = False, bool(answer.choices)
        for index, choice in answer.choices.items():
            seen, suspect = self._suspects.get(index, (0, False))
            for delta in choice.deltas[seen:]:
                if not delta.isspace():
                    suspect = could_be_notice(delta, self._plan.rules.notice_patterns)
            self._suspects[index] = len(choice.deltas), suspect
            suspected = suspected or (suspect and choice.ends_in_text)
            all_stopped = all_stopped and choice.stop is not None
        self._holding = suspected or all_stopped or answer.terminal or body.terminal or body.whole_json
        # An event that only the body's end completed has no terminator, so no error could follow it.
        if not (self._holding or self._has_ended):
            self._holdback.allow(event.end)

    def _conclude(self, ending: Ending) -> list[bytes]:
        body = self._body
        self._has_ended = True
        body.close()
        if body.terminal_marker is None:
            return self._pass("its format is not known")
        call = Recording("", "", 0, self._call.request, self._call.response, end=End(ending))
        outcome, reason, _, _ = judge(ParsedCall(call, body), self._plan.rules)
        if outcome is Outcome.STALLED:
            self.decision = Decision.PASSED  # the cut that follows says it all
            return []
        return self._decide(outcome, reason)

    def _decide(self, outcome: Outcome, reason: str) -> list[bytes]:
        # An error that the server has spelled out needs no other in its place.
        is_plain_error = bool(self._body.answer.error) and not (
            self._retries and is_worth_retrying(self._error_event)
        )
        if outcome not in self._plan.outcomes or is_plain_error:
            return self._pass(None)
        if self._retries and self._attempt < self._plan.attempts:
            self.decision = Decision.RETRYING
            return []
        pieces = self._raise(_NOTICE_REASON if outcome is Outcome.NOTICE else reason)
        self.decision = Decision.RAISED
        return pieces

    def _raise(self, reason: str) -> list[bytes]:
        call, body = self._call, self._body
        assert call.response
        tries = f" in {self._attempt} attempts" if self._attempt > 1 else ""
        self.message = f"wiretape: call {call.uid} gave no whole answer{tries}. {shorten(reason, 300)}"
        if not self.is_live:
            self.refusal = body.dialect.error_body(REFUSAL_STATUS, self.message)
            return []
        sound = self._holdback.release()
        frames = error_frames(
            call.request, call.response, body, self.message, is_first=not self._holdback.released
        )
        self.cuts = isinstance(body.framer, Opaque) or needs_a_cut(call.request, body)
        if call.response.status == 101:
            return sound + frames
        ending = self._holdback.continuation(b"".join(frames))
        self.cuts |= not ending
        return [*sound, ending] if ending else sound

    def _pass(self, unguarded: str | None) -> list[bytes]:
        self.decision, self.unguarded = Decision.PASSED, unguarded
        return self._holdback.release_all()


def _is_stream(request: Request, response: Response, fields: Payload) -> bool:
    """A body of a stated length has no room for an error, so it is held whole."""
    if response.status == 101:
        return True
    asked = fields.get("stream") is True or "streamGenerateContent" in request.path
    streams = asked or is_stream_type(header(response.headers, "content-type") or "")
    return streams and header(response.headers, "content-length") is None


# Their SDKs raise on an error event. The others hand it to the app as one more event.
_RAISING_DIALECTS = re.compile("openai|anthropic|gemini$|ollama|bedrock|images|transcription|generic")


def error_frames(
    request: Request, response: Response, body: BodyReader, message: str, *, is_first: bool
) -> list[bytes]:
    framer = body.framer
    if framer is None or (is_first and response.status != 101 and not body.event_count):
        framer = _framer_by_type(header(response.headers, "content-type") or "")
    if protocol := protocol_of_turn(request):
        events = protocol.failure(body.dialect, message, body.request_fields)
    elif isinstance(framer, AwsEventStream):
        events = Bedrock(Answer()).error_events(message)
    else:
        events = body.dialect.error_events(message) or []
    return closing_frames(framer, events, is_first=is_first)


def needs_a_cut(request: Request, body: BodyReader) -> bool:
    """Whether the error has to be followed by a broken connection, or a close frame, to be raised at all."""
    if protocol := protocol_of_turn(request):
        return protocol.closes_on_error
    # Bedrock's error is known only by a name, which it carries in its own framing.
    if body.dialect.name.startswith("bedrock") and not body.is_empty:
        return not isinstance(body.framer, AwsEventStream)
    return not (body.streamed or body.is_empty) or not _RAISING_DIALECTS.match(body.dialect.name)


def _framer_by_type(content_type: str) -> Framer:
    content_type = content_type.lower()
    if "eventstream" in content_type:
        return AwsEventStream()
    if "ndjson" in content_type:
        return JsonLines()
    return JsonArray() if "/json" in content_type else ServerSentEvents()
