"""A recorder that is killed, locked out or out of room never harms traffic. All on real processes."""

import json
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import calls, dashboard_command_line, invoke
from tests.support.provider import UNTIL_CLIENT_LEAVES, framed, free_port, head, stream
from tests.support.raw import Connection, fetch
from tests.support.servers import judged, query, wait_until
from wiretape.capture.messages import CaptureSettings
from wiretape.capture.spool import Spool
from wiretape.core.recording import End, Ending
from wiretape.core.rules import Rules
from wiretape.db.connection import WAL_LIMIT_BYTES, open_database
from wiretape.db.leases import lease_call
from wiretape.db.retention import Retention

MB = 2**20
FILLER = b": " + b"x" * 60_000 + b"\n\n"


@pytest.fixture
def record(start, provider):
    return lambda *options, cold=False: start("record", "--upstream", provider.url, *options, cold=cold)


@contextmanager
def open_stream(recorder, database):
    """A call whose first chunks are stored, and which stays open."""
    count = "SELECT count(*) FROM chunks"
    before = query(database, count)[0][0]
    with Connection(recorder.url).send("hang") as client:
        client.read_head()
        assert [client.read_chunk() for _ in chat.WORDS] == chat.WORDS
        wait_until(lambda: query(database, count)[0][0] == before + len(chat.WORDS))
        yield client


