import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import corpus, dialects
from tests.support.calls import spoiled
from tests.support.chat import DONE, NOTICE, content, question, recording
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MB, Chunk, Ending, Mark
from wiretape.formats.tape import records as tape_records
from wiretape.formats.tape.reading import parse_tape, read_tape
from wiretape.formats.tape.writing import save_tape, write_tape


def written(*calls):
    file = io.BytesIO()
    write_tape(calls, file)
    return file.getvalue()


def parsed(data):
    return list(parse_tape(io.BytesIO(data), "t.jsonl"))


def refusal(data):
    with pytest.raises(WiretapeError) as caught:
        parsed(data)
    return str(caught.value)


def records(data):
    return [json.loads(line) for line in data.splitlines()]


def joined(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def edited(path, value):
    """A tape of one call, with a value set at a path such as (1, "request", "url")."""
    lines = target = records(written(recording()))
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    return joined(lines)


CALLS = [
    recording(NOTICE, uid="first", machine="web-1", marks=frozenset({Mark.REDACTED, Mark.CAPPED})),
    recording([b"data: \xe9\x9b", b"\xaa\n\n"], uid="second", ending=Ending.UPSTREAM_CUT, body=b"\xff\0"),
    recording([Chunk(None, DONE)], uid="third", session="çığ 雪"),
    recording([], uid="fourth", status=None, ending=Ending.CONNECT_FAILED, body=b""),
]
TAPE = written(*CALLS)


def test_a_tape_gives_back_every_observation():
    assert parsed(TAPE) == CALLS
    assert written(*parsed(TAPE)) == TAPE


def test_every_dialect_survives_a_tape():
    calls = [*dialects.STREAMS.values(), *dialects.WHOLE.values()]
    calls += [dialects.compressed(each, "gzip") for each in calls]
    calls += [case.recording for case in corpus.CASES.values()]
    assert parsed(written(*calls)) == calls


def test_a_chunk_is_text_where_it_is_utf_8_and_otherwise_base64():
    chunks = records(written(recording(["雪".encode(), b"\xe9\x9b"])))[2:4]
    assert chunks == [
        {"type": "chunk", "at_us": 10_000, "text": "雪"},
        {"type": "chunk", "at_us": 20_000, "base64": "6Zs="},
    ]


def test_a_resent_history_is_written_once():
    history = [{"role": "user", "content": f"message number {number} " * 50} for number in range(20)]
    calls = [recording([DONE], body=question(messages=history[:turn])) for turn in range(1, 21)]
    data = written(*calls)
    assert all(data.count(message["content"].encode()) == 1 for message in history)
    assert parsed(data) == calls


def test_adding_a_call_changes_one_earlier_line():
    before, after = written(*CALLS[:3]).splitlines(), TAPE.splitlines()
    assert before[:-1] == after[: len(before) - 1]


def test_characters_that_editors_and_terminals_act_on_are_escaped():
    call = recording([content("a\u2028b\x85c\u202ed\x9b\x7f\ufeff"), b"\x1b[2J"])
    data = written(call)
    assert data.isascii()
    assert not set(b"\x1b\x7f") & set(data)
    assert parsed(data) == [call]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + TAPE,
        TAPE.replace(b"\n", b"\r\n"),
        TAPE.replace(b"\n", b"\r"),
        b"\n \n" + TAPE.replace(b"\n", b" \t\n\n"),
        TAPE.rstrip(),
        joined({"later": [1], **dict(reversed(line.items()))} for line in records(TAPE)),
        written(*CALLS[:2]) + written() + written(*CALLS[2:]),
    ],
    ids=["bom", "crlf", "cr", "blank lines", "no last newline", "other keys", "concatenated"],
)
def test_a_tape_loads_the_same_however_it_was_saved(saved):
    assert parsed(saved) == CALLS


