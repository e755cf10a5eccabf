import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wiretape
from tests.support import chat, dialects
from tests.support.command import calls, invoke, refusal
from tests.support.raw import fetch
from tests.support.servers import files_holding, judged, query, wait_until
from wiretape.core.recording import Chunk, Ending, to_unix_us
from wiretape.db import retention
from wiretape.db.bodies import pack, unpack
from wiretape.db.connection import open_database
from wiretape.db.leases import Lease, lease_call

ROWS = "SELECT call_id, seq, at_us, data FROM chunks ORDER BY 1, 2"


def rows(database):
    return [tuple(row) for row in query(database, ROWS)]


def with_rows(database):
    return sorted({row[0] for row in rows(database)})


@given(st.lists(st.builds(Chunk, st.none() | st.integers(0, 2**62), st.binary())))
def test_any_chunks_come_back_as_they_were(chunks):
    assert unpack(pack(chunks)) == chunks


@pytest.mark.slow
def test_the_whole_file_shrinks_to_under_a_fifth_of_the_wire_bytes(database):
    recordings = [chat.realistic(seed) for seed in range(100)]
    chat.store(database, *recordings)
    assert "Packed 100 calls." in invoke("compact").stdout
    assert database.stat().st_size < sum(len(each.body) for each in recordings) / 5
    assert "Packed 0 calls." in invoke("compact").stdout


@pytest.mark.slow
def test_every_command_reads_a_packed_call_as_before_and_undo_restores_the_rows(database):
    timeless = chat.recording([Chunk(None, chat.DONE)])
    chat.store(database, chat.recording(), timeless, chat.recording([]), *dialects.STREAMS.values())

    def everything():
        commands = ("export -o -", "export -o - --format har", "show 1", "show 1 --raw", "reanalyze")
        with wiretape.replaying(db=database, call=1, speed=0) as replay:
            return calls("--full"), fetch(replay.url), [invoke(*each.split()).stdout for each in commands]

    before, stored = everything(), rows(database)
    invoke("compact")
    assert (everything(), rows(database)) == (before, [])
    invoke("import", database, "--db", "merged.db")
    assert len(rows("merged.db")) == len(stored)
    invoke("compact", "--undo")
    assert (everything(), rows(database)) == (before, stored)


def test_open_and_young_calls_keep_their_rows(database):
    young = chat.recording(started_us=to_unix_us(datetime.now(UTC)))
    chat.store(database, chat.recording(started_us=1), young, chat.recording(started_us=1, ending=None))
    lease = Lease(database)
    with open_database(database) as connection:
        lease_call(connection, 3, lease.recorder)
    invoke("compact", "--older-than", "1h")
    assert with_rows(database) == [2, 3]
    lease.release()
    assert refusal("compact", "--older-than", "soon").startswith("Error: --older-than: ")


def test_a_dead_recorders_packed_call_is_still_found_by_its_last_chunk(database):
    hours = 3600 * 10**6
    started_us = to_unix_us(datetime.now(UTC)) - 5 * hours
    call = chat.recording([Chunk(5 * hours, chat.WORDS[0])], started_us=started_us, ending=None)
    with open_database(database, create=True) as connection:
        lease_call(connection, *chat.store(database, call), "dead")
    invoke("compact")
    assert Ending.RECORDER_STOPPED in invoke("export", "--since", "1h", "-o", "-").stdout


@pytest.mark.parametrize("options", [[], ["--bodies-only"]])
def test_pruning_takes_packed_bytes_too_even_while_they_are_being_packed(database, monkeypatch, options):
    chat.store(database, chat.recording(session="first"))
    invoke("compact")
    chat.store(database, chat.recording(session="second"))

    def prune_meanwhile(chunks):
        invoke("prune", "--session", "first", "--session", "second", *options)
        return pack(chunks)

    monkeypatch.setattr(retention, "pack", prune_meanwhile)
    invoke("compact")
    assert query(database, "SELECT * FROM _packed_chunks") == []
    assert files_holding("blue", database.parent) == []


def test_damage_to_a_packed_call_is_named_and_costs_only_that_call(database):
    chat.store(database, chat.recording(), chat.recording())
    invoke("compact")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE _packed_chunks SET packed = substr(packed, 1, 99) WHERE call_id = 1")
    assert "call 1 is damaged" in refusal("show", 1)
    assert "left 1 damaged call untouched" in invoke("compact", "--undo", status=1).stderr
    assert with_rows(database) == [2]


def test_a_recorder_packs_by_itself_when_asked_to(start, provider, database):
    Path("wiretape.toml").write_text('[retention]\ncompact_after = "0.1s"\nevery = "0.1s"')
    fetch(start("record", "--upstream", provider.url).url)
    judged(database, 1)
    wait_until(lambda: not rows(database))
    assert invoke("show", 1, "--raw").stdout_bytes == b"".join(chat.HEALTHY)
