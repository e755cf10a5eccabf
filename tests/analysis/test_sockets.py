import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import sockets
from tests.support.turns import ASK, CREATE, LIVE, REALTIME, RESPONSES, SETUP, handshake, split
from wiretape.analysis.analyze import analyze
from wiretape.analysis.turns import MAX_PENDING_BYTES, SocketMessage, TurnSplitter
from wiretape.core.recording import Ending
from wiretape.core.rules import Rules
from wiretape.formats.har.sockets import har_messages


def verdicts(*arguments, **options):
    judged = [analyze(each, Rules()) for each in split(*arguments, **options)]
    return [(each.outcome, each.text) for each in judged]


def interleaved(first, second):
    return [event for pair in zip(first, second, strict=True) for event in pair]


def test_lanes_on_one_socket_are_kept_apart():
    a, b = (
        [{**event, "stream_id": lane} for event in sockets.responses_events(lane, [lane])] for lane in "ab"
    )
    asks = [{**CREATE, "stream_id": lane} for lane in "ab"]
    assert verdicts(RESPONSES, *asks, interleaved(b, a)) == [("complete", "a"), ("complete", "b")]


def test_a_steered_response_and_its_successor_are_two_turns():
    first = sockets.responses_events(1)
    steer = {"type": "response.steer", "input": "Shorter."}
    steps = (CREATE, first[:3], steer, first[3:], sockets.responses_events(2))
    assert verdicts(RESPONSES, *steps) == [("complete", sockets.TEXT)] * 2
    assert json.loads(split(RESPONSES, *steps)[1].request.body) == steer


def test_overlapping_realtime_responses_are_told_apart_by_id():
    events = interleaved(sockets.realtime_events(1), sockets.realtime_events(2, "cancelled"))
    assert verdicts(REALTIME, CREATE, CREATE, events) == [
        ("complete", sockets.TEXT),
        ("client_aborted", sockets.TEXT),
    ]


@pytest.mark.parametrize(
    ("status", "details", "outcome"),
    [
        ("cancelled", {"reason": "turn_detected"}, "client_aborted"),
        ("incomplete", {"reason": "max_output_tokens"}, "token_limit"),
        ("incomplete", {"reason": "content_filter"}, "filtered"),
        ("failed", {"error": {"message": "busy"}}, "stream_error"),
    ],
)
def test_a_realtime_status_is_its_outcome(status, details, outcome):
    assert verdicts(REALTIME, CREATE, sockets.realtime_events(1, status, **details))[0][0] == outcome


def test_a_realtime_error_fails_only_the_turn_that_never_began():
    error, events = {"type": "error", "error": {"message": "no"}}, sockets.realtime_events(1)
    assert verdicts(REALTIME, CREATE, [error, *events]) == [("complete", sockets.TEXT)]
    assert verdicts(REALTIME, CREATE, [error], CREATE, events) == [
        ("stream_error", ""),
        ("complete", sockets.TEXT),
    ]


def test_an_interrupted_live_turn_is_no_failure_and_a_cut_one_is():
    spoken = sockets.live_events()
    interrupted = [*spoken[:2], {"serverContent": {"interrupted": True}}, spoken[-1]]
    found = verdicts(
        LIVE, SETUP, [{"setupComplete": {}}], ASK, interrupted, spoken[:3], ending=Ending.UPSTREAM_CUT
    )
    assert found == [("client_aborted", "The"), ("incomplete", "The sky")]


@pytest.mark.parametrize("ending", [Ending.CLIENT_CLOSED, Ending.UPSTREAM_CUT, Ending.TIMED_OUT])
def test_an_idle_socket_is_no_failure_however_it_ends(ending):
    assert verdicts(REALTIME, [{"type": "session.created"}], ending=ending) == [("complete", "")]
    assert verdicts(REALTIME, CREATE, sockets.realtime_events(1), ending=ending) == [
        ("complete", sockets.TEXT)
    ]


def test_endless_audio_is_held_only_so_far():
    opened, told = [], []
    turns = TurnSplitter(handshake(REALTIME), lambda call: opened.append(call) or told.append)
    audio = json.dumps({"type": "input_audio_buffer.append", "audio": "A" * 2**20}).encode()
    for data in [audio] * 40 + [json.dumps(CREATE).encode()]:
        turns.add(SocketMessage(True, data, False, 0))
    assert MAX_PENDING_BYTES / 2 < len(opened[0].request.body) <= MAX_PENDING_BYTES
    assert (json.loads(opened[0].request.body)[-1], told) == (CREATE, ["request_dropped"])


