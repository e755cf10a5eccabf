import base64
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import dialects
from tests.support.calls import judge, plain, spoiled
from tests.support.chat import DONE, NOTICE, WORDS, content, recording
from tests.support.foreign_files import STREAM, entry, har
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header
from wiretape.core.recording import MB, Chunk, Ending, Mark, to_timestamp
from wiretape.core.rules import Rules
from wiretape.formats.detection import read_calls
from wiretape.formats.har.writing import write_har

PATH = Path("shop.har")
GZIP = {"content-type": "text/event-stream", "content-encoding": "gzip", "content-length": "77"}


def read(text):
    PATH.write_text(text, encoding="utf-8", newline="")
    return list(read_calls(PATH))


def one(*arguments, **options):
    (call,) = read(har(entry(*arguments, **options)))
    return call


def exported(*calls):
    file = io.BytesIO()
    write_har(calls, file, Rules())
    return file.getvalue().decode()


def test_what_a_recorder_would_store_is_kept_though_it_is_no_stream():
    answer = {"body": b"{}", "headers": {"content-type": "application/json"}}
    mcp, page = (entry(url=f"https://tools.invalid/{path}", **answer) for path in ("mcp", "cart"))
    mcp["request"]["postData"]["text"] = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{}}'
    page["request"]["postData"]["text"] = '{"item":1}'
    fetched = entry(url="https://llm.invalid/v1/responses/resp_1", method="GET", **answer)
    del fetched["request"]["postData"]
    paths = [call and call.request.path for call in read(har(mcp, page, fetched))]
    assert paths == ["/mcp", None, "/v1/responses/resp_1"]


def test_an_entry_keeps_the_times_that_it_has_and_gets_no_others():
    call = one()
    analysis = judge(call)
    assert (call.session, to_timestamp(call.started_us)) == ("shop", "2026-03-01T12:00:00.250000Z")
    assert call.chunks == (Chunk(None, STREAM),)
    assert (analysis.outcome, analysis.headers_ms, analysis.duration_ms) == ("complete", 300.5, 900.5)
    assert (analysis.first_byte_ms, analysis.first_token_ms, analysis.max_gap_ms) == (None, None, None)
    assert [name for name, _ in call.request.headers] == ["authorization", "content-length"]
    assert header(call.request.headers, "content-length") == str(len(call.request.body))


def test_only_llm_calls_and_streams_are_taken():
    html = {"content-type": "text/html"}
    page = entry(b"<p>", url="https://shop.invalid/", method="GET", headers=html)
    logo = entry(url="https://shop.invalid/logo", headers=html, content={"text": "\ud800", "size": "odd"})
    del page["request"]["postData"], logo["request"]["postData"]
    calls = read(
        har(
            page,
            entry(url="data:text/plain,/v1/models"),
            entry(url="https://shop.invalid/v1/models", method="OPTIONS"),
            logo,
            entry(url="https://shop.invalid/assistant?q=çığ 雪#top"),
            entry(b"{}", headers={"content-type": "application/json"}),
        )
    )
    assert [call and call.request.path for call in calls] == [None] * 4 + [
        "/assistant",
        "/v1/chat/completions",
    ]
    assert calls[4].request.url.endswith("?q=%C3%A7%C4%B1%C4%9F%20%E9%9B%AA")


def test_a_decoded_body_loses_its_content_encoding_and_a_compressed_one_keeps_it():
    decoded = one(headers=GZIP)
    assert decoded.response.headers == (
        ("content-type", "text/event-stream"),
        ("content-length", str(len(STREAM))),
    )
    packed = one(
        headers=GZIP,
        content={"encoding": "base64", "text": base64.encodebytes(gzip.compress(STREAM)).decode()},
    )
    assert header(packed.response.headers, "content-encoding") == "gzip"
    assert plain(packed) == plain(decoded) == STREAM


@pytest.mark.parametrize("charset", ["latin-1", "cp1252", "utf-8"])
def test_a_stream_that_was_read_a_byte_to_a_character_is_restored(charset):
    body = content("çığ €") + DONE
    assert one(content={"text": body.decode(charset)}).body == body


def test_a_stream_that_names_its_charset_is_taken_as_it_is():
    body = content("Ã§") + DONE
    assert one(body, headers={"content-type": "text/event-stream; charset=utf-8"}).body == body


