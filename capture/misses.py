"""Records a replay's misses. The writer starts with the first of them, so a run without any costs nothing."""

import asyncio
import threading
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis
from wiretape.capture.messages import CaptureSettings
from wiretape.capture.record_filter import RecordFilter
from wiretape.capture.spool import LAST_CALLS_SECONDS, Spool
from wiretape.capture.tap import Capture
from wiretape.core.recording import Recording
from wiretape.core.rules import Outcome
from wiretape.db.connection import open_database, transaction
from wiretape.db.load import find_call, load_calls
from wiretape.db.retention import Retention
from wiretape.db.store import delete_call


class MissCapture:
    def __init__(
        self,
        database: Path,
        session: str,
        settings: CaptureSettings,
        choice: RecordFilter,
        warn: Callable[[str], None],
    ) -> None:
        self._database = database.absolute()
        self._session = session
        # Whatever the settings keep of other calls, these are recorded to be replayed.
        self._settings = replace(settings, retention=Retention())
        self._choice = choice
        self._warn = warn
        self._capture: Capture | None = None
        self._starting = threading.Lock()
        self._call_ids: list[int] = []

    async def capture(self) -> Capture:
        return self._capture or await asyncio.to_thread(self._start)

    def calls(self) -> list[tuple[Recording, Analysis]]:
        """Those that have ended, oldest first."""
        self.settle()
        return load_calls(self._database, self._call_ids)

    def settle(self) -> None:
        if self._capture:
            self._capture.spool.settle(LAST_CALLS_SECONDS)

    def close(self) -> None:
        with self._starting:
            if self._capture:
                self._capture.spool.close()
                self._capture = None

    def forget_unreachable(self) -> set[str]:
        """Drop the calls that never got to the API, or later runs would replay the outage. Returns why."""
        dropped = [call for call in self.calls() if call[1].outcome is Outcome.UNREACHABLE]
        for recording, _ in dropped:
            with open_database(self._database) as connection, transaction(connection):
                self._call_ids.remove(call_id := find_call(connection, recording.uid))
                delete_call(connection, call_id)
        return {analysis.reason for _, analysis in dropped}

    def _start(self) -> Capture:
        with self._starting:
            if self._capture is None:
                spool = Spool(
                    self._database,
                    self._settings,
                    lambda judged: self._call_ids.append(judged.call["id"]),
                    self._warn,
                )
                spool.start()
                self._capture = Capture(spool, self._session, self._choice)
            return self._capture
