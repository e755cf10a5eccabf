"""A recorder's health counters, and the watch on its event loop's lag."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from wiretape.net.clock import monotonic


@dataclass(slots=True)
class Health:
    open_calls: int = 0
    ended_calls: int = 0
    #: Those of them that have their verdict, or will never get one.
    judged_calls: int = 0
    lagged_calls: int = 0
    #: Responses that the guard let pass without a verdict.
    unguarded_calls: int = 0
    lost_chunks: int = 0
    lost_calls: int = 0
    writer_restarts: int = 0
    database_replacements: int = 0
    wal_bytes: int = 0
    #: Why nothing can be stored just now.
    problem: str | None = None
    # Each of these is written by one thread only, so their difference needs no lock.
    bytes_in: int = 0
    bytes_out: int = 0

    @property
    def queued_bytes(self) -> int:
        return self.bytes_in - self.bytes_out


MAX_LAG_SECONDS = 0.05
_TICK_SECONDS = 0.02


class LagWatch:
    """Notices when the event loop runs too late to time chunks well."""

    def __init__(self, is_needed: Callable[[], bool]) -> None:
        self._is_needed = is_needed
        self._due: float | None = None
        self._last_late = 0.0

    def start(self) -> None:
        """Start ticking. It stops once it is not needed, so that an idle recorder does not wake."""
        if self._due is None:
            self._due = monotonic() + _TICK_SECONDS
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def was_late_since(self, moment: float) -> bool:
        now = monotonic()
        if self._due is not None and now - self._due > MAX_LAG_SECONDS:
            self._last_late = now
        return self._last_late > moment

    def _tick(self) -> None:
        self.was_late_since(0)
        self._due = None
        if self._is_needed():
            self.start()
