import os
import time
from pathlib import Path

from tests.support import chat
from tests.support.command import calls
from wiretape.db.connection import open_database
from wiretape.db.leases import Lease, lease_call
from wiretape.providers.openai.chat import OpenAIChat


def test_a_bug_in_a_parser_costs_one_verdict(database, monkeypatch):
    (call_id,) = chat.store(database, chat.recording(ending=None))
    with open_database(database) as connection:
        lease_call(connection, call_id, "dead")
    monkeypatch.setattr(OpenAIChat, "read", lambda *_: 1 / 0)
    (call,) = calls()
    assert (call["outcome"], call["chunk_count"]) == ("unknown", len(chat.HEALTHY))
    assert "ZeroDivisionError" in call["reason"]


def test_a_new_recorder_clears_the_locks_of_dead_ones_only(database):
    chat.store(database)
    living = Lease(database)
    Path(f"{database}-recorder-dead").touch()
    for path in Path().glob("*-recorder-*"):
        os.utime(path, (0, time.time() - 3600))
    Lease(database).release()
    assert [path.name for path in Path().glob("*-recorder-*")] == [f"wiretape.db-recorder-{living.recorder}"]
    living.release()
