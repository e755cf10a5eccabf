"""Takes every dialect through all that wiretape does with a call, but for what its `gaps` declare."""

import json

import pytest
from msgspec.structs import replace

from tests.support import sockets
from tests.support.chat import recording
from tests.support.dialects import HOST, STREAMS, TEXT, WHOLE
from tests.support.rarer_dialects import RARER_STREAMS
from tests.support.raw import fetch
from tests.support.turns import ASK, CREATE, SETUP, handshake
from wiretape import ReplayError, WiretapeError, replaying
from wiretape.analysis.analyze import analyze
from wiretape.analysis.faults.apply import ERROR_MESSAGE, UnfitFaultError, apply_fault
from wiretape.analysis.faults.reshaping import at_speed
from wiretape.analysis.faults.specs import parse_fault
from wiretape.analysis.guard.plan import GUARDED_OUTCOMES, guard_plan
from wiretape.core.recording import Chunk, Response
from wiretape.core.rules import Rules
from wiretape.db.links import link_in_memory
from wiretape.formats.tape.writing import save_tape
from wiretape.privacy.scrubbing import scrub
from wiretape.providers.answer import ScriptedAnswer, ScriptedToolCall
from wiretape.providers.base import Chaining
from wiretape.providers.registry import DIALECTS
from wiretape.providers.stops import Stop
from wiretape.providers.usage import Usage
from wiretape.providers.writing import write_answer
from wiretape.replay.converting import as_document
from wiretape.replay.guarding import apply_guard

TYPED = {"type": "conversation.item.create", "item": {"role": "user", "content": "Why?"}}


def turn(path, sent, events):
    call = recording([json.dumps(event).encode() for event in events], connection="socket")
    request = replace(handshake(path).request, body=json.dumps(sent).encode())
    return replace(call, request=request, response=Response(101, "", (), 0))


#: A healthy call of each dialect. A new dialect needs one here.
SAMPLES = {
    **STREAMS,
    **RARER_STREAMS,
    "embeddings": WHOLE["embeddings"],
    "openai-realtime": turn("/v1/realtime?model=m", [TYPED, CREATE], sockets.realtime_events(1)),
    "gemini-live": turn("/ws/BidiGenerateContent", [SETUP, ASK], sockets.live_events()),
}
STREAMING = [dialect for dialect in DIALECTS if dialect.terminal_marker]
OVER_HTTP = [dialect for dialect in STREAMING if not SAMPLES[dialect.name].connection]
CONVERSING = [dialect for dialect in OVER_HTTP if dialect.chaining is not Chaining.NEVER]


def each(dialects):
    return pytest.mark.parametrize("dialect", dialects, ids=lambda dialect: dialect.name)


def judge(call):
    return analyze(call, Rules())


def broken(dialect, fault):
    return apply_fault(SAMPLES[dialect.name], parse_fault(fault))


def asking(call, **fields):
    body = json.dumps(json.loads(call.request.body) | fields).encode()
    return replace(call, request=replace(call.request, body=body))


@each(DIALECTS)
def test_its_sample_is_complete_and_stays_so_when_scrubbed(dialect):
    call = SAMPLES[dialect.name]
    scrubbed = scrub(call, Rules())
    for result in (judge(call), judge(scrubbed)):
        assert (result.dialect, result.outcome, result.warnings) == (dialect.name, "complete", ())
    assert b"Why?" not in scrubbed.request.body
    assert judge(scrubbed).text != judge(call).text or not judge(call).text


@pytest.mark.parametrize("where", ["0", "50%", "100%"])
@each(STREAMING)
def test_it_reads_the_failures_that_it_writes(dialect, where):
    assert judge(broken(dialect, f"cut@{where}")).failed
    assert judge(broken(dialect, f"end@{where}")).failed
    if not (dialect.socket and dialect.socket.closes_on_error):
        error = judge(broken(dialect, f"error@{where}"))
        assert (error.outcome, error.error) == ("stream_error", ERROR_MESSAGE)
    if "notices" in dialect.gaps:
        with pytest.raises(UnfitFaultError):
            broken(dialect, f"notice@{where}")
    else:
        assert judge(broken(dialect, f"notice@{where}")).outcome == "notice"


