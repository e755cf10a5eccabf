"""Carries out the guard's decisions on an HTTP call. It makes none of its own."""

import asyncio
import random
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec.structs import replace

from wiretape.analysis.guard.decision import REFUSAL_STATUS, Decision, Guard
from wiretape.analysis.guard.holdback import HoldBudget
from wiretape.analysis.guard.plan import GuardPlan
from wiretape.capture.tap import Capture, Tap
from wiretape.core.headers import Headers
from wiretape.core.recording import Ending, GuardAction, Request, Response
from wiretape.net.http1 import ResponseBody, json_response
from wiretape.net.server import Client, RequestHead
from wiretape.relay.exchange import ClientWriter
from wiretape.relay.tunnel import first_to_end

FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 4


class GuardFactory:
    """What all of a relay's guards share."""

    def __init__(self, plan: GuardPlan) -> None:
        self.budget = HoldBudget()
        self.plan = plan

    def guard(
        self, capture: Capture, request: Request, response: Response, uid: str, attempt: int
    ) -> Guard | None:
        try:
            return Guard(request, response, self.plan, uid, attempt, self.budget)
        except Exception as error:
            note_unguarded(capture, f"the guard could not read it ({type(error).__name__})")
            return None


def note_unguarded(capture: Capture, why: str) -> None:
    capture.spool.health.unguarded_calls += 1
    capture.spool.warn(f"a response passed unguarded, because {why}")


class RequestCopy:
    """A request's body, kept while it is uploaded: the verdict depends on it, and a retry sends it again."""

    def __init__(self, head: Request, budget: HoldBudget) -> None:
        #: None until it has arrived, and for good if it is too large.
        self.whole: Request | None = None
        self._head = head
        self._budget = budget
        self._charged = 0

    async def keeping(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        kept: bytearray | None = bytearray()
        async for piece in pieces:
            if kept is not None and len(piece) <= self._room_after(kept):
                kept += piece
                self._charged += len(piece)
                self._budget.free_bytes -= len(piece)
            else:
                kept = None
                self.let_go()
            yield piece
        if kept is not None:
            self.whole = replace(self._head, body=bytes(kept))

    def let_go(self) -> None:
        self._budget.free_bytes += self._charged
        self._charged = 0

    def _room_after(self, kept: bytearray) -> int:
        return min(self._budget.call_bytes - len(kept), self._budget.free_bytes)


class Attempt(NamedTuple):
    #: From 1.
    number: int
    request: RequestCopy
    capture: Capture
    #: None for a call that is not looked at, and so is not guarded.
    tap: Tap | None


class GuardedWriter(ClientWriter):
    """The client's end of one attempt."""

    def __init__(self, client: Client, asked: RequestHead, post: GuardFactory, attempt: Attempt) -> None:
        super().__init__(client, asked)
        self.dismissed: asyncio.Event = asyncio.Event()
        #: What was done in place of passing the response on. It is known once the attempt is over.
        self.action: GuardAction | None = None
        self._post = post
        self._attempt = attempt
        self._guard: Guard | None = None
        #: Until it is written.
        self._head: tuple[Response, ResponseBody] | None = None

    def begin(self, response: Response, body: ResponseBody) -> None:
        number, request, capture, tap = self._attempt
        if tap and request.whole:
            self._guard = self._post.guard(capture, request.whole, response, tap.uid, number)
        elif tap and tap.expected and response.status < 300:
            note_unguarded(capture, "its request could not be held")
        self._head = response, body
        self._carry_out([])

    def send(self, pieces: list[bytes]) -> None:
        if guard := self._guard:
            pieces = [released for piece in pieces for released in guard.feed(piece)]
        self._carry_out(pieces)

    def finish(self, trailers: Headers) -> None:
        if self.conclude(Ending.CLEAN) is None:
            super().finish(trailers)

    def conclude(self, ending: Ending) -> GuardAction | None:
        if guard := self._guard:
            self._carry_out(guard.end(ending))
            if guard.unguarded:
                note_unguarded(self._attempt.capture, guard.unguarded)
                guard.unguarded = None
            self.action = guard.action
        elif self._post.plan.waits_for_the_server(self._attempt.number, ending):
            self.action = GuardAction.RETRIED
        return self.action

    def _carry_out(self, pieces: list[bytes]) -> None:
        guard = self._guard
        if self._head and (guard is None or guard.head_is_due):
            super().begin(*self._head)
            self._head = None
        if pieces:
            super().send(pieces)
        if guard is None or guard.decision in (Decision.WATCHING, Decision.PASSED):
            return
        if guard.decision is Decision.RAISED and not self.dismissed.is_set():
            self._raise(guard)
        self.dismissed.set()

    def _raise(self, guard: Guard) -> None:
        if guard.refusal:
            self.client.write(json_response(REFUSAL_STATUS, guard.refusal, may_retry=guard.invites_retry))
        elif not guard.cuts:
            super().finish(())


async def back_off(client: Client, attempt: int) -> bool:
    """Returns whether the client is still there. One that may only have shut its sending side is not."""

    async def left() -> bool:
        await client.ended.wait()
        return False

    pause = min(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1), MAX_PAUSE_SECONDS) * random.uniform(0.5, 1)
    return await first_to_end(asyncio.sleep(pause, True), left())
