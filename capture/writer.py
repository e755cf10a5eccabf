"""The writer process: commits a recorder's batches, judges its ended calls and applies retention.

It is a process because analysis on a thread would hold the GIL and delay live streams. Within it, long jobs
pause often to commit the batch that is waiting. It stops when its input closes, which also happens when
the recorder is killed.
"""

import os
import queue
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from wiretape.capture.messages import (
    Batch,
    FromWriter,
    Judged,
    Setup,
    Stored,
    ToWriter,
    WriterWarning,
    receive,
    send,
)
from wiretape.db import store
from wiretape.db.compacting import compact
from wiretape.db.connection import WAL_LIMIT_BYTES, open_database, transaction
from wiretape.db.judging import analyze_or_give_up, store_verdicts
from wiretape.db.leases import dead_recorders, lease_call, leased_calls, stop_calls
from wiretape.db.load import holds_uid, load_recording
from wiretape.db.reports.listing import get_call
from wiretape.db.retention import cutoff, prune
from wiretape.db.space import empty_wal
from wiretape.streams.errors import WiretapeError
from wiretape.streams.headers import header
from wiretape.streams.pricing import price_version
from wiretape.streams.units import parse_duration

_LOCK_WAIT_MS = 2000
_CHORES_EVERY_SECONDS = 1.0
_RETRY_SECONDS = 0.5
_PAUSE_SECONDS = 0.0002
_WORK_SECONDS = 0.002
_TURN_SECONDS = 0.05
# Open calls' chunks lie scattered among each other, and each call is read back when it ends.
_CACHE_KB = 16 * 1024

type Inbox = queue.SimpleQueue[ToWriter | None]


