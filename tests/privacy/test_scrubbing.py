import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from tests.support import chat, corpus, dialects
from tests.support.calls import events, invoked_on_bedrock, judge, plain, rechunked, shape
from tests.support.chat import DONE, NOTICE, NOTICE_TEXT, WORDS, content, finish, question, recording, sse
from wiretape.analysis.reader import BodyReader
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Chunk, End, Ending, Mark
from wiretape.core.rules import Rules
from wiretape.formats.checks import check_recording
from wiretape.privacy.redaction import redact
from wiretape.privacy.scrubbing import scrub
from wiretape.providers.requests import request_fields

SAMPLES = {
    **dialects.STREAMS,
    **{f"whole-{name}": call for name, call in dialects.WHOLE.items()},
    "bedrock-invoke": invoked_on_bedrock(dialects.STREAMS["anthropic"]),
}
PRIVATE = re.compile("Why|The|sky|blue|🦉|waves|scatter|city|İz|mir\\b")
FILLER = re.compile(r"""(?:[x×■🟦\ufffd\s"\\/\b\[\]{}:,1.eE+*-]|true|false|null|\\[bfnrtu])*""")
TEXTS = ("prompt", "text", "reasoning", "tool_calls")


def figures(call, rules=None):
    """All that is derived, with each text's length in its place."""
    values = asdict(judge(call, rules))
    del values["link_keys"], values["searchable"]
    # A tool's result is unwrapped by its key, and scrubbing replaces that too.
    if b"function_response" in call.request.body:
        values["prompt"] = ""
    # What follows a colon can quote the body.
    values["reason"] = re.split(": |, and its text holds", values["reason"])[0].removesuffix(".")
    # Markup is text like any other, and goes with it.
    values["warnings"] = set(values["warnings"]) - {"leaked_markup"}
    tools = [(each.name, len(each.arguments) > 2) for each in values["tool_calls"]]
    return {**values, **{name: len(values[name]) for name in TEXTS}, "tool_calls": tools, "byte_count": None}


def scrubbed(call, rules=None):
    """Scrubs, and checks that only the text has changed."""
    result = scrub(call, rules or Rules())
    check_recording(result)
    assert figures(result, rules) == figures(call, rules)
    assert (result.end, result.marks) == (call.end, call.marks | {Mark.SCRUBBED})
    if call.response and b"\xff\xff" not in result.body:
        assert len(plain(result)) == len(plain(call))
    return result


def assert_only_filler(call):
    analysis = judge(call)
    texts = [
        analysis.prompt,
        analysis.text,
        analysis.reasoning,
        *(each.arguments for each in analysis.tool_calls),
    ]
    assert [FILLER.sub("", text) for text in texts if not FILLER.fullmatch(text)] == []


@pytest.mark.parametrize("coding", [None, *dialects.CODINGS])
@pytest.mark.parametrize("name", SAMPLES)
def test_every_dialect_keeps_its_verdict_sizes_and_times_and_loses_its_text(name, coding):
    call = dialects.compressed(SAMPLES[name], coding) if coding else SAMPLES[name]
    result = scrubbed(call)
    assert (shape(result), len(result.request.body)) == (shape(call), len(call.request.body))
    assert PRIVATE.findall((result.request.body + plain(result)).decode(errors="replace")) == []
    assert_only_filler(result)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_body_cut_anywhere_keeps_its_verdict_and_loses_its_text(name):
    whole = SAMPLES[name]
    for length in range(1, len(whole.body), 37):
        call = replace(rechunked(whole, 100, length), end=End(Ending.UPSTREAM_CUT, 10**6))
        assert PRIVATE.findall(scrubbed(call).body.decode(errors="replace")) == []


