"""The writer process: commits a recorder's batches, judges its ended calls and applies retention.

- It is a process because analysis on a thread would hold the GIL and delay live streams.
- Long jobs pause often to commit the batch that is waiting, and a long analysis lets other calls go first.
- Before each commit it makes sure that its file is still the database. If not, it takes its unjudged calls
  over to the file that is.
- It stops when its input closes, which also happens when the recorder is killed.
"""

import os
import signal
import sqlite3
from collections import deque
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from time import monotonic

from wiretape.analysis.analyze import Analysis
from wiretape.analysis.pricing import price_version
from wiretape.capture.batch_writer import BatchWriter, unjudged_recordings
from wiretape.capture.messages import Judged, Replaced, Stored, WriterWarning
from wiretape.capture.pipe import RecorderLink
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header
from wiretape.core.recording import Recording
from wiretape.core.units import parse_duration
from wiretape.db.compacting import compact
from wiretape.db.connection import WAL_LIMIT_BYTES, open_database, snapshot
from wiretape.db.judging import analyze_left_over, analyze_or_give_up, store_verdicts
from wiretape.db.leases import dead_recorders, stop_calls
from wiretape.db.load import load_recording
from wiretape.db.replacement import FileChange, FileWatch
from wiretape.db.reports.listing import get_call
from wiretape.db.retention import cutoff, prune
from wiretape.db.space import empty_wal, wal_bytes, wal_is_overgrown

_LOCK_WAIT_MS = 2000
#: Less than another command takes to start, so that none meets a new file beside the old one's WAL.
_WATCH_SECONDS = 0.05
_CHORES_EVERY_SECONDS = 1.0
_RETRY_SECONDS = 0.5
_PAUSE_SECONDS = 0.0002
_WORK_SECONDS = 0.002
_TURN_SECONDS = 0.05
_LONG_ANALYSIS_SECONDS = 0.25
_STEPS_BETWEEN_SIGNS_OF_LIFE = 1_000_000
_ALARMING_WAL_BYTES = 8 * WAL_LIMIT_BYTES
# Open calls' chunks lie scattered among each other, and each call is read back when it ends.
_CACHE_KB = 16 * 1024


class _FileChanged(BaseException):
    """No Exception, because it has to pass through the analysis in whose pause it is raised."""

    def __init__(self, change: FileChange) -> None:
        self.change = change