@pytest.mark.parametrize(
    ("options", "ending", "outcome"),
    [
        ({"body": b"".join(NOTICE)}, "clean", "notice"),
        ({"body": b"".join(WORDS)}, "clean", "incomplete"),
        ({"body": b"".join(WORDS), "_error": "net::ERR_CONNECTION_RESET"}, "upstream_cut", "incomplete"),
        ({"body": b"".join(WORDS), "_error": "net::ERR_ABORTED"}, "client_closed", "client_aborted"),
        ({"status": 0, "_error": "net::ERR_NAME_NOT_RESOLVED"}, "connect_failed", "unreachable"),
        ({"status": -1, "_failureText": "net::ERR_ABORTED"}, "client_closed", "client_aborted"),
        ({"content": {"size": 0}}, "clean", "unknown"),
        ({"content": {"size": 0}, "status": 503}, "clean", "http_error"),
        ({"content": {"size": 2 * MB, "text": ":" * MB}}, "clean", "unknown"),
    ],
)
def test_an_entry_is_judged_by_what_the_browser_saw_and_kept(options, ending, outcome):
    call = one(**options)
    assert (call.end.ending, judge(call).outcome) == (ending, outcome)


def test_a_repeated_header_is_taken_apart():
    assert one(headers={"vary": "a\nb"}).response.headers == (("vary", "a"), ("vary", "b"))


def test_uids_tell_retries_apart_and_survive_a_later_export_of_the_same_tab():
    first = [call.uid for call in read(har(entry(), entry()))]
    later = [
        call.uid for call in read("\ufeff" + har(entry(DONE), entry(), entry()).replace("\n", "\r\n\r\n"))
    ]
    assert later[1:] == first
    assert len(set(later)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (har(entry())[:-200], r"shop.har, line \d+: the file is cut off"),
        ('{"log": {\n<<<<<<< HEAD\n', "shop.har, line 2: this is a merge conflict"),
        ('{"log": {"entries": [1 2]}}', "shop.har, line 1: not valid JSON"),
        ('{"log": {}}', "shop.har: this HAR file has no list at log.entries"),
        ('{"log": ' + "[" * 200_000, "shop.har: it is nested too deeply"),
        ('{"name": "shop"}', "shop.har: this is not a tape, a wiretape database, a HAR file, a VCR.py"),
        (" \n", "shop.har: the file is empty"),
        (
            har(entry(), {**entry(), "startedDateTime": "1/2/2026"}),
            "shop.har, entry 2: startedDateTime should",
        ),
        (har(entry(status="fine")), "shop.har, entry 1: response.status: Expected `int`"),
        (har(entry(headers={"a": "b\r\nc: d"})), "entry 1: the response header a holds a line break"),
        (har(entry(content={"text": "?", "encoding": "base64"})), "entry 1: a body is marked base64"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_gives_place_and_cause(text, message):
    with pytest.raises(WiretapeError, match=message):
        read(text)


@given(st.data())
def test_wrong_values_give_calls_or_a_clear_error(data):
    document = json.loads(
        har(entry(headers=GZIP), *json.loads(exported(recording([DONE])))["log"]["entries"])
    )
    try:
        calls = read(json.dumps(spoiled(document, data)))
    except WiretapeError:
        return
    assert all(judge(call).outcome != "in_progress" for call in filter(None, calls))


def test_an_exported_entry_has_what_har_requires_and_the_verdict():
    (item,) = json.loads(exported(dialects.compressed(recording(NOTICE), "br")))["log"]["entries"]
    message = {"httpVersion", "cookies", "headers", "headersSize", "bodySize"}
    assert item["request"].keys() >= {"method", "url", "queryString", *message}
    assert item["response"].keys() >= {"status", "statusText", "content", "redirectURL", *message}
    assert (item["time"], item["timings"], item["cache"]) == (61, {"send": 0, "wait": 5, "receive": 56}, {})
    assert item["response"]["content"]["text"].encode() == b"".join(NOTICE)
    assert item["comment"].startswith("notice: The text ends with [Generation failed")
    times = [event["time"] % 1 for event in item["_eventSourceMessages"]]
    assert times == pytest.approx([0.01, 0.02, 0.03, 0.04, 0.05, 0.06], abs=1e-5)


def test_an_export_comes_back_with_its_uids_endings_and_verdicts():
    calls = [
        *dialects.STREAMS.values(),
        *(dialects.compressed(each, "gzip") for each in dialects.WHOLE.values()),
        recording([*WORDS, b"data: \xe9"], ending=Ending.UPSTREAM_CUT, machine="web-1"),
        recording([], status=None, ending=Ending.CONNECT_FAILED),
        recording(marks=frozenset({Mark.CAPPED}), body=b"\xff"),
    ]

    def strip_volatile_values(call):
        return call.uid, call.session, call.machine, call.end, call.marks, call.request, judge(call).reason

    assert list(map(strip_volatile_values, read(exported(*calls)))) == list(map(strip_volatile_values, calls))
