import pytest

from tests.support.chat import (
    DONE,
    HEALTHY,
    NOTICE,
    NOTICE_TEXT,
    WORDS,
    content,
    delta,
    finish,
    question,
    sse,
    usage,
)
from tests.support.dialects import STREAMS, WHOLE, dumps
from tests.support.judging import judge
from wiretape.core.recording import Ending, Mark
from wiretape.core.rules import Outcome, Rules

ERROR = sse({"error": {"code": 502, "message": "gone"}, "choices": []})
JSON = (("Content-Type", "application/json"),)
CUT, LEFT = {"ending": Ending.UPSTREAM_CUT}, {"ending": Ending.CLIENT_CLOSED}

EXAMPLES = [
    ("in_progress", None, "The call is still open.", HEALTHY, {"ending": None}),
    ("unreachable", True, "No response came", [], {"status": None, "ending": Ending.CONNECT_FAILED}),
    ("unreachable", True, "No response came", [], {"status": None, **CUT}),
    ("http_error", True, "HTTP 429: Slow down.", [b'{"error":{"message":"Slow down."}}'], {"status": 429}),
    ("http_error", True, "HTTP 502: Bad gateway.", [b"<h1>Bad\n gateway</h1>"], {"status": 502}),
    ("http_error", True, "HTTP 400.", [], {"status": 400, **CUT}),
    ("stream_error", True, "in its body: gone.", [*WORDS, finish("length"), ERROR, DONE], {}),
    ("stream_error", True, "in its body: gone.", [*WORDS, ERROR], {"marks": {Mark.LOST}, **CUT}),
    ("stream_error", True, '"abort"', [*WORDS, finish("abort"), DONE], {}),
    ("stream_error", True, '"error"', [*WORDS, finish("error"), finish("stop"), DONE], {}),
    ("unknown", None, "Part of the response is missing", HEALTHY, {"marks": {Mark.LOST}}),
    ("unknown", None, "capture limit", WORDS, {"marks": {Mark.CAPPED}}),
    ("unknown", None, "pruned", [], {"marks": {Mark.PRUNED}}),
    ("unknown", None, "recorder stopped", WORDS, {"ending": Ending.RECORDER_STOPPED}),
    ("defective", True, "is not valid JSON (event 4)", [*WORDS, b'data: {"a\n\n', finish(), DONE], {}),
    ("stalled", True, "gave up after 10.0 s", WORDS, {"silence_us": 10_000_000, **LEFT}),
    ("stalled", True, "gave up after 30.0 s", [], {"status": None, "silence_us": 30_000_000, **LEFT}),
    ("stalled", True, "idle limit closed", WORDS, {"ending": Ending.TIMED_OUT, "silence_us": 2_000_000}),
    ("client_aborted", None, "The client left", WORDS, {"silence_us": 9_999_999, **LEFT}),
    ("incomplete", True, "ended cleanly after 3 events, without [DONE].", WORDS, {}),
    ("incomplete", True, "was cut after 1 event, without [DONE].", [WORDS[0], WORDS[1][:30]], CUT),
    ("incomplete", True, "after a finish reason, without [DONE].", [*WORDS, finish(), usage()], {}),
    ("incomplete", True, "before any event", [], {}),
    ("incomplete", True, "without [DONE]", [*WORDS, finish(), b"data: [DO"], {}),
    ("incomplete", True, "without [DONE]", WORDS, {"silence_us": 60_000_000, **CUT}),
    ("incomplete", True, "middle of its JSON body", [WHOLE["openai-chat"].body[:-1]], {"headers": JSON}),
    ("incomplete", True, "not in the openai-chat format: <p>Log in", [b"<p>Log in"], {"headers": ()}),
    ("notice", True, NOTICE_TEXT, NOTICE, {}),
    ("notice", True, NOTICE_TEXT, [*WORDS, content(NOTICE_TEXT), finish("length"), DONE], {}),
    ("filtered", False, '"content_filter"', [*WORDS, finish("content_filter"), DONE], {}),
    ("filtered", False, "refused", [delta(refusal="I cannot."), finish(), DONE], {}),
    ("token_limit", False, '"length"', [*WORDS, finish("length"), DONE], {}),
    ("token_limit", False, '"length"', [*WORDS, finish("length"), finish("stop"), DONE], {}),
    ("defective", True, "has no tool call (event 4).", [*WORDS, finish("tool_calls"), usage(), DONE], {}),
    (
        "defective",
        True,
        "no text and no tool call",
        HEALTHY[-3:],
        {"rules": Rules(fail_on=("empty_answer",))},
    ),
    ("complete", False, "but it stops with", [finish("tool_calls"), DONE], {"rules": Rules(fail_on=())}),
    ("complete", False, "The stream ended with [DONE].", HEALTHY, {}),
    ("complete", False, "[DONE]", HEALTHY, {"silence_us": 400_000, **LEFT}),
    ("complete", False, "[DONE]", HEALTHY, CUT),
    ("complete", False, "[DONE]", HEALTHY, {"ending": Ending.TIMED_OUT}),
    ("complete", False, "[DONE]", HEALTHY, {"ending": Ending.RECORDER_STOPPED}),
    ("complete", False, "[DONE]", [*HEALTHY, b"data: {oops\n\n"], {}),
    ("complete", False, "A whole JSON body arrived.", [WHOLE["openai-chat"].body], {}),
    ("complete", False, "The response ended cleanly.", [b"Moved"], {"status": 307, "headers": ()}),
]


