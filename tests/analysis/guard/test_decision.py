import json
import random
import re
import tracemalloc
from itertools import accumulate, pairwise

import jsonschema
import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.dialects import (
    CODINGS,
    PIECES,
    STREAMS,
    WHOLE,
    anthropic_events,
    compress_pieces,
    compressed,
    like,
    named,
    text_block,
)
from tests.support.rarer_dialects import JSON, RARER_STREAMS, RARER_WHOLE
from tests.support.sockets import responses_events
from tests.support.turns import CREATE, RESPONSES, split
from wiretape.analysis.analyze import analyze
from wiretape.analysis.guard.decision import Decision, guard_for
from wiretape.analysis.guard.plan import GUARDED_OUTCOMES, HoldBudget, guard_plan
from wiretape.core.headers import header
from wiretape.core.recording import MB, Chunk, End, Ending, Response
from wiretape.core.rules import Rules
from wiretape.replay.guarding import apply_guard

EVERY_STREAM = {name: call for name, call in (STREAMS | RARER_STREAMS).items() if name != "generic"}
DOCUMENTS = {
    name: call for name, call in (WHOLE | RARER_WHOLE).items() if name not in ("generic", "embeddings")
}


class App:
    """Drives the guard on a call's request, and keeps what the app gets."""

    def __init__(self, call, mode="error", budget=None, outcomes=GUARDED_OUTCOMES, rules=None):
        plan = guard_plan(mode, None, outcomes, rules or Rules())
        self.guard = guard_for(call.request, plan, budget or HoldBudget())
        self.call, self.head, self.body = call, None, b""
        if self.guard:
            self.attempt(call.response)

    def attempt(self, response):
        self.guard.begin(self.call.uid)
        if response:
            self.take(self.guard.respond(response))
        return self

    def take(self, output):
        pieces = []
        for item in output:
            if isinstance(item, Response):
                assert self.head is None
                self.head = item
            else:
                assert self.head
                pieces.append(item)
        self.body += b"".join(pieces)
        return b"".join(pieces)

    def feed(self, *pieces):
        return b"".join([self.take(self.guard.feed(piece)) for piece in pieces])

    def gets(self, pieces, ending=Ending.CLEAN):
        self.feed(*pieces)
        self.take(self.guard.end(ending))
        return self.body

    @property
    def error(self):
        return json.loads(self.body.rpartition(b"data: ")[2])["error"]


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


def asking(mode="retry", **fields):
    return App(chat.recording(body=chat.question() | fields), mode)


@pytest.mark.parametrize("mode", ["error", "retry"])
@pytest.mark.parametrize("name", EVERY_STREAM)
def test_a_healthy_stream_arrives_byte_for_byte_after_decoding_however_it_is_divided(name, mode):
    plain = EVERY_STREAM[name]
    for call in [plain, *(compressed(plain, coding) for coding in CODINGS)]:
        for pieces in [pieces_of(call), *chunkings(call.body, 2)]:
            budget = HoldBudget()
            app = App(call, mode, budget)
            assert header(app.head.headers, "transfer-encoding") == "chunked"
            assert header(app.head.headers, "content-encoding") is None
            assert app.gets(pieces) == plain.body
            assert (app.guard.decision, budget.free_bytes) == (Decision.PASSED, HoldBudget().free_bytes)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_document_passes_as_it_came_and_half_of_one_becomes_a_502(name):
    sample = DOCUMENTS[name]
    url = re.sub("-with-response-stream|_stream", "", sample.request.url)
    sample = replace(sample, request=replace(sample.request, url=url))
    for call in (sample, compressed(sample, "gzip")):
        app = App(call)
        assert (app.gets(pieces_of(call)), app.head) == (call.body, call.response)
        app = App(call)
        assert call.uid.encode() in app.gets([call.body[:-20]], Ending.UPSTREAM_CUT)
        assert app.head.status == 502


