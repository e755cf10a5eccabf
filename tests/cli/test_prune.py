import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import wiretape
from tests.support import chat
from tests.support.command import calls, invoke, refusal
from tests.support.raw import fetch
from tests.support.servers import files_holding, judged, query
from wiretape.core.recording import to_unix_us
from wiretape.db.connection import open_database
from wiretape.db.leases import Lease, lease_call


def call(days_ago, word="plain", ending=chat.HEALTHY[-3:], **options):
    started_us = to_unix_us(datetime.now(UTC) - timedelta(days=days_ago))
    filler = b": %b\n\n" % random.Random(days_ago).randbytes(100_000).hex().encode()
    chunks = [filler, chat.content(f"answer{word}"), *ending]
    return chat.recording(chunks, body=chat.question(f"prompt{word}"), started_us=started_us, **options)


@pytest.fixture
def history(database):
    failed = [chat.sse({"error": "errorancient"})]
    return chat.store(
        database,
        call(100, "ancient", failed, session="first"),
        call(20, "failure", []),
        call(10, "stale"),
        call(0, "fresh"),
    )


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ("--older-than 7d", [4]),
        ("--older-than 7d --keep-failures 30d", [2, 4]),
        ("--session first", [2, 3, 4]),
        ("--session test --older-than 15d", [1, 3, 4]),
        ("--max-size 700KB", [3, 4]),
        ("--max-size 1GB", [1, 2, 3, 4]),
    ],
)
def test_what_goes_is_what_the_dry_run_said(history, database, options, left):
    before = database.read_bytes()
    assert f"Would delete {4 - len(left)} call" in invoke("prune", *options.split(), "--dry-run").stdout
    assert database.read_bytes() == before
    assert f"Deleted {4 - len(left)} call" in invoke("prune", *options.split()).stdout
    assert [each["id"] for each in calls()] == left
    assert database.stat().st_size <= len(before) - (4 - len(left)) * 180_000


def test_a_size_limit_takes_no_more_calls_than_it_must(database):
    image = random.Random(1).randbytes(2**20).hex()
    chat.store(database, chat.recording(body=chat.question(image)), *(chat.recording() for _ in range(50)))
    assert "Deleted 1 call" in invoke("prune", "--max-size", "700KB").stdout


def test_a_call_that_is_pruned_during_a_replay_is_not_served_empty(history):
    with pytest.raises(wiretape.ReplayError, match="were pruned"), wiretape.replaying(speed=0) as replay:  # noqa: PT012
        invoke("prune", "--session", "test", "--bodies-only")
        assert fetch(replay.url, "promptfresh").status == 404


def test_a_call_that_is_still_being_recorded_is_not_pruned(database):
    _, still_open = chat.store(database, chat.recording(), chat.recording(chat.WORDS, ending=None))
    lease = Lease(database)
    with open_database(database) as connection:
        lease_call(connection, still_open, lease.recorder)
    invoke("prune", "--session", "test")
    lease.release()
    assert [row["id"] for row in query(database, "SELECT id FROM calls")] == [still_open]


def test_no_pruned_text_is_left_in_any_file_even_while_recording(
    history, database, tmp_path, start, provider
):
    recorder = start("record", "--upstream", provider.url)
    fetch(recorder.url)
    judged(database, 5)
    assert database in files_holding("ancient", tmp_path)
    invoke("prune", "--older-than", "7d")
    assert files_holding("ancient", tmp_path) == files_holding("stale", tmp_path) == []
    assert len(query(database, "SELECT * FROM _part_data")) == 4
    fetch(recorder.url)
    judged(database, 3)
    assert [each["id"] for each in calls("--grep", "answerfresh")] == [4]
    assert "Warning" not in recorder.stop()


def test_a_call_without_its_bytes_keeps_its_figures_and_says_so(history, tmp_path):
    figures = calls()[2]
    Path("wiretape.toml").write_text('[retention]\nolder_than = "7d"\nbodies_only = true')
    assert "Deleted the bytes of 3 calls (2 failed)" in invoke("prune").stdout
    assert "Left alone 3 calls" in invoke("reanalyze").stdout
    assert calls()[2] == figures | {"marks": ["pruned"]}
    assert files_holding("stale", tmp_path) == []
    assert "bytes were pruned" in invoke("show", 3).stdout
    assert "pruned" in refusal("show", 3, "--raw")
    assert "pruned" in refusal("replay", "--call", 3, "--port", 0)
    assert "were pruned" in invoke("replay", "first", "--port", 0, status=1).stderr
