"""Runs Datasette on one database, which may be missing, replaced or being written.

- No connection outlasts the requests that used it, so the next one reads whatever file is there by then.
- While no wiretape database is there, an empty one in memory stands in, and `problem` says why.
- Reads that always overlap, as those of a few busy tabs do, keep the WAL from being emptied just as one long
  read would. So once it is overgrown, new reads wait for the others to end and for a recorder to empty it.
"""

import asyncio
import signal
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import urlencode

import uvicorn
from datasette.app import Datasette
from datasette.database import Database

from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Rules
from wiretape.dashboard.access import is_readable
from wiretape.dashboard.auth import OVERVIEW_PATH, App, AuthMiddleware, Message, Send, choose_token
from wiretape.db.connection import open_database, wal_is_overgrown
from wiretape.db.migrations import migrate
from wiretape.net.addresses import Server
from wiretape.net.listening import listen

SHUTDOWN_SECONDS = 2
_SETTINGS = {
    "default_cache_ttl": 0,
    "max_csv_mb": 0,
    "sql_time_limit_ms": 5000,
    # Suggesting facets runs a query for each of forty columns.
    "suggest_facets": False,
    "truncate_cells_html": 300,
}
_POLL_SECONDS = 0.02
_WAIT_SECONDS = 1.5
#: If waiting did not help, some other program is the reader, or no recorder is running.
_BACKOFF_SECONDS = 30


def serve(
    database: Path,
    rules: Rules,
    host: str,
    port: int,
    on_ready: Callable[[str], None],
    home: Path | None = None,
) -> None:
    """Serves until SIGINT or SIGTERM. `on_ready` gets the overview's URL, with the token.

    On loopback the token is kept in `home`. Elsewhere it travels in the clear, so each start has a new one.
    """
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        loopback = ip_address(address).is_loopback
        token = choose_token(home if loopback else None)
        config = uvicorn.Config(
            AuthMiddleware(_application(database, rules), token, loopback=loopback),
            log_level="warning",
            loop="asyncio",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        with _stopped_by_signals(server):
            # The socket is listening, so a browser that comes now is kept waiting, not refused.
            on_ready(overview_url(address, port, token))
            server.run([listener])


def overview_url(address: str, port: int, token: str) -> str:
    name = socket.gethostname() if ip_address(address).is_unspecified else address
    return f"http://{Server('http', name, port).address}{OVERVIEW_PATH}?{urlencode({'token': token})}"


def _application(path: Path, rules: Rules) -> App:
    datasette = Datasette(settings=_SETTINGS)
    datasette.remove_database("_memory")
    database = datasette.add_database(ReadOnlyFile(datasette, path, rules))
    app = datasette.app()

    async def on_a_fresh_connection(scope: Message, receive: Any, send: Send) -> None:
        database.close()
        try:
            await app(scope, receive, send)
        finally:
            database.close()

    return on_a_fresh_connection


@contextmanager
def _stopped_by_signals(server: uvicorn.Server) -> Iterator[None]:
    """Makes a signal end the server with status 0. uvicorn raises it again at the earlier handlers."""

    def stop(*_: Any) -> None:
        server.should_exit = True

    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


class ReadOnlyFile(Database):  # type: ignore[misc]
    """A Datasette database that opens its file afresh for each request."""

    def __init__(self, datasette: Datasette, path: Path, rules: Rules | None = None) -> None:
        super().__init__(datasette, str(path))
        self.rules = rules or Rules()
        self.problem: str | None = None
        self._file = path.absolute()
        self._idle: list[sqlite3.Connection] = []
        self._admission = asyncio.Lock()
        self._reads = 0
        self._next_wait = 0.0

    @property
    def size(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0

    def connect(self, write: bool = False) -> sqlite3.Connection:
        self.problem = None
        if self.size:
            try:
                return self._connect_to_file()
            except (WiretapeError, sqlite3.Error) as error:
                self.problem = str(error)
        placeholder = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        migrate(placeholder)
        placeholder.execute("PRAGMA query_only = ON")
        return placeholder

    def _connect_to_file(self) -> sqlite3.Connection:
        # Datasette puts the path into a URI unquoted, so that one with # or ? would name another file.
        connection = sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        with suppress(sqlite3.DatabaseError):
            if is_readable(connection):
                return connection
        connection.close()
        # This upgrades the file of an earlier release, or says what is wrong with it.
        with open_database(self._file):
            return self._connect_to_file()

    def close(self) -> None:
        """Closes the connections that no read is using."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    async def execute_fn(self, fn: Callable[[sqlite3.Connection], Any]) -> Any:
        async with self._admission:
            if monotonic() >= self._next_wait and wal_is_overgrown(self._file.resolve()):
                await self._wait_for_checkpoint()
        self._reads += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self.ds.executor, self._read, fn)
        finally:
            self._reads -= 1

    def _read(self, fn: Callable[[sqlite3.Connection], Any]) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connect()
            self.ds._prepare_connection(connection, self.name)
        try:
            return fn(connection)
        finally:
            self._idle.append(connection)

    async def _wait_for_checkpoint(self) -> None:
        deadline = monotonic() + _WAIT_SECONDS
        while wal_is_overgrown(self._file.resolve()):
            if self._reads:
                deadline = monotonic() + _WAIT_SECONDS
            elif monotonic() > deadline:
                self._next_wait = monotonic() + _BACKOFF_SECONDS
                return
            await asyncio.sleep(_POLL_SECONDS)