@pytest.mark.parametrize("name", EVERY_STREAM)
def test_no_prefix_that_lacks_the_ending_is_accepted(name):
    call, chance = EVERY_STREAM[name], random.Random(name)
    refused = 0
    ends = accumulate(map(len, pieces_of(call)), initial=0)
    near_ends = {end + step for end in ends for step in range(-4, 3)}
    sizes = [size for size in range(len(call.body)) if size in near_ends or size % 17 == 0]
    for size in sizes:
        prefix, at = call.body[:size], chance.randrange(size + 1)
        app = App(call)
        got, guard = app.gets(filter(None, [prefix[:at], prefix[at:]])), app.guard
        verdict = judged_as(call, prefix)
        assert (guard.decision is Decision.RAISED) == bool(verdict.failed), (prefix, verdict.reason)
        if guard.decision is Decision.PASSED:
            assert (verdict.text, verdict.outcome) == (judged_as(call, call.body).text, "complete"), prefix
            continue
        refused += 1
        seen = judged_as(call, got, Ending.UPSTREAM_CUT if guard.cuts else Ending.CLEAN)
        assert seen.outcome == "stream_error", got
        assert f"wiretape: call {call.uid}" in seen.error
    assert refused > len(sizes) / 2


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"to": "+15550100", "message": "Hello"}),
        ("/v1/messages", {"messages": [{"content": "Hello", "destination_number": "+15550100"}]}),
        ("/v1/messages", {"model": "Civic", "note": "The brakes squeak"}),
        ("/api/chat", {"messages": [{"role": "user", "content": "Hello"}]}),
        ("/deploy", {"stream": True, "model": "ranker", "input": "v2"}),
        ("/mcp", json.loads(STREAMS["generic"].request.body)),
        ("/v1/embeddings", {"model": "m", "input": "Hello"}),
        ("/v1/messages/count_tokens", chat.question()),
    ],
)
def test_only_a_request_to_generate_is_guarded(path, body):
    assert App(chat.recording(url=f"https://app.invalid{path}", body=body)).guard is None


@pytest.mark.parametrize("status", [201, 202, 204, 307, 429, 500])
def test_any_status_but_200_passes_as_it_came(status):
    call = chat.recording(status=status, headers=JSON)
    app = App(call, "retry")
    assert (app.gets([b'{"error": "No"}']), app.head) == (b'{"error": "No"}', call.response)
    assert (app.guard.action, app.guard.unguarded) == (None, None)


def test_an_apps_own_stream_on_a_providers_path_passes():
    app = App(chat.recording(url="https://app.invalid/api/chat"), "retry")
    failure = chat.sse({"type": "error", "errorText": "No"})
    assert (app.gets([failure]), app.guard.action) == (failure, None)


def test_text_goes_on_at_once_and_only_the_ending_waits():
    app = App(chat.recording())
    assert [app.feed(each) for each in chat.HEALTHY] == [
        *chat.HEALTHY[:4],
        b"",
        b"",
        b"".join(chat.HEALTHY[4:]),
    ]


def test_half_an_event_waits_and_a_comment_does_not():
    app = App(chat.recording())
    first, second, _ = chat.WORDS
    assert [app.feed(each) for each in (first + second[:20], second[20:], b": ping\n\n")] == [
        first,
        second,
        b": ping\n\n",
    ]


def test_text_that_only_looked_like_a_notice_follows_with_the_next_and_the_app_is_kept_alive():
    app = App(chat.recording())
    aside, more = chat.content("[Searching the web]"), chat.content(" and so on")
    assert (app.guard.keep_alive, app.feed(aside), app.guard.keep_alive) == (b"", b"", b": keep-alive\n\n")
    assert (app.feed(more), app.guard.keep_alive) == (aside + more, b"")


