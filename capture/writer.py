"""The writer process: commits a recorder's batches, judges its ended calls and applies retention.

- It is a process because analysis on a thread would hold the GIL and delay live streams.
- One loop takes turns: it commits the batch that is waiting, and then gives a few milliseconds to analysis or
  maintenance. Both are generators, so neither keeps a batch waiting.
- Before each turn it checks that its file is still the database. If not, it moves its unjudged calls to the
  file that is.
- Judging starts with masking what only a whole response shows. The WAL is then emptied of the old bytes.
- It stops when the recorder says so, or dies. If another program holds the database then, it stays to finish.
"""

import os
import signal
import sqlite3
from collections import deque
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from wiretape.analysis.pricing import price_version
from wiretape.capture.batch_writer import BatchWriter, CarriedCall, unjudged_calls
from wiretape.capture.messages import Batch, Judged, Replaced, Stored, WriterWarning
from wiretape.capture.pipe import RecorderLink
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header
from wiretape.core.steps import Steps
from wiretape.core.units import parse_duration
from wiretape.db.connection import (
    WAL_LIMIT_BYTES,
    empty_wal,
    open_database,
    snapshot,
    wal_bytes,
    wal_is_overgrown,
)
from wiretape.db.judging import Verdict, judge, judge_orphan, store_verdicts
from wiretape.db.leases import dead_recorders, leased_calls, stop_calls
from wiretape.db.load import load_recording
from wiretape.db.replacement import FileChange, FileWatch
from wiretape.db.reports.listing import get_call
from wiretape.db.retention import compact, cutoff, prune
from wiretape.privacy.known_secrets import KnownSecrets

_LOCK_WAIT_MS = 2000
_TURN_SECONDS = 0.002
_STORE_EVERY_SECONDS = 0.05
_MAINTAIN_EVERY_SECONDS = 1.0
#: After an analysis has taken this long, the next call goes first.
_LONG_ANALYSIS_SECONDS = 0.25
#: Each holds its call in memory.
_MAX_ANALYSES = 3
_STEPS_BETWEEN_HEARTBEATS = 1_000_000
_ALARMING_WAL_BYTES = 8 * WAL_LIMIT_BYTES
# Open calls' chunks lie scattered among each other, and each call is read back when it ends.
_CACHE_KB = 16 * 1024

#: A real wait, however short, lets the proxy have a core that it shares with this process.
_BUSY_WAIT_SECONDS = 0.0002
#: Lets other recorders have the write lock.
_MAINTENANCE_WAIT_SECONDS = 0.02
#: Less than another command takes to start, so that none meets a new file beside the old one's WAL.
_IDLE_WAIT_SECONDS = 0.05
_RETRY_SECONDS = 0.5
#: How long the WAL may keep a secret, because another program is reading, before that is reported.
_WIPE_SECONDS = 2.0
_HELD = "another program is holding the database, so {} as soon as it lets go"


class _RunningAnalysis(NamedTuple):
    call_id: int
    started: float
    steps: Steps[None]


