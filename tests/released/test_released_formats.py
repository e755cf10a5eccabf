"""What each released format stored must open whole in every later release. Never change these files.

N.sqlite holds made-up calls in database format N, N.jsonl is the tape that the same release wrote of them,
and N.json is their `calls --json --full`.
3.yaml holds those of format 2 as a YAML tape, and then four scripted calls.
"""

import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import wiretape
from tests.support import chat
from tests.support.command import calls, invoke, python_with_wiretape, refusal
from tests.support.raw import fetch
from tests.support.servers import query
from wiretape.db.leases import Lease
from wiretape.db.migrations import migration_scripts
from wiretape.formats.tape.reading import read_tape

HERE = Path(__file__).parent
VERSIONS = [path.stem for path in HERE.glob("*.sqlite")]
OBSERVED = (
    "uid",
    "session",
    "machine",
    "started_at",
    "url",
    "status",
    "ending",
    "marks",
    "request",
    "chunks",
)


def released_calls(version):
    return json.loads((HERE / f"{version}.json").read_text())


@pytest.mark.parametrize("version", VERSIONS)
def test_a_released_database_opens_whole_and_takes_new_calls(version, database):
    shutil.copy(HERE / f"{version}.sqlite", database)
    released = released_calls(version)
    assert [
        {name: call[name] for name in then} for call, then in zip(calls("--full"), released, strict=True)
    ] == released
    assert json.loads(invoke("stats", "--json").stdout)["failed"] == sum(
        call["failed"] is True for call in released
    )
    assert calls("--grep", "blue")
    invoke("export", "-o", "again.jsonl")
    assert list(read_tape(Path("again.jsonl"))) == list(read_tape(HERE / f"{version}.jsonl"))
    assert chat.store(database, chat.recording()) == [len(released) + 1]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_released_tape_imports_whole_and_replays(version):
    invoke("import", HERE / f"{version}.jsonl")
    for call, then in zip(calls("--full"), released_calls(version), strict=True):
        assert [call[name] for name in OBSERVED] == [then[name] for name in OBSERVED]
    with wiretape.replaying(HERE / f"{version}.jsonl", call=1, speed=0) as replay:
        assert fetch(replay.url).chunks == chat.HEALTHY


def test_the_released_yaml_tape_imports_whole_and_replays():
    invoke("import", HERE / "3.yaml")
    imported, released = calls("--full"), released_calls(2)
    kept = ("session", "url", "status", "ending", "request", "text", "tool_calls", "tags", "guard")
    for call, then in zip(imported[:-4], released, strict=True):
        assert [call[name] for name in kept] == [then[name] for name in kept]
    assert [call["outcome"] for call in imported[-4:]] == ["complete", "token_limit", "notice", "http_error"]
    with wiretape.replaying(HERE / "3.yaml", speed=0) as replay:
        assert fetch(replay.url, released[0]["request"]).chunks == chat.HEALTHY
        fetch(replay.url, "And the weather?")
        assert replay.calls[-1].tool_calls == [{"name": "forecast", "arguments": '{"city":"Oslo"}'}]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_schema_changes_only_through_a_new_migration(version, database):
    shutil.copy(HERE / f"{version}.sqlite", "released.db")
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("".join(list(migration_scripts().values())[: int(version)]))
    schema = "SELECT sql FROM sqlite_master WHERE name NOT LIKE '%migrations%' ORDER BY name"
    assert list(map(tuple, query(database, schema))) == list(map(tuple, query("released.db", schema)))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_released_database_is_merged_and_left_as_it_is(version):
    shutil.copy(HERE / f"{version}.sqlite", "theirs.db")
    lease = Lease(Path("theirs.db"))
    invoke("import", "theirs.db")
    lease.release()
    for call, then in zip(calls("--full"), released_calls(version), strict=True):
        assert [call[name] for name in OBSERVED] == [then[name] for name in OBSERVED]
    assert Path("theirs.db").read_bytes() == (HERE / f"{version}.sqlite").read_bytes()


def test_a_file_is_not_upgraded_under_an_older_recorder(database):
    shutil.copy(HERE / "1.sqlite", database)
    lease = Lease(database)
    assert "stop that recorder first" in refusal("calls")
    assert query(database, "PRAGMA user_version")[0][0] == 1
    lease.release()
    assert len(calls()) == len(released_calls(1))


# Opens a database, and is killed at the first statement that has the given text.
KILLED_UPGRADE = """
import os, signal, sqlite3, sys
from wiretape.cli.main import main

def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")  # so that changed pages have reached the disk
    connection.set_trace_callback(lambda sql: sys.argv[1] in sql and os.kill(os.getpid(), signal.SIGKILL))
    return connection

sqlite3.connect = connect
main(["sessions"])
"""


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("moment", ["DROP TABLE _earlier_rollups", "PRAGMA user_version ="])
def test_an_upgrade_that_is_killed_loses_nothing(version, moment, database):
    shutil.copy(HERE / f"{version}.sqlite", database)
    Path("killed.py").write_text(KILLED_UPGRADE)
    killed = subprocess.run([python_with_wiretape(), "killed.py", moment])
    assert killed.returncode == -signal.SIGKILL
    assert query(database, "PRAGMA user_version")[0][0] == int(version)
    for call, then in zip(calls("--full"), released_calls(version), strict=True):
        assert {name: call[name] for name in then} == then
    assert json.loads(invoke("stats", "--json").stdout)["calls"] == len(released_calls(version))
