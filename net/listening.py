"""What running any of wiretape's servers takes: a port, and an event loop on a thread of its own."""

import asyncio
import errno
import os
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from wiretape.net.addresses import Server
from wiretape.streams.errors import Option, OptionError, WiretapeError


def bind(host: str, port: int, option: str = "port") -> socket.socket:
    """A socket that has its address but takes no connection yet, so that nobody thinks the server ready."""
    # asyncio turns Nagle's algorithm off only on sockets that say that they are TCP.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((host.strip("[]"), port))
    except (OSError, TypeError, OverflowError) as error:
        bound.close()
        code = getattr(error, "errno", None) or 0
        if code == errno.EADDRINUSE:
            raise OptionError(
                f"port {port} on {host} is in use: choose another with ", Option(option)
            ) from None
        why = os.strerror(code) if code > 0 else "it is not an address of this machine"
        raise WiretapeError(f"cannot listen on {host}, port {port}: {why}") from None
    return bound


def listen(host: str, port: int, option: str = "port") -> socket.socket:
    listener = bind(host, port, option)
    listener.listen()
    return listener


def own_url(host: str, port: int) -> str:
    """How a program on this machine reaches a server that listens there."""
    reachable = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host.strip("[]"))
    return f"http://{Server('http', reachable, port).address}"


class LoopThread:
    def __init__(self, new_loop: Callable[[], asyncio.AbstractEventLoop] = uvloop.new_event_loop) -> None:
        self._loop = new_loop()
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
