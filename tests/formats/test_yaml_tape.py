"""Recorded calls in YAML: what a reviewer sees, what survives, and what a rewrite keeps."""

import difflib
import gzip
import io
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import corpus
from tests.support.chat import (
    DONE,
    NOTICE,
    SSE,
    STARTED_US,
    content,
    delta,
    finish,
    question,
    recording,
    store,
    usage,
)
from tests.support.command import invoke, refusal
from wiretape.analysis.analyze import analyze
from wiretape.core.compression import encode_pieces
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Ending
from wiretape.core.rules import Rules
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape
from wiretape.formats.yaml_tape.reading import YamlTape
from wiretape.formats.yaml_tape.writing import write_yaml_tape

TAPE = Path("t.yaml")
INSTRUCTIONS = 'You are a forecaster.\n\n  Answer in one "line".\nNever guess.'
TOOLS = [{"type": "function", "function": {"name": "forecast", "description": "Looks up the weather"}}]
ASKS_FOR_A_TOOL = {"id": "call_1", "type": "function", "function": {"name": "forecast", "arguments": "{}"}}


def written(*calls):
    write_yaml_tape(calls, file := io.BytesIO(), Rules())
    return file.getvalue().decode()


def parsed(text):
    return [call.recording for call in YamlTape(text, "t", 0).calls()]


def says(text):
    return [content(text), finish(), usage(), DONE]


def agent_run(instructions=INSTRUCTIONS, asked="Will it rain in Oslo?"):
    history = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": asked},
        {"role": "assistant", "tool_calls": [ASKS_FOR_A_TOOL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "rain: 4 mm\nwind: 2 m/s"},
        {"role": "assistant", "content": "Yes.\nTake a coat."},
        {"role": "user", "content": "And tomorrow?"},
    ]
    answers = [
        [delta(tool_calls=[{"index": 0, **ASKS_FOR_A_TOOL}]), finish("tool_calls"), usage(), DONE],
        says("Yes.\nTake a coat."),
        NOTICE,
    ]
    return [
        recording(
            chunks,
            body=question(messages=history[: 2 * turn], tools=TOOLS),
            started_us=STARTED_US + turn * 10**6,
        )
        for turn, chunks in enumerate(answers, 1)
    ]


def requests(calls):
    return [json.loads(call.request.body) for call in calls]


def changed_lines(old, new):
    lines = difflib.ndiff(old.splitlines(), new.splitlines())
    return [line[0] + line[2:].strip() for line in lines if line[0] in "+-"]


def test_a_reviewer_sees_plain_text_and_each_thing_once():
    text = written(*agent_run())
    lines = [line.strip() for line in text.splitlines()]
    for once in ("Never guess.", 'Answer in one "line".', "description: Looks up the weather", "wind: 2 m/s"):
        assert lines.count(once) == 1
    assert lines.index("Take a coat.") > lines.index("wind: 2 m/s")
    assert "- name: forecast" in lines
    assert "# verdict: complete" in lines
    assert any(line.startswith("# verdict: notice") for line in lines)
    assert requests(parsed(text)) == requests(agent_run())


@pytest.mark.parametrize(
    ("changed", "lines"),
    [
        ({"instructions": INSTRUCTIONS.replace("Never", "Always")}, ["-Never guess.", "+Always guess."]),
        (
            {"asked": "Will it snow in Oslo?"},
            ["-content: Will it rain in Oslo?", "+content: Will it snow in Oslo?"],
        ),
    ],
)
def test_a_changed_word_is_one_changed_line(changed, lines):
    assert changed_lines(written(*agent_run()), written(*agent_run(**changed))) == lines


def test_conversations_that_take_turns_each_extend_their_own():
    ours, theirs = agent_run(), agent_run("You write titles. " * 20 + "Keep them short.", "Name this chat")
    calls = [call for pair in zip(ours, theirs, strict=True) for call in pair]
    text = written(*calls)
    assert (text.count("Never guess."), text.count("Keep them short."), text.count("extends: 2 back")) == (
        1,
        1,
        4,
    )
    assert requests(parsed(text)) == requests(calls)


def test_noise_is_left_out_and_the_rest_is_kept():
    headers = (
        *SSE,
        ("Date", "today"),
        ("CF-RAY", "8f1"),
        ("x-request-id", "007"),
        ("Link", "a"),
        ("Link", "b"),
    )
    call = recording(
        uid="the-uid",
        machine="web-1",
        headers=headers,
        request_headers=[("User-Agent", "OpenAI/Python")],
        ending=Ending.UPSTREAM_CUT,
        tags=(("team", "no"),),
        tests=("test_app.py::test_it[a b]",),
        utc_offset_minutes=-330,
    )
    text = written(call)
    assert not any(noise in text for noise in ("the-uid", "web-1", "OpenAI/Python", "today", "8f1"))
    (back,) = parsed(text)
    assert back.response == replace(call.response, headers=(*SSE, *headers[4:]))
    assert replace(back, uid="the-uid", machine="web-1", request=call.request, response=call.response) == call