@pytest.mark.parametrize(
    ("outcome", "failed", "reason", "chunks", "options"), EXAMPLES, ids=lambda x: str(x)[:20]
)
def test_each_outcome_has_its_flag_and_reason(outcome, failed, reason, chunks, options):
    result = judge(chunks, **options)
    assert (result.outcome, result.failed) == (outcome, failed)
    assert reason in result.reason


def test_the_examples_cover_every_outcome():
    assert {example[0] for example in EXAMPLES} == set(Outcome)


def test_the_stall_limit_is_a_setting():
    result = judge(WORDS, rules=Rules(stall_seconds=0.5), silence_us=600_000, **LEFT)
    assert (result.outcome, result.warnings) == ("stalled", ("long_gap",))


def test_a_client_that_left_keeps_its_timings_and_has_no_usage():
    result = judge(WORDS, **LEFT)
    assert (result.text, result.first_token_ms, result.duration_ms) == ("The sky is", 10, 31)
    assert (result.input_tokens, result.output_tokens, result.cost_usd) == (None, None, None)


@pytest.mark.parametrize(
    ("host", "chunks", "ending", "outcome"),
    [
        ("api.perplexity.ai", [*WORDS, finish()], Ending.CLEAN, "complete"),
        ("api.minimax.io", [*WORDS, finish("length")], Ending.CLEAN, "token_limit"),
        ("GPU-1.corp.invalid:8000", [*WORDS, finish()], Ending.CLEAN, "complete"),
        ("[::1]:8000", [*WORDS, finish()], Ending.CLEAN, "complete"),
        ("[::1]:8001", [*WORDS, finish()], Ending.CLEAN, "incomplete"),
        ("api.perplexity.ai.invalid", [*WORDS, finish()], Ending.CLEAN, "incomplete"),
        ("api.perplexity.ai", [*WORDS, finish()], Ending.UPSTREAM_CUT, "incomplete"),
        ("api.perplexity.ai", WORDS, Ending.CLEAN, "incomplete"),
        ("api.perplexity.ai", [*WORDS, content("b", 1), finish()], Ending.CLEAN, "incomplete"),
    ],
)
def test_a_host_without_done_needs_a_finish_reason_and_a_clean_end(host, chunks, ending, outcome):
    rules = Rules(hosts_without_done=("*.corp.invalid", "[::1]:8000"))
    assert (
        judge(chunks, url=f"https://{host}/chat/completions", ending=ending, rules=rules).outcome == outcome
    )


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (sse({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}, "error"), "busy"),
        (sse({"error": {"code": "server_error", "message": "busy"}}), "busy"),
        (sse({"error": {"code": 503}}), "503"),
        (sse({"error": "busy"}), "busy"),
        (sse({"error": True, "message": "busy"}), "busy"),
        (sse({"object": "error", "message": "busy", "code": 400}), "busy"),
        (b"event: error\ndata: busy\n\n", "busy"),
        (b'error: {"code":400,"message":"busy"}\n\n', "busy"),
        (dumps({"error": {"code": 503, "message": "busy"}}, indent=2) + b"\n", "busy"),
    ],
)
@pytest.mark.parametrize("name", ["openai-chat", "anthropic", "gemini", "openai-responses", "generic"])
def test_an_in_band_error_outranks_the_ending(name, event, message):
    first, *rest = [chunk.data for chunk in STREAMS[name].chunks]
    for chunks in ([first, event], [first, event, *rest], [b": open\n\n", event]):
        result = judge(chunks, name)
        assert (result.outcome, result.error) == ("stream_error", message)


def test_plain_text_in_a_known_stream_is_an_error_only_if_it_names_one():
    assert judge([*WORDS, b"data: Internal Server Error\n\n", DONE]).error == "Internal Server Error"
    assert judge([*WORDS, b"data: keep-alive\n\n", finish(), DONE]).outcome == "complete"
    assert judge([b"data: 3 tests failed\n\n"], "generic", body={}).outcome == "complete"


@pytest.mark.parametrize("blank", [None, "", {}, False, {"message": "", "type": "", "code": None}])
def test_a_blank_error_field_is_no_error(blank):
    event = sse({"error": blank, "choices": [{"delta": {"content": "a"}, "error": blank}]})
    assert judge([event, *HEALTHY]).outcome == "complete"


@pytest.mark.parametrize(
    "body",
    [
        b'{"error":"busy"}',
        b'[{"error":{"code":429,"message":"busy"}}]',
        b'{"detail":"busy"}',
        b'{"Message":"busy"}',
        b'{"error":{"error":{"message":"busy"}}}',
        b"busy\n",
    ],
)
def test_an_http_errors_message_is_found_in_any_shape(body):
    result = judge([body], status=503, headers=JSON, body=question())
    assert (result.outcome, result.error, result.streamed) == ("http_error", "busy", False)
