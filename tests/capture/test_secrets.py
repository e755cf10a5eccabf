"""No file and no terminal keeps a secret, wherever a call holds it. All on real processes."""

import gzip
import json
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import calls, invoke
from tests.support.provider import UNTIL_CLIENT_LEAVES, stream, whole
from tests.support.raw import Connection, fetch
from tests.support.servers import files_holding, judged, query, wait_until
from wiretape.core.compression import decode_body, encode_pieces
from wiretape.db.load import load_calls
from wiretape.privacy.redaction import redact

#: Every secret here has this in it, and none has a known shape.
MARK = "canary77"
KEY = f"Qx{MARK}{MARK}Zp{MARK}w"
AUTHORIZED = [("Authorization", f"Bearer {KEY}")]
KEY_IN_DELTAS = [chat.content(piece) for piece in ("It is ", KEY[:10], KEY[10:18], KEY[18:], ".")]
ENDING = [chat.finish(), chat.DONE]
GZIP = ("Content-Encoding", "gzip")
ENV_FILE = f"AWS_SECRET_ACCESS_KEY=a/{MARK}+b\nDATABASE_URL=postgres://app:pw{MARK}@db/app\nDEBUG=1\n"


def gzipped(events):
    return stream(encode_pieces("gzip", events, True), headers=[*chat.SSE, GZIP])


def tool_call(arguments):
    text = json.dumps(arguments)
    pieces = [text[start : start + 12] for start in range(0, len(text), 12)]
    return [chat.delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in pieces]


#: How each call is sent, and how it is answered.
CALLS = [
    ({}, gzipped([*chat.WORDS, chat.sse({"error": {"message": f"Bad key {KEY}"}})])),
    ({}, gzipped([*KEY_IN_DELTAS, *ENDING])),
    ({}, stream([*KEY_IN_DELTAS, *ENDING])),
    ({}, whole(gzip.compress(json.dumps({"choices": [{"text": KEY}]}).encode()), headers=[GZIP])),
    ({"body": ENV_FILE}, stream([chat.content(f"Its password, pw{MARK}, is weak."), *ENDING])),
    ({}, stream([*tool_call({"user": "me", "password": f"a {MARK} b"}), *ENDING])),
    ({}, stream([*tool_call({"run": f"curl -H 'Authorization: Bearer t0{MARK}{MARK}' x"}), *ENDING])),
    ({"target": f"/key/7{MARK}{MARK}{MARK}/v1/chat/completions"}, stream(chat.HEALTHY)),
    ({"target": f"/servers/8{MARK}{MARK}{MARK}/mcp"}, whole({"jsonrpc": "2.0", "id": 1, "result": {}})),
    ({"target": "/v1/realtime/client_secrets"}, whole({"value": f"ek_9{MARK}{MARK}{MARK}"})),
    ({"target": "/v1/admin/api_keys"}, whole({"id": "key_1", "plaintext": f"5{MARK}{MARK}"})),
    ({"target": "/login"}, whole({"token": f"t-{MARK}", "session_id": f"6{MARK}{MARK}"})),
    ({"target": "/config"}, stream([chat.sse({"db_password": f"my {MARK}"})])),
]


def stored_text(database):
    """All that the database holds of its calls, decompressed."""
    loaded = load_calls(database, [row[0] for row in query(database, "SELECT id FROM calls")])
    return "".join(f"{pair} {decode_body(pair[0].response.headers, pair[0].body)}" for pair in loaded)


@pytest.fixture
def record(start, provider):
    return lambda *options, cold=False: start("record", "--upstream", provider.url, *options, cold=cold)


@contextmanager
def key_stored_in_pieces(recorder, database):
    """An open call that has spelled out its key, of which no single delta shows enough."""
    with Connection(recorder.url).send(headers=AUTHORIZED) as client:
        wait_until(lambda: query(database, "SELECT count(*) FROM chunks")[0][0] == len(KEY_IN_DELTAS))
        assert files_holding(MARK, ".")
        yield client


@pytest.mark.parametrize("engine", ["relay", "mitmproxy"])
def test_no_secret_stays_in_a_file_or_reaches_the_terminal(record, provider, database, engine):
    recorder = record("--engine", engine)
    for options, provider.script in CALLS:
        assert fetch(recorder.url, **options, headers=AUTHORIZED).status == 200
    judged(database, len(CALLS))
    wait_until(lambda: not files_holding(MARK, "."), seconds=5)
    assert MARK not in stored_text(database) + recorder.stop()
    stored = calls("--full")
    assert [call["text"] for call in stored[1:3]] == [f"It is {'*' * len(KEY)}."] * 2
    assert [call["outcome"] for call in stored[:3]] == ["stream_error", "complete", "complete"]
    assert stored[4]["prompt"].endswith("@db/app\nDEBUG=1\n")
    assert json.loads(stored[5]["tool_calls"][0]["arguments"]) == {"user": "me", "password": "*" * 12}


