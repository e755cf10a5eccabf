"""Copies bytes both ways between two connections."""

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from wiretape.net.connection import Connection


async def tunnel(client: Connection, upstream: Connection, idle_seconds: float) -> None:
    """Until the server closes, the client is lost, or neither has sent anything for too long."""

    async def from_the_client() -> None:
        await client.ended.wait()
        upstream.finish_writing()
        await client.lost.wait()

    async def idle() -> None:
        while (left := max(client.arrived, upstream.arrived) + idle_seconds - monotonic()) > 0:
            await asyncio.sleep(left)

    try:
        client.divert(upstream.write, upstream)
        upstream.divert(client.write, client)
        await first_to_end(upstream.ended.wait(), from_the_client(), idle())
    finally:
        upstream.transport.close()


async def first_to_end[T](*jobs: Coroutine[Any, Any, T]) -> T:
    """The result of the first job to end, or of the last listed if several do at once."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in reversed(tasks) if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
