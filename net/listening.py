"""What running a server takes: a port, an event loop on a thread, and enough file descriptors."""

import asyncio
import errno
import os
import resource
import socket
import threading
from asyncio import sleep
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.net.addresses import Server

T = TypeVar("T")


def bind(host: str, port: int, option: str = "port") -> socket.socket:
    """Binds a socket without listening, so that no client takes the server for ready."""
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
    """Returns the URL at which a program on this machine reaches a listening address."""
    reachable = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host.strip("[]"))
    return f"http://{Server('http', reachable, port).address}"


class LoopThread:
    """Runs an event loop on a background thread."""

    def __init__(self, new_loop: Callable[[], asyncio.AbstractEventLoop] = uvloop.new_event_loop) -> None:
        self._loop = new_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="wiretape", daemon=True)
        self._thread.start()

    def run(self, job: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(function, *arguments)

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
    await sleep(0)


_AT_START = resource.getrlimit(resource.RLIMIT_NOFILE)
# macOS refuses more than the second, although it calls its hard limit infinite.
_WANTED = (1_048_576, 10_240)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def raise_file_limit() -> None:
    """Raises the soft limit on open files as far as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def restore_file_limit() -> None:
    """Restores the limit on open files, for a wrapped command that may count on it."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, _AT_START)


def exhausted_resource(failure: str | None) -> str | None:
    """Names the resource that this process ran out of, if that is why a connection failed."""
    for cause in map(os.strerror, _SHORTAGES):
        if cause in (failure or ""):
            return cause
    # A resolver that cannot open a file says only that it does not know the name.
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.strerror if error.errno in _SHORTAGES else None
    return None
