"""Times each dashboard page over HTTP, on a database of many calls.

    python -m bench.dashboard [--calls N] [--days N] [--keep FILE]

The calls are copies of the demo's made-up week, of which 8% fail, spread evenly over the days. Half belong
to one long session, as behind a gateway, and half to sessions of ten. Only the originals have chunks.
"""

import http.client
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from urllib.parse import urlsplit

import click
import psutil

from wiretape.cli.demo.history import DEMO_RULES, add_history
from wiretape.db.connection import open_database, transaction

RUNS = 5
TOKEN = secrets.token_urlsafe()
PAGES = ("", "failures", "usage", "latency", "sessions", "calls")
SCOPES = (
    "since=all",
    "since=7d",
    "since=24h",
    "since=6h",
    "session=gateway",
    "since=all&model=tai-4.1&host=api.tai.example",
    "since=all&tag=team%3Dsupport",
)
OTHER_PATHS = (
    "calls/1",
    "sessions?session=made-up-support-chat-13",
    "sessions?session=gateway&outcome=stalled",
    "calls?since=all&tokenless=1",
    "calls?since=all&silent=1",
    "calls?since=all&outcome=client_aborted",
    "calls?since=all&lacking=price",
    "calls?since=all&min_gap_ms=10000",
    "calls?since=24h&retry=worked",
    "calls?since=all&warning=redacted",
    "calls?q=parcel",
    "calls?q=the",
    "calls?q=nowhere",
)


@click.command(help=__doc__)
@click.option("--calls", default=100_000, show_default=True)
@click.option("--days", default=30, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Build the database here, or use it as it is.")
def main(calls: int, days: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = keep or Path(folder, "bench.db")
        if not database.exists():
            build(database, calls, days)
        with open_database(database) as connection:
            calls = connection.execute("SELECT count(*) FROM calls").fetchone()[0]
        limit_ms = 300 if calls <= 100_000 else 1000
        print(f"{calls:,} calls, {database.stat().st_size / 2**20:,.0f} MB.")
        print(f"Wall time is the median of {RUNS} requests, and its limit is {limit_ms:,} ms.")
        print(f"{'wall ms':>8} {'CPU ms':>8}  page")
        slow = 0
        with serving(database) as (url, server):
            for path in [*(f"{page}?{scope}" for page in PAGES for scope in SCOPES), *OTHER_PATHS]:
                wall_ms, cpu_ms = measure(url + path, server)
                slow += wall_ms > limit_ms
                print(f"{wall_ms:8.0f} {cpu_ms:8.0f}  /{path}{'  OVER' * (wall_ms > limit_ms)}", flush=True)
    sys.exit(1 if slow else 0)


def build(database: Path, calls: int, days: int) -> None:
    with open_database(database, create=True) as connection, transaction(connection):
        connection.execute("PRAGMA cache_size = -500000")
        originals = add_history(connection, datetime.now(UTC), DEMO_RULES)
        connection.execute(
            """
            CREATE TEMP TABLE copies AS
            WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :copies)
            SELECT n, :originals + n + 1 AS copy_id, n % :originals + 1 AS original_id,
                iif(n / 10 % 2, 'gateway', 'run-' || (n / 10)) AS name,
                strftime('%Y-%m-%dT%H:%M:%f000Z', julianday() - :days * (1 - 1.0 * n / :copies)) AS at
            FROM numbers
            """,
            {"copies": calls - originals, "originals": originals, "days": days},
        )
        copy_calls(connection)


def copy_calls(connection: Connection) -> None:
    # The timings are stretched a little, so that percentiles have many different values to sort.
    jitter = "(0.8 + n * 7919 % 4001 / 10000.0)"
    changed = {"id": "copy_id", "uid": "lower(hex(randomblob(16)))", "session": "name", "started_at": "at"}
    changed |= {name: f"{name} * {jitter}" for name in ("first_token_ms", "max_gap_ms", "duration_ms")}
    # A copy's links lead to the copies that were made with it.
    for link in ("previous", "retry_of"):
        changed[link] = f"iif({link} < original_id, {link} + copy_id - original_id, NULL)"
    connection.execute(
        "INSERT INTO sessions (name, started_at) SELECT name, min(at) FROM copies GROUP BY name ORDER BY 2"
    )
    copy_rows(connection, "calls", "id", changed)
    for table in ("_exchanges", "answers"):
        copy_rows(connection, table, "call_id", {"call_id": "copy_id"})


def copy_rows(connection: Connection, table: str, key: str, changed: dict[str, str]) -> None:
    names = [row["name"] for row in connection.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(changed.get(name, name) for name in names)
    connection.execute(
        f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN {table} ON {key} = original_id"
    )


@contextmanager
def serving(database: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "wiretape", "dashboard", "--db", str(database), "--port", "0"]
    os.environ["WIRETAPE_DASHBOARD_TOKEN"] = TOKEN
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().partition("?")[0], psutil.Process(server.pid)
        finally:
            server.terminate()


def measure(url: str, server: psutil.Process) -> tuple[float, float]:
    fetch(url)
    cpu_before = sum(server.cpu_times()[:2])
    wall = statistics.median(fetch(url) for _ in range(RUNS))
    return wall * 1000, (sum(server.cpu_times()[:2]) - cpu_before) / RUNS * 1000


def fetch(url: str) -> float:
    parts = urlsplit(url)
    started = time.perf_counter()
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}", headers={"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        response.read()
    if response.status != 200:
        raise click.ClickException(f"{url} answered {response.status}")
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
