"""Notices when the engine's own loop is late, since a chunk is stamped only when the loop gets to it."""

import asyncio
from collections.abc import Callable
from time import monotonic

MAX_LAG_SECONDS = 0.05
_TICK_SECONDS = 0.02


class LagWatch:
    def __init__(self, is_needed: Callable[[], bool]) -> None:
        self._is_needed = is_needed
        self._due: float | None = None
        self._last_late = 0.0

    def start(self) -> None:
        """It stops by itself, so that an idle recorder does not wake."""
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
