"""Carries out the guard's decisions on a recording, which gives another: the call as the app is to get it."""

from http.client import responses

from msgspec.structs import replace

from wiretape.analysis.guard.decision import REFUSAL_STATUS, Decision, Guard
from wiretape.analysis.guard.holdback import HoldBudget
from wiretape.analysis.guard.plan import GuardPlan
from wiretape.core.recording import Chunk, End, Ending, NoteKind, Recording, Response
from wiretape.net.websocket import close_payload
from wiretape.providers.writing import event_data
from wiretape.replay.reshaping import with_close, with_document


def guarded(recording: Recording, plan: GuardPlan, attempt: int) -> Recording | None:
    """None if the request is to be sent again. Its times must all be known, as `at_speed` leaves them."""
    response, end = recording.response, recording.end
    if end and plan.waits_for_the_server(attempt, end.ending):
        return None
    if not (response and end and recording.request.body):
        return recording
    guard = Guard(recording.request, response, plan, recording.uid, attempt, HoldBudget())
    chunks = [Chunk(chunk.at_us, data) for chunk in recording.chunks for data in guard.feed(chunk.data)]
    chunks += [Chunk(end.at_us, data) for data in guard.end(end.ending)]
    if guard.decision is Decision.RETRYING:
        return None
    answer = _as_decided(recording, response, end, guard, chunks)
    return replace(answer, end=replace(answer.end or end, guard=guard.action))


def _as_decided(
    recording: Recording, response: Response, end: End, guard: Guard, chunks: list[Chunk]
) -> Recording:
    if guard.refusal:
        return _refused(recording, guard, end)
    if chunks and not guard.is_live:
        response = replace(response, at_us=chunks[0].at_us)
    recording = replace(recording, response=response, chunks=tuple(chunks))
    if guard.decision is Decision.PASSED:
        return recording
    if recording.connection:
        return _after_a_failed_turn(recording, guard)
    return replace(recording, end=End(Ending.UPSTREAM_CUT if guard.cuts else Ending.CLEAN, end.at_us))


def _after_a_failed_turn(recording: Recording, guard: Guard) -> Recording:
    """The socket goes on after the error as it did, unless the error is a close."""
    within = (NoteKind.BEFORE, NoteKind.SENT, NoteKind.FRAMES)
    turn = replace(recording, notes=tuple(note for note in recording.notes if note.kind in within))
    if guard.cuts:
        return with_close(turn, close_payload(guard.message))
    later = [replace(note, after=len(turn.chunks)) for note in recording.notes if note.kind not in within]
    return replace(turn, notes=(*turn.notes, *later))


def _refused(recording: Recording, guard: Guard, end: End) -> Recording:
    headers = (("x-should-retry", str(guard.invites_retry).lower()),)
    response = Response(REFUSAL_STATUS, responses[REFUSAL_STATUS], headers, end.at_us)
    return with_document(recording, response, event_data(guard.refusal))
