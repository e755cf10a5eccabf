import gzip
import json
import os
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import corpus, dialects
from tests.support.calls import judge, plain, spoiled
from tests.support.chat import URL, question
from tests.support.foreign_files import STREAM, cassette, interaction
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header
from wiretape.core.recording import Chunk, to_timestamp
from wiretape.formats.detection import read_calls

PATH = Path("test_shop.yaml")


def read(text):
    PATH.write_text(text, encoding="utf-8", newline="")
    os.utime(PATH, (1_700_000_000, 1_700_000_000))
    return list(read_calls(PATH))


def dated(second):
    return interaction(headers={"Date": [f"Sun, 01 Mar 2026 12:00:{second:02} GMT"]})


def test_an_interaction_is_judged_and_gets_no_invented_times():
    (call,) = read(cassette(interaction(STREAM.decode())))
    analysis = judge(call)
    assert (call.session, call.chunks, analysis.outcome) == ("test_shop", (Chunk(None, STREAM),), "complete")
    assert {getattr(analysis, name) for name in analysis.__struct_fields__ if name.endswith("_ms")} == {None}
    assert call.started_us == 1_700_000_000 * 10**6


def test_calls_start_at_their_dates_but_never_out_of_order():
    calls = read(cassette(interaction(), dated(5), dated(3), interaction(), dated(9)))
    assert [to_timestamp(call.started_us)[17:19] for call in calls] == ["05", "05", "05", "05", "09"]


@pytest.mark.parametrize("coding", dialects.CODINGS)
def test_headers_agree_with_a_body_whether_or_not_it_was_decoded(coding):
    headers = {"Content-Encoding": [coding], "Content-Length": ["5"]}
    packed = b"".join(dialects.compress_pieces([STREAM], coding))
    calls = read(
        cassette(*(interaction(body, headers=headers) for body in (packed, STREAM, STREAM.decode())))
    )
    assert [header(call.response.headers, "content-encoding") for call in calls] == [coding, None, None]
    assert all(header(call.response.headers, "content-length") == str(len(call.body)) for call in calls)
    assert {plain(call) for call in calls} == {STREAM}


def test_identical_retries_stay_distinct_and_uids_do_not_depend_on_the_layout():
    text = cassette(*[interaction(STREAM.decode())] * 2)
    uids = [call.uid for call in read(text)]
    assert len(set(uids)) == 2
    for saved in (
        "\ufeff" + text.replace("\n", "\r\n"),
        "# mine\n---\n" + text,
        json.dumps(yaml.safe_load(text)),
    ):
        assert [call.uid for call in read(saved)] == uids


def test_a_sign_in_is_left_out():
    sign_in = interaction(
        b"{}", uri="https://id.invalid/token", headers={"Content-Type": ["application/json"]}
    )
    sign_in["request"]["body"] = "grant_type=client_credentials"
    assert [call is None for call in read(cassette(sign_in, interaction()))] == [True, False]


def test_the_layouts_of_other_releases_and_serializers_are_read():
    old_httpx, readable = read(f"""
interactions:
- request:
    body: !!python/object/new:_io.BytesIO
      state: !!python/tuple [!!binary eyJtb2RlbCI6ICJtIn0=, 0, null]
    headers:
      ? !!python/object/new:multidict._multidict.istr [Anthropic-Version]
      : [2023-06-01]
      x-attempt: [!!binary MQ==, 2]
    method: post
    uri: !!python/unicode {URL}
  response:
    content: {json.dumps(STREAM.decode())}
    headers: {{}}
    http_version: HTTP/2
    status_code: 200
- request: {{method: POST, uri: "{URL}", parsed_body: {json.dumps(question())}}}
  response:
    parsed_body: {{choices: [{{message: {{content: çığ}}, finish_reason: stop}}]}}
    status: {{code: 200, message: OK}}
""")
    assert old_httpx.request.headers == (
        ("Anthropic-Version", "2023-06-01"),
        ("x-attempt", "1"),
        ("x-attempt", "2"),
    )
    assert (old_httpx.request.body, old_httpx.body) == (b'{"model": "m"}', STREAM)
    assert (judge(readable).prompt, judge(readable).text) == ("Why?", "çığ")


def test_a_python_tag_runs_nothing(tmp_path):
    read(cassette(interaction()) + "extra: !!python/object/apply:os.mkdir [made]\n")
    assert not (tmp_path / "made").exists()


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cassette(interaction(STREAM.decode()))[:600], r"test_shop.yaml, line \d+: .*the file is cut off"),
        (
            cassette(interaction()).partition("    status")[0],
            "interaction 1: the response has no status code",
        ),
        ("interactions:\n- request: {}\n", "interaction 1: request: Object missing required field `method`"),
        ("interactions:\n<<<<<<< HEAD\n", "line 2: this is a merge conflict"),
        (cassette(interaction(status=2**70)), "interaction 1: the status should be from 100 to 999"),
        ("interactions: 3\n", "interactions are not a list"),
        ("interactions: !!bool maybe\n", "not valid YAML"),
        ("interactions:\n" + "- " * 200_000, "nested more than 200 deep"),
        ("interactions: &a [*a]\n", "refers to nothing before it"),
        (ALIASES + "interactions: *a60\n", "aliases expand"),
        (cassette(interaction(headers={"A": ["b\r\nC: d"]})), "the response header A holds a line break"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_cassette_gives_place_and_cause(text, message):
    with pytest.raises(WiretapeError, match=message):
        read(text)


@given(st.data())
def test_wrong_values_give_calls_or_a_clear_error(data):
    document = {
        "interactions": [dated(1), interaction(gzip.compress(b"{}"), headers={"Content-Encoding": ["gzip"]})]
    }
    try:
        calls = read(yaml.dump(spoiled(document, data)))
    except WiretapeError:
        return
    assert all(judge(call).outcome != "in_progress" for call in filter(None, calls))


@pytest.mark.parametrize("path", sorted(corpus.FOLDER.glob("cassettes/*.yaml")), ids=lambda path: path.stem)
def test_real_cassettes_hold_healthy_streams(path):
    analyses = [judge(call) for call in read_calls(path)]
    assert len(analyses) == path.read_text().count("\n- request:")
    assert all(each.streamed and each.failed is False and (each.text or each.tool_calls) for each in analyses)