class Writer:
    """Writes to one database file."""

    def __init__(
        self, connection: sqlite3.Connection, batches: BatchWriter, watch: FileWatch, link: RecorderLink
    ) -> None:
        self._connection = connection
        self._batches = batches
        self._watch = watch
        self._link = link
        self._setup = link.setup
        self._database = Path(link.setup.database)
        self._unjudged = deque(batches.inherited)
        #: Calls left by a process that died. Each may be what killed it.
        self._orphans = set(batches.inherited)
        #: Those of them that another recorder made, and that are not reported to this one.
        self._adopted: set[int] = set()
        #: The last one has the turn.
        self._analyses: list[_RunningAnalysis] = []
        self._maintenance: Steps[None] | None = None
        self._verdicts: dict[int, Verdict] = {}
        self._secrets: dict[int, list[bytes]] = {}
        #: Since when the files have held bytes that are now masked.
        self._unwiped_since: float | None = None
        #: The traceparent header of each call whose verdict is still to be reported.
        self._unreported: dict[int, str | None] = {}
        self._open_calls_ended = False
        self._last_commit = 0.0
        self._next_store = self._next_maintenance = self._next_prune = self._next_checkpoint = 0.0

    def run(self) -> FileChange | None:
        """Work until the recorder has stopped and every call is judged, or until the file changes."""
        # A batch that the last writer died beside goes first, so that it is not blamed for the next death.
        wait = _MAINTAIN_EVERY_SECONDS if self._unjudged else 0
        while not self._open_calls_ended or self._is_judging or self._maintenance or self._unwiped_since:
            if self._link.closed:
                sleep(wait)
            batch = self._link.next_batch(wait)
            if change := self._watch.change():
                return change
            if batch:
                self._commit(batch)
            try:
                wait = self._take_turn()
            except sqlite3.Error as error:
                if not self._link.closed:
                    self._link.send(WriterWarning(f"cannot write to the database: {error}"))
                elif getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    self._report_wait("the last calls will be masked and judged")
                else:
                    raise
                wait = _RETRY_SECONDS
        return None

    @property
    def _is_judging(self) -> bool:
        return bool(self._unjudged or self._analyses)

    def _commit(self, batch: Batch) -> None:
        try:
            if batch.updates:
                ended, lost = self._batches.commit(batch)
                self._unjudged += ended
                for call_id, update in ended.items():
                    self._secrets[call_id] = update.secrets
                    if update.rewritten:
                        self._unwiped_since = self._unwiped_since or monotonic()
                self._last_commit = monotonic()
                if lost.calls or lost.chunks:
                    self._link.send(lost)
        except sqlite3.Error as error:
            self._link.reply(Stored(str(error)))
        else:
            self._link.reply(Stored())
            self._bound_wal()

    def _take_turn(self) -> float:
        """Do a little work. Returns how long to wait for a batch before the next turn."""
        deadline = monotonic() + _TURN_SECONDS
        while self._is_judging and monotonic() < deadline:
            self._advance_analysis()
        if not self._is_judging or monotonic() >= self._next_store:
            self._store_verdicts()
            self._wipe_wal()
            self._report_verdicts()
            self._advance_maintenance()
            self._next_store = monotonic() + _STORE_EVERY_SECONDS
        if self._link.closed and not (self._open_calls_ended or self._is_judging):
            if leased_calls(self._connection, self._setup.recorder):
                self._add_orphans(stop_calls(self._connection, self._setup.recorder))
            self._open_calls_ended = True
        if self._is_judging:
            return _BUSY_WAIT_SECONDS
        return _MAINTENANCE_WAIT_SECONDS if self._maintenance else _IDLE_WAIT_SECONDS

    def _advance_analysis(self) -> None:
        if self._unjudged and self._can_start_analysis():
            call_id = self._unjudged.popleft()
            self._analyses.append(_RunningAnalysis(call_id, monotonic(), self._judge(call_id)))
        try:
            next(self._analyses[-1].steps)
        except StopIteration:
            call_id = self._analyses.pop().call_id
            self._orphans.discard(call_id)
            self._secrets.pop(call_id, None)
        except sqlite3.Error:
            self._unjudged.append(self._analyses.pop().call_id)
            raise

    def _can_start_analysis(self) -> bool:
        if not self._analyses:
            return True
        current = self._analyses[-1]
        is_long = monotonic() - current.started > _LONG_ANALYSIS_SECONDS
        # An orphan would be blamed if a call that went before it killed the process.
        return is_long and len(self._analyses) < _MAX_ANALYSES and current.call_id not in self._orphans

    def _judge(self, call_id: int) -> Steps[None]:
        try:
            recording = load_recording(self._connection, call_id)
        except WiretapeError as error:
            self._link.send(WriterWarning(f"cannot judge a call: {error}"))
            return
        if call_id in self._orphans:
            steps = judge_orphan(self._connection, call_id, recording, self._setup.rules)
        else:
            steps = judge(recording, KnownSecrets(self._secrets.get(call_id, ())), self._setup.rules)
        self._verdicts[call_id] = yield from steps
        if call_id not in self._adopted:
            self._unreported[call_id] = header(recording.request.headers, "traceparent")

    def _store_verdicts(self) -> None:
        if self._verdicts:
            store_verdicts(self._connection, self._verdicts)
            if any(verdict.masked for verdict in self._verdicts.values()):
                self._unwiped_since = self._unwiped_since or monotonic()
            self._verdicts.clear()

    def _wipe_wal(self) -> None:
        if self._unwiped_since is None or monotonic() < self._next_checkpoint:
            return
        if empty_wal(self._connection):
            self._unwiped_since = None
            return
        self._next_checkpoint = monotonic() + _RETRY_SECONDS
        if monotonic() > self._unwiped_since + _WIPE_SECONDS:
            self._report_wait("a secret that was just masked will leave its files")

    def _report_wait(self, what: str) -> None:
        if not self._link.detached:
            self._link.send(WriterWarning(_HELD.format(what)))
            if self._link.closed:
                self._link.detach()

    def _report_verdicts(self) -> None:
        for call_id, traceparent in list(self._unreported.items()):
            # Another process may have pruned it already.
            with snapshot(self._connection):
                if self._connection.execute("SELECT 1 FROM calls WHERE id = ?", [call_id]).fetchone():
                    self._link.send(Judged(get_call(self._connection, call_id), traceparent))
            del self._unreported[call_id]

    def _advance_maintenance(self) -> None:
        if monotonic() >= self._next_maintenance and not (self._maintenance or self._link.closed):
            self._next_maintenance = monotonic() + _MAINTAIN_EVERY_SECONDS
            self._maintenance = self._maintain()
        if self._maintenance:
            try:
                next(self._maintenance)
            except StopIteration:
                self._maintenance = None

    def _maintain(self) -> Steps[None]:
        connection, retention = self._connection, self._setup.retention
        if not self._orphans:
            self._adopt_orphans()
        if monotonic() >= self._next_prune:
            self._next_prune = monotonic() + parse_duration(retention.every).total_seconds()
            now = datetime.now(UTC)
            # Packing comes first, so that a size limit deletes no call that would then have fitted.
            if retention.compact_after:
                yield from compact(connection, cutoff(now, retention.compact_after))
            if retention.has_limits:
                yield from prune(connection, retention, now)
        # An idle database is all in its one file, so that moving or copying that file loses nothing.
        if monotonic() > self._last_commit + _MAINTAIN_EVERY_SECONDS and wal_bytes(self._database):
            yield  # so that the file is checked just before it is written to
            empty_wal(connection)

    def _adopt_orphans(self) -> None:
        self._adopted.clear()
        for recorder in dead_recorders(self._connection, self._database, besides=self._setup.recorder):
            call_ids = stop_calls(self._connection, recorder)
            self._add_orphans(call_ids)
            self._adopted.update(call_ids)

    def _add_orphans(self, call_ids: list[int]) -> None:
        self._unjudged += call_ids
        self._orphans.update(call_ids)

    def _bound_wal(self) -> None:
        if monotonic() < self._next_checkpoint or not wal_is_overgrown(self._database):
            return
        with suppress(sqlite3.Error):
            if not empty_wal(self._connection):
                self._next_checkpoint = monotonic() + _RETRY_SECONDS
        if wal_bytes(self._database) > _ALARMING_WAL_BYTES:
            self._link.send(
                WriterWarning("the database's WAL keeps growing, because a program holds a read open")
            )