@pytest.mark.parametrize("coding", dialects.CODINGS)
def test_a_compressed_body_that_is_cut_or_damaged_keeps_its_outcome(coding):
    whole = dialects.compressed(recording(), coding)
    cut = replace(rechunked(whole, 5, len(whole.body) * 3 // 4), end=End(Ending.UPSTREAM_CUT, 10**6))
    damaged = replace(whole, chunks=(*whole.chunks[:2], Chunk(30_000, b"\xff" * 9 + b"sky")))
    assert [judge(scrub(each, Rules())).outcome for each in (cut, damaged)] == ["incomplete", "unknown"]
    assert b"sky" not in scrubbed(damaged).body


def test_a_body_in_an_unknown_coding_is_blanked():
    result = scrubbed(recording(headers=[("Content-Encoding", "lz4")]))
    assert set(result.body) == {0xFF}


@pytest.mark.parametrize(
    "name", [name for name in dialects.STREAMS if name not in ("generic", "gemini-array")]
)
@pytest.mark.parametrize("failure", ["notice", "error"])
def test_notices_and_errors_stay_in_every_dialect(name, failure):
    call = dialects.STREAMS[name]
    opening = call.chunks[:3]
    reader = BodyReader(call.request, call.response)
    for chunk in opening:
        reader.feed(chunk.data)
    written = getattr(reader.dialect, f"{failure}_events")(NOTICE_TEXT)
    ending = [
        reader.framer.frame(event, data.encode() if isinstance(data, str) else dialects.dumps(data))
        for event, data in written
    ]
    result = scrubbed(replace(call, chunks=(*opening, Chunk(60_000, b"".join(ending)))))
    assert getattr(judge(result), failure) == NOTICE_TEXT
    assert PRIVATE.findall(result.body.decode(errors="replace")) == []


@pytest.mark.parametrize(
    ("last", "outcome", "warnings"),
    [
        (["\n\n*[⚠️ Stream interrupted]* "], "notice", ()),
        (["[连接中断，请重试]"], "notice", ()),
        (["[Lorem ipsum]", " "], "notice", ()),
        (["[Error] upstream went away"], "notice", ()),
        ([" **[Gener", "ation fai", "led]**"], "complete", ("possible_notice",)),
        (["[citation needed]"], "complete", ()),
    ],
)
def test_the_evidence_for_a_notice_stays(last, outcome, warnings):
    result = scrubbed(recording([*WORDS, *map(content, last), finish(), chat.usage(), DONE]))
    assert (judge(result).outcome, judge(result).warnings) == (outcome, warnings)
    assert judge(result).text.startswith("x" * len("The sky is"))


def test_prose_that_was_only_delivered_like_a_notice_is_scrubbed():
    call = recording([content("The sky is blue over Oslo."), finish(), DONE])
    assert "possible_notice" in judge(call).warnings
    assert b"Oslo" not in scrub(call, Rules()).body


def test_filler_counts_as_the_same_number_of_characters_so_a_stream_stays_token_sized():
    deltas = [sse({"choices": [{"delta": {"content": text}}]}) for text in ["雪" * 12, "🦉é" * 6, "[Ab cd]"]]
    escaped = [b"data: " + json.dumps(json.loads(each[6:])).encode() + b"\n\n" for each in deltas]
    for chunks in (deltas, escaped):
        assert judge(scrubbed(recording([*chunks, finish(), chat.usage(), DONE]))).outcome == "notice"


def test_of_an_answer_that_matches_a_notice_pattern_only_the_match_stays():
    rules = Rules(notice_patterns=(r"Out of credit$",))
    result = scrub(recording([content("The sky is blue. Out of credit"), finish(), DONE]), rules)
    assert (judge(result, rules).outcome, judge(result).text) == ("notice", "x" * 15 + ". Out of credit")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            r'{"pin": [4072, -0.5e3, true], "é": "a\"\n\u00e7"}',
            r'{"xxx": [1111, -1.1e1, true], "×": "x\"\n\u1111"}',
        ),
        ('{"city": "İzm', '{"xxxx": "×xx'),
        ("{city: 1}", "{xxxx: 1}"),
    ],
)
def test_tool_arguments_keep_only_their_syntax(arguments, expected):
    deltas = [chat.delta(tool_calls=[{"index": 0, "function": {"arguments": each}}]) for each in arguments]
    result = scrubbed(recording([*deltas, finish("tool_calls"), DONE]))
    assert judge(result).tool_calls[0].arguments == expected


def test_arguments_streamed_by_path_keep_only_their_syntax():
    fragments = [
        {"jsonPath": "$.stops[0].city", "stringValue": "Van"},
        {"jsonPath": "$.pin", "numberValue": 47},
    ]
    payload = dialects.gemini_payload(
        {"functionCall": {"name": "book", "partialArgs": fragments}}, reason="STOP"
    )
    result = scrubbed(recording([sse(payload)], url=dialects.STREAMS["gemini"].request.url))
    assert json.loads(judge(result).tool_calls[0].arguments) == {"xxxxx": [{"xxxx": "xxx"}], "xxx": 11}


def test_logprobs_token_ids_and_embeddings_are_scrubbed():
    token = {"token": "sky", "logprob": -0.25, "bytes": [115, 107, 121]}
    choices = [
        {
            "index": 0,
            "delta": {"content": "sky"},
            "logprobs": {"content": [{**token, "top_logprobs": [token]}]},
        },
        {"index": 1, "logprobs": {"tokens": ["sky"], "top_logprobs": [{"sky": -0.25}]}, "token_ids": [13180]},
    ]
    body = scrubbed(recording([chat.event(choices), DONE])).body
    assert re.findall(rb"sky|115|107|13180|0\.25", body) == []
    assert b'"logprobs":{"content":[{"token":"xxx","logprob":-1.11,"bytes":[111,111,111]' in body
    assert b"0.25" not in scrubbed(dialects.WHOLE["embeddings"]).body


