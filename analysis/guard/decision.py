"""The guard on one request: a state machine that is fed each attempt, and yields what the app is to get.

    WATCHING ─→ PASSED    all that is held is released, and the rest follows
             ─→ RAISED    what is held is dropped, and an error takes its place
             ─→ RETRYING  the app has had no event, and the request is to be sent again

- The verdict is that of `judge`, on the same reader, so the guard and the database agree.
- A stream's head goes out at once, chunked and uncompressed, and a failure ends inside the stream. A document
  is held whole, and either passes as it came or is replaced by an HTTP error.
- What it cannot judge, or cannot hold, passes. So does everything after a fault in this module.
"""

import dataclasses
from collections.abc import Iterator
from enum import Enum, auto
from http.client import responses
from typing import TypeAlias

from msgspec.structs import replace

from wiretape.analysis.guard.holdback import Holdback
from wiretape.analysis.guard.plan import GuardPlan, HoldBudget
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.reader import BodyReader
from wiretape.analysis.verdict import judge
from wiretape.core.compression import Decoder, UndecodableError, is_decodable
from wiretape.core.framing.base import Framer
from wiretape.core.headers import CHUNKED, header, is_chunked, is_stream_type, without_headers
from wiretape.core.jsontext import shorten
from wiretape.core.recording import End, Ending, GuardAction, Recording, Request, Response
from wiretape.core.rules import Outcome
from wiretape.providers.answer import Answer
from wiretape.providers.base import EVENT_STREAM, Dialect, Payload
from wiretape.providers.demands import has_effects
from wiretape.providers.errors import ApiError
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.requests import generation_route, request_fields
from wiretape.providers.routes import Route
from wiretape.providers.writing import event_data, failed_document, failed_stream, framer_of_type, keep_alive

#: The head that the app is to get, and then pieces of the body.
Output: TypeAlias = Iterator[Response | bytes]

_BAD_GATEWAY = 502
_MAX_REFUSAL_BYTES = 64 * 1024
_UNKNOWN_FORMAT = "its format is not known"
# The notice itself is left out, since an app might show the message.
_NOTICE_REASON = "The text ended with a failure notice."


class Decision(Enum):
    WATCHING = auto()
    PASSED = auto()
    RAISED = auto()
    RETRYING = auto()


_ACTIONS = {Decision.RAISED: GuardAction.RAISED, Decision.RETRYING: GuardAction.RETRIED}


def guard_for(request: Request, plan: GuardPlan, budget: HoldBudget) -> "Guard | None":
    """Makes the guard for a request to generate or a WebSocket turn. Nothing else is guarded."""
    fields = request_fields(request)
    if protocol := protocol_of_turn(request):
        return Guard(request, fields, protocol.dialect, None, plan, budget)
    route = generation_route(request, fields)
    return Guard(request, fields, route.dialect, route, plan, budget) if route else None


