"""Waiting for whichever comes first: the end of a job, or too long a silence."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any


async def first_to_end[T](*jobs: Coroutine[Any, Any, T]) -> T:
    """The result of the first job to end, or of the last listed if several do at once."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in reversed(tasks) if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
            # Or asyncio would log an error that nobody has asked for.
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def silence(seconds: float, last_heard: Callable[[], float]) -> None:
    """Returns once nothing has been heard for this long. `last_heard` gives a time of the monotonic clock."""
    left = seconds
    while left > 0:
        await asyncio.sleep(left)
        left = last_heard() + seconds - monotonic()
