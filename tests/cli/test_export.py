import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import dialects
from tests.support.calls import judge
from tests.support.chat import (
    DONE,
    NOTICE,
    NOTICE_TEXT,
    STARTED_US,
    content,
    finish,
    question,
    recording,
    store,
)
from tests.support.command import WIRETAPE, invoke, refusal
from wiretape.db.connection import open_database, transaction
from wiretape.db.leases import Lease, lease_call
from wiretape.db.store import drop_bodies
from wiretape.formats.tape.reading import read_tape

KEY = "sk-" + "Zq7" * 14
TAPE = Path("out.jsonl")


@pytest.fixture
def three(database):
    store(
        database,
        recording(uid="late", session="a", started_us=STARTED_US + 60 * 10**6),
        recording(NOTICE, uid="early", session="a"),
        recording(uid="other", session="b", body=question(KEY)),
    )


def uids():
    return [call.uid for call in read_tape(TAPE)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["early", "other", "late"]),
        (["a", "a"], ["early", "late"]),
        (["--call", 1, "--call", "early"], ["early", "late"]),
        (["b", "--call", 1], ["other", "late"]),
        (["--since", "2026-09-21T14:14"], ["late"]),
    ],
)
def test_the_named_sessions_and_calls_are_written_oldest_first(three, arguments, expected):
    invoke("export", *arguments, "-o", TAPE)
    assert uids() == expected


@pytest.mark.parametrize("options", [[], ["--scrub"]])
def test_export_import_and_export_again_give_the_same_file(three, database, options):
    packed = dialects.compressed(recording([content(KEY[:9]), content(KEY[9:])]), "gzip")
    store(database, packed, *dialects.STREAMS.values(), *dialects.WHOLE.values())
    invoke("export", *options, "-o", TAPE)
    invoke("import", TAPE, "--db", "other.db")
    assert invoke("export", "-o", "-", "--db", "other.db").stdout_bytes == TAPE.read_bytes()


@pytest.mark.parametrize("name", ["out.jsonl", "out.HAR"])
def test_keys_are_masked_and_counted(three, name):
    assert invoke("export", "-o", name).stderr == f"Wrote 3 calls to {name}; masked keys in 1.\n"
    assert "Zq7" not in Path(name).read_text()


def test_the_format_follows_the_name_unless_it_is_given(three):
    invoke("export", "-o", "a.har")
    invoke("export", "-o", "b.har", "--format", "TAPE")
    assert len(json.loads(Path("a.har").read_text())["log"]["entries"]) == 3
    assert len(list(read_tape(Path("b.har")))) == 3


def test_a_scrubbed_failure_has_its_notice_and_no_other_text(three):
    result = invoke("export", "--call", 2, "--scrub", "-o", TAPE)
    (analysis,) = map(judge, read_tape(TAPE))
    assert (analysis.outcome, analysis.prompt, analysis.text) == ("notice", "xxxx", "x" * 10 + NOTICE_TEXT)
    assert "Warning" not in result.stderr


def test_scrubbing_says_when_it_has_changed_an_outcome(database):
    Path("wiretape.toml").write_text('fail_on = ["leaked_markup"]')
    store(database, recording([content("Blue<|im_end|>"), finish(), DONE]))
    assert "call 1 gets another outcome" in invoke("export", "--scrub", "-o", TAPE).stderr


def test_open_and_pruned_calls_are_left_out_and_counted(three, database):
    (open_id,) = store(database, recording(ending=None))
    lease = Lease(database)
    with open_database(database) as connection, transaction(connection):
        lease_call(connection, open_id, lease.recorder)
        drop_bodies(connection, 3)
    assert invoke("export", "-o", TAPE).stderr == (
        "Wrote 2 calls to out.jsonl; left out 1 call still open; left out 1 call whose bytes were pruned.\n"
    )
    assert "no calls to export; left out 1 call still open" in refusal(
        "export", "--call", open_id, "-o", TAPE
    )
    assert uids() == ["early", "late"]
    lease.release()


@pytest.mark.parametrize("name", ["wiretape.db", "wiretape.db-wal", "link", "other.db"])
def test_a_database_is_never_overwritten(three, database, name):
    store(Path("other.db"), recording())
    Path("link").symlink_to(database)
    assert "is a database or part of one" in refusal("export", "-o", name)
    invoke("export", "-o", TAPE)
    assert len(uids()) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["A", "-o", TAPE], "there is no session 'A': did you mean 'a'?"),
        (["--call", 9, "-o", TAPE], "there is no call 9"),
        (["-o", "."], "cannot write .: Is a directory"),
        (["-o", "wiretape.db/a"], "cannot write wiretape.db/a"),
        (["-o", TAPE, "--db", "gone.db"], "there is no database at gone.db"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(three, arguments, message):
    assert message in refusal("export", *arguments)
    assert not TAPE.exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("output", ["-", "/dev/full"])
def test_a_full_disk_ends_the_command_with_one_line(database, output):
    store(database, *(recording([DONE] * 500) for _ in range(20)))
    with open("/dev/full", "wb") as full:
        command = [WIRETAPE, "export", "-o", output]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=30)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line.endswith("No space left on device")) == (1, True)


def test_parquet_cannot_be_scrubbed_and_names_its_extra(three, monkeypatch):
    assert "--scrub is for tapes" in invoke("export", "--scrub", "-o", "a.parquet", status=2).stderr
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install 'wiretape[parquet]'" in refusal("export", "-o", "a.parquet")
    assert not Path("a.parquet").exists()