@pytest.mark.parametrize(
    ("name", "keep_alive"), [("gemini", b"\n\n"), ("gemini-array", b" "), ("ollama", b" "), ("bedrock", b"")]
)
def test_each_format_has_its_own_keep_alive(name, keep_alive):
    assert App(STREAMS[name], "retry").guard.keep_alive == keep_alive


NOTICED = {
    "openai": chat.recording(chat.NOTICE),
    "anthropic": like("anthropic", anthropic_events(text_block([*PIECES, chat.NOTICE_TEXT]))),
    "gzip": compressed(chat.recording(chat.NOTICE), "gzip"),
}


@pytest.mark.parametrize("name", NOTICED)
def test_the_app_gets_neither_a_notice_nor_its_healthy_ending(name):
    call = NOTICED[name]
    for pieces in chunkings(call.body, 30):
        app = App(call)
        got = app.gets(pieces)
        seen = judged_as(replace(call, response=app.head), got)
        assert (seen.outcome, seen.finish_reason, seen.text[:10]) == ("stream_error", None, "The sky is")
        assert b"please retry" not in got


def test_the_users_own_notice_patterns_are_guarded():
    app = App(chat.recording(), rules=Rules(notice_patterns=("gave up",)))
    assert b"gave up" not in app.gets(
        [*chat.WORDS, chat.content(" Upstream gave up."), chat.finish(), chat.DONE]
    )
    assert app.guard.decision is Decision.RAISED


def test_an_outcome_that_is_not_guarded_passes():
    call = NOTICED["openai"]
    assert App(call, outcomes=("incomplete",)).gets(pieces_of(call)) == call.body


@pytest.mark.parametrize(
    ("mode", "ending", "decision"),
    [
        ("error", Ending.TIMED_OUT, Decision.RAISED),
        ("retry", Ending.TIMED_OUT, Decision.RETRYING),
        ("retry", Ending.CLIENT_CLOSED, Decision.PASSED),
    ],
)
def test_a_stall_is_a_failure_unless_the_client_has_left(mode, ending, decision):
    app = App(chat.recording(headers=chat.SSE[:1]), mode)
    app.gets(chat.WORDS, ending)
    assert app.guard.decision is decision


def test_a_stream_whose_compression_breaks_ends_in_an_error():
    call = compressed(chat.recording(), "gzip")
    app = App(call)
    assert app.gets([pieces_of(call)[0], b"\xff" * 9]).startswith(chat.WORDS[0])
    assert "is not valid gzip" in app.error["message"]


@pytest.mark.parametrize(
    "fields",
    [
        {"store": True, "temperature": 0, "provider": {"order": ["a"]}, "unheard_of": 1, "user": "ann"},
        {"previous_response_id": "resp_1", "background": False, "conversation": None},
        {"tools": [{"type": "function", "function": {"name": "mcp"}}, {"name": "mail", "input_schema": {}}]},
        {"tools": [{"type": "web_search_20250305"}, {"type": "bash_20250124"}, {"type": "shell"}]},
        {
            "tools": [{"googleSearch": {}, "functionDeclarations": []}],
            "toolConfig": {"tools": [{"toolSpec": {}}]},
        },
    ],
)
def test_a_request_without_effects_is_sent_again(fields):
    app = asking(**fields)
    assert (app.gets(chat.WORDS), app.guard.decision) == (b"", Decision.RETRYING)