@pytest.mark.parametrize("coding", [bytes, gzipped])
def test_a_secret_that_one_event_shows_is_never_stored(record, provider, database, coding):
    first, second, go_on = chat.sse({"debug": True}), chat.sse({"db_password": MARK}), threading.Event()
    if coding is gzipped:
        first, second = encode_pieces("gzip", [first, second], False)
    headers = [*chat.SSE, GZIP] if coding is gzipped else chat.SSE
    provider.script = stream([first, go_on, second[:-9], second[-9:]], UNTIL_CLIENT_LEAVES, headers)
    recorder = record()
    with Connection(recorder.url).send(target="/config") as client:
        wait_until(lambda: query(database, "SELECT 1 FROM chunks"))
        go_on.set()
        client.read_head()
        assert b"".join(client.read_chunk() for _ in range(3)) == first + second
        provider.script = stream(chat.HEALTHY)
        fetch(recorder.url)
        judged(database, 1)
        assert MARK not in stored_text(database)
    judged(database, 2)
    assert '{"db_password":"********"}' in stored_text(database)


@pytest.mark.parametrize("stops", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize(
    "lock", ["BEGIN; SELECT count(*) FROM chunks", "BEGIN IMMEDIATE"], ids=["read", "write"]
)
def test_a_held_database_is_reported_and_cleared_once_it_is_free(record, provider, database, lock, stops):
    provider.script = stream(KEY_IN_DELTAS, UNTIL_CLIENT_LEAVES)
    recorder = record(cold=stops)
    with closing(sqlite3.connect(database, isolation_level=None)) as holder:
        with key_stored_in_pieces(recorder, database):
            for statement in lock.split(";"):
                holder.execute(statement).fetchall()
            if stops and "IMMEDIATE" in lock:
                recorder.process.kill()
        if stops and "IMMEDIATE" not in lock:
            assert "another program is holding the database" in recorder.stop()
        elif not stops:
            wait_until(lambda: "is locked" in recorder.stderr or "holding the database" in recorder.stderr)
        holder.execute("COMMIT")
        judged(database, 1)
        wait_until(lambda: not files_holding(MARK, "."), seconds=5)


def test_after_a_crash_the_next_command_masks_the_calls_own_key(record, provider, database):
    provider.script = stream(KEY_IN_DELTAS, UNTIL_CLIENT_LEAVES)
    recorder = record(cold=True)
    with key_stored_in_pieces(recorder, database):
        processes = recorder.process, recorder.writer
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                process.send_signal(number)
        recorder.process.wait()
    (call,) = calls("--full")
    assert (call["text"], call["marks"]) == (f"It is {'*' * len(KEY)}.", ["redacted"])
    assert not files_holding(MARK, ".")


@pytest.fixture
def unmasked(database):
    """A database as an earlier release would have stored these calls."""
    error = chat.sse({"error": {"message": f"No login with pw{MARK}"}})
    chat.store(
        database,
        chat.recording([*chat.WORDS, error], body=chat.question(ENV_FILE), session="pruned"),
        chat.recording([*chat.WORDS, error], body=chat.question(ENV_FILE)),
        chat.recording([*tool_call({"password": f"a {MARK}"}), *ENDING], tags=(("env", f"PASSWORD={MARK}"),)),
        chat.recording(url=f"https://a.invalid/s/7{MARK}{MARK}{MARK}/mcp"),
        chat.recording(),
    )


@pytest.mark.parametrize("options", ["a.jsonl", "a.yaml", "a.har", "a.html", "a.parquet", "a.jsonl --scrub"])
def test_export_masks_what_an_earlier_release_stored(unmasked, options):
    invoke("export", "-o", *options.split())
    path = Path(options.split()[0])
    if path.suffix == ".parquet":
        text = str(pytest.importorskip("pyarrow.parquet").read_table(path).to_pylist())
    else:
        text = path.read_text()
    assert "No login with" in text
    assert MARK[:6] not in text


def test_reanalyze_masks_what_an_earlier_release_stored(unmasked, database):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("UPDATE calls SET error = ? WHERE id = 1", [f"Bad API_KEY={MARK}"])
        connection.execute("UPDATE calls SET reason = error WHERE id = 1")
    invoke("prune", "--session", "pruned", "--bodies-only")
    invoke("compact")
    before = [(call["id"], call["outcome"], call["chunk_count"]) for call in calls()]
    assert "Masked secrets in 4 calls" in invoke("reanalyze", "--mask").stdout
    assert not files_holding(MARK[:6], ".")
    assert MARK[:6] not in stored_text(database)
    assert [(call["id"], call["outcome"], call["chunk_count"]) for call in calls()] == before
    assert len(calls("--tag", "env=PASSWORD=********")) == len(calls("--grep", "DEBUG")) == 1
    assert "Masked secrets in 0 calls" in invoke("reanalyze", "--mask").stdout


def test_a_masked_call_replays_under_another_key_which_is_not_printed(start, database):
    spelled = chat.recording(
        [*KEY_IN_DELTAS, *ENDING], url=f"https://a.invalid/key/{KEY}/v1/chat/completions"
    )
    chat.store(database, redact(spelled))
    replay = start("replay", spelled.session, "--speed", "0")
    assert fetch(replay.url, target=f"/key/7{MARK}{MARK}{MARK}/v1/chat/completions").status == 200
    printed = replay.stop()
    assert "served with a secret in its answer masked" in printed
    assert "POST /key/****" in printed
    assert MARK not in printed
