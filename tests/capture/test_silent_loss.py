"""Whatever happens to a recorder's files or its writer, it says so and goes on. All on real processes."""

import os
import shutil
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support import chat
from tests.support.command import calls, invoke, python_with_wiretape
from tests.support.servers import judged, query, wait_until
from wiretape.capture import pipe
from wiretape.capture.messages import CaptureSettings
from wiretape.capture.spool import Spool
from wiretape.core.recording import MB, End, Ending
from wiretape.core.rules import Rules
from wiretape.db.connection import open_database
from wiretape.db.leases import lease_call
from wiretape.db.retention import Retention

SIDE_FILES = ("wiretape.db-wal", "wiretape.db-shm")
#: What is done, and the prompts of the calls that are then stored.
MISHAPS = {
    "deleted": (lambda: os.remove("wiretape.db"), ["open", "later"]),
    "all deleted": (lambda: [each.unlink() for each in Path().glob("wiretape.db*")], ["open", "later"]),
    "moved": (lambda: os.rename("wiretape.db", "other.db"), ["open", "later"]),
    "replaced": (lambda: os.rename("other.db", "wiretape.db"), ["other", "open", "later"]),
    "overwritten": (lambda: shutil.copyfile("other.db", "wiretape.db"), ["other", "later"]),
    "WAL deleted": (lambda: [*map(os.remove, SIDE_FILES)], ["earlier", "open", "later"]),
}


class Recorder:
    """A spool and its writer process, with no proxy before them."""

    def __init__(self, database):
        self.judged, self.warnings = [], []
        settings = CaptureSettings(Rules(), Retention(), MB, MB)
        self.spool = Spool(database, settings, self.judged.append, self.warnings.append)
        self.health = self.spool.health
        self.spool.start()

    def begin(self, prompt, chunks=chat.WORDS, **options):
        call = self.spool.open(chat.recording([], body=chat.question(prompt), ending=None, **options))
        self.add(call, chunks)
        wait_until(lambda: not self.health.queued_bytes)
        return call

    def add(self, call, chunks):
        for chunk in chat.recording(chunks).chunks:
            self.spool.add(call, chunk)

    def finish(self, call, chunks=chat.HEALTHY[3:]):
        self.add(call, chunks)
        self.spool.end(call, End(Ending.CLEAN, 10**6))

    def record(self, prompt):
        self.finish(self.begin(prompt))
        wait_until(lambda: self.judged and self.health.judged_calls == self.health.ended_calls)


@pytest.fixture
def recorder(database, warm_children):
    chat.store(database)
    recorder = Recorder(database)
    yield recorder
    recorder.spool.close()


def stored(*options):
    return [(call["prompt"], call["outcome"]) for call in calls("--full", *options)]


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_database_that_is_deleted_or_replaced_is_noticed_and_recording_goes_on(recorder, database, mishap):
    act, prompts = MISHAPS[mishap]
    chat.store(Path("other.db"), chat.recording(body=chat.question("other")))
    recorder.record("earlier")
    call = recorder.begin("open")
    act()
    recorder.finish(call)
    recorder.record("later")
    assert stored() == [(prompt, "complete") for prompt in prompts]
    assert query(database, "PRAGMA integrity_check")[0][0] == "ok"
    assert (recorder.health.database_replacements, recorder.health.lost_calls) == (1, "open" not in prompts)
    assert "while recording" in recorder.warnings[0]
    if mishap == "moved":
        assert stored("--db", "other.db") == [("earlier", "complete"), ("open", "unknown")]


def test_a_file_that_is_no_database_is_left_alone_and_calls_wait(recorder, database):
    call = recorder.begin("open")
    Path("notes").write_text("mine" * 100)
    os.rename("notes", database)
    wait_until(lambda: "not a wiretape database" in (recorder.health.problem or ""))
    recorder.finish(call)
    assert database.read_text() == "mine" * 100
    database.unlink()
    recorder.record("later")
    assert (stored(), recorder.health.problem) == ([("open", "complete"), ("later", "complete")], None)


