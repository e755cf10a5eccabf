"""The Parquet export, and docs/clickhouse.md run on ClickHouse's own engine."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.support.chat import NOTICE, NOTICE_TEXT, STARTED_US, WORDS, recording, store
from tests.support.command import invoke
from wiretape.core.recording import End, Ending, to_datetime, to_timestamp
from wiretape.core.rules import Rules
from wiretape.db.connection import open_database, transaction
from wiretape.db.judging import recover_orphans
from wiretape.db.leases import Lease, lease_call
from wiretape.db.store import drop_bodies, set_end
from wiretape.formats import parquet

PAGE = (Path(__file__).parents[2] / "docs" / "clickhouse.md").read_text(encoding="utf-8")
CREATE, LOAD, FAILURE_RATE, OVER_FILES = re.findall("```sql\n(.*?)```", PAGE, re.S)
MINUTE_US = 60 * 10**6
# The engine is large and starts threads, so it stays out of the tests' own process.
ENGINE = """
import json, sys
from chdb.session import Session
with Session() as session:
    print(json.dumps([str(session.query(sql, "JSONCompactEachRow")) for sql in json.load(sys.stdin)]))
"""


def clickhouse(*statements):
    """Each statement's rows."""
    command = [sys.executable, "-c", ENGINE]
    result = subprocess.run(command, input=json.dumps(statements), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [[json.loads(line) for line in text.splitlines()] for text in json.loads(result.stdout)]


def exported(*arguments):
    invoke("export", *arguments, "-o", "calls.parquet")
    return pyarrow.parquet.read_table("calls.parquet")


def since(minutes):
    return "--since", to_timestamp(STARTED_US + minutes * MINUTE_US)


def test_a_call_is_one_typed_row_even_if_it_was_pruned(database):
    store(database, recording(NOTICE, uid="one", machine="web-1", started_us=STARTED_US + 1))
    with open_database(database) as connection, transaction(connection):
        drop_bodies(connection, 1)
    (row,) = exported().to_pylist()
    expected = {
        "uid": "one",
        "machine": "web-1",
        "started_at": to_datetime(STARTED_US + 1),
        "outcome": "notice",
        "failed": True,
        "notice": NOTICE_TEXT,
        "warnings": ["missing_usage"],
        "marks": ["pruned"],
        "input_tokens": None,
        "first_token_ms": 10.0,
    }
    assert {name: row[name] for name in expected} == expected


def test_a_key_in_an_error_is_masked(database):
    store(database, recording([b"Bad key sk-" + b"Zq7" * 14], status=401, headers=()))
    (row,) = exported().to_pylist()
    assert row["error"] == "Bad key " + "*" * 45
    assert "Zq7" not in str(row)


def test_rows_are_written_a_group_at_a_time(database, monkeypatch):
    monkeypatch.setattr(parquet, "ROWS_PER_GROUP", 2)
    store(database, *(recording() for _ in range(5)))
    assert exported()["id"].to_pylist() == [1, 2, 3, 4, 5]
    assert pyarrow.parquet.ParquetFile("calls.parquet").num_row_groups == 3


def test_a_quiet_period_gives_a_file_with_the_documented_columns(database):
    store(database, recording())
    table = exported(*since(1))
    types = {field.name: str(field.type) for field in table.schema}
    assert (table.num_rows, types["started_at"], types["failed"]) == (0, "timestamp[us, tz=UTC]", "bool")
    assert set(re.findall(r"^    (\w+) ", CREATE, re.M)) == set(types) - {"id", "previous", "retry_of"}


@pytest.mark.parametrize(("minutes", "count"), [(20, 1), (30, 0)])
def test_a_dead_recorder_s_call_counts_as_open_until_the_idle_limit(database, minutes, count):
    (call_id,) = store(database, recording(WORDS[:1], ending=None, gap_us=10 * MINUTE_US))
    with open_database(database) as connection:
        lease_call(connection, call_id, "dead")
    assert exported(*since(minutes))["outcome"].to_pylist() == ["unknown"] * count


def test_overlapping_loads_from_several_machines_count_each_call_once():
    first, second = Path("web-1.db"), Path("web-2.db")
    aborted = recording(WORDS, ending=Ending.CLIENT_CLOSED, machine="web-1")
    store(first, recording(machine="web-1"), recording(NOTICE, machine="web-1"), aborted)
    store(second, recording(machine="web-2", started_us=STARTED_US + 50 * MINUTE_US))
    (slow_id,) = store(second, recording(WORDS, ending=None, machine="web-2"))

    def export(run, minutes):
        for path in (first, second):
            invoke("export", "--db", path, *since(minutes), "-o", f"incoming/{path.stem}-{run}.parquet")

    lease = Lease(second)
    with open_database(second) as connection:
        lease_call(connection, slow_id, lease.recorder)
        export("early", -60)
        set_end(connection, slow_id, End(Ending.UPSTREAM_CUT, 70 * MINUTE_US))
        lease.release()
        recover_orphans(connection, second, Rules())
    export("late", 30)

    *_, rates, outcomes = clickhouse(CREATE, LOAD, LOAD, FAILURE_RATE, OVER_FILES)
    assert rates == [["web-1", "tai-4.0.6P", 3, 1, 1, 0.5], ["web-2", "tai-4.0.6P", 2, 1, 0, 0.5]]
    assert dict(outcomes) == {"client_aborted": 1, "complete": 2, "incomplete": 1, "notice": 1}
