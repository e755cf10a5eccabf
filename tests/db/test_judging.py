import json
import os
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.command import calls, invoke
from wiretape.core.rules import Rules
from wiretape.db.connection import open_database
from wiretape.db.leases import Lease, lease_call
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import totals
from wiretape.db.runs import read_run
from wiretape.db.store import drop_bodies
from wiretape.providers.openai.chat import OpenAIChat
from wiretape.runs.calls import sum_up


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


def fetching(method="GET", **fields):
    usage = {"input_tokens": 900, "output_tokens": 20}
    response = {"id": "resp_1", "object": "response", "model": "gpt-5", "status": "completed", "usage": usage}
    url = "https://llm.invalid/v1/responses" + "/resp_1" * (method == "GET")
    call = chat.recording([json.dumps(response | fields).encode()], url=url, body=b"", headers=())
    return replace(call, request=replace(call.request, method=method))


@pytest.mark.parametrize("first", ["GET", "POST"])
def test_a_background_response_counts_once_however_often_it_is_fetched(database, first):
    waiting = fetching(background=True, status="in_progress", usage=None)
    done = [fetching(method, background=True) for method in (first, "GET", "GET")]
    recordings = [waiting, *done, fetching(id="resp_2")]
    chat.store(database, *recordings)
    assert "of which 0 changed" in invoke("reanalyze").stdout
    with open_database(database) as connection:
        sums = totals(connection, Filters())
    assert (sums.input_tokens, sums.rated, sums.cost_usd) == (900, 1, pytest.approx(0.001325))
    assert sum_up(read_run(enumerate(recordings, 1), Rules())).input_tokens == 900


def test_a_pruned_call_is_priced_by_its_stored_tokens(database):
    (call_id,) = chat.store(database, chat.recording())
    with open_database(database) as connection:
        drop_bodies(connection, call_id)
    for price, cost in ((1_000_000, 12), (500_000, 6)):
        Path("wiretape.toml").write_text(f'[prices]\n"tai-*" = {{ input = {price}, output = {price} }}')
        assert "of which 1 changed" in invoke("reanalyze").stdout
        assert [(call["cost_usd"], call["outcome"]) for call in calls()] == [(cost, "complete")]
