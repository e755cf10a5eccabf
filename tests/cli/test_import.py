import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.chat import NOTICE, recording, store
from tests.support.command import calls, invoke, refusal, run
from tests.support.foreign_files import CANARY, cassette, entry, har, interaction
from wiretape.db import merge
from wiretape.formats.tape.writing import save_tape


def rows(database, columns="session, outcome"):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(f"SELECT {columns} FROM calls ORDER BY id").fetchall()


@pytest.fixture
def files():
    """One of each kind, under names that say nothing of it."""
    echo = f'{{"error": "bad key {CANARY}"}}'.encode()
    save_tape([recording(NOTICE, request_headers=[("X-Api-Key", CANARY)])], Path("a"))
    page = entry(url="https://shop.invalid/", method="GET", headers={})
    del page["request"]["postData"]
    Path("b").write_text(har(entry(), page))
    Path("c").write_text(cassette(interaction(echo, status=401)))
    return ["a", "b", "c"]


def test_each_kind_of_file_is_judged_redacted_and_imported_once(database, files):
    assert invoke("import", *files).stderr.splitlines() == [
        "a: imported 1 call (1 failed).",
        "b: imported 1 call; left out 1 with no LLM call or stream.",
        "c: imported 1 call (1 failed).",
    ]
    assert invoke("import", *files).stderr.count("imported 0 calls; 1 already there") == 3
    assert rows(database) == [("test", "notice"), ("b", "complete"), ("c", "http_error")]
    assert CANARY.encode() not in b"".join(path.read_bytes() for path in Path().glob("wiretape.db*"))


def test_a_session_can_be_named(database, files):
    invoke("import", *files, "--session", "brought")
    assert rows(database, "session") == [("brought",)] * 3
    assert "session's name" in refusal("import", *files, "--session", "")


def test_the_settings_apply(database, files):
    Path("wiretape.toml").write_text('notice_patterns = ["blue"]')
    invoke("import", "b")
    assert rows(database) == [("b", "notice")]


def test_one_bad_file_imports_nothing(database, files):
    Path("d").write_bytes(Path("a").read_bytes()[:-20])
    assert refusal("import", *files, "d") == "Error: d, line 9: the record is cut off"
    assert not database.exists()


def test_an_import_that_is_interrupted_while_writing_imports_nothing(database, files, monkeypatch):
    store(database, recording())
    add_call = merge.add_call

    def interrupt(connection, call, analysis):
        if call.session == "c":
            raise KeyboardInterrupt
        return add_call(connection, call, analysis)

    monkeypatch.setattr(merge, "add_call", interrupt)
    invoke("import", *files, status=130)
    assert rows(database) == [("test", "complete")]


@pytest.mark.slow
def test_a_long_import_lets_a_recorder_write_in_between(database, monkeypatch):
    save_tape([recording() for _ in range(2 * merge.BATCH_CALLS + 1)], Path("long.jsonl"))
    monkeypatch.setattr(merge, "yield_to_recorders", lambda _: store(database, recording(session="live")))
    invoke("import", "long.jsonl")
    places = [place for place, (session,) in enumerate(rows(database, "session")) if session == "live"]
    assert places == [100, 201, 203]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"{}"), "compressed: unpack it first"),
        (b"PAR1", "a Parquet file holds no bodies"),
        (har().encode("utf-16"), "save the file as UTF-8"),
        (b"name,age\n", "this is not a tape, a wiretape database, a HAR file, a VCR.py cassette or"),
    ],
    ids=["gzip", "parquet", "utf-16", "csv"],
)
def test_another_kind_of_file_is_refused_with_the_reason(data, message):
    Path("file").write_bytes(data)
    assert message in refusal("import", "file")


def test_a_missing_file_and_a_folder_are_refused():
    assert refusal("import", "gone") == "Error: cannot read gone: No such file or directory"
    assert refusal("import", ".") == "Error: cannot read .: Is a directory"


def test_a_tape_can_come_through_a_pipe(database, files):
    run("import", "/dev/stdin", input=Path("a").read_text())
    assert rows(database) == [("test", "notice")]


@pytest.mark.parametrize("whole", ["whole.jsonl", "source.db"])
def test_a_whole_call_takes_the_place_of_its_scrubbed_copy_and_not_the_reverse(whole):
    store(Path("source.db"), recording(NOTICE))
    invoke("export", "-o", "whole.jsonl", "--db", "source.db")
    invoke("export", "--scrub", "-o", "scrubbed.jsonl", "--db", "source.db")
    invoke("import", "scrubbed.jsonl")
    assert "imported 1 call (1 failed); 1 in place of a scrubbed copy" in invoke("import", whole).stderr
    assert "1 already there" in invoke("import", "scrubbed.jsonl").stderr
    assert [call["text"][:7] for call in calls("--full")] == ["The sky"]
