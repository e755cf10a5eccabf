import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import chat, corpus
from tests.support.dialects import STREAMS, WHOLE, compressed
from tests.support.raw import ask, fetch
from wiretape import WiretapeError
from wiretape.analysis.analyze import analyze
from wiretape.analysis.faults.apply import NOTICE, UnfitFaultError, apply_fault, last_open_boundary
from wiretape.analysis.faults.reshaping import at_speed, decoded
from wiretape.analysis.faults.specs import BREAKING_KINDS, parse_fault
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.headers import header
from wiretape.core.rules import Rules
from wiretape.privacy.compressed import recut

MEANT = {"cut": "incomplete", "end": "incomplete", "notice": "notice", "error": "stream_error"}
KNOWN = [name for name in STREAMS if name != "generic"]


def broken(recording, spec, speed=1):
    return apply_fault(at_speed(recording, speed), parse_fault(spec))


def judge(recording):
    return analyze(recording, Rules())


@pytest.mark.parametrize("name", KNOWN)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), coding=st.sampled_from([None, "gzip", "br", "zstd"]), size=st.integers(1, 400))
def test_each_fault_causes_its_outcome_in_every_dialect(name, data, coding, size):
    whole = STREAMS[name]
    recording = broken(compressed(whole, coding) if coding else whole, f"split:{size}")
    boundary = data.draw(st.integers(0, last_open_boundary(ParsedCall(whole))))
    kind = data.draw(st.sampled_from(BREAKING_KINDS))
    result = judge(broken(recording, f"{kind}@{boundary}"))
    assert (result.outcome, result.dialect) == (MEANT[kind], judge(whole).dialect)
    assert judge(whole).text.startswith(result.text.removesuffix(NOTICE))
    assert kind in ("notice", "error") or result.event_count == boundary


@pytest.mark.parametrize("name", [n for n, case in corpus.CASES.items() if case.expect["streamed"]])
def test_faults_cause_their_outcomes_in_real_streams(name):
    recording, expect = corpus.CASES[name]
    for kind, outcome in MEANT.items():
        for position in ("0", "50%"):
            try:
                assert judge(broken(recording, f"{kind}@{position}")).outcome == outcome
            except UnfitFaultError:
                assert expect["dialect"] == "generic" or expect["outcome"] == "http_error"
            except AssertionError:
                # The stream's own error comes before the fault.
                assert expect["outcome"] == "stream_error"


@pytest.mark.parametrize("name", STREAMS)
def test_the_harmless_faults_change_only_pace_and_boundaries(name):
    recording = compressed(STREAMS[name], "gzip")
    split = broken(recording, "split:3")
    assert (split.body, max(len(chunk.data) for chunk in split.chunks)) == (recording.body, 3)
    stalled = broken(recording, "stall@1:30", speed=0)
    assert stalled.body == decoded(recording).body
    assert (stalled.chunks[0].at_us, stalled.chunks[-1].at_us) == (0, 30_000_000)
    assert (judge(stalled).outcome, judge(stalled).max_gap_ms) == ("complete", 30_000)


@pytest.mark.parametrize("recording", [*STREAMS.values(), *WHOLE.values()])
def test_an_http_fault_has_the_providers_error_body(recording):
    limited = broken(recording, "http:429")
    assert (judge(limited).outcome, judge(limited).error) == (
        "http_error",
        "Too Many Requests (injected by wiretape).",
    )
    assert header(limited.response.headers, "retry-after") == "1"
    assert header(broken(recording, "http:400").response.headers, "retry-after") is None


def test_a_cut_shows_even_where_the_recording_had_no_chunked_framing(serve):
    unframed = chat.recording(headers=chat.SSE[:1])
    wire = fetch(serve(unframed, fault=("cut@2",)).url)
    assert (wire.chunks, wire.ending) == (chat.WORDS[:2], "closed")
    assert b"chunked" in wire.head


def test_a_fault_can_fall_inside_a_chunk():
    body = b"".join(chat.HEALTHY)
    recording = chat.recording(recut(body, [chat.recording([body]).chunks[0]]))
    assert broken(recording, "end@2").body == b"".join(chat.WORDS[:2])


@pytest.mark.parametrize(
    ("spec", "result"),
    [
        ("cut@2", ("The sky", "APIConnectionError")),
        ("end@50%", ("The sky is", None)),
        ("notice@2", (f"The sky{NOTICE}", None)),
        ("error@2", ("The sky", "APIError")),
        ("stall@2:0.01", ("The sky is blue.", None)),
        ("http:429", ("", "RateLimitError")),
        ("split:1", ("The sky is blue.", None)),
    ],
)
def test_the_openai_sdk_meets_each_fault_once(serve, spec, result):
    url = f"{serve(chat.recording(), fault=(spec,), strict=spec != 'split:1').url}/v1"
    text, error = ask(url)
    # Which class a cut raises has changed between the SDK's releases.
    assert (text, "APIConnectionError" if error == "RemoteProtocolError" else error) == result
    assert ask(url) == ("The sky is blue.", None)


