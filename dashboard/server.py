"""Runs Datasette on one database, behind the checks that Datasette lacks."""

import secrets
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from datasette.app import Datasette

from wiretape.core.rules import Rules
from wiretape.dashboard.gate import OVERVIEW_PATH, App, Gate, Message, Send
from wiretape.dashboard.reading import ReadOnlyFile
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


def serve(database: Path, rules: Rules, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the overview's URL, which off loopback holds a token."""
    with listen(host, port) as listener:
        url, token = overview_link(*listener.getsockname()[:2])
        config = uvicorn.Config(
            Gate(_application(database, rules), token),
            log_level="warning",
            loop="asyncio",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        with _stopped_by_signals(server):
            # The socket is listening, so a browser that comes now is kept waiting, not refused.
            on_ready(url)
            server.run([listener])


class OverviewLink(NamedTuple):
    url: str
    token: str | None


def overview_link(address: str, port: int) -> OverviewLink:
    name = socket.gethostname() if ip_address(address).is_unspecified else address
    url = f"http://{Server('http', name, port).address}{OVERVIEW_PATH}"
    if ip_address(address).is_loopback:
        return OverviewLink(url, None)
    token = secrets.token_urlsafe(24)
    return OverviewLink(f"{url}?token={token}", token)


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
    """Once it has stopped, uvicorn raises the signal again, at the handlers that it found."""

    def stop(*_: Any) -> None:
        server.should_exit = True

    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