def test_a_compressed_body_is_kept_decoded_with_its_boundaries():
    plain = recording(NOTICE)
    packed = recording(
        encode_pieces("gzip", NOTICE, finish=True),
        headers=(*SSE, ("Content-Encoding", "gzip")),
        body=gzip.compress(plain.request.body),
        request_headers=[("Content-Encoding", "gzip")],
    )
    assert written(packed) == written(plain)


@pytest.mark.parametrize("kept_bytes", [None, 60])
def test_a_compressed_document_keeps_its_length_true_or_short(kept_bytes):
    body = gzip.compress(json.dumps({"choices": [{"message": {"content": "Hi " * 50}}]}).encode())
    call = recording(
        [body[:kept_bytes]],
        headers=[("Content-Encoding", "gzip"), ("Content-Length", str(len(body)))],
        ending=Ending.UPSTREAM_CUT if kept_bytes else Ending.CLEAN,
    )
    (back,) = parsed(written(call))
    assert (int(dict(back.response.headers)["Content-Length"]) > len(back.body)) == bool(kept_bytes)


AWKWARD = [
    *(
        "no",
        "1e3",
        "1_000",
        "0o17",
        "1:30",
        "2026-01-31",
        "~",
        "null",
        "",
        " ",
        "\n",
        "=",
        "<<",
        "# a",
        "a #b",
        "- a",
    ),
    *(
        "  lead\nx",
        "\ttab\nx",
        "\n\nx\n\n",
        "x \ny",
        "x\r\ny",
        "\x00\x1b\x85\u2028\ufeff",
        "a: b",
        "'\"\\",
        "↵␍",
    ),
    *("(as before)", "(left out)", "(1 to 2 as before)", "x\n---\n...\n<<<<<<< y", "k" * 1100, "😀\n \n"),
]
TEXT = st.text() | st.lists(st.sampled_from(AWKWARD), max_size=3).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(TEXT, JSON, max_size=3), TEXT)
@example({text: [text, {text: text}] for text in AWKWARD}, "no")
@example({"floats": [1e-7, 1e22, -0.0, 1.0], "big": 2**70}, " a\nb ")
def test_any_text_survives_in_a_request_and_an_answer(body, answer):
    text = written(recording(says(answer), body=body))
    (back,) = parsed(text)
    assert repr(json.loads(back.request.body)) == repr(body)
    assert analyze(back, Rules()).text == answer
    # Any other parser reads the same.
    (call,) = yaml.load(text, yaml.CSafeLoader)["calls"]
    assert (repr(call["request"]), call.get("answer", "")) == (repr(body), answer)


BYTES = st.binary(min_size=1) | TEXT.filter(bool).map(str.encode)


@given(st.lists(BYTES, max_size=3), BYTES)
@example([content("雪")[:-34], content("雪")[-34:], b"\xe9", b"\x9b\xaa"], b'{"a": "\xff"}')
@example([b"a\r\n\r\n"], b'{"a": "\\ud83d"}')
def test_any_bytes_survive_in_chunks_and_in_a_request_that_is_not_json(chunks, body):
    call = recording(chunks, body=body if body.startswith(b'{"a') else b"-" + body)
    (back,) = parsed(written(call))
    assert (back.chunks, back.request) == (call.chunks, call.request)


MESSAGES = st.lists(
    st.sampled_from([*({"role": "user", "content": each} for each in "abcd"), 1, True]), max_size=5
)
FIELDS = st.sampled_from([None, 1, True, 1.0, "a long enough instruction", "(left out)"]) | MESSAGES


@settings(max_examples=60)
@given(
    st.lists(
        st.dictionaries(st.sampled_from("xyz"), FIELDS | st.dictionaries(st.just("x"), FIELDS)), max_size=4
    )
)
def test_requests_come_back_whatever_they_share(bodies):
    back = parsed(text := written(*(recording([], body=body) for body in bodies)))
    assert json.dumps(requests(back), sort_keys=True) == json.dumps(bodies, sort_keys=True)
    assert written(*back) == text


def test_real_traffic_keeps_its_verdicts():
    calls = [case.recording for case in corpus.CASES.values()][::10] or agent_run()
    for call, back in zip(calls, parsed(written(*calls)), strict=True):
        before, after = analyze(call, Rules()), analyze(back, Rules())
        assert (after.outcome, after.text, after.tool_calls) == (
            before.outcome,
            before.text,
            before.tool_calls,
        )