def every_boundary(serve, name, kind):
    for boundary in range(last_open_boundary(ParsedCall(STREAMS[name])) + 1):
        yield serve(STREAMS[name], call="1", fault=(f"{kind}@{boundary}",), proxy=False).url


@pytest.mark.parametrize("name", ["anthropic", "anthropic-tool"])
@pytest.mark.slow
def test_the_anthropic_sdk_parses_the_injected_events(serve, name):
    import anthropic

    def final_message(url):
        with client.with_options(base_url=url).messages.stream(
            model="m", max_tokens=9, messages=[]
        ) as events:
            return events.get_final_message()

    with anthropic.Anthropic(base_url="http://127.0.0.1:9", api_key="made-up", max_retries=0) as client:
        for url in every_boundary(serve, name, "notice"):
            message = final_message(url)
            assert (message.content[-1].text, message.stop_reason) == (NOTICE, "end_turn")
        for url in every_boundary(serve, name, "error"):
            with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
                final_message(url)


@pytest.mark.parametrize("name", ["openai-responses", "openai-responses-tool"])
@pytest.mark.slow
def test_the_openai_sdk_parses_injected_responses_events(serve, name):
    import openai

    def final_response(url):
        with client.with_options(base_url=url).responses.stream(model="m", input="Why?") as events:
            return events.get_final_response()

    with openai.OpenAI(base_url="http://127.0.0.1:9", api_key="made-up", max_retries=0) as client:
        for url in every_boundary(serve, name, "notice"):
            assert final_response(url).output[-1].content[0].text == NOTICE
        for url in every_boundary(serve, name, "error"):
            with pytest.raises(openai.APIError, match="injected by wiretape"):
                final_response(url)


def test_options_choose_how_many_attempts_fail_and_at_which_call(serve):
    other = chat.recording(body=chat.question("How?"))
    replay = serve(chat.recording(), other, fault=("http:500",), fault_attempts=2, fault_call="2")
    assert [fetch(replay.url, prompt).status for prompt in ["Why?", *["How?"] * 3]] == [200, 500, 500, 200]


def test_by_order_a_retry_gets_the_same_call_and_a_new_request_the_next(serve):
    replay = serve(chat.recording(), chat.recording(chat.NOTICE), fault=("end@1",), match="order")
    assert [fetch(replay.url, prompt).chunks for prompt in "AABB"] == [
        chat.WORDS[:1],
        chat.HEALTHY,
        chat.WORDS[:1],
        chat.NOTICE,
    ]


@pytest.mark.parametrize(
    ("recording", "spec", "why"),
    [
        (chat.recording(), "cut@7", "N runs from 0 to 6"),
        (WHOLE["openai-chat"], "notice@0", "it is not a stream"),
        (
            chat.recording([b"data: 1\n\n"] * 2, url="https://app.invalid/feed"),
            "end@1",
            "its dialect is unknown",
        ),
        (chat.recording([b"no"], status=500), "cut@0", "it is an HTTP 500"),
        (chat.recording([], status=None, ending="connect_failed"), "split:1", "it got no response"),
    ],
)
def test_a_fault_that_fits_nothing_is_refused_at_the_start(serve, recording, spec, why):
    with pytest.raises(WiretapeError, match=f"{spec} does not fit call 1, because .*{why}"):
        serve(recording, fault=(spec,))


def test_a_call_that_a_fault_does_not_fit_is_served_whole_with_a_warning(serve):
    replay = serve(
        chat.recording(), chat.recording(chat.NOTICE, body=chat.question("How?")), fault=("cut@6",)
    )
    assert fetch(replay.url, "How?").chunks == chat.NOTICE
    assert "served unbroken" in replay.events[0]


@pytest.mark.parametrize(
    ("spec", "hint"),
    [
        *(
            (spec, "the forms are cut@N")
            for spec in ("", "cut", "cut@", "cut@-1", "snip@2", "stall@2", "http@500")
        ),
        ("cut@101%", "0% to 100%"),
        ("http:200", "400 to 599"),
        ("split:0", "1 to 1,000,000"),
        ("stall@1:999999", "86,400"),
    ],
)
def test_a_malformed_spec_names_the_valid_forms(spec, hint):
    with pytest.raises(WiretapeError, match=hint):
        parse_fault(spec)


def test_case_and_spaces_in_a_spec_do_not_matter():
    assert parse_fault(" Stall @ 50% : 1.5s") == parse_fault("stall@50%:1.5s")


@given(
    st.sampled_from([*BREAKING_KINDS, "stall", "http", "split"]),
    st.text("@:%.0123456789-e²٣ ", max_size=8)
    | st.from_regex(r"(@[0-9]{1,2}%?)?(:[0-9]{1,3})?", fullmatch=True),
    st.sampled_from([*STREAMS.values(), *WHOLE.values()]),
)
def test_any_spec_is_applied_or_refused_clearly(kind, rest, recording):
    try:
        outcome = judge(broken(recording, kind + rest)).outcome
    except WiretapeError:
        return
    assert outcome == {**MEANT, "http": "http_error"}.get(kind, "complete")
