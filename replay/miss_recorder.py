"""Records the requests that a replay passes on to the real API, and adds them to its session or tape."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis
from wiretape.capture.messages import CaptureSettings, Judged
from wiretape.capture.spool import LAST_CALLS_SECONDS, Spool
from wiretape.capture.tap import Capture, RecordFilter
from wiretape.core.recording import Recording
from wiretape.core.rules import Outcome
from wiretape.core.sessions import checked_session, default_session
from wiretape.core.tags import Tags
from wiretape.db.connection import open_database, transaction
from wiretape.db.load import find_call, load_calls
from wiretape.db.retention import Retention
from wiretape.db.store import delete_call
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape

JudgedCall: TypeAlias = tuple[Recording, Analysis]


class MissRecorder:
    """The writer process starts with the first miss, so a run without any costs nothing."""

    def __init__(
        self,
        destination: Path | str | None,
        database: Path,
        settings: CaptureSettings,
        record_filter: RecordFilter,
        warn: Callable[[str], None],
        *,
        tags: Tags = (),
        on_judged: Callable[[Judged], None] = lambda _: None,
        keep_outages: bool = False,
    ) -> None:
        """`destination` is a tape, a session, or None for a new session."""
        self._scratch = tempfile.TemporaryDirectory(prefix="wiretape-")
        self._tape = None
        if isinstance(destination, Path):
            self.destination, self._tape = str(destination), destination.absolute()
            self._session, database = destination.stem, Path(self._scratch.name, "misses.db")
        else:
            name = default_session([], datetime.now()) if destination is None else destination
            self._session = checked_session(name)
            self.destination = f"session {self._session}"
        self._database = database.absolute()
        # Whatever the settings keep of other calls, these are recorded to be replayed.
        self._settings = replace(settings, retention=Retention())
        self._record_filter = record_filter
        self._warn = warn
        self._tags = tags
        self._on_judged = on_judged
        self._keep_outages = keep_outages
        self._capture: Capture | None = None
        self._starting = threading.Lock()
        self._call_ids: list[int] = []
        self._final_calls: list[JudgedCall] | None = None
        #: Once closed: the calls to keep, and the outages, which every later run would otherwise be served.
        self.kept: list[JudgedCall] = []
        self.outages: list[JudgedCall] = []

    async def capture(self) -> Capture:
        """Returns what records a forwarded request."""
        return self._capture or await asyncio.to_thread(self.start)

    def add(self, recording: Recording) -> None:
        """Stores a call that has ended beside the forwarded ones. Call it on the server's thread."""
        self.start().add(recording)

    def calls(self) -> list[JudgedCall]:
        """Returns the calls that have ended, oldest first."""
        if self._final_calls is not None:
            return self._final_calls
        self.wait_for_open_calls()
        return load_calls(self._database, self._call_ids)

    def wait_for_open_calls(self) -> None:
        if self._capture:
            self._capture.spool.settle(LAST_CALLS_SECONDS)

    def close(self) -> None:
        """Stops the writer, and sorts the calls into `kept` and `outages`."""
        with self._scratch, self._starting:
            if self._capture:
                self._capture.spool.close()
                self._capture = None
            self._final_calls = calls = self.calls()
            unhealed = {recording.uid for recording, _ in unhealed_failures(calls)}
            for recording, analysis in calls:
                is_refusal = recording.uid in unhealed and _asks_to_try_later(recording)
                if (is_refusal or analysis.outcome is Outcome.UNREACHABLE) and not self._keep_outages:
                    self._discard(recording, analysis)
                else:
                    self.kept.append((recording, analysis))

    def add_to_tape(self) -> None:
        """Appends the kept calls to the tape, if there is one. A session has had its calls all along."""
        if self._tape and self.kept:
            earlier = list(read_tape(self._tape)) if self._tape.exists() else []
            save_tape([*earlier, *(recording for recording, _ in self.kept)], self._tape)

    def start(self) -> Capture:
        """Starts the writer, unless it runs already."""
        with self._starting:
            if self._capture is None:
                spool = Spool(self._database, self._settings, self._note_judged, self._warn)
                spool.start()
                self._capture = Capture(spool, self._session, self._record_filter, self._tags)
            return self._capture

    def _note_judged(self, judged: Judged) -> None:
        self._call_ids.append(judged.call["id"])
        self._on_judged(judged)

    def _discard(self, recording: Recording, analysis: Analysis) -> None:
        self.outages.append((recording, analysis))
        self._warn(f"a miss was not added to {self.destination}. {analysis.reason}")
        with open_database(self._database) as connection, transaction(connection):
            delete_call(connection, find_call(connection, recording.uid))


def unhealed_failures(calls: Sequence[JudgedCall]) -> list[JudgedCall]:
    """Returns the failed calls whose request did not succeed on a later attempt. Both are oldest first."""
    answered = set()
    unhealed = []
    for recording, analysis in reversed(calls):
        request = analysis.link_keys.request if analysis.link_keys else recording.uid
        if not analysis.failed:
            answered.add(request)
        elif request not in answered:
            unhealed.append((recording, analysis))
    return unhealed[::-1]


def _asks_to_try_later(recording: Recording) -> bool:
    status = recording.response.status if recording.response else 0
    return status == 429 or status >= 500
