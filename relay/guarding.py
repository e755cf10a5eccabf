"""Carries out the guard's decisions on HTTP calls and on a WebSocket's turns. It makes none of its own."""

import asyncio
import random
from asyncio import sleep
from collections import deque
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace
from websockets.frames import Opcode

from wiretape.analysis.guard.decision import Decision, Guard, Output, guard_for
from wiretape.analysis.guard.plan import GuardPlan, HoldBudget, keep_alive_delay
from wiretape.analysis.turns import Observed, SocketMessage
from wiretape.capture.socket_tap import SocketTap
from wiretape.capture.tap import Capture, Tap
from wiretape.core.headers import Headers
from wiretape.core.recording import Chunk, End, Recording, Request, Response
from wiretape.net.clock import monotonic
from wiretape.net.http1 import ResponseBody, body_of
from wiretape.net.server import Client, RequestHead
from wiretape.net.websocket import close_payload, server_frame
from wiretape.relay.exchange import ClientWriter, first_to_end

FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 4
_WRITE_BYTES = 64 * 1024
# So that one large answer does not keep other streams waiting.
_WRITES_PER_TURN = 16


class GuardFactory:
    """Makes a relay's guards, which share one budget of memory."""

    def __init__(self, plan: GuardPlan) -> None:
        self.budget = HoldBudget()
        self.plan = plan

    def guard(self, capture: Capture, request: Request) -> Guard | None:
        try:
            return guard_for(request, self.plan, self.budget)
        except Exception as error:
            warn_unguarded(capture, f"the guard could not read it ({type(error).__name__})")
            return None