@pytest.mark.parametrize(
    "fields",
    [
        {"conversation": "conv_1"},
        {"thread_id": "t1"},
        {"sessionId": "s1"},
        {"background": True},
        {"container": "container_1"},
        {"prompt": {"id": "pmpt_1"}},
        {"tools": [{"type": "mcp", "server_label": "mail"}]},
        {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
        {"tools": [{"type": "shell", "environment": {"type": "container_reference", "container_id": "c"}}]},
        {"tools": [{"type": "launch_rockets"}]},
        {"tools": [{"codeExecution": {}}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]},
    ],
)
def test_a_request_with_effects_stays_live_and_is_sent_once(fields):
    app = asking(**fields)
    assert app.gets(chat.WORDS).startswith(b"".join(chat.WORDS))
    assert app.guard.decision is Decision.RAISED


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        ({"type": "server_error", "message": "No permission to read billing"}, True),
        ({"type": "invalid_request_error", "code": "rate_limit_exceeded"}, True),
        ({"code": 429}, True),
        ({"code": 400}, False),
        ({"type": "invalid_request_error"}, False),
        ({"type": "server_error", "code": "insufficient_quota"}, False),
    ],
)
def test_an_errors_own_code_decides_whether_it_is_retried_and_it_reaches_the_app_as_it_came(
    error, is_retried
):
    event = chat.sse({"error": {"message": "No", **error}})
    assert asking().gets([*chat.WORDS, event]) == (b"" if is_retried else event)
    assert asking("error").gets([*chat.WORDS, event, chat.DONE]) == b"".join([*chat.WORDS, event])


def test_a_failed_response_is_judged_by_its_code_and_becomes_an_error_that_keeps_it():
    error = {"code": "server_error", "message": "It broke. " * 99}
    response = {"status": "failed", "instructions": "Ask for permission about billing.", "error": error}
    failed = named({"type": "response.failed", "response": response})
    app = App(STREAMS["openai-responses"], "retry")
    assert [app.gets(failed), app.attempt(app.call.response).gets(failed)] == [b"", b""]
    events = [json.loads(line[6:]) for line in app.attempt(app.call.response).gets(failed).split(b"\n")[1::3]]
    assert [each["type"] for each in events] == ["response.created", "error", "response.failed"]
    assert error.items() <= events[1]["error"].items()
    assert events[2]["response"]["error"] == error


def test_an_http_error_or_no_response_on_a_later_attempt_becomes_the_error_in_the_stream():
    app = asking()
    app.gets(chat.WORDS)
    app.attempt(Response(429, "", JSON)).gets([b'{"error": {"message": "Slow down", "code": "too_fast"}}'])
    assert (app.head.status, app.error["code"]) == (200, "too_fast")
    assert app.error["message"].endswith("in 2 attempts. The server answered HTTP 429: Slow down")
    app = asking()
    app.gets(chat.WORDS)
    for _ in range(2):
        app.attempt(None).gets([], Ending.CONNECT_FAILED)
    assert "in 3 attempts. No response came" in app.error["message"]


@pytest.mark.parametrize(
    ("mode", "agent", "status", "may_retry"),
    [
        ("error", "ai-sdk/openai", 502, "true"),
        ("retry", "OpenAI/JS", 502, "false"),
        ("retry", "ai-sdk/x", 424, "false"),
    ],
)
def test_an_sdk_does_not_add_to_the_attempts_at_a_document(mode, agent, status, may_retry):
    asked = {"body": chat.question(stream=False), "request_headers": [("User-Agent", agent)]}
    app = App(chat.recording(headers=JSON, **asked), mode)
    while not app.gets([b'{"error": {"message": "No", "code": "melted"}}']):
        app.attempt(app.call.response)
    assert (app.head.status, header(app.head.headers, "x-should-retry")) == (status, may_retry)
    assert (app.error["message"], app.error["code"]) == ("No", "melted")


def test_a_sockets_turn_is_never_sent_again_and_ends_in_its_protocols_error():
    events = responses_events(1)[:5]
    failed = {"type": "response.failed", "response": {"error": {"code": "melted", "message": "No"}}}
    error = {"type": "error", "status": 400, "error": {"code": "melted", "message": "No"}}
    for last, says in [([], "gave no whole answer"), ([failed], "melted"), ([error], "melted")]:
        (turn,) = split(RESPONSES, CREATE, [*events, *last])
        app = App(turn, "retry")
        ending = Ending.CLEAN if last else Ending.UPSTREAM_CUT
        added = app.gets(pieces_of(turn), ending)[len(b"".join(pieces_of(turn)[:5])) :]
        assert (json.loads(added)["type"], app.guard.decision) == ("error", Decision.RAISED)
        assert says in added.decode()