class Writer:
    def __init__(self, connection: sqlite3.Connection, setup: Setup, inbox: Inbox, outbox: IO[bytes]) -> None:
        self._connection = connection
        self._setup = setup
        self._inbox = inbox
        self._outbox = outbox
        self._input_closed = False
        self._next_chores = self._next_prune = self._next_checkpoint = self._next_pause = 0.0
        # After a restart, these are the calls that the last writer left.
        calls = leased_calls(connection, setup.recorder)
        self._open = {call["uid"]: call["id"] for call in calls if call["ending"] is None}
        self._unjudged = [call["id"] for call in calls if call["ending"] is not None]

    def run(self) -> None:
        self._say(Stored())
        while not self._input_closed:
            self._serve(wait=0 if self._unjudged else _CHORES_EVERY_SECONDS)
            try:
                if self._unjudged:
                    del self._unjudged[: self._judge(self._unjudged)]
                if time.monotonic() >= self._next_chores:
                    self._do_chores()
            except sqlite3.Error as error:
                self._say(WriterWarning(f"cannot write to the database: {error}"))
                self._serve(wait=_RETRY_SECONDS)
        for call_id in {*self._unjudged, *stop_calls(self._connection, self._setup.recorder)}:
            self._judge([call_id])

    def _serve(self, wait: float = 0) -> None:
        """Commit the batch that is waiting, if there is one."""
        try:
            batch = self._inbox.get(timeout=wait)
        except queue.Empty:
            return
        if not isinstance(batch, Batch):
            self._input_closed = True
            return
        try:
            self._commit(batch)
        except sqlite3.Error as error:
            self._say(Stored(str(error)))
        else:
            self._say(Stored())
            self._bound_wal()

    def _pause(self) -> None:
        """A real wait, however short, also lets the proxy have a core that it shares with this process."""
        if time.monotonic() >= self._next_pause:
            self._serve(wait=_PAUSE_SECONDS)
            self._next_pause = time.monotonic() + _WORK_SECONDS

    def _bound_wal(self) -> None:
        """Readers that always overlap keep SQLite's own checkpoints from ever restarting the WAL."""
        with suppress(FileNotFoundError, sqlite3.Error):
            overgrown = os.path.getsize(f"{self._setup.database}-wal") > 2 * WAL_LIMIT_BYTES
            if overgrown and time.monotonic() >= self._next_checkpoint and not empty_wal(self._connection):
                self._next_checkpoint = time.monotonic() + _RETRY_SECONDS

    def _commit(self, batch: Batch) -> None:
        connection = self._connection
        opened = [each.opened for each in batch.updates if each.opened]
        analyses = [analyze_or_give_up(each, self._setup.rules) for each in opened]
        ids, ended = dict(self._open), []
        with transaction(connection):
            for recording, analysis in zip(opened, analyses, strict=True):
                if not holds_uid(connection, recording.uid):
                    ids[recording.uid] = store.add_call(connection, recording, analysis)
                    lease_call(connection, ids[recording.uid], self._setup.recorder)
            for each in batch.updates:
                if each.notes and each.uid not in ids:
                    store.add_late_notes(connection, each.uid, each.first_note_seq, each.notes)
            updates = [(ids[each.uid], each) for each in batch.updates if each.uid in ids]
            store.add_chunks(
                connection, [(call_id, each.first_seq, each.chunks) for call_id, each in updates]
            )
            for call_id, update in updates:
                if update.response:
                    store.set_response(connection, call_id, update.response)
                if update.notes:
                    store.add_notes(connection, call_id, update.first_note_seq, update.notes)
                if update.marks:
                    store.add_marks(connection, call_id, update.marks)
                if update.end:
                    store.set_end(connection, call_id, update.end)
                    ended.append(ids.pop(update.uid))
        self._open = ids
        self._unjudged += ended

    def _judge(self, call_ids: Iterable[int], *, report: bool = True) -> int:
        """Judge the first of these calls, for one turn, and commit them together. Returns how many."""
        verdicts, traceparents, taken = {}, {}, 0
        deadline = time.monotonic() + _TURN_SECONDS
        for call_id in call_ids:
            taken += 1
            try:
                recording = load_recording(self._connection, call_id)
                verdicts[call_id] = analyze_or_give_up(recording, self._setup.rules, self._pause)
                traceparents[call_id] = header(recording.request.headers, "traceparent")
            except WiretapeError as error:
                self._say(WriterWarning(f"cannot judge a call: {error}"))
            if time.monotonic() > deadline:
                break
        keep = self._setup.retention.keep_bodies == "all"
        store_verdicts(self._connection, verdicts, keep_healthy_bodies=keep)
        for call_id in verdicts if report else ():
            self._say(Judged(get_call(self._connection, call_id), traceparents[call_id]))
        return taken

    def _do_chores(self) -> None:
        connection, setup = self._connection, self._setup
        self._next_chores = time.monotonic() + _CHORES_EVERY_SECONDS
        for recorder in dead_recorders(connection, Path(setup.database)):
            if recorder != setup.recorder:
                for call_id in stop_calls(connection, recorder):
                    self._judge([call_id], report=False)
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + parse_duration(setup.retention.every).total_seconds()
            self._apply_retention()

    def _apply_retention(self) -> None:
        retention, now = self._setup.retention, datetime.now(UTC)
        pause = partial(self._serve, wait=0.02)
        # Packing comes first, so that a size limit deletes no call that would then have fitted.
        if retention.compact_after:
            compact(self._connection, cutoff(now, retention.compact_after), pause)
        if retention.has_limits:
            prune(self._connection, retention, now, pause=pause)

    def _say(self, message: FromWriter) -> None:
        # If the recorder was killed, its calls still need their verdicts.
        with suppress(OSError):
            send(self._outbox, message)


def main() -> None:
    # A service manager signals every process at once, and this one has to outlast the recorder's last calls.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    inbox: Inbox = queue.SimpleQueue()

    def read_input() -> None:
        for message in receive(sys.stdin.buffer, ToWriter):
            inbox.put(message)
        inbox.put(None)

    threading.Thread(target=read_input, daemon=True).start()
    if isinstance(setup := inbox.get(), Setup):
        try:
            price_version(setup.rules)  # loads the price tables now, and not while a batch waits
            with open_database(Path(setup.database), create=True) as connection:
                connection.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
                connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
                Writer(connection, setup, inbox, sys.stdout.buffer).run()
        except WiretapeError as error:
            with suppress(OSError):
                send(sys.stdout.buffer, WriterWarning(str(error)))
    # A normal exit would try to flush a pipe that may be broken, and to join the thread reading the other.
    os._exit(0)


if __name__ == "__main__":
    main()