def test_a_request_keeps_its_settings_and_nothing_that_anyone_wrote():
    schema = {"type": "object", "properties": {"secret": {"enum": ["secret"]}}, "required": ["secret"]}
    tool = {
        "type": "function",
        "function": {"name": "look_up", "description": "secret", "parameters": schema},
    }
    used = {"type": "tool_use", "name": "look_up", "input": {"id": "secret", "model": "secret", "n": 4072}}
    messages = [
        {"role": "user", "name": "secret", "content": "secret"},
        {"role": "assistant", "content": [used]},
    ]
    extras = {"user": "secret", "metadata": {"secret": "secret"}, "new_field": "secret", "max_tokens": 50}
    body = question(messages=messages, tools=[tool], stream_options={"include_usage": True}, **extras)
    request = scrubbed(recording(body=body, url=chat.URL + "?alt=sse&q=secret&key=REDACTED")).request
    assert re.findall(b"secret|4072", request.body) == []
    assert request.url == chat.URL + "?alt=sse&q=xxxxxx&key=REDACTED"
    fields = request_fields(request)
    assert (fields["model"], fields["max_tokens"], request.body.count(b"look_up")) == ("tai-4.1", 50, 2)


def test_a_compressed_request_is_scrubbed():
    body = gzip.compress(json.dumps(question()).encode())
    result = scrubbed(recording(body=body, request_headers=[("Content-Encoding", "gzip")]))
    assert json.loads(gzip.decompress(result.request.body)) == question("xxxx")


def test_an_error_keeps_its_message_but_not_what_it_quotes():
    prompt = "Please summarise the merger with Acme today"
    error = {"message": "Too long: 'the merger with Acme'", "code": "too_long", "failed_generation": "Acme"}
    call = recording([dialects.dumps({"error": error})], status=400, body=question(prompt), headers=())
    assert json.loads(scrub(call, Rules()).body)["error"] == {
        "message": "Too long: 'xxxxxxxxxxxxxxxxxxxx'",
        "code": "too_long",
        "failed_generation": "xxxx",
    }


@pytest.mark.parametrize(
    "ending",
    [
        b"data: Internal server error\n\n",
        b'error: {"code": 500, "message": "Internal server error"}\n\n',
        b'{\n  "error": {\n    "message": "Internal server error"\n  }\n}\n',
        chat.event([], base_resp={"status_code": 1000, "status_msg": "Internal server error"}),
    ],
)
def test_an_error_stays_wherever_the_server_put_it(ending):
    assert judge(scrubbed(recording([*WORDS, ending]))).error == "Internal server error"


def test_a_token_sent_as_a_number_is_scrubbed():
    assert judge(scrubbed(recording([content(4072), finish(), DONE]))).text == "1111"


def test_an_error_page_stays_and_another_page_does_not():
    page = [b"<h1>Bad Gateway</h1>"]
    assert scrubbed(recording(page, status=502, headers=())).body == page[0]
    assert scrubbed(recording(page, headers=())).body == b"x" * len(page[0])


def test_plain_and_multi_line_events_are_scrubbed_and_comments_stay():
    chunks = [b": waiting\n\n", b"data: the sky\\n\n\n", b'data: {"text":\r\ndata: "sky"}\r\n\r\n', b"sky\n"]
    result = scrubbed(recording(chunks, url="https://llm.invalid/events"))
    assert result.body == b': waiting\n\ndata: xxxxxxxxx\n\ndata: {"text":\r\ndata: "xxx"}\r\n\r\nxxx\n'


def test_import_does_not_take_filler_for_a_credential():
    call = redact(recording(NOTICE, body=question("Why is the sky so blue?", api_key="hunter2hunter2")))
    assert redact(scrubbed(call)) == scrubbed(call)


@given(st.lists(st.text(st.characters(), max_size=6), max_size=6), st.booleans())
def test_any_text_leaves_valid_json_and_only_filler(pieces, ascii_only):
    payloads = [{"choices": [{"delta": {"content": piece}}]} for piece in [*pieces, "end"]]
    lines = [json.dumps(each, ensure_ascii=ascii_only).encode(errors="backslashreplace") for each in payloads]
    result = scrubbed(recording([*(b"data: %b\n\n" % line for line in lines), finish(), DONE]))
    assert_only_filler(result)


@given(st.sampled_from(sorted(SAMPLES)), st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=5))
def test_a_damaged_body_keeps_its_size(name, start, length, inserted):
    body = SAMPLES[name].body
    call = replace(SAMPLES[name], chunks=(Chunk(1, body[:start] + inserted + body[start + length :]),))
    assert len(scrub(call, Rules()).body) == len(call.body)


def strings_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize("name", corpus.CASES)
def test_real_responses_keep_their_verdict_and_no_sentence(name):
    call = corpus.CASES[name].recording
    result = scrubbed(call)
    assert_only_filler(result)
    if not judge(call).error:
        payloads = [parse_json(event.data) for event in events(result) if event.data.startswith(b"{")]
        texts = strings_in([request_fields(result.request), *payloads])
        assert [text for text in texts if re.search(r"[a-w]{2} \w", text)] == []