def _write_to_one_file(link: RecorderLink, carried: list[CarriedCall]) -> None:
    """Write until the recorder stops or the file changes. `carried` holds the calls to move to a new file."""
    database, recorder = Path(link.setup.database), link.setup.recorder
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(FileWatch(database)) as watch, open_database(database, create=True) as connection:
        connection.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
        connection.set_progress_handler(link.send_heartbeat, _STEPS_BETWEEN_HEARTBEATS)
        watch.start(connection)
        # An earlier writer may have died between masking a call and emptying the WAL.
        if wal_bytes(database):
            empty_wal(connection)
        batches = BatchWriter(connection, link.setup, carried)
        carried.clear()
        if change := Writer(connection, batches, watch, link).run():
            link.send(Replaced(change))
            watch.release(connection, change)
            if change is FileChange.GONE:
                carried += unjudged_calls(connection, recorder)
        else:
            watch.allow_final_checkpoint()


def main() -> None:
    # A service manager signals every process at once, and this one has to outlast the recorder's last calls.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    link = RecorderLink()
    price_version(link.setup.rules)  # loads the price tables now, and not while a batch waits
    link.send(Stored())
    carried: list[CarriedCall] = []
    while True:
        try:
            _write_to_one_file(link, carried)
        except (WiretapeError, OSError) as error:
            if link.next_batch(_MAINTAIN_EVERY_SECONDS):
                link.reply(Stored(str(error)))
            if link.closed:
                link.send(WriterWarning(str(error)))
                break
        if link.detached or (link.closed and not carried):
            break
    # The database is closed, and unloading the modules would only keep the recorder waiting.
    os._exit(0)


if __name__ == "__main__":
    main()