def warn_unguarded(capture: Capture, why: str) -> None:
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

    async def keep(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        kept: bytearray | None = bytearray()
        async for piece in pieces:
            if kept is not None:
                kept += piece
                # Once for the bytes, and once for the JSON that they are parsed into.
                self._charged += 2 * len(piece)
                self._budget.free_bytes -= 2 * len(piece)
                if not self._budget.allows(len(kept)):
                    kept = None
                    self.close()
            yield piece
        if kept is not None:
            self.whole = replace(self._head, body=bytes(kept))

    def close(self) -> None:
        self._budget.free_bytes += self._charged
        self._charged = 0


class GuardedWriter(ClientWriter):
    """Writes what the guard lets the client have of all the attempts at one request.

    The guard's output is taken only as fast as the client reads, since a little compressed data can be a lot.
    """

    def __init__(
        self,
        client: Client,
        asked: RequestHead,
        guards: GuardFactory,
        request: RequestCopy,
        capture: Capture,
        attempts_made: int,
    ) -> None:
        super().__init__(client, asked)
        self._guards = guards
        self.request = request
        self._capture = capture
        self._attempts_made = attempts_made
        self._guard: Guard | None = None
        self._backlog: deque[Output] = deque()
        self._resuming: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._written_at = 0.0
        self._is_finished = False

    def start_attempt(self, tap: Tap | None) -> None:
        """Without a tap the call is not looked at, and so is not guarded."""
        self.dismissed: asyncio.Event = asyncio.Event()
        self._tap = tap
        self._heard_at = monotonic()
        self._trailers: Headers | None = None
        if self._guard:
            self._guard.begin(tap.uid if tap else "")

    def interim(self, response: Response) -> None:
        if not self.client.answered:
            super().interim(response)

    def begin(self, response: Response, body: ResponseBody) -> None:
        tap, request = self._tap, self.request.whole
        if tap and request and not self._guard:
            if guard := self._guards.guard(self._capture, request):
                guard.attempt = self._attempts_made
                guard.begin(tap.uid)
            self._guard = guard
        elif tap and not request and response.status == 200:
            warn_unguarded(self._capture, "its request could not be held")
        if self._guard:
            self._queue(self._guard.respond(response))
        else:
            super().begin(response, body)

    def send(self, pieces: list[bytes]) -> None:
        if self._guard:
            self._queue(*map(self._guard.feed, pieces))
        else:
            super().send(pieces)

    async def drain(self) -> None:
        while self._resuming:
            await asyncio.wait([self._resuming])

    def finish(self, trailers: Headers) -> None:
        if self._guard:
            self._trailers = trailers
        else:
            super().finish(trailers)

    def conclude(self, end: End) -> End:
        if not (guard := self._guard):
            return end
        # With a backlog, the client has stopped reading, and there is nobody to tell.
        if self._backlog:
            self.close()
        else:
            self._queue(guard.end(end.ending, end.detail))
        if guard.unguarded:
            warn_unguarded(self._capture, guard.unguarded)
        return guard.marked(end)

    async def pause_for_retry(self) -> bool:
        """Returns whether to send the request again. Not for a client that has shut even its sending side."""

        async def left() -> bool:
            await self.client.ended.wait()
            return False

        if not (self._guard and self._guard.decision is Decision.RETRYING):
            return False
        pause = min(FIRST_PAUSE_SECONDS * 2 ** (self._guard.attempt - 1), MAX_PAUSE_SECONDS)
        self._heard_at = monotonic() + pause
        self._keep_alive_later(self._guard)
        return await first_to_end(sleep(pause * random.uniform(0.5, 1), True), left())

    def close(self) -> None:
        for pending in (self._resuming, self._timer):
            if pending:
                pending.cancel()
        self._resuming = self._timer = None
        self._backlog.clear()
        if self._guard:
            self._guard.close()

    def _queue(self, *outputs: Output) -> None:
        self._heard_at = monotonic()
        self._backlog += outputs
        if not self._resuming:
            self._write_backlog()

    def _write_backlog(self) -> None:
        writes = 0
        while self._backlog:
            if not self._write_some(self._backlog[0]):
                self._backlog.popleft()
                continue
            writes += 1
            if self.client.is_full or writes == _WRITES_PER_TURN:
                self._resuming = asyncio.create_task(self._resume())
                return
        self._carry_out_decision()

    async def _resume(self) -> None:
        await self.client.drain()
        self._resuming = None
        if not self.client.transport.is_closing():
            self._write_backlog()

    def _write_some(self, output: Output) -> bool:
        """Returns whether the output may have more."""
        pieces, size = [], 0
        for item in output:
            if isinstance(item, Response):
                super().begin(item, body_of("POST", item))
                self._written_at = monotonic()
            elif item:
                pieces.append(item)
                if (size := size + len(item)) >= _WRITE_BYTES:
                    break
        if pieces:
            self._write(pieces)
        return size >= _WRITE_BYTES

    def _write(self, pieces: list[bytes]) -> None:
        super().send(pieces)
        self._written_at = monotonic()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _carry_out_decision(self) -> None:
        guard = self._guard
        assert guard
        has_ended = guard.decision is Decision.PASSED and self._trailers is not None
        if (has_ended or guard.decision is Decision.RAISED) and not (guard.cuts or self._is_finished):
            self._is_finished = True
            super().finish(self._trailers or ())
        if guard.action:
            self.dismissed.set()
        self._keep_alive_later(guard)

    def _keep_alive_later(self, guard: Guard) -> None:
        if self._timer is None and guard.keep_alive:
            delay = keep_alive_delay(monotonic() - self._written_at)
            self._timer = asyncio.get_running_loop().call_later(delay, self._send_keep_alive, guard)

    def _send_keep_alive(self, guard: Guard) -> None:
        self._timer = None
        # A stall is left for the app's own timeout to find.
        is_stalled = monotonic() - self._heard_at > self._guards.plan.rules.stall_seconds
        if guard.keep_alive and not (is_stalled or self._backlog):
            self._write([guard.keep_alive])
            self._keep_alive_later(guard)


class GuardedSocket(SocketTap):
    """Writes the server's messages anew, one by one, so that some can be held.

    The socket was opened without compression, so if its frames cannot be read, the rest can pass as it comes.
    """

    def __init__(self, capture: Capture, handshake: Recording, guards: GuardFactory, client: Client) -> None:
        self._guards = guards
        self._client = client
        #: What has come from the server and is not yet a whole message, and how much came before it.
        self._unread = bytearray()
        self._read_bytes = 0
        self._opcode = Opcode.TEXT
        self._taken_by_a_guard = False
        super().__init__(capture, handshake)

    def pass_on(self, data: bytes, write: Callable[[bytes], None], *, from_client: bool) -> None:
        if from_client or not self._readers:
            super().pass_on(data, write, from_client=from_client)
        else:
            reader = self._readers[False]
            self._unread += data
            self._observe(data, False)
            del self._unread[: reader.consumed - self._read_bytes]
            self._read_bytes = reader.consumed
        if self._unread and not self._readers:
            self._client.write(bytes(self._unread))
            self._unread.clear()

    def _take(self, opcode: Opcode, message: SocketMessage) -> None:
        self._taken_by_a_guard = False
        if opcode in (Opcode.TEXT, Opcode.BINARY) and not message.from_client:
            self._opcode = opcode
        try:
            super()._take(opcode, message)
        finally:
            if not (message.from_client or self._taken_by_a_guard):
                self._client.write(server_frame(opcode, message.data))

    def _open(self, recording: Recording) -> Callable[[Observed], None]:
        assert recording.response
        record = super()._open(recording)
        guard = self._guards.guard(self._capture, recording.request)
        if guard:
            guard.begin(recording.uid)
            self._send(guard.respond(recording.response))

        def tell(observed: Observed) -> None:
            if guard and isinstance(observed, Chunk):
                self._taken_by_a_guard = True
                self._send(guard.feed(observed.data))
            elif guard and isinstance(observed, End):
                self._conclude(guard, observed)
                observed = guard.marked(observed)
            record(observed)

        return tell

    def _conclude(self, guard: Guard, end: End) -> None:
        self._send(guard.end(end.ending, end.detail))
        if guard.unguarded:
            warn_unguarded(self._capture, guard.unguarded)
        if guard.cuts:
            self._client.write(server_frame(Opcode.CLOSE, close_payload(guard.message)))
            self._client.transport.close()

    def _send(self, output: Output) -> None:
        for message in output:
            if isinstance(message, bytes):
                self._client.write(server_frame(self._opcode, message))
