import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import dialects
from tests.support.calls import judge
from tests.support.chat import HEALTHY, NOTICE, WORDS, content
from tests.support.command import calls, refusal
from wiretape.cli.main import main
from wiretape.formats.detection import file_calls

WHOLE, BROKEN = b"".join(HEALTHY), b"".join(WORDS)
HEAD = b"HTTP/2 200 \r\ncontent-type: text/event-stream\r\nx-request-id: req_1\r\n\r\n"
SAMPLES = dialects.STREAMS | dialects.WHOLE
CUT = b"curl: (18) transfer closed with outstanding read data remaining\n"


def read(data):
    Path("report.txt").write_bytes(data)
    (call,) = file_calls(Path("report.txt"))
    return call


@pytest.mark.parametrize(
    ("data", "outcome", "ending"),
    [
        (WHOLE, "complete", "clean"),
        (b"\xef\xbb\xbf\n: waiting\n\n" + WHOLE.rstrip(), "complete", "clean"),
        (HEAD.replace(b"\r", b"") + WHOLE[:-1].replace(b"\n", b"\r\n"), "complete", "clean"),
        (
            b"HTTP/1.1 200 Connection established\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n" + HEAD + WHOLE,
            "complete",
            "clean",
        ),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(WHOLE), "complete", "clean"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 9\r\n\r\n" + WHOLE,
            "complete",
            "clean",
        ),
        (
            b"```text\n$ curl -N URL \\\n  -d @q.json\n" + BROKEN + CUT + b"```\n",
            "incomplete",
            "upstream_cut",
        ),
        (b"$ curl -Ni URL\n" + HEAD + WHOLE + b"$ ", "complete", "clean"),
        (b"\n    " + BROKEN.replace(b"\n", b"\n    "), "incomplete", "clean"),
        (b"> " + WHOLE.replace(b"\n\n", b"\n>\n> "), "complete", "clean"),
        (b"".join(NOTICE), "notice", "clean"),
        (BROKEN, "incomplete", "clean"),
        (BROKEN + content("雪").partition(b"\x9b")[0], "incomplete", "clean"),
        (HEAD + BROKEN + CUT, "incomplete", "upstream_cut"),
        (BROKEN + b"curl: (28) Operation timed out after 5000 milliseconds", "stalled", "timed_out"),
        (b'HTTP/1.1 429 Too Many Requests\n\n{"error": {"message": "Slow down."}}', "http_error", "clean"),
        (b'{"error": {"message": "Overloaded"}}', "stream_error", "clean"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_response_is_judged_as_curl_printed_it_or_as_it_was_pasted(data, outcome, ending):
    call = read(data)
    assert (judge(call).outcome, call.end.ending) == (outcome, ending)
    assert b"curl" not in call.body


@pytest.mark.parametrize("name", [name for name in SAMPLES if not name.startswith(("bedrock", "generic"))])
def test_the_body_alone_tells_the_dialect(name):
    known = judge(SAMPLES[name])
    found = judge(read(SAMPLES[name].body))
    assert (found.outcome, found.text, found.tool_calls) == (known.outcome, known.text, known.tool_calls)


@pytest.mark.parametrize("arguments", [["-"], []])
def test_standard_input_is_imported_once(arguments):
    for said in ("imported 1 call (1 failed).", "imported 0 calls; 1 already there."):
        result = CliRunner().invoke(main, ["import", *arguments], input=HEAD + BROKEN)
        assert result.stderr == f"standard input: {said}\n"
    assert [(call["session"], call["request_id"]) for call in calls()] == [("stdin", "req_1")]


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("a.yaml", "---\nversion: 2\ninteractions:\n- {request: {url: u}, response: {code: 200}}", "go-vcr"),
        (
            "a.yml",
            "---\nhttp_interactions:\n- request: !ruby/struct {}\nrecorded_with: VCR 6.3.1",
            "Ruby VCR",
        ),
        ("a.yaml", "version: 1\ninteractions:\n- {request: {uri: u}, response: {status: 200}}", "cassetter"),
        ("a.toml", "version = 1\n\n[[interactions]]\n", "cassetter"),
        ("a.json", json.dumps([{"scope": "https://llm.invalid:443", "method": "POST"}], indent=4), "nock"),
        ("a.js", "\nnock('https://llm.invalid:443')\n  .post('/v1/chat/completions')", "nock"),
        ("a.txt", "  % Total    % Received % Xferd\ndata: {}", "-sSNi"),
        ("a.txt", "*   Trying 127.0.0.1:80...\n< HTTP/1.1 200 OK\ndata: {}", "-sSNi"),
        ("flows", "2043:9:websocket;0:~8:response;", "hardump"),
    ],
)
def test_another_tool_s_file_is_named_with_a_way_out(name, text, named):
    Path(name).write_text(text)
    assert named in (message := refusal("import", name))
    assert "import that" in message
