"""Makes every stream's writes at their times.

All streams share one timer, which costs half of what a timer or a sleeping task for each chunk does.
"""

import asyncio
import heapq
from collections.abc import Iterator
from itertools import count
from math import ceil
from time import monotonic
from typing import NamedTuple

# So that a long stream at full speed does not keep new requests waiting.
_WRITES_PER_TURN = 256


class _Stream(NamedTuple):
    transport: asyncio.WriteTransport
    start: float
    writes: Iterator[tuple[int, bytes]]
    done: asyncio.Future[None]


class Pacer:
    def __init__(self) -> None:
        # Each stream's next write, soonest first. The counter settles ties.
        self._due: list[tuple[float, int, bytes, _Stream]] = []
        self._order = count()
        self._timer: asyncio.TimerHandle | None = None

    async def perform(
        self, transport: asyncio.WriteTransport, writes: list[tuple[int, bytes]], start: float
    ) -> None:
        """Times are microseconds from `start`, on the monotonic clock, so lateness does not build up."""
        stream = _Stream(transport, start, iter(writes), asyncio.get_running_loop().create_future())
        heapq.heappush(self._due, (start, next(self._order), b"", stream))
        self._write_due()
        await stream.done

    def _write_due(self) -> None:
        loop, due = asyncio.get_running_loop(), self._due
        now = monotonic()
        for _ in range(_WRITES_PER_TURN):
            if not due or due[0][0] > now:
                break
            _, order, data, stream = due[0]
            transport, start, writes, done = stream
            write = None
            if not transport.is_closing():
                if data:
                    transport.write(data)
                write = next(writes, None)
            if write:
                heapq.heapreplace(due, (start + write[0] / 1e6, order, write[1], stream))
            else:
                heapq.heappop(due)
                if not done.done():
                    done.set_result(None)
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if due:
            # The loop counts whole milliseconds, and would spin through the last half of one.
            wait = due[0][0] - monotonic()
            self._timer = loop.call_later(ceil(wait * 1000) / 1000, self._write_due)