@contextmanager
def locked(database):
    with closing(sqlite3.connect(database, isolation_level=None, timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def intact(database):
    return query(database, "PRAGMA integrity_check")[0][0] == "ok"


def health(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz").status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_killed_recorders_calls_are_closed_and_anothers_left_alone(record, database):
    doomed, survivor = record("--session", "doomed", cold=True), record("--session", "survivor")
    with open_stream(doomed, database), open_stream(survivor, database):
        doomed.process.kill()
        (call,) = judged(database, 1)
        assert (call["session"], call["ending"], call["outcome"]) == ("doomed", "recorder_stopped", "unknown")
        assert [(each["outcome"], each["chunk_count"]) for each in calls()] == [
            ("unknown", 3),
            ("in_progress", 3),
        ]
    assert intact(database)


def test_when_both_processes_are_killed_the_next_command_closes_their_calls(record, database):
    recorder = record(cold=True)
    with open_stream(recorder, database):
        writer = recorder.writer
        for process in (recorder.process, writer):
            process.send_signal(signal.SIGSTOP)
        for process in (recorder.process, writer):
            process.kill()
        recorder.process.wait()
    (call,) = calls("--full")
    assert (call["ending"], call["text"]) == ("recorder_stopped", "The sky is")
    assert intact(database)
    assert not list(Path().glob("*-recorder-*"))


def test_a_recorders_name_in_the_database_cannot_have_another_file_deleted(database, tmp_path):
    (call_id,) = chat.store(database, chat.recording(chat.WORDS, ending=None))
    with open_database(database) as connection:
        lease_call(connection, call_id, "x/../notes.txt")
    Path(f"{database}-recorder-x").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    assert [call["ending"] for call in calls()] == ["recorder_stopped"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_killed_writer_is_replaced_and_nothing_is_lost(record, provider, database):
    go_on = threading.Event()
    provider.script = stream([*chat.WORDS, go_on, *chat.HEALTHY[3:]])
    recorder = record()
    with open_stream(recorder, database) as client:
        recorder.writer.kill()
        go_on.set()
        assert list(iter(client.read_chunk, b"")) == chat.HEALTHY[3:]
    assert judged(database, 1)[0]["outcome"] == "complete"
    assert invoke("show", 1, "--raw").stdout_bytes == b"".join(chat.HEALTHY)
    assert "another is starting" in recorder.stop()
    assert intact(database)


def test_sigterm_lets_an_open_stream_finish(record, provider, database):
    go_on = threading.Event()
    provider.script = stream([*chat.WORDS, go_on, *chat.HEALTHY[3:]])
    Path("wiretape.toml").write_text("drain_seconds = 60")
    recorder = record()

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", recorder.port)) != 0

    with open_stream(recorder, database) as client:
        recorder.writer.terminate()
        recorder.process.terminate()
        wait_until(refuses_connections)
        go_on.set()
        assert list(iter(client.read_chunk, b"")) == chat.HEALTHY[3:]
    assert recorder.process.wait(30) == 0
    assert [call["outcome"] for call in calls()] == ["complete"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_endless_stream_is_cut_at_the_deadline_or_by_ctrl_c(record, database, number):
    Path("wiretape.toml").write_text(f"drain_seconds = {0.2 if number == signal.SIGTERM else 600}")
    recorder = record()
    with open_stream(recorder, database) as client:
        assert "1 call (1 unknown)" in recorder.stop(number)
        assert client.read_chunk() is None
    assert [call["ending"] for call in calls()] == ["recorder_stopped"]
    assert os.stat(database).st_mode & 0o777 == 0o600


def test_a_database_locked_for_ten_seconds_loses_nothing(record, database):
    recorder = record()
    with locked(database), ThreadPoolExecutor(50) as pool:
        until = time.monotonic() + 10
        assert [wire.chunks for wire in pool.map(fetch, [recorder.url] * 50)] == [chat.HEALTHY] * 50
        time.sleep(max(until - time.monotonic(), 0))
    assert {(call["outcome"], call["chunk_count"]) for call in judged(database, 50)} == {("complete", 7)}
    assert recorder.stop().count("database is locked") == 1


def test_a_full_disk_and_then_a_full_queue_cost_only_recordings(record, provider, database):
    Path("wiretape.toml").write_text("max_queue_mb = 1")
    recorder = record("--metrics-port", port := free_port())
    assert health(port) == 200
    unlimited = recorder.writer.rlimit(resource.RLIMIT_FSIZE)
    recorder.writer.rlimit(resource.RLIMIT_FSIZE, (1, unlimited[1]))
    assert fetch(recorder.url).chunks == chat.HEALTHY
    wait_until(lambda: health(port) == 503)
    provider.script = stream([*[FILLER] * 40, *chat.HEALTHY])
    for _ in range(3):
        assert fetch(recorder.url).body == FILLER * 40 + b"".join(chat.HEALTHY)
    recorder.writer.rlimit(resource.RLIMIT_FSIZE, unlimited)
    judged(database, 4)
    wait_until(lambda: health(port) == 200)
    provider.script = stream(chat.HEALTHY)
    fetch(recorder.url)
    verdicts = [(call["outcome"], json.loads(call["marks"])[:1]) for call in judged(database, 5)]
    assert verdicts == [("complete", []), *[("unknown", ["lost"])] * 3, ("complete", [])]
    assert (
        b"wiretape_lost_chunks_total 0.0"
        not in urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
    )
    log = recorder.stop()
    assert (log.count("cannot write"), log.count("is full"), log.count("works again")) == (1, 1, 1)
    assert intact(database)


def test_a_slow_client_of_an_endless_stream_keeps_memory_bounded(record, provider, database):
    Path("wiretape.toml").write_text("max_call_mb = 2")
    held_back = threading.Event()

    def pour(connection):
        connection.settimeout(1)
        data = b""
        while True:
            data = data or framed(FILLER)
            try:
                data = data[connection.send(data) :]
            except TimeoutError:
                held_back.set()

    provider.script = [head(), pour, UNTIL_CLIENT_LEAVES]
    recorder = record(cold=True)
    before = recorder.memory()
    with Connection(recorder.url).send() as client:
        assert held_back.wait(60)
        for _ in range(200):
            client.file.read(MB)
        assert recorder.memory() - before < 40 * MB
    (call,) = judged(database, 1)
    assert (call["outcome"], call["marks"]) == ("unknown", '["capped"]')
    assert MB < call["byte_count"] <= 2 * MB


def test_four_recorders_a_dashboard_and_a_prune_share_one_file(record, provider, database):
    provider.script = stream([*[FILLER] * 15, *chat.HEALTHY])
    with ThreadPoolExecutor(4) as pool:
        recorders = list(pool.map(lambda name: record("--session", name), "abcd"))
        chat.store(database, *(chat.recording(session="old") for _ in range(50)))
        command = dashboard_command_line("dashboard", "--port", 0)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as dashboard:
            try:
                url = dashboard.stdout.readline().decode()
                load = [
                    pool.submit(lambda r=each: [fetch(r.url) for _ in range(40)] and None)
                    for each in recorders
                ]
                invoke("prune", "--session", "old")
                largest_wal = 0
                while not query(database, "SELECT count(*) = 160 FROM calls WHERE outcome = 'complete'")[0][
                    0
                ]:
                    assert urllib.request.urlopen(url).status == 200
                    assert not any(job.done() and job.exception() for job in load)
                    largest_wal = max(largest_wal, os.path.getsize(f"{database}-wal"))
            finally:
                dashboard.terminate()
    warnings = [line for each in recorders for line in each.stop().splitlines() if "Warning" in line]
    assert all("ms behind" in line for line in warnings)
    assert largest_wal < 6 * WAL_LIMIT_BYTES < os.path.getsize(database) / 1.4
    assert len(calls()) == 160
    assert intact(database)


def test_the_settings_have_a_recorder_keep_only_failed_bodies_and_prune_by_itself(record, database):
    chat.store(database, chat.recording(session="old", started_us=1))
    Path("wiretape.toml").write_text('[retention]\nolder_than = "1d"\nkeep_bodies = "failed"')
    recorder = record()
    fetch(recorder.url)
    fetch(recorder.url, "notice")
    judged(database, 2, "session != 'old'")
    wait_until(lambda: len(calls()) == 2)
    kept = [
        (call["outcome"], call["output_tokens"], bool(call["chunks"]), call["marks"])
        for call in calls("--full")
    ]
    assert kept == [("complete", 3, False, ["pruned"]), ("notice", None, True, [])]


def test_a_credential_that_a_connection_error_quotes_is_not_stored(database):
    spool = Spool(database, CaptureSettings(Rules(), Retention(), MB, MB), on_judged=print, on_warning=print)
    spool.start()
    asked = chat.recording([], status=None, ending=None, request_headers=[("x-api-key", "canary-1234")])
    spool.end(spool.open(asked), End(Ending.CONNECT_FAILED, 1, "refused canary-1234"))
    spool.close()
    assert judged(database, 1)[0]["error"] == "refused ***********"
