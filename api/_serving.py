"""What running any of wiretape's servers takes: a port, and an event loop on a thread of its own."""

import asyncio
import errno
import os
import socket
import threading
from collections.abc import Coroutine
from typing import Any

from wiretape.streams.addresses import Server
from wiretape.streams.errors import WiretapeError


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        unnamed = socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError, OverflowError) as error:
        code = getattr(error, "errno", None) or 0
        if code == errno.EADDRINUSE:
            raise WiretapeError(f"port {port} on {host} is in use: choose another with {flag}") from None
        why = os.strerror(code) if code > 0 else "it is not an address of this machine"
        raise WiretapeError(f"cannot listen on {host}, port {port}: {why}") from None
    # asyncio turns Nagle's algorithm off only on sockets that say that they are TCP.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, unnamed.detach())


def own_url(host: str, port: int) -> str:
    """How a program on this machine reaches a server that listens there."""
    reachable = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host.strip("[]"))
    return f"http://{Server('http', reachable, port).address}"


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="wiretape", daemon=True)
        self._thread.start()

    def run[T](self, job: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()

    def close(self) -> None:
        self.run(_cancel_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _cancel_other_tasks() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=2)
    # Transports finish closing on the loop's next turn.
    await asyncio.sleep(0)