class Guard:
    """For each attempt, call `begin`, then `respond` and `feed` as the response comes, and always `end`.

    Each output must be read to its end before the next. It is lazy, so that a slow app holds back decoding.
    """

    def __init__(
        self,
        request: Request,
        fields: Payload,
        dialect: type[Dialect],
        route: Route | None,
        plan: GuardPlan,
        budget: HoldBudget,
    ) -> None:
        """A WebSocket turn has no route."""
        self.decision = Decision.WATCHING
        #: Counts from 1.
        self.attempt = 0
        #: Why the response passed without a verdict, if it did.
        self.unguarded: str | None = None
        #: The error's message, once it is raised.
        self.message = ""
        #: Whether the app's connection is to be broken after the last output.
        self.cuts = False
        self._request = request
        self._fields = fields
        self._dialect = dialect
        self._plan = plan
        self._budget = budget
        self._route = route
        self._stream_type = dialect.stream_type(request)
        self._streams = route is None or route.asks_for_stream(request.path, fields)
        self._is_repeatable = route is not None and not (route.changes_state or has_effects(fields))
        self._retries = self._is_repeatable and plan.mode == "retry"
        self._charged_bytes = 0
        self._uid = self._first_uid = ""
        #: The head that the app has had.
        self._head: Response | None = None
        self._holdback: Holdback | None = None
        self._decoder: Decoder | None = None

    @property
    def action(self) -> GuardAction | None:
        return _ACTIONS.get(self.decision)

    @property
    def keep_alive(self) -> bytes:
        """What to send to an app that is being kept waiting. Empty if it is not, or its format has none."""
        holdback = self._holdback
        if self._head is None or self.decision in (Decision.PASSED, Decision.RAISED):
            return b""
        if not (self._retries or (holdback and holdback.held_bytes)):
            return b""
        data = keep_alive(self._dialect, self._app_framer())
        # After an event with an id, OpenAI's and Anthropic's SDKs take a blank line for one more event.
        if holdback and holdback.released_bytes and holdback.has_ids:
            return data.removesuffix(b"\n")
        return data

    def begin(self, uid: str) -> None:
        self.attempt += 1
        self.decision = Decision.WATCHING
        self._uid = uid
        self._first_uid = self._first_uid or uid

    def respond(self, response: Response) -> Output:
        self._response = response
        if self.attempt == 1 and not self._is_an_answer(response):
            self.decision = Decision.PASSED
            yield response
            return
        self._streams |= is_stream_type(_content_type(response))
        self._decoder = Decoder(response.headers, limited=False)
        plain = replace(response, headers=without_headers(response.headers, "content-encoding"))
        self._holdback = Holdback(self._request, self._fields, plain, self._plan.rules)
        yield from self._go_on(self._holdback)

    def feed(self, data: bytes) -> Output:
        holdback = self._holdback
        if self.decision is Decision.PASSED and not (self._decoder and self._streams):
            yield data
        elif self.decision in (Decision.WATCHING, Decision.PASSED):
            if holdback and not self._streams:
                holdback.hold(data)
            yield from self._decode(data)

    def end(self, ending: Ending, detail: str | None = None) -> Output:
        if self.decision is Decision.WATCHING:
            yield from self._safely(self._conclude(End(ending, detail=detail)))
        self.close()

    def marked(self, end: End) -> End:
        """The end of the attempt that has just ended, with what the guard did."""
        is_one_of_several = self.attempt > 1 or self.decision is Decision.RETRYING
        group = self._first_uid if is_one_of_several else None
        return replace(end, guard=self.action, attempt=self.attempt, attempt_group=group)

    def close(self) -> None:
        """Gives back the memory that the attempt holds."""
        self._holdback = None
        self._charge()

    def _is_an_answer(self, response: Response) -> bool:
        if response.status not in (101, 200):
            return False
        if not is_decodable(response.headers):
            self.unguarded = "its Content-Encoding is not known"
            return False
        return True

    def _is_known(self, body: BodyReader) -> bool:
        """Whether the body so far is in a dialect's format, or could yet be."""
        if body.knows_dialect:
            return body.terminal_marker is not None
        return body.is_empty or (bool(body.answer.error) and not self._may_be_an_apps)

    @property
    def _may_be_an_apps(self) -> bool:
        """An app's own /api/chat takes a model and messages too, but has events where Ollama has lines."""
        is_foreign = EVENT_STREAM in _content_type(self._response) and self._stream_type != EVENT_STREAM
        return is_foreign and self._route is not None and self._route.ambiguous

    def _decode(self, data: bytes) -> Output:
        assert self._decoder
        try:
            for piece in self._decoder.feed(data):
                if holdback := self._holdback:
                    yield from self._safely(self._read(holdback, piece))
                elif self.decision is Decision.PASSED and self._streams:
                    yield piece
                else:
                    return
        except UndecodableError as error:
            if self._holdback:
                yield from self._safely(
                    self._decide(self._holdback, Outcome.INCOMPLETE, f"The body {error}.")
                )
            self.cuts |= self.decision is Decision.PASSED and self._streams

    def _safely(self, step: Output) -> Output:
        try:
            yield from step
        except Exception as error:
            yield from self._pass(f"the guard could not read it ({type(error).__name__})")
        if self.decision is not Decision.WATCHING:
            self._holdback = None
        self._charge()

    def _read(self, holdback: Holdback, piece: bytes) -> Output:
        body = holdback.body
        if self._streams:
            holdback.hold(piece)
        holdback.read(piece)
        failed = body.answer.error and self._response.status != 101
        if self._response.status not in (101, 200):
            if holdback.held_bytes > _MAX_REFUSAL_BYTES:
                yield from self._raise_refusal(holdback)
        elif body.problem or not self._is_known(body):
            yield from self._pass(_UNKNOWN_FORMAT)
        elif failed or (body.terminal and self._streams and not body.dialect.continues_after_marker):
            if holdback.has_stray_lines:
                holdback.close()
            yield from self._decide(holdback, *self._judge(holdback, None))
        else:
            yield from self._go_on(holdback)
            yield from self._stay_within_budget(holdback)

    def _go_on(self, holdback: Holdback) -> Output:
        """Yields the head once the response shows itself to be a stream, and then what is safe."""
        status = self._response.status
        if not (self._streams and status in (101, 200)):
            return
        if holdback.body.streamed or _content_type(self._response).startswith(self._stream_type):
            yield from self._send_head(self._response)
        if self._head and not self._retries:
            yield from holdback.release_safe()

    def _stay_within_budget(self, holdback: Holdback) -> Output:
        if holdback.answer_bytes > self._budget.answer_bytes:
            holdback.abridge()
        if self._retries and self._head and self._is_over_budget(holdback):
            self._retries = False
            yield from holdback.release_safe()
        if self._is_over_budget(holdback):
            yield from self._pass("it is too large to hold")

    def _is_over_budget(self, holdback: Holdback) -> bool:
        self._charge()
        return not self._budget.allows(max(holdback.held_bytes, holdback.pending_bytes))

    def _charge(self) -> None:
        holdback = self._holdback
        size = holdback.held_bytes + holdback.pending_bytes + holdback.answer_bytes if holdback else 0
        self._budget.free_bytes -= size - self._charged_bytes
        self._charged_bytes = size

    def _conclude(self, end: End) -> Output:
        holdback = self._holdback
        is_our_doing = end.ending in (Ending.CLIENT_CLOSED, Ending.RECORDER_STOPPED)
        if holdback is None:
            if self.attempt == 1 or is_our_doing:
                self.decision = Decision.PASSED
            elif self.attempt < self._plan.attempts:
                # The attempt before may have met a crash.
                self.decision = Decision.RETRYING
            else:
                reason = f"No response came from the server: {end.detail or 'it timed out'}."
                yield from self._raise(None, self._own_error(reason))
            return
        holdback.close()
        if self._response.status not in (101, 200):
            yield from self._raise_refusal(holdback)
        elif holdback.body.terminal_marker is None or (
            self._may_be_an_apps and not holdback.body.knows_dialect
        ):
            yield from self._pass(_UNKNOWN_FORMAT)
        else:
            outcome, reason = self._judge(holdback, end)
            is_cut_short = outcome is Outcome.STALLED and not is_our_doing
            yield from self._decide(holdback, Outcome.INCOMPLETE if is_cut_short else outcome, reason)

    def _judge(self, holdback: Holdback, end: End | None) -> tuple[Outcome, str]:
        call = ParsedCall(Recording("", "", 0, self._request, self._response, end=end), holdback.body)
        return judge(call, self._plan.rules, is_live=True)[:2]

    def _decide(self, holdback: Holdback, outcome: Outcome, reason: str) -> Output:
        if outcome not in self._plan.outcomes or (outcome is Outcome.DEFECTIVE and holdback.is_abridged):
            yield from self._pass(None)
            return
        error = holdback.reported_error() or self._own_error(
            _NOTICE_REASON if outcome is Outcome.NOTICE else reason
        )
        if self._retries and self.attempt < self._plan.attempts and not error.is_permanent:
            self.decision = Decision.RETRYING
        else:
            yield from self._raise(holdback, error)

    def _pass(self, unguarded: str | None) -> Output:
        self.decision, self.unguarded = Decision.PASSED, unguarded
        if self._streams:
            yield from self._send_head(self._response)
        else:
            yield self._response
        if self._holdback:
            yield from self._holdback.release_all()

    def _own_error(self, reason: str) -> ApiError:
        tries = f" in {self.attempt} attempts" if self.attempt > 1 else ""
        return ApiError(f"wiretape: call {self._uid} gave no whole answer{tries}. {shorten(reason, 600)}")

    def _raise_refusal(self, holdback: Holdback) -> Output:
        """Raises the HTTP error that a later attempt got."""
        status = self._response.status
        error = holdback.reported_error() or ApiError(holdback.body.error_text() or self._response.reason)
        message = self._own_error(f"The server answered HTTP {status}: {error.message}").message
        status = status if status >= 400 and status in responses else _BAD_GATEWAY
        yield from self._raise(None, dataclasses.replace(error, message=message, status=status), status)

    def _raise(self, holdback: Holdback | None, error: ApiError, status: int = _BAD_GATEWAY) -> Output:
        self.decision, self.message = Decision.RAISED, error.message
        if self._streams:
            yield from self._end_stream(holdback, error)
        else:
            may_retry = self._is_repeatable and not (self._retries or error.is_permanent)
            yield from _http_error(self._request, self._dialect(Answer()), status, error, may_retry=may_retry)

    def _end_stream(self, holdback: Holdback | None, error: ApiError) -> Output:
        yield from self._send_head(Response(200, "OK", (("Content-Type", self._stream_type),)))
        dialect, sent = self._dialect(Answer(self._fields)), None
        if holdback and holdback.ends_turn_with_error:
            yield from holdback.release_all()
            return
        if holdback and not self._retries:
            yield from holdback.release_safe()
        framer = self._app_framer()
        if holdback and type(holdback.body.framer) is type(framer):
            sent = holdback.error_event
        is_first = True
        if holdback and holdback.released_bytes:
            dialect, is_first = holdback.body.dialect, False
        frames, self.cuts = failed_stream(self._request, dialect, framer, error, sent, is_first=is_first)
        yield from frames

    def _send_head(self, response: Response) -> Output:
        if self._head is None:
            self._head = response if response.status == 101 else _chunked_and_uncompressed(response)
            yield self._head

    def _app_framer(self) -> Framer:
        """The framing of what the app has had or, before that, of what it expects."""
        assert self._head
        holdback = self._holdback
        if holdback and holdback.body.framer and (holdback.released_bytes or self._head.status == 101):
            return holdback.body.framer
        declared = _content_type(self._head)
        return framer_of_type(declared if is_stream_type(declared) else self._stream_type)


def _content_type(response: Response) -> str:
    return (header(response.headers, "content-type") or "").lower()


def _chunked_and_uncompressed(response: Response) -> Response:
    headers = without_headers(response.headers, "content-encoding", "content-length")
    # Node's fetch takes a cut for the end of a response that was going to close its connection.
    if "close" in (header(headers, "connection") or "").lower():
        headers = without_headers(headers, "connection")
    if not is_chunked(headers):
        headers = (*without_headers(headers, "transfer-encoding"), CHUNKED)
    return replace(response, headers=headers, http_version="HTTP/1.1")


def _http_error(
    request: Request, dialect: Dialect, status: int, error: ApiError, *, may_retry: bool
) -> Output:
    status, payload = failed_document(request, dialect, status, error, may_retry=may_retry)
    body = event_data(payload)
    headers = (
        ("Content-Type", "application/json"),
        ("Content-Length", str(len(body))),
        ("x-should-retry", str(may_retry).lower()),
    )
    yield Response(status, responses[status], headers)
    yield body