_KEYS = st.sampled_from(
    [
        "type",
        "response",
        "id",
        "response_id",
        "error",
        "code",
        "stream_id",
        "event_id",
        "setup",
        "model",
        "clientContent",
        "turns",
        "turnComplete",
        "serverContent",
        "modelTurn",
        "parts",
        "toolCall",
        "toolResponse",
        "item",
        "session",
        "usage",
        "realtimeInput",
        "text",
    ]
)
_WORDS = st.sampled_from(
    ["response.create", "response.created", "response.done", "response.completed", "error"]
)
_VALUES = st.recursive(
    _WORDS | st.booleans() | st.none() | st.integers(0, 2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)
_PAYLOADS = st.dictionaries(_KEYS, _VALUES, max_size=3) | st.builds(dict, type=_WORDS)


@given(
    st.sampled_from([RESPONSES, REALTIME, "/other"]), st.lists(_PAYLOADS | st.lists(_PAYLOADS, max_size=3))
)
def test_whatever_passes_is_kept_once_and_judged(path, steps):
    calls = split(path, *steps)
    passed = [json.dumps(each) for step in steps for each in (step if isinstance(step, list) else [step])]
    kept = [message.data for message in har_messages(calls)]
    # A message that is no object with fields stands in a request as a string.
    assert sorted(each.strip('"') for each in kept) == sorted(passed)
    assert all(analyze(call, Rules()).outcome != "in_progress" for call in calls)


@given(st.lists(_PAYLOADS | st.lists(_PAYLOADS, max_size=3)))
def test_no_live_message_upsets_the_verdict(steps):
    assert all(analyze(call, Rules()).outcome != "in_progress" for call in split(LIVE, *steps))


def only(*arguments):
    (turn,) = split(*arguments)
    return analyze(turn, Rules())


def test_xais_realtime_turns_are_read():
    created, *_, done = sockets.realtime_events(1)
    call = {"response_id": "resp_1", "call_id": "c"}
    events = [
        created,
        *(
            {"type": "response.function_call_arguments.delta", **call, "delta": each}
            for each in ('{"a"', ":1}")
        ),
        {"type": "response.function_call_arguments.done", **call, "name": "f", "arguments": '{"a":1}'},
        {**done, "usage": done["response"]["usage"]},
    ]
    done["response"] |= {"status_details": "unimplemented", "usage": {}}
    result = only(REALTIME, CREATE, events)
    assert (result.outcome, result.warnings, result.output_tokens) == ("complete", (), 50)
    assert [(each.name, each.arguments) for each in result.tool_calls] == [("f", '{"a":1}')]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"turnCompleteReason": "GENERATED_AUDIO_SAFETY"}, "filtered"),
        ({"turnCompleteReason": "INPUT_IMAGE_CELEBRITY"}, "filtered"),
        ({"turnCompleteReason": "MALFORMED_FUNCTION_CALL"}, "stream_error"),
        ({"turnCompleteReason": "NEED_MORE_INPUT"}, "complete"),
        ({"interactionStatus": "IN_PROGRESS"}, "client_aborted"),
    ],
)
def test_how_a_gemini_live_turn_completes_is_its_outcome(fields, outcome):
    events = sockets.live_events()
    events[-1]["serverContent"] |= fields
    assert only(LIVE, SETUP, ASK, events).outcome == outcome


@pytest.mark.parametrize(
    "aside",
    [
        {"type": "response.steer.failed", "error": {"code": "too_many_pending_steers", "message": "No."}},
        {"type": "error", "status": 400, "error": {"message": "Too large.", "details": {"buffer_id": "b"}}},
    ],
)
def test_an_error_about_another_message_leaves_the_turn_running(aside):
    events = sockets.responses_events(1)
    assert verdicts(RESPONSES, CREATE, [*events[:4], aside, *events[4:]]) == [("complete", sockets.TEXT)]


def test_an_error_about_a_buffer_can_refuse_the_turn_that_named_it():
    refusal = {"type": "error", "error": {"message": "Expired.", "details": {"buffer_id": "b"}}}
    assert verdicts(RESPONSES, CREATE, [refusal]) == [("stream_error", "")]


def test_realtime_prices_cached_audio_under_a_model_that_only_the_session_names():
    events = sockets.realtime_events(1)
    cached = {"cached_tokens": 3200, "cached_tokens_details": {"text_tokens": 128, "audio_tokens": 3072}}
    events[-1]["response"]["usage"] = {
        "input_tokens": 4200,
        "output_tokens": 1000,
        "input_token_details": {"text_tokens": 200, "audio_tokens": 4000, **cached},
        "output_token_details": {"audio_tokens": 1000},
    }
    session = {"type": "session.updated", "session": {"model": "gpt-realtime"}}
    turns = split("/v1/realtime?call_id=rtc_1", [session], CREATE, events, CREATE, events)
    assert [analyze(turn, Rules()).cost_usd for turn in turns] == [pytest.approx(0.0953, rel=0.01)] * 2


def test_gemini_live_prices_audio_as_audio():
    def cost(modality):
        events = sockets.live_events()
        events[-1]["usageMetadata"]["responseTokensDetails"] = [{"modality": modality, "tokenCount": 4}]
        return only(LIVE, {"setup": {"model": "models/gemini-live-2.5-flash-preview"}}, ASK, events).cost_usd

    assert cost("AUDIO") > 2 * cost("TEXT")
