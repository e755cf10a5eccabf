import json
import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.dialects import (
    CODINGS,
    PIECES,
    STREAMS,
    WHOLE,
    anthropic_events,
    compressed,
    like,
    text_block,
)
from tests.support.judging import telling_lengths
from tests.support.rarer_dialects import RARER_STREAMS, RARER_WHOLE
from tests.support.sockets import responses_events
from tests.support.turns import CREATE, RESPONSES, split
from wiretape.analysis.analyze import analyze
from wiretape.analysis.guard.decision import Decision, Guard
from wiretape.analysis.guard.holdback import HoldBudget
from wiretape.analysis.guard.plan import GUARDED_OUTCOMES, guard_plan
from wiretape.core.compression import decode_body
from wiretape.core.recording import Chunk, End, Ending
from wiretape.core.rules import Rules

EVERY_STREAM = STREAMS | RARER_STREAMS
HEALTHY = EVERY_STREAM | {f"whole {name}": call for name, call in (WHOLE | RARER_WHOLE).items()}


def guard_of(call, mode="error", attempt=1, budget=None, outcomes=GUARDED_OUTCOMES, rules=None):
    plan = guard_plan(mode, None, outcomes, rules or Rules())
    return Guard(call.request, call.response, plan, call.uid, attempt, budget or HoldBudget())


def passed_on(guard, pieces, ending=Ending.CLEAN):
    released = [each for piece in pieces for each in guard.feed(piece)]
    return b"".join(released + guard.end(ending))


def pieces_of(call):
    return [chunk.data for chunk in call.chunks]


def chunkings(body, count=6):
    chance = random.Random(len(body))
    yield [body]
    yield [body[at : at + 1] for at in range(len(body))]
    for _ in range(count):
        cuts = sorted({0, len(body), *chance.choices(range(len(body) + 1), k=chance.randrange(1, 12))})
        yield [body[start:stop] for start, stop in pairwise(cuts)]


def judged_as(call, body, ending=Ending.CLEAN):
    return analyze(replace(call, chunks=(Chunk(10_000, body),), end=End(ending, 11_000)), Rules())


@pytest.mark.parametrize("mode", ["error", "retry"])
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_answer_arrives_byte_for_byte_however_it_is_divided(name, mode):
    for call in [HEALTHY[name], *(compressed(HEALTHY[name], coding) for coding in CODINGS)]:
        for pieces in [pieces_of(call), *chunkings(call.body, 3)]:
            budget = HoldBudget()
            guard = guard_of(call, mode, budget=budget)
            assert passed_on(guard, pieces) == call.body
            assert (guard.decision, budget.free_bytes) == (Decision.PASSED, HoldBudget().free_bytes)


@pytest.mark.parametrize("name", EVERY_STREAM)
def test_no_prefix_that_lacks_the_ending_is_accepted(name):
    call, chance = EVERY_STREAM[name], random.Random(name)
    refused = 0
    sizes = telling_lengths(call, 31)
    for size in sizes:
        prefix, at = call.body[:size], chance.randrange(size + 1)
        guard = guard_of(call)
        got = passed_on(guard, filter(None, [prefix[:at], prefix[at:]]))
        verdict = judged_as(call, prefix)
        assert (guard.decision is Decision.RAISED) == bool(verdict.failed), (prefix, verdict.reason)
        if guard.decision is Decision.PASSED:
            assert (verdict.text, verdict.outcome) == (judged_as(call, call.body).text, "complete"), prefix
            continue
        refused += 1
        seen = judged_as(call, got, Ending.UPSTREAM_CUT if guard.cuts else Ending.CLEAN)
        assert seen.failed, (prefix, got)
        assert guard.cuts or seen.outcome == "stream_error", got
        assert guard.cuts or f"wiretape: call {call.uid}" in seen.error
    assert refused > len(sizes) / 2


@pytest.mark.parametrize("name", sorted({*WHOLE, *RARER_WHOLE} - {"generic", "embeddings"}))
def test_half_a_document_becomes_a_502(name):
    call = HEALTHY[f"whole {name}"]
    guard = guard_of(call)
    assert passed_on(guard, [call.body[:-9]], Ending.UPSTREAM_CUT) == b""
    assert guard.head_is_due is False
    assert call.uid in json.dumps(guard.refusal)


