"""Each mistake gives one clear line and a non-zero exit, and changes nothing."""

import json
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import invoke, refusal

RECORD = "record --upstream http://127.0.0.1:9 --port 0"
COMMANDS = [RECORD, "replay --port 0", "sessions", "calls", "show 1", "reanalyze", "prune --older-than 1d"]


def refused_unchanged(*arguments):
    def files():
        return {path: path.read_bytes() for path in Path().iterdir()}

    before = files()
    line = refusal(*arguments)
    assert files() == before
    return line


def execute(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(sql)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_that_is_no_wiretape_database(command, database):
    database.write_text("my notes " * 50)
    assert "is not a wiretape database" in refused_unchanged(*command.split())
    database.unlink()
    execute(database, "CREATE TABLE calls (id)")
    assert "is not a wiretape database" in refused_unchanged(*command.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_database_from_a_newer_version(command, database):
    chat.store(database, chat.recording())
    execute(database, "PRAGMA user_version = 99")
    assert "newer version" in refused_unchanged(*command.split())


@pytest.mark.parametrize("command", COMMANDS[1:])
def test_a_missing_database(command):
    assert "there is no database at" in refused_unchanged(*command.split())


@pytest.mark.parametrize(
    "command", ["record --port", "replay --port", f"{RECORD} --metrics-port", "demo --port"]
)
def test_a_busy_port(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = refused_unchanged(*command.split(), taken.getsockname()[1])
    assert line.endswith(f"is in use: choose another with {command.split()[-1]}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("llm.invalid/v1", "http://"),
        ("ftp://llm.invalid", "http://"),
        ("", "http://"),
        ("http://", "host"),
        ("http://two words", "host"),
        ("http://[::1", "IPv6"),
        ("http://llm.invalid:99999", "port"),
        ("http://user:canary/x@llm.invalid?key=canary", "port"),
    ],
)
def test_a_malformed_url(url, cause):
    line = refused_unchanged("record", "--port", 0, "--upstream", url)
    assert cause in line.partition("is not a usable URL")[2]
    assert "canary" not in line


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{RECORD} --upstream-ca missing.pem", "cannot read missing.pem"),
        (f"{RECORD} --upstream-ca {__file__}", "holds no certificate"),
        (f"{RECORD} --db no/folder/calls.db", "cannot create the database"),
        (f"{RECORD} --host 192.0.2.1", "cannot listen on 192.0.2.1"),
        (f"{RECORD} --session=", "a session's name"),
        (f"{RECORD} --store-host x", "leave out --upstream"),
        ("record --mode wireguard", "the modes are"),
        ("replay missing.jsonl --port 0", "missing.jsonl"),
        ("replay --speed -1", "--speed takes 0"),
        ("replay --speed nan", "--speed takes 0"),
        ("replay --port 0 --ignore a[", "is not a path"),
        ("prune", "say what to prune"),
        ("prune --max-size lots", "--max-size: 'lots' is not a size"),
    ],
)
def test_a_bad_option(command, cause):
    assert cause in refused_unchanged(*command.split())


@pytest.mark.parametrize(
    ("command", "status", "hint"),
    [
        ("record sh -x app.sh", 2, "put -- before it"),
        ("sweep test sh app.sh", 2, "put -- before it"),
        ("replay test sh app.sh --port 0", 1, "put -- before it"),
        ("replay 1 --port 0", 1, "use --call 1"),
        ("stats test", 2, "use --session NAME"),
        ("replay --port 0 --fault cut", 1, "the forms are"),
        ("recrod", 2, "Did you mean 'record'?"),
        ("export -o app.sh", 1, "is not an earlier export"),
    ],
)
def test_a_likely_slip_gets_the_way_out(database, command, status, hint):
    chat.store(database, chat.recording())
    Path("app.sh").write_text("echo mine")
    assert hint in invoke(*command.split(), status=status).stderr
    assert Path("app.sh").read_text() == "echo mine"


def test_a_mistyped_setting():
    Path("wiretape.toml").write_text("stall_secnds = 3")
    assert "did you mean stall_seconds?" in refused_unchanged(*RECORD.split())


def test_a_damaged_request_is_named_and_does_not_cost_the_other_calls(database):
    chat.store(database, *(chat.recording(body=chat.question(prompt)) for prompt in "ABC"))
    execute(database, "UPDATE _exchanges SET request_parts = '[999]' WHERE call_id = 2")
    commands = ["calls --json --full", "reanalyze", "export -o t.yaml", "export -o t.html"]
    listed, judged, *_ = results = [invoke(*command.split(), status=1) for command in commands]
    assert all("call 2 is damaged" in result.stderr for result in results)
    assert [call["id"] for call in json.loads(listed.stdout)] == [1, 3]
    assert "Reanalyzed 2 calls" in judged.stdout
    invoke("export", "--call", 2, "-o", "t.yaml", status=1)
    assert len(json.loads(invoke("calls", "t.yaml", "--json").stdout)) == 2
