"""Posts alerts to a webhook, from a thread of its own, so that neither traffic nor recording waits.

The URL is a secret. No error or warning quotes any part of it, and a redirect is not followed.
"""

import asyncio
import json
import os
import socket
import ssl
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from wiretape.capture.alerts import Alert, AlertRules, AlertWatch
from wiretape.capture.spool import Spool
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.net.addresses import Server, ascii_target, parse_server
from wiretape.net.http1 import BadResponseError, read_head
from wiretape.net.listening import LoopThread
from wiretape.net.pool import Pool
from wiretape.net.routing import upstream_headers

MAX_WAITING_ALERTS = 100
TIMEOUT_SECONDS = 10
#: The pauses between attempts. They are long, since an outage of the network also makes hosts fail.
RETRY_SECONDS = (1, 5, 30, 60, 120, 300)
_TICK_SECONDS = 0.5
_LAST_ALERTS_SECONDS = 2
_HEADERS = (("Content-Type", "application/json"), ("User-Agent", "wiretape"), ("Connection", "close"))
# Slack then makes no link of a host's name.
_NO_LINKS = {"parse": "none", "unfurl_links": False}


class Webhook(NamedTuple):
    server: Server
    target: str


def parse_webhook(url: str) -> Webhook:
    try:
        server, parts = parse_server(url), urlsplit(url.strip())
    except WiretapeError:
        raise OptionError(
            Option("alert"), " needs a URL that starts with http:// or https:// and a host"
        ) from None
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Webhook(server, ascii_target(target.encode(errors="replace")))


class Alerter:
    def __init__(self, webhook: Webhook, rules: AlertRules, pool: Pool, database: str, spool: Spool) -> None:
        self._webhook = webhook
        self._pool = pool
        self._health = spool.health
        self._warn = spool.warn
        self._watch = AlertWatch(rules, database, socket.gethostname(), self._queue)
        self._waiting: asyncio.Queue[Alert] = asyncio.Queue(MAX_WAITING_ALERTS)
        self._loop = LoopThread()
        self._loop.run(self._start())

    def observe(self, call: dict[str, Any]) -> None:
        """Takes a call's verdict, from any thread, without waiting."""
        self._loop.call_soon(self._watch.add_call, call, monotonic())

    def close(self) -> None:
        self._loop.run(self._flush())
        self._loop.close()

    async def _start(self) -> None:
        self._tasks = asyncio.create_task(self._tick()), asyncio.create_task(self._deliver())

    async def _flush(self) -> None:
        try:
            await asyncio.wait_for(self._waiting.join(), _LAST_ALERTS_SECONDS)
        except TimeoutError:
            self._warn("stopped before the webhook had accepted every alert")

    def _queue(self, alert: Alert) -> None:
        if self._waiting.full():
            self._waiting.get_nowait()
            self._waiting.task_done()
            self._warn(f"dropped an alert, since {MAX_WAITING_ALERTS} were waiting for the webhook")
        self._waiting.put_nowait(alert)

    async def _tick(self) -> None:
        while True:
            self._watch.tick(self._health, monotonic())
            await asyncio.sleep(_TICK_SECONDS)

    async def _deliver(self) -> None:
        while True:
            body = json.dumps(await self._waiting.get() | _NO_LINKS).encode()
            for pause in (0, *RETRY_SECONDS):
                await asyncio.sleep(pause)
                if await self._attempt(body):
                    break
            self._waiting.task_done()

    async def _attempt(self, body: bytes) -> bool:
        """Posts an alert once. Returns False if it is worth sending again."""
        try:
            status = await self._post(body)
        except (OSError, BadResponseError, WiretapeError) as error:
            self._warn(f"could not post an alert: {_cause(error)}")
            return False
        if status is None:
            self._warn(f"the webhook did not answer an alert within {TIMEOUT_SECONDS} s")
        elif status >= 300:
            self._warn(f"the webhook refused an alert with HTTP {status}")
        return status is None or (status != 429 and status < 500)

    async def _post(self, body: bytes) -> int | None:
        """Returns the status, or None if the webhook is slow, and so may well have the alert."""
        server, target = self._webhook
        headers = upstream_headers((*_HEADERS, ("Content-Length", str(len(body)))), server)
        connection = await asyncio.wait_for(self._pool.connect(server), TIMEOUT_SECONDS)
        try:
            connection.write(self._pool.head_for(server, "POST", target, headers) + body)
            with suppress(TimeoutError):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    if response := await read_head(connection):
                        return response.status
                raise BadResponseError
            return None
        finally:
            connection.transport.abort()


def _cause(error: Exception) -> str:
    """Words a failure without the error's own message, which names the address."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return "the webhook's certificate was refused"
    if isinstance(error, socket.gaierror):
        return "the webhook's host name is unknown"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return f"the connection failed ({type(error).__name__})"