def test_touching_pruning_and_compacting_are_not_taken_for_a_replacement(recorder, database):
    for act in (database.touch, lambda: invoke("compact"), lambda: invoke("prune", "--session", "test")):
        recorder.record("any")
        act()
    recorder.record("last")
    assert (stored(), recorder.warnings) == ([("last", "complete")], [])


def test_a_removed_lease_file_is_made_again(recorder):
    recorder.begin("open")
    (lease,) = Path().glob("*-recorder-*")
    lease.unlink()
    assert stored() == [("open", "in_progress")]


def test_a_call_that_was_taken_for_abandoned_gets_its_true_verdict_in_the_end(recorder, database):
    call = recorder.begin("open")
    with open_database(database) as connection:
        lease_call(connection, 1, "-")
    invoke("compact")
    assert stored() == [("open", "unknown")]
    recorder.finish(call)
    judged(database, 1, "outcome = 'complete'")
    assert invoke("show", 1, "--raw").stdout_bytes == b"".join(chat.HEALTHY)


def test_a_long_analysis_holds_no_other_verdict_up(recorder):
    headers = [("Content-Encoding", "deflate")]
    recorder.finish(recorder.begin("long", [zlib.compress(b"{}\n" * 300_000)], headers=headers), [])
    recorder.record("short")
    assert [each.call["id"] for each in recorder.judged] == [2, 1]


def test_a_writer_that_hangs_is_reported_and_replaced(database, monkeypatch):
    monkeypatch.setattr(pipe, "SILENT_SECONDS", 1.5)
    monkeypatch.setattr(pipe, "HUNG_SECONDS", 3)
    before = set(psutil.Process().children())
    with closing((recorder := Recorder(database)).spool):
        call = recorder.begin("open")
        (writer,) = set(psutil.Process().children()) - before
        writer.suspend()
        wait_until(lambda: recorder.health.problem == "the writer process does not answer")
        recorder.finish(call)
        recorder.record("later")
    assert stored() == [("open", "complete"), ("later", "complete")]
    assert (recorder.health.writer_restarts, recorder.health.problem) == (1, None)


def test_a_call_that_kills_its_judge_becomes_unknown(database):
    (call_id,) = chat.store(database, chat.recording(ending=None))
    with open_database(database) as connection:
        lease_call(connection, call_id, "-")
    deadly = "import os; from wiretape.db import judging; judging.analyze_in_steps = lambda *_: os._exit(9); "
    command = [python_with_wiretape(), "-c", deadly + "from wiretape.cli.main import main; main(['calls'])"]
    assert subprocess.run(command).returncode == 9
    (call,) = calls()
    assert (call["outcome"], call["chunk_count"]) == ("unknown", len(chat.HEALTHY))
    assert "was killed" in call["reason"]
    assert not list(Path().glob("*-recorder-*"))


def test_recovery_follows_the_dead_recorders_keep_bodies_and_keeps_unknown_calls(database):
    chat.store(
        database, *(chat.recording(each, ending=None) for each in (chat.HEALTHY, chat.WORDS, chat.HEALTHY))
    )
    with open_database(database) as connection:
        for call_id in (1, 2, 3):
            lease_call(connection, call_id, "-", drop_if_healthy=call_id < 3)
    kept = [(call["outcome"], bool(call["chunks"])) for call in calls("--full")]
    assert kept == [("complete", False), ("unknown", True), ("complete", True)]


def test_a_sitecustomize_that_prints_does_no_harm(provider, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('hello from the site', flush=True)")
    code = "import wiretape\nwith wiretape.recording(upstream=%r) as recorder: print(len(recorder.calls))"
    done = subprocess.run(
        [sys.executable, "-c", code % provider.url],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        timeout=100,
    )
    assert done.stdout == b"hello from the site\n0\n", done.stderr
