import gzip
import json
from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import chat, corpus, dialects
from tests.support.calls import invoked_on_bedrock, judge, plain, rechunked, shape
from tests.support.chat import DONE, content, finish, question, recording
from wiretape.core.recording import Ending, Mark
from wiretape.formats.checks import check_recording
from wiretape.privacy.redaction import Redactor, redact

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "Zq7" * 14
KEY = "sk-" + "proj-" + RANDOM
STARS = "*" * len(KEY)
PIECES = ["Use", ":\n", *map("".join, batched(KEY, 3)), " now."]
MASKED = f"Use:\n{STARS} now."
KEYS = [
    *(
        prefix + RANDOM
        for prefix in ("sk-", "sk-ant-api03-", "gsk_", "xai-", "hf_", "ghp_", "AIza", "xoxb-1")
    ),
    "AKIA" + "Z7" * 8,
    ".".join(["eyJ" + RANDOM] * 2 + [RANDOM]),
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{RANDOM}\n{RANDOM}/+==\n",
]


def streaming(pieces):
    def sample(name, chunks):
        call = dialects.STREAMS[name]
        return recording(chunks, url=call.request.url, headers=call.response.headers)

    anthropic = sample("anthropic", dialects.anthropic_events(dialects.text_block(pieces)))
    deltas = [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}) for piece in pieces]
    lines = [{"model": "m", "message": {"content": piece}, "done": False} for piece in pieces]
    responses = [{"type": "response.output_text.delta", "output_index": 0, "delta": each} for each in pieces]
    return {
        "chat": recording([*map(content, pieces), finish(), DONE]),
        "anthropic": anthropic,
        "responses": sample("openai-responses", dialects.named(*responses)),
        "gemini-array": sample("gemini-array", [dialects.dumps(dialects.gemini_payloads(pieces), indent=1)]),
        "ollama": sample("ollama", [dialects.dumps(line) + b"\n" for line in lines]),
        "bedrock": sample("bedrock", dialects.aws_frames(*deltas)),
        "bedrock-invoke": invoked_on_bedrock(anthropic),
    }


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:8])
def test_a_key_is_masked_at_equal_length_in_prompt_and_answer(key):
    call = recording([content(f"a\n{key}"), DONE], body=question(f"é{key}"))
    masked = redact(call)
    assert b"Zq7" not in masked.body + masked.request.body
    assert b"Z7Z7" not in masked.body + masked.request.body
    assert (len(masked.request.body), shape(masked)) == (len(call.request.body), shape(call))
    assert judge(masked).text.startswith("a\n****")
    assert judge(masked).prompt.startswith("é****")
    assert masked.marks == {Mark.REDACTED}
    assert redact(masked) == masked


@pytest.mark.parametrize("coding", [None, *dialects.CODINGS])
@pytest.mark.parametrize("name", streaming(PIECES))
def test_a_key_split_over_deltas_and_chunks_is_masked(name, coding):
    call = streaming(PIECES)[name]
    call = rechunked(dialects.compressed(call, coding) if coding else call, 7)
    masked = redact(call)
    assert (judge(masked).text, judge(masked).outcome) == (MASKED, judge(call).outcome)
    assert [chunk.at_us for chunk in masked.chunks] == [chunk.at_us for chunk in call.chunks]
    assert len(plain(masked)) == len(plain(call))
    assert redact(masked) == masked


def test_a_key_is_found_between_the_deltas_of_another_choice():
    chunks = [each for piece in PIECES for each in (content(piece), content(" other", 1))]
    masked = redact(recording(chunks))
    assert judge(masked).text == MASKED
    assert masked.body.count(b" other") == len(PIECES)


def test_a_key_is_found_between_the_arguments_of_another_tool_call():
    def arguments(index, text):
        return chat.delta(
            tool_calls=[{"function": {"name": f"tool_{index}", "arguments": text}, "index": index}]
        )

    pieces = map("".join, batched(json.dumps({"key": f"\n{KEY}"}), 2))
    masked = redact(
        recording([each for piece in pieces for each in (arguments(0, " "), arguments(1, piece))])
    )
    assert json.loads(judge(masked).tool_calls[1].arguments) == {"key": f"\n{STARS}"}


def test_logprobs_do_not_spell_a_masked_key():
    def scored(piece):
        token = {"token": piece, "logprob": -0.5, "bytes": list(piece.encode())}
        logprobs = {"content": [{**token, "top_logprobs": [token, {**token, "token": " "}]}]}
        return chat.event([{"index": 0, "delta": {"content": piece}, "logprobs": logprobs}])

    masked = redact(recording(map(scored, PIECES)))
    assert judge(masked).text == MASKED
    assert b"q7Z" in recording(map(scored, PIECES)).body
    assert b"q7Z" not in masked.body
    assert b"113,55,90" not in masked.body


def test_a_key_in_the_event_that_was_cut_off_is_masked():
    cut = content(KEY[10:]).partition(b'"}')[0]
    assert b"Zq7" not in redact(recording([content(KEY[:10]), cut], ending=Ending.UPSTREAM_CUT)).body


def test_a_compressed_echo_is_masked_and_its_length_corrected():
    body = gzip.compress(json.dumps({"error": {"message": f"Bad key {KEY}"}}).encode())
    headers = [("Content-Encoding", "gzip"), ("Content-Length", str(len(body)))]
    masked = redact(recording([body], status=401, headers=headers))
    assert json.loads(gzip.decompress(masked.body)) == {"error": {"message": f"Bad key {STARS}"}}
    assert masked.response.headers[1] == ("Content-Length", str(len(masked.body)))


def test_plain_text_under_a_gzip_label_is_masked():
    masked = redact(recording([content(KEY)], headers=[("Content-Encoding", "gzip")]))
    assert masked.body == content(STARS)


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_a_live_request_is_masked_like_its_recording(encode):
    headers = [("Content-Encoding", "gzip")] if encode is gzip.compress else []
    call = recording(body=encode(json.dumps(question(KEY)).encode()), request_headers=headers)
    assert Redactor(call.request).request == redact(call).request
    assert judge(redact(call)).prompt == STARS


@pytest.mark.parametrize(
    "text",
    [
        "a risk-assessment-framework-2026-final-v2",
        "sk-learn-is-a-library-for-python",
        "hf_hub_download_with_a_very_long_name_indeed",
        "ASIAPACIFICREGIONALOFFICES",
        "sk-short",
    ],
)
def test_ordinary_text_is_left_alone(text):
    call = recording([content(text), DONE], body=question(text))
    assert redact(call) == call


def test_calls_without_secrets_are_not_touched():
    calls = [*dialects.STREAMS.values(), *dialects.WHOLE.values()]
    calls += [dialects.compressed(each, coding) for each in calls for coding in dialects.CODINGS]
    calls += [case.recording for case in corpus.CASES.values()]
    assert [each.uid for each in calls if redact(each).marks] == []


@given(st.lists(st.sampled_from([*KEYS, *'\n\\" é-_a', "sk-", KEY[:20], KEY[20:]]), max_size=8))
def test_masking_keeps_json_valid_and_is_idempotent(pieces):
    call = recording([*map(content, pieces), finish(), DONE], body=question("".join(pieces)))
    masked = redact(call)
    check_recording(masked)
    json.loads(masked.request.body)
    assert judge(masked).outcome == "complete"
    assert redact(masked) == masked