def test_past_its_limit_retry_goes_live_and_still_raises():
    app = App(chat.recording(), "retry", HoldBudget(call_bytes=len(b"".join(chat.WORDS))))
    assert [app.feed(*chat.WORDS), app.feed(chat.WORDS[0])] == [b"", b"".join(chat.WORDS) + chat.WORDS[0]]
    app.gets([])
    assert (app.guard.decision, app.guard.unguarded) == (Decision.RAISED, None)


@pytest.mark.parametrize("limit", ["call_bytes", "total_bytes"])
def test_an_event_that_cannot_be_held_passes_and_frees_what_it_took(limit):
    budget, start = HoldBudget(**{limit: 100_000}), chat.content("x" * 200_000)[:-9]
    free = budget.free_bytes
    app = App(chat.recording(), budget=budget)
    assert (app.feed(start), app.guard.unguarded) == (start, "it is too large to hold")
    assert budget.free_bytes == free


def test_text_that_was_passed_on_stays_within_the_budget_and_its_stream_stays_guarded():
    call, budget = compressed(chat.recording(), "gzip"), HoldBudget(total_bytes=4 * MB)
    pieces = compress_pieces([chat.content(f"{number} " * 9000) for number in range(100, 150)], "gzip")
    apps = [App(call, budget=budget) for _ in range(8)]
    tracemalloc.start()
    passed = sum(len(piece) for each in pieces for app in apps for piece in app.guard.feed(each))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * MB < passed / 3
    assert all(b"gave no whole answer" in app.gets([]) for app in apps)


@pytest.mark.parametrize("coding", [None, "compress"])
def test_a_stream_that_cannot_be_read_passes(coding):
    headers = (*chat.SSE, ("Content-Encoding", coding)) if coding else chat.SSE
    app = App(chat.recording(headers=headers, body={"messages": []}))
    assert app.gets([b"data: 1\n\n", b"data: 2"]) == b"data: 1\n\ndata: 2"
    assert app.head.headers == headers
    assert app.guard.unguarded.endswith("is not known")


@pytest.mark.parametrize(("fail_on", "action"), [((), None), (("schema_mismatch",), "raised")])
def test_a_schema_holds_up_the_relay_only_if_the_verdict_depends_on_it(monkeypatch, fail_on, action):
    checked = []
    validator = jsonschema.Draft202012Validator
    monkeypatch.setattr(
        jsonschema, "Draft202012Validator", lambda each: checked.append(each) or validator(each)
    )
    asked = chat.question(response_format={"type": "json_schema", "schema": {"type": "object"}})
    call = chat.recording([chat.content("[1]"), chat.finish(), chat.usage(), chat.DONE], body=asked)
    plan = guard_plan("error", None, GUARDED_OUTCOMES, Rules(fail_on=fail_on))
    assert (apply_guard(call.request, [call], plan).end.guard, bool(checked)) == (action, bool(action))


def test_a_fault_in_the_guard_passes_everything(monkeypatch):
    monkeypatch.setattr("wiretape.analysis.guard.decision.judge", lambda *_, **__: 1 / 0)
    app = App(chat.recording())
    assert app.gets(chat.NOTICE) == b"".join(chat.NOTICE)
    assert "ZeroDivisionError" in app.guard.unguarded


def test_bedrocks_events_in_another_framing_are_cut_since_its_error_cannot_be_told_there():
    event = chat.sse({"contentBlockIndex": 0, "delta": {"text": "The"}}, "contentBlockDelta")
    app = App(like("bedrock", [event]))
    app.gets([event])
    assert (app.guard.decision, app.guard.cuts) == (Decision.RAISED, True)