def test_text_goes_on_at_once_and_only_the_ending_waits():
    guard = guard_of(chat.recording())
    assert [guard.feed(each) for each in chat.HEALTHY] == [
        *([each] for each in chat.HEALTHY[:4]),
        [],
        [],
        chat.HEALTHY[4:],
    ]


def test_half_an_event_waits_and_a_keep_alive_does_not():
    guard = guard_of(chat.recording())
    first, second, _ = chat.WORDS
    assert guard.feed(first + second[:20]) == [first]
    assert guard.feed(second[20:]) == [second[:20], second[20:]]
    assert guard.feed(b": ping\n\n") == [b": ping\n\n"]


def test_text_that_only_looked_like_a_notice_follows_with_the_next():
    guard = guard_of(chat.recording())
    aside, more = chat.content("[see the note below]"), chat.content(" and so on")
    assert [guard.feed(aside), guard.feed(more)] == [[], [aside, more]]


NOTICED = {
    "openai": chat.recording(chat.NOTICE),
    "anthropic": like("anthropic", anthropic_events(text_block([*PIECES, chat.NOTICE_TEXT]))),
}


@pytest.mark.parametrize("name", NOTICED)
def test_the_app_gets_neither_a_notice_nor_its_healthy_ending(name):
    call = NOTICED[name]
    for pieces in chunkings(call.body, 30):
        got = passed_on(guard_of(call), pieces)
        seen = judged_as(call, got)
        assert (seen.outcome, seen.finish_reason, seen.text[:10]) == ("stream_error", None, "The sky is")
        assert b"please retry" not in got


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_stream_is_live_and_ends_with_an_error_that_can_be_decoded(coding):
    call = compressed(NOTICED["openai"], coding)
    guard = guard_of(call)
    live = [each for piece in pieces_of(call)[:3] for each in guard.feed(piece)]
    assert live == pieces_of(call)[:3]
    got = decode_body(call.response.headers, b"".join(live) + passed_on(guard, pieces_of(call)[3:]))
    assert got.startswith(b"".join(chat.WORDS) + b'data: {"error"')
    for pieces in chunkings(call.body, 30):
        guard = guard_of(call)
        got = decode_body(call.response.headers, passed_on(guard, pieces))
        assert guard.cuts or got.endswith(b"}}\n\n")
        assert (guard.decision, b"please retry" in got, b"stop" in got) == (Decision.RAISED, False, False)


def test_the_users_own_notice_patterns_are_guarded():
    call = chat.recording([*chat.WORDS, chat.content(" Upstream gave up."), chat.finish(), chat.DONE])
    guard = guard_of(call, rules=Rules(notice_patterns=("gave up",)))
    assert b"gave up" not in passed_on(guard, pieces_of(call))
    assert guard.decision is Decision.RAISED


def test_an_outcome_that_is_not_guarded_passes():
    call = NOTICED["openai"]
    assert passed_on(guard_of(call, outcomes=("incomplete",)), pieces_of(call)) == call.body


@pytest.mark.parametrize(
    ("fields", "attempt", "decision"),
    [
        ({}, 1, Decision.RETRYING),
        ({}, 3, Decision.RAISED),
        ({"conversation": "conv_1"}, 1, Decision.RAISED),
        ({"tools": [{"type": "mcp", "server_label": "mail"}]}, 1, Decision.RAISED),
        ({"tools": [{"type": "function", "function": {"name": "mcp"}}]}, 1, Decision.RETRYING),
    ],
)
def test_only_a_request_that_changes_nothing_is_sent_again(fields, attempt, decision):
    guard = guard_of(chat.recording(body=chat.question(**fields)), "retry", attempt)
    got = passed_on(guard, chat.WORDS)
    assert guard.decision is decision
    assert (got == b"") is not guard.is_live


