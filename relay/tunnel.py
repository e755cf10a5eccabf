"""Copies bytes both ways between two connections, until one ends or both are silent for too long."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from wiretape.capture.socket_tap import SocketTap
from wiretape.core.recording import Ending
from wiretape.net.connection import Connection

T = TypeVar("T")


async def first_to_end(*jobs: Coroutine[Any, Any, T]) -> T:
    """Returns the result of the first job to end, and cancels the rest. In a tie, the last listed wins."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in reversed(tasks) if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
            # Or asyncio would log an error that nobody has asked for.
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def wait_idle(seconds: float, last_heard: Callable[[], float]) -> None:
    """Returns once nothing has been heard for this long. `last_heard` gives a time of the monotonic clock."""
    left = seconds
    while left > 0:
        await asyncio.sleep(left)
        left = last_heard() + seconds - monotonic()


async def tunnel(
    client: Connection, upstream: Connection, idle_seconds: float, tap: SocketTap | None = None
) -> None:
    """Copies bytes both ways until the server closes, the client is lost, or both are idle for too long."""

    def pass_on(receiver: Connection, data: bytes) -> None:
        if tap:
            tap.pass_on(data, receiver.write, from_client=receiver is upstream)
        else:
            receiver.write(data)

    async def from_the_client() -> Ending:
        await client.ended.wait()
        if tap:
            tap.end(Ending.CLIENT_CLOSED)
        upstream.finish_writing()
        await client.lost.wait()
        return Ending.CLIENT_CLOSED

    async def from_the_server() -> Ending:
        await upstream.ended.wait()
        return Ending.UPSTREAM_CUT

    async def idle() -> Ending:
        await wait_idle(idle_seconds, lambda: max(client.arrived, upstream.arrived))
        return Ending.TIMED_OUT

    ending = Ending.RECORDER_STOPPED
    try:
        upstream.set_sink(partial(pass_on, client), client)
        client.set_sink(partial(pass_on, upstream), upstream)
        ending = await first_to_end(from_the_client(), from_the_server(), idle())
    finally:
        upstream.transport.close()
        if tap:
            tap.end(ending)