def test_an_edit_to_the_answer_alone_is_refused_and_one_to_both_is_replayed():
    document = json.dumps({"choices": [{"message": {"content": "Snow"}, "finish_reason": "stop"}]}).encode()
    text = written(recording([document], headers=[("Content-Length", str(len(document)))]))
    with pytest.raises(ValueError, match="line 10: answer: this is not what the chunks say"):
        parsed(text.replace("answer: Snow", "answer: Sleet"))
    (edited,) = parsed(text.replace("Snow", "Sleet"))
    assert analyze(edited, Rules()).text == "Sleet"


def test_a_tape_that_is_cut_off_within_a_call_is_refused():
    lines = written(*agent_run()[:2]).splitlines(keepends=True)
    whole = {number for number, line in enumerate(lines, 1) if line.strip() in ("ending: clean", "")}
    for count in set(range(4, len(lines))) - whole:
        with pytest.raises(ValueError, match=r"line \d+: "):
            parsed("".join(lines[:count]))


def test_deleting_a_call_that_another_extends_is_noticed():
    first, _, third = written(*agent_run()).split("\n\n  - ")
    with pytest.raises(ValueError, match=r"\(1 to 4 as before\) is out of order, or past the 2 items"):
        parsed(f"{first}\n  - {third}")


def test_saving_the_same_calls_does_not_touch_the_file():
    save_tape(agent_run(), TAPE)
    before = TAPE.stat()
    save_tape(list(read_tape(TAPE)), TAPE)
    assert (TAPE.stat().st_ino, TAPE.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("indent", ["", "  ", "    "])
def test_calls_that_stay_keep_their_lines_and_comments(indent):
    calls = [
        "# The outage.",
        "- error: {status: 503}  # as seen",
        "",
        "# Gone.",
        "-",
        "  reply: |",
        "    # Hi",
        "",
    ]
    start = "# About refunds.\ncalls:\n" + "".join(f"{line and indent + line}\n" for line in calls)
    TAPE.write_text(f"{start}wiretape: 3\n")
    save_tape([*read_tape(TAPE), *agent_run()], TAPE)
    grown = TAPE.read_text()
    assert grown.startswith(start.rstrip())
    outage, _, *recorded = read_tape(TAPE)
    save_tape([outage, *recorded[:2]], TAPE)
    assert not any(line.startswith("+") for line in changed_lines(grown, TAPE.read_text()))
    assert "as seen" in TAPE.read_text()
    assert "Gone" not in TAPE.read_text()
    save_tape([replace(outage, tests=("a",)), recorded[1]], TAPE)
    assert "# The outage." in TAPE.read_text()
    first, second = read_tape(TAPE)
    assert (first.script, first.tests, second) == (outage.script, ("a",), recorded[1])


def test_a_tape_with_crlf_keeps_its_lines():
    save_tape(agent_run(), TAPE)
    TAPE.write_bytes(before := TAPE.read_bytes().replace(b"\n", b"\r\n"))
    save_tape(list(read_tape(TAPE))[:-1], TAPE)
    assert before.startswith(TAPE.read_bytes())


def test_a_tape_with_aliases_is_written_anew():
    TAPE.write_text("wiretape: 3\ncalls:\n- &it {reply: {tool_calls: {name: f, arguments: {a: 1}}}}\n- *it\n")
    _, second = read_tape(TAPE)
    save_tape([second], TAPE)
    assert [call.script for call in read_tape(TAPE)] == [second.script]


def test_export_import_and_export_give_the_same_file(database):
    store(database, *agent_run())
    invoke("export", "-o", "a.yaml")
    invoke("import", "a.yaml", "--db", "other.db")
    assert "3 already there" in invoke("import", "a.yaml", "--db", "other.db").stderr
    assert (
        invoke("export", "--format", "yaml", "-o", "-", "--db", "other.db").stdout
        == Path("a.yaml").read_text()
    )
    assert "alike" in invoke("diff", "a.yaml", "test").stdout


def test_export_does_not_overwrite_other_yaml(database):
    store(database, recording())
    Path("compose.yaml").write_text("services: {}\n")
    assert "not an earlier export" in refusal("export", "-o", "compose.yaml")


@pytest.mark.parametrize("save", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")])
def test_a_bom_and_crlf_change_nothing(save):
    text = written(*agent_run())
    Path("any.name").write_bytes(save(text).encode())
    assert list(read_tape(Path("any.name"))) == parsed(text)


def test_requests_that_expand_too_much_are_refused_and_never_written(monkeypatch):
    calls = [recording([], body=question("word " * 2000))] * 12
    bomb = written(*calls)
    monkeypatch.setattr("wiretape.formats.checks.MAX_REQUEST_BYTES", 20_000)
    monkeypatch.setattr("wiretape.formats.checks.MAX_EXPANSION", 2)
    TAPE.write_text(bomb)
    with pytest.raises(WiretapeError, match="expand to too much"):
        list(read_tape(TAPE))
    assert len(parsed(written(*calls))) == 12