@pytest.mark.parametrize(
    ("kind", "mode", "decision"),
    [
        ("server_error", "retry", Decision.RETRYING),
        ("invalid_request_error", "retry", Decision.PASSED),
        ("server_error", "error", Decision.PASSED),
    ],
)
def test_an_error_in_the_stream_is_passed_on_unless_a_retry_can_help(kind, mode, decision):
    pieces = [*chat.WORDS, chat.sse({"error": {"message": "No", "type": kind}})]
    guard = guard_of(chat.recording(), mode)
    assert passed_on(guard, pieces) == (b"".join(pieces) if decision is Decision.PASSED else b"")
    assert guard.decision is decision


@pytest.mark.parametrize(("code", "decision"), [(400, Decision.PASSED), (429, Decision.RETRYING)])
def test_a_rate_limit_in_the_stream_is_retried_and_a_bad_request_is_not(code, decision):
    guard = guard_of(chat.recording(), "retry")
    passed_on(guard, [*chat.WORDS, chat.sse({"error": {"message": "No", "code": code}})])
    assert guard.decision is decision


def test_a_run_in_a_thread_and_a_sockets_turn_are_never_sent_again():
    in_a_thread = chat.recording(chat.WORDS, url="https://llm.invalid/v1/threads/1/chat/completions")
    (turn,) = split(RESPONSES, CREATE, responses_events(1)[:5])
    for call in (in_a_thread, turn):
        guard = guard_of(call, "retry")
        assert b"gave no whole answer" in passed_on(guard, pieces_of(call), Ending.UPSTREAM_CUT)
        assert guard.decision is Decision.RAISED


@pytest.mark.parametrize(("name", "cuts"), [("anthropic", False), ("cohere", True)])
def test_the_connection_is_broken_only_where_an_error_event_would_not_raise(name, cuts):
    guard = guard_of(STREAMS[name])
    passed_on(guard, pieces_of(STREAMS[name])[:3])
    assert (guard.decision, guard.cuts) == (Decision.RAISED, cuts)


def test_an_http_error_is_left_to_the_sdk():
    guard = guard_of(chat.recording(status=500), "retry")
    assert (guard.head_is_due, guard.feed(b"{"), guard.unguarded) == (True, [b"{"], None)


def test_past_either_bound_a_stream_passes_and_frees_what_it_held():
    call, size = chat.recording(), len(b"".join(chat.WORDS))
    budget = HoldBudget(call_bytes=size, total_bytes=size + 10)
    first, second = guard_of(call, "retry", budget=budget), guard_of(call, "retry", budget=budget)
    assert first.feed(b"".join(chat.WORDS)) == []
    assert passed_on(second, chat.WORDS) == b"".join(chat.WORDS)
    assert passed_on(first, chat.WORDS) == b"".join(chat.WORDS * 2)
    assert (first.unguarded, second.unguarded) == ("it is too large to hold",) * 2
    assert budget.free_bytes == size + 10


@pytest.mark.parametrize("pieces", [[b"data: 1\n\n", b"data: 2"], [b'data: {"tick": 1}\n\n']])
def test_a_stream_of_an_unknown_dialect_passes(pieces):
    guard = guard_of(chat.recording(url="https://llm.invalid/events", body={}))
    assert (passed_on(guard, pieces), guard.unguarded) == (b"".join(pieces), "its format is not known")


def test_a_fault_in_the_guard_passes_everything(monkeypatch):
    monkeypatch.setattr("wiretape.analysis.guard.decision.judge_finished", lambda *_: 1 / 0)
    guard = guard_of(chat.recording())
    assert passed_on(guard, chat.NOTICE) == b"".join(chat.NOTICE)
    assert "ZeroDivisionError" in guard.unguarded


def test_bedrocks_events_in_another_framing_are_cut_since_its_error_cannot_be_told_there():
    call = like(
        "bedrock", [chat.sse({"contentBlockIndex": 0, "delta": {"text": "The"}}, "contentBlockDelta")]
    )
    guard = guard_of(call)
    passed_on(guard, pieces_of(call))
    assert (guard.decision, guard.cuts) == (Decision.RAISED, True)