def test_a_tape_cut_off_at_any_byte_is_refused():
    data = written(*CALLS[1:])
    header = data.index(b"\n")
    for size in range(len(data) - 1):
        message = refusal(data[:size])
        assert "cut off" in message or size < header, (size, message)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "line 1: the file is empty"),
        (
            TAPE.replace(b'"version":1', b'"version":3'),
            "line 1: this tape is version 3, from a newer wiretape",
        ),
        (
            TAPE.replace(b'\n{"type":"end"', b'\n<<<<<<< HEAD\n{"type":"end"'),
            "line 9: this is a merge conflict",
        ),
        (TAPE.partition(b"\n")[2], "line 1: the header is missing"),
        (TAPE.decode().encode("utf-16"), "line 1: this is not UTF-8"),
        (TAPE.replace(b"sky", b"s\xe7y"), "line 4: this is not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "line 1: this is a Git LFS pointer"),
        (b"interactions: []\n", "line 1: this is not a tape"),
        (written() + b'{"type":"chunk","text":""}', "line 2: this record belongs to no call"),
        (written() + b'{"type":"chunk","x":' + b"[" * 100_000, "line 2: the record is nested too deeply"),
        (edited((2, "at_us"), "soon"), "line 3: at_us: Expected `int | null`, got `str`"),
        (edited((2, "base64"), "AA=="), 'line 3: a chunk or a part needs either "text" or "base64"'),
        (edited((-1, "ending"), "fine"), "line 10: ending: Invalid enum value 'fine'"),
        (edited((1, "request", "body"), ["nope"]), "line 2: the request uses the part 'nope'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tape_gives_file_line_and_cause(data, message):
    assert refusal(data).startswith(f"t.jsonl, {message}")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        *(
            ((1, side, "headers"), [header], cause)
            for side in ("request", "response")
            for header, cause in [
                (["A", "b\r\nSet-Cookie: c"], "line break"),
                (["A", "b\nC: d"], "line break"),
                (["A", "b\n"], "line break"),
                (["A", "b\0"], "NUL"),
                (["A", "\u010d\u010a"], "Latin-1"),
                (["A: b\r\nC", "d"], "header's name"),
                (["A\n", "d"], "header's name"),
                (["", "d"], "header's name"),
                (["A", "b" * MB], "over 1 MB"),
            ]
        ),
        ((1, "response", "reason"), "OK\r\nA: b", "status text"),
        ((1, "response", "http_version"), "HTTP/1.1 200 OK\r\n", "HTTP version"),
        ((1, "response", "status"), 20_000, "status"),
        ((1, "response", "status"), 100, "cannot have a body"),
        ((1, "response", "status"), 204, "cannot have a body"),
        ((1, "response", "headers"), [["Content-Length", "0"]], "Content-Length says 0"),
        ((1, "response", "headers"), [["Content-Length", "99999"]], "Content-Length says 99,999"),
        ((1, "response", "headers"), [["Content-Length", "1, 2"]], "not one number"),
        ((1, "response"), None, "chunks but no response"),
        ((1, "request", "method"), "GET / HTTP/1.1\r\n", "not an HTTP method"),
        ((1, "request", "url"), "https://llm.invalid/ HTTP/1.1\r\nA: b", "URL"),
        ((1, "request", "url"), "file:///notes.txt", "URL"),
        ((1, "request", "url"), "https://[llm.invalid/", "URL"),
        ((1, "request", "url"), "https://llm.invalid:port/", "URL"),
        ((1, "uid"), "../elsewhere", "uid"),
        ((1, "session"), "", "session name"),
        ((1, "started_us"), 2**62, "years"),
        ((2, "at_us"), -1, "negative"),
        ((-1, "at_us"), 2**70, "over a year"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_call_that_replay_could_not_serve_safely_is_refused(path, value, cause):
    message = refusal(edited(path, value))
    assert message.startswith("t.jsonl, line 2: ")
    assert cause in message


def test_references_cannot_make_one_huge_request():
    body = [{"id": "a", "text": "a" * MB}, *["a"] * 100_000]
    assert "the request is over 64 MB" in refusal(edited((1, "request", "body"), body))


def test_references_cannot_make_a_small_tape_huge_but_the_writer_stays_within_the_limit(monkeypatch):
    monkeypatch.setattr("wiretape.formats.checks.MAX_REQUEST_BYTES", 20_000)
    monkeypatch.setattr("wiretape.formats.checks.MAX_EXPANSION", 5)
    calls = [recording([], body=b"a" * 10_000)] * 30
    assert parsed(written(*calls)) == calls
    header, first, end, again, *_, last = records(written(*calls))
    assert "repeated parts expand" in refusal(joined([header, first, *[end, again] * 29, last]))


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(tape_records, "MAX_LINE_CHARACTERS", MB)
    assert "line 2: the line is longer than 1 MB" in refusal(written() + b"x" * 2 * MB)


def test_a_folded_header_is_written_unfolded():
    (call,) = parsed(written(recording(headers=[("Warning", "one\r\n two")])))
    assert call.response.headers == (("Warning", "one two"),)


def test_saving_creates_folders_and_no_calls_make_a_valid_tape(tmp_path):
    save_tape([], tmp_path / "a" / "b" / "t.jsonl")
    assert list(read_tape(tmp_path / "a" / "b" / "t.jsonl")) == []


def test_saving_masks_keys_in_prompt_and_answer(tmp_path):
    key = f"sk-proj-{'aB3' * 16}"
    save_tape([recording([content(key)], body=question(key))], tmp_path / "t.jsonl")
    (call,) = read_tape(tmp_path / "t.jsonl")
    assert b"aB3" not in call.request.body + call.body
    assert call.marks == {Mark.REDACTED}


def test_a_save_that_fails_leaves_the_old_tape_and_nothing_else(tmp_path):
    path = tmp_path / "t.jsonl"
    save_tape(CALLS, path)
    with pytest.raises(WiretapeError, match="first cannot go on a tape: it is still open"):
        save_tape([CALLS[1], replace(CALLS[0], end=None)], path)
    assert path.read_bytes() == TAPE
    assert list(tmp_path.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_file_s_mode(tmp_path):
    path, link = tmp_path / "t.jsonl", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    save_tape(CALLS, link)
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, TAPE, 0o600)


def test_a_missing_tape_is_named(tmp_path):
    with pytest.raises(WiretapeError, match=r"cannot read .*gone\.jsonl: No such file"):
        list(read_tape(tmp_path / "gone.jsonl"))


def test_reading_and_saving_tapes_loads_nothing_heavy():
    code = "import sys, wiretape.formats.tape.reading, wiretape.formats.tape.writing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {"yaml", "pyarrow", "rich", "sqlite_utils", "genai_prices", "mitmproxy"}


def assert_refused_or_sound(data):
    try:
        calls = parsed(data)
    except WiretapeError:
        return
    for call in calls:
        response = call.response
        head = [call.request.method, call.request.url, *sum(call.request.headers, ())]
        head += [response.reason, response.http_version, *sum(response.headers, ())] if response else []
        assert not set(b"\r\n\0") & set("".join(head).encode("latin-1"))
    assert parsed(written(*calls)) == calls


@given(st.lists(st.tuples(st.integers(0, len(TAPE)), st.integers(0, 300), st.binary(max_size=6)), max_size=3))
def test_damaged_bytes_give_a_sound_call_or_a_clear_error(splices):
    data = TAPE
    for start, length, inserted in splices:
        data = data[:start] + inserted + data[start + length :]
    assert_refused_or_sound(data)


@given(st.data())
def test_wrong_values_give_a_sound_call_or_a_clear_error(data):
    assert_refused_or_sound(joined(spoiled(records(TAPE), data)))
