import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.chat import NOTICE, STARTED_US, WORDS, recording, store
from tests.support.command import invoke, refusal
from wiretape.core.recording import End, Ending
from wiretape.core.rules import Price, Rules
from wiretape.db import merge as merging
from wiretape.db.connection import open_database, transaction
from wiretape.db.judging import recover_orphans
from wiretape.db.leases import Lease, lease_call
from wiretape.db.load import judged_call_ids, load_analysis, load_recording
from wiretape.db.store import drop_bodies, set_end

SOURCE = Path("web-1.db")
CALLS = [recording(NOTICE, machine="web-1", started_us=STARTED_US + n, uid=f"call-{n}") for n in range(5)]


def contents(path):
    with open_database(path) as connection:
        ids = judged_call_ids(connection)
        return [(load_recording(connection, each), load_analysis(connection, each)) for each in ids]


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


def test_calls_come_with_their_bytes_machine_and_stored_verdict_once_only(database):
    store(SOURCE, *CALLS, recording(machine="web-1"), rules=Rules(prices={"tai-4.0.6P": Price(1, 2)}))
    with open_database(SOURCE) as source, transaction(source):
        drop_bodies(source, 1)
    store(database, CALLS[1])
    before = SOURCE.read_bytes()
    assert invoke("import", SOURCE).stderr == "web-1.db: imported 5 calls (4 failed); 1 already there.\n"
    assert invoke("import", SOURCE).stderr == "web-1.db: imported 0 calls; 6 already there.\n"
    assert SOURCE.read_bytes() == before
    assert [each for each in contents(database) if each[0].uid != "call-1"] == [
        each for each in contents(SOURCE) if each[0].uid != "call-1"
    ]
    assert any(analysis.cost_usd for _, analysis in contents(database))


def test_a_live_source_is_read_while_it_is_locked_and_its_open_call_comes_later(database):
    _, open_id = store(SOURCE, CALLS[0], recording(WORDS, ending=None))
    lease = Lease(SOURCE)
    with open_database(SOURCE) as source:
        lease_call(source, open_id, lease.recorder)
        with transaction(source):
            set_end(source, open_id, End(Ending.UPSTREAM_CUT, 50_000))
            assert "imported 1 call (1 failed); skipped 1 still open" in invoke("import", SOURCE).stderr
        lease.release()
        recover_orphans(source, SOURCE, Rules())
    invoke("import", SOURCE)
    assert sorted(analysis.outcome for _, analysis in contents(database)) == ["incomplete", "notice"]


def test_an_interrupted_merge_leaves_whole_calls_holds_no_lock_meanwhile_and_resumes(database, monkeypatch):
    monkeypatch.setattr(merging, "BATCH_CALLS", 2)
    store(SOURCE, *CALLS)

    def admit(call):
        with closing(sqlite3.connect(database, timeout=0)) as recorder:
            recorder.execute("BEGIN IMMEDIATE")
        if call.uid == "call-3":
            raise KeyboardInterrupt
        return call

    result = merging.Imported(SOURCE)
    calls = merging.source_calls(SOURCE, [1, 2, 3, 4, 5], result, admit)
    with open_database(database, create=True) as target, pytest.raises(KeyboardInterrupt):
        merging.add_calls(target, calls, result, [])
    assert contents(database) == contents(SOURCE)[:2]
    invoke("import", SOURCE)
    assert contents(database) == contents(SOURCE)


def test_a_session_can_be_named_for_the_merged_calls(database):
    store(SOURCE, *CALLS)
    invoke("import", SOURCE, "--session", "fleet")
    assert {(call.session, call.machine) for call, _ in contents(database)} == {("fleet", "web-1")}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: execute(SOURCE, "PRAGMA application_id = 7"), "web-1.db is not a wiretape database"),
        (lambda: execute(SOURCE, "PRAGMA user_version = 99"), "web-1.db is from a newer version"),
        (lambda: execute(SOURCE, "DROP TABLE _leases"), "cannot use the database web-1.db: no such table"),
        (lambda: SOURCE.write_bytes(SOURCE.read_bytes()[:9000]), "cannot use the database web-1.db"),
        (
            lambda: SOURCE.write_bytes(SOURCE.read_bytes().replace(b"STRICT", b"STR\xffCT")),
            "schema is damaged",
        ),
    ],
    ids=["foreign", "newer", "altered", "cut off", "garbled"],
)
def test_an_unusable_source_is_named_and_nothing_is_written(database, spoil, message):
    store(SOURCE, *CALLS)
    store(Path("good.db"), recording())
    spoil()
    assert message in refusal("import", "good.db", SOURCE)
    assert not database.exists()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE _exchanges SET request_parts = '[999]' WHERE call_id = 2",
        "UPDATE _exchanges SET request_headers = '{' WHERE call_id = 2",
        "UPDATE _exchanges SET response = json_set(response, '$.reason', char(13, 10)) WHERE call_id = 2",
        "UPDATE calls SET outcome = 'fine' WHERE id = 2",
        "DELETE FROM chunks WHERE call_id = 2 AND seq = 3",
        "DELETE FROM _exchanges WHERE call_id = 2",
    ],
)
def test_a_damaged_call_is_reported_and_does_not_cost_the_others(database, damage):
    store(SOURCE, *CALLS)
    execute(SOURCE, damage)
    assert (
        "web-1.db is damaged: 1 call could not be copied (call 2: "
        in invoke("import", SOURCE, status=1).stderr
    )
    assert [call for call, _ in contents(database)] == [CALLS[0], *CALLS[2:]]