@each(STREAMING)
def test_the_guard_passes_its_sample_and_ends_a_cut_one_in_an_error(dialect):
    def guarded(call):
        return apply_guard(
            call.request, [at_speed(call, 0)], guard_plan("error", None, GUARDED_OUTCOMES, Rules())
        )

    assert guarded(SAMPLES[dialect.name]).body == SAMPLES[dialect.name].body
    raised = guarded(broken(dialect, "cut@1"))
    assert raised.end.guard == "raised"
    assert "gave no whole answer" in judge(raised).error


@each(DIALECTS)
def test_its_http_error_carries_the_message(dialect):
    assert "injected" in judge(broken(dialect, "http:429")).error


@each(STREAMING)
def test_its_stream_converts_to_a_document_that_says_the_same(dialect):
    call = SAMPLES[dialect.name]
    if "conversion" in dialect.gaps:
        assert call.connection or dialect.name == "speech", "a whole answer is JSON in every other dialect"
        return
    stream, document = judge(call), judge(as_document(call))
    assert not document.streamed
    assert document.text == ("" if "text in a document" in dialect.gaps else stream.text)
    for field in ("outcome", "reasoning", "input_tokens", "output_tokens"):
        assert getattr(document, field) == getattr(stream, field), field


@each(CONVERSING)
def test_a_changed_setting_is_drift_and_another_question_a_miss(dialect, tmp_path):
    call = SAMPLES[dialect.name]
    save_tape([call], tmp_path / "sample.jsonl")
    path = call.request.url.removeprefix(HOST)
    drifted = asking(call, temperature=0.5).request.body
    with pytest.raises(ReplayError), replaying(tmp_path / "sample.jsonl", match="conversation") as replay:  # noqa: PT012
        served = fetch(replay.url, drifted, path)
        missed = fetch(replay.url, drifted.replace(b"Why?", b"How?"), path)
    assert (b"".join(served.chunks), missed.status) == (call.body, 400)


@each(CONVERSING)
def test_a_request_that_is_sent_again_is_linked_to_its_failed_attempt(dialect):
    healthy = SAMPLES[dialect.name]
    first = replace(broken(dialect, "end@50%"), uid="first", started_us=healthy.started_us - 2_000_000)
    links = link_in_memory([(1, first, judge(first)), (2, healthy, judge(healthy))])
    assert links[2].retry_of == 1


def written(dialect, scripted, stream):
    call = asking(SAMPLES[dialect.name], stream=stream)
    body = write_answer(call.request, scripted)
    response = replace(call.response, headers=(("Content-Type", body.content_type),))
    return judge(replace(call, response=response, chunks=tuple(Chunk(1, data) for data in body.chunks)))


@pytest.mark.parametrize("stream", [True, False])
@each(OVER_HTTP)
def test_it_reads_the_answers_that_it_writes(dialect, stream):
    words = [TEXT[:3], TEXT[3:]]
    if "scripted answers" in dialect.gaps:
        with pytest.raises(WiretapeError, match=dialect.name):
            write_answer(SAMPLES[dialect.name].request, ScriptedAnswer(words))
        return
    result = written(dialect, ScriptedAnswer(words, usage=Usage(9, 4), model="m"), stream)
    assert (result.outcome, result.warnings, result.streamed) == ("complete", (), stream)
    assert (result.text, result.response_model, result.input_tokens, result.output_tokens) == (
        TEXT,
        "m",
        9,
        4,
    )
    for stop, outcome in ((Stop.TOKEN_LIMIT, "token_limit"), (Stop.FILTERED, "filtered")):
        assert written(dialect, ScriptedAnswer(words, stop=stop), stream).outcome == outcome
    if "tool calls" in dialect.gaps:
        return
    for arguments, outcome in (('{"city":"Oslo"}', "complete"), ('{"city": "Os', "defective")):
        calls = [ScriptedToolCall("forecast", arguments, "call_1")]
        result = written(dialect, ScriptedAnswer(reasoning=["Hm."], tool_calls=calls), stream)
        assert (result.outcome, result.reasoning) == (outcome, "Hm.")
        assert [(call.name, call.arguments) for call in result.tool_calls] == [("forecast", arguments)]