class Writer:
    def __init__(
        self, connection: sqlite3.Connection, ledger: BatchWriter, watch: FileWatch, link: RecorderLink
    ) -> None:
        self._connection = connection
        self._ledger = ledger
        self._watch = watch
        self._link = link
        self._setup = link.setup
        self._database = Path(link.setup.database)
        self._unjudged = deque(ledger.inherited)
        #: Each of these may be what killed the process that had it.
        self._suspects = set(ledger.inherited)
        self._verdicts: dict[int, Analysis] = {}
        #: Of the calls among those that are this recorder's, and are reported to it.
        self._traceparents: dict[int, str | None] = {}
        self._last_commit = 0.0
        self._next_chores = self._next_prune = self._next_checkpoint = self._next_pause = 0.0

    def run(self) -> None:
        # A batch that the last writer died beside goes first, so that it is not blamed for the next death.
        self._serve(wait=_CHORES_EVERY_SECONDS if self._unjudged else 0)
        while not self._link.closed:
            self._serve(wait=0 if self._unjudged else _WATCH_SECONDS)
            try:
                self._judge_for_a_turn()
                if monotonic() >= self._next_chores:
                    self._do_chores()
            except sqlite3.Error as error:
                self._link.say(WriterWarning(f"cannot write to the database: {error}"))
                self._serve(wait=_RETRY_SECONDS)
        self._store_verdicts()
        self._unjudged = deque(stop_calls(self._connection, self._setup.recorder))
        while self._unjudged:
            self._judge_for_a_turn()

    def _serve(self, wait: float = 0) -> None:
        """Commit the batch that is waiting, if there is one."""
        batch = self._link.waiting_batch(wait)
        if change := self._watch.change():
            raise _FileChanged(change)
        if batch is None:
            return
        try:
            if batch.updates:
                ended, lost = self._ledger.commit(batch)
                self._unjudged += ended
                self._last_commit = monotonic()
                if lost.calls or lost.chunks:
                    self._link.say(lost)
        except sqlite3.Error as error:
            self._link.answer(Stored(str(error)))
        else:
            self._link.answer(Stored())
            self._bound_wal()

    def _pause(self) -> None:
        """A real wait, however short, also lets the proxy have a core that it shares with this process."""
        if monotonic() >= self._next_pause:
            self._serve(wait=_PAUSE_SECONDS)
            self._next_pause = monotonic() + _WORK_SECONDS

    def _bound_wal(self) -> None:
        if monotonic() < self._next_checkpoint or not wal_is_overgrown(self._database):
            return
        with suppress(sqlite3.Error):
            if not empty_wal(self._connection):
                self._next_checkpoint = monotonic() + _RETRY_SECONDS
        if wal_bytes(self._database) > _ALARMING_WAL_BYTES:
            self._link.say(
                WriterWarning("the database's WAL keeps growing, because a program holds a read open")
            )

    def _judge_for_a_turn(self, *, nested: bool = False) -> None:
        deadline = monotonic() + _TURN_SECONDS
        while self._unjudged and monotonic() < deadline:
            call_id = self._unjudged.popleft()
            try:
                self._judge(call_id, nested=nested)
            except sqlite3.Error:
                self._unjudged.append(call_id)
                raise
        self._store_verdicts()

    def _judge(self, call_id: int, *, nested: bool = False, report: bool = True) -> None:
        try:
            recording = load_recording(self._connection, call_id)
        except WiretapeError as error:
            self._link.say(WriterWarning(f"cannot judge a call: {error}"))
            return
        rules = self._setup.rules
        if call_id in self._suspects or not report:
            analysis = analyze_left_over(self._database, recording, rules, self._pause)
        elif nested:
            analysis = analyze_or_give_up(recording, rules, self._pause)
        else:
            yield_to_recorders = partial(self._let_others_go_first, monotonic() + _LONG_ANALYSIS_SECONDS)
            analysis = analyze_or_give_up(recording, rules, yield_to_recorders)
        self._verdicts[call_id] = analysis
        if report:
            self._traceparents[call_id] = header(recording.request.headers, "traceparent")

    def _let_others_go_first(self, after: float) -> None:
        self._pause()
        if monotonic() > after:
            with suppress(sqlite3.Error):
                self._judge_for_a_turn(nested=True)

    def _store_verdicts(self) -> None:
        if self._verdicts:
            store_verdicts(self._connection, self._verdicts)
            self._verdicts.clear()
        for call_id in list(self._traceparents):
            # Another process may have pruned it already.
            with snapshot(self._connection):
                if self._connection.execute("SELECT 1 FROM calls WHERE id = ?", [call_id]).fetchone():
                    self._link.say(Judged(get_call(self._connection, call_id), self._traceparents[call_id]))
            del self._traceparents[call_id]

    def _do_chores(self) -> None:
        connection = self._connection
        self._next_chores = monotonic() + _CHORES_EVERY_SECONDS
        for recorder in dead_recorders(connection, self._database, besides=self._setup.recorder):
            for call_id in stop_calls(connection, recorder):
                self._judge(call_id, report=False)
                self._store_verdicts()
        if monotonic() >= self._next_prune:
            self._next_prune = monotonic() + parse_duration(self._setup.retention.every).total_seconds()
            self._apply_retention()
        # An idle database is all in its one file, so that moving or copying that file loses nothing.
        if monotonic() > self._last_commit + _CHORES_EVERY_SECONDS and wal_bytes(self._database):
            self._serve()
            empty_wal(connection)

    def _apply_retention(self) -> None:
        retention, now = self._setup.retention, datetime.now(UTC)
        # Packing comes first, so that a size limit deletes no call that would then have fitted.
        if retention.compact_after:
            compact(self._connection, cutoff(now, retention.compact_after), self._pause_retention)
        if retention.has_limits:
            prune(self._connection, retention, now, pause=self._pause_retention)

    def _pause_retention(self) -> None:
        self._serve(wait=0.02)
        self._judge_for_a_turn()


def _write_to_one_file(link: RecorderLink, carried: list[Recording]) -> None:
    """Until the input closes or the file changes. `carried` holds the calls that are between two files."""
    database, recorder = Path(link.setup.database), link.setup.recorder
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(FileWatch(database)) as watch, open_database(database, create=True) as connection:
        connection.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
        connection.set_progress_handler(link.show_life, _STEPS_BETWEEN_SIGNS_OF_LIFE)
        watch.start(connection)
        ledger = BatchWriter(connection, link.setup, carried)
        carried.clear()
        try:
            Writer(connection, ledger, watch, link).run()
        except _FileChanged as changed:
            link.say(Replaced(changed.change))
            watch.let_go(connection, changed.change)
            if changed.change is FileChange.GONE:
                carried += unjudged_recordings(connection, recorder)
        else:
            watch.allow_final_checkpoint()


def main() -> None:
    # A service manager signals every process at once, and this one has to outlast the recorder's last calls.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    link = RecorderLink()
    price_version(link.setup.rules)  # loads the price tables now, and not while a batch waits
    link.say(Stored())
    carried: list[Recording] = []
    while True:
        try:
            _write_to_one_file(link, carried)
        except (WiretapeError, OSError) as error:
            if link.waiting_batch(_CHORES_EVERY_SECONDS):
                link.answer(Stored(str(error)))
            if link.closed:
                link.say(WriterWarning(str(error)))
                break
        if link.closed and not carried:
            break
    # A normal exit would wait for the thread that reads the input.
    os._exit(0)


if __name__ == "__main__":
    main()
