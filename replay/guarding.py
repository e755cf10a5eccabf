"""Carries out the guard's decisions on recorded attempts, which gives the call as the app is to get it."""

from msgspec.structs import replace

from wiretape.analysis.faults.reshaping import delayed, with_close
from wiretape.analysis.guard.decision import Decision, Guard, Output, guard_for
from wiretape.analysis.guard.plan import GuardPlan, HoldBudget, keep_alive_delay
from wiretape.core.errors import WiretapeError
from wiretape.core.framing.websocket import close_payload
from wiretape.core.recording import MB, Chunk, End, Ending, NoteKind, Recording, Request, Response

# A small recording can decompress to any size.
_MAX_BODY_BYTES = 256 * MB


def apply_guard(request: Request, attempts: list[Recording], plan: GuardPlan) -> Recording | None:
    """Plays attempts at a request through the guard, one after another. None if it asks for one more.

    Their times must all be known, as `at_speed` leaves them.
    """
    last = attempts[-1]
    # The app's own request says what its SDK expects, and the recorded one which host answered.
    asked = replace(request, url=f"//{last.request.host}/{request.url.split('/', 3)[-1]}")
    guard = guard_for(asked, plan, HoldBudget()) or guard_for(last.request, plan, HoldBudget())
    if guard is None or last.end is None:
        return replace(last, end=last.end and replace(last.end, guard=None, attempt=None, attempt_group=None))
    app = _App(guard, round(plan.rules.stall_seconds * 1e6))
    for attempt in attempts:
        end = app.play(delayed(attempt, app.now_us))
    if guard.decision is Decision.RETRYING:
        return None
    if guard.cuts or guard.decision is Decision.RAISED:
        end = End(Ending.UPSTREAM_CUT if guard.cuts else Ending.CLEAN, end.at_us)
    answer = replace(last, response=app.head, chunks=tuple(app.chunks), end=guard.marked(end))
    if last.connection and guard.decision is Decision.RAISED:
        return _after_a_failed_turn(replace(answer, end=guard.marked(last.end)), guard)
    return answer


class _App:
    """Collects what the app gets, and when."""

    def __init__(self, guard: Guard, stall_us: int) -> None:
        self.head: Response | None = None
        self.chunks: list[Chunk] = []
        self.now_us = 0
        self._guard = guard
        self._stall_us = stall_us
        self._written_us = 0
        self._keep_alive_us: int | None = None
        self._size = 0

    def play(self, attempt: Recording) -> End:
        guard, end = self._guard, attempt.end or End(Ending.RECORDER_STOPPED)
        guard.begin(attempt.uid)
        if attempt.response:
            self._receive(attempt.response.at_us, guard.respond(attempt.response))
        for chunk in attempt.chunks:
            self._receive(chunk.at_us, guard.feed(chunk.data))
        self._receive(end.at_us, guard.end(end.ending, end.detail))
        return end

    def _receive(self, at_us: int | None, output: Output) -> None:
        quiet_until_us = min(at_us or 0, self.now_us + self._stall_us)
        while self._keep_alive_us is not None and self._keep_alive_us < quiet_until_us:
            self._write(self._keep_alive_us, self._guard.keep_alive)
            self._plan_keep_alive(self._written_us)
        self.now_us = at_us or self.now_us
        for item in output:
            if isinstance(item, Response):
                self.head, self._written_us = replace(item, at_us=self.now_us), self.now_us
            else:
                self._write(self.now_us, item)
        self._plan_keep_alive(self.now_us)

    def _plan_keep_alive(self, now_us: int) -> None:
        if not self._guard.keep_alive:
            self._keep_alive_us = None
        elif self._keep_alive_us is None or self._keep_alive_us < now_us:
            self._keep_alive_us = now_us + round(keep_alive_delay((now_us - self._written_us) / 1e6) * 1e6)

    def _write(self, at_us: int, data: bytes) -> None:
        self.chunks.append(Chunk(at_us, data))
        self._written_us, self._keep_alive_us = at_us, None
        self._size += len(data)
        if self._size > _MAX_BODY_BYTES:
            raise WiretapeError(f"the guard cannot replay over {_MAX_BODY_BYTES // MB} MB of one response")


def _after_a_failed_turn(recording: Recording, guard: Guard) -> Recording:
    """The socket goes on after the error as it did, unless the error is a close."""
    within = (NoteKind.BEFORE, NoteKind.SENT, NoteKind.FRAMES)
    turn = replace(recording, notes=tuple(note for note in recording.notes if note.kind in within))
    if guard.cuts:
        return with_close(turn, close_payload(guard.message))
    later = [replace(note, after=len(turn.chunks)) for note in recording.notes if note.kind not in within]
    return replace(turn, notes=(*turn.notes, *later))
