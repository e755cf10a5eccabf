"""Turns one recorder's batches into rows, and keeps the ids of its open calls."""

import sqlite3
from contextlib import suppress
from typing import TypeAlias

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis
from wiretape.capture.messages import Batch, Lost, Setup, Update
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
from wiretape.core.steps import run_steps
from wiretape.db import store
from wiretape.db.connection import transaction
from wiretape.db.judging import analyze_safely
from wiretape.db.leases import lease_call, leased_calls, leased_fingerprints
from wiretape.db.load import holds_uid, load_recording
from wiretape.privacy.known_secrets import fingerprints

#: An unjudged call, and the fingerprints of its secrets.
CarriedCall: TypeAlias = tuple[Recording, bytes]


class BatchWriter:
    def __init__(self, connection: sqlite3.Connection, setup: Setup, carried: list[CarriedCall]) -> None:
        """`carried` are unjudged calls from a file that this one has replaced."""
        self._connection = connection
        self._setup = setup
        if carried:
            self._add_carried(carried)
        calls = leased_calls(connection, setup.recorder)
        self._open: dict[str, int] = {call["uid"]: call["id"] for call in calls if call["ending"] is None}
        #: The calls that had ended when an earlier writer left them.
        self.inherited: list[int] = [call["id"] for call in calls if call["ending"] is not None]

    def commit(self, batch: Batch) -> tuple[dict[int, Update], Lost]:
        """Store a batch in one transaction. Returns each ended call's last update, and the losses."""
        opened = [
            (each.opened, self._first_analysis(each.opened), fingerprints(each.secrets, each.uid))
            for each in batch.updates
            if each.opened
        ]
        ids = dict(self._open)
        try:
            with transaction(self._connection):
                for recording, analysis, digests in opened:
                    if not holds_uid(self._connection, recording.uid):
                        ids[recording.uid] = self._add(recording, analysis, digests)
                lost = self._apply_late([each for each in batch.updates if each.uid not in ids])
                updates = [(ids[each.uid], each) for each in batch.updates if each.uid in ids]
                self._apply(updates)
        except sqlite3.IntegrityError:
            # Somebody has deleted an open call. The batch will come again, and must then do without it.
            self._open = {uid: each for uid, each in self._open.items() if holds_uid(self._connection, uid)}
            raise
        self._open = ids
        return {ids.pop(update.uid): update for _, update in updates if update.end}, lost

    def _apply(self, updates: list[tuple[int, Update]]) -> None:
        connection = self._connection
        store.add_chunks(connection, [(call_id, each.first_seq, each.chunks) for call_id, each in updates])
        for call_id, update in updates:
            if update.response:
                store.set_response(connection, call_id, update.response)
            if update.notes:
                store.add_notes(connection, call_id, update.first_note_seq, update.notes)
            if update.marks:
                store.add_marks(connection, call_id, update.marks)
            if update.rewritten:
                store.replace_chunks(connection, call_id, update.rewritten)
            if update.end:
                store.set_end(connection, call_id, update.end)
                # Once more, in case another process took this recorder for dead, and has judged the call.
                self._lease(call_id, fingerprints(update.secrets, update.uid))

    def _apply_late(self, updates: list[Update]) -> Lost:
        """Apply the updates of calls that are not open: those that have ended, or have been deleted."""
        lost = Lost()
        for update in updates:
            if holds_uid(self._connection, update.uid):
                store.add_late_notes(self._connection, update.uid, update.first_note_seq, update.notes)
            else:
                lost.calls += update.end is not None
                lost.chunks += len(update.chunks)
        return lost

    def _add_carried(self, carried: list[CarriedCall]) -> None:
        connection = self._connection
        with transaction(connection):
            # A backup can hold calls that were open when it was made. They are left to be found as orphans.
            connection.execute("UPDATE _leases SET recorder = '-' WHERE recorder = ?", [self._setup.recorder])
            for recording, digests in carried:
                copies = connection.execute("SELECT id FROM calls WHERE uid = ?", [recording.uid]).fetchall()
                for row in copies:
                    store.delete_call(connection, row["id"])
                self._add(recording, self._first_analysis(recording), digests)

    def _first_analysis(self, recording: Recording) -> Analysis:
        return run_steps(analyze_safely(replace(recording, chunks=(), end=None), self._setup.rules))

    def _add(self, recording: Recording, analysis: Analysis, digests: bytes) -> int:
        call_id = store.add_call(self._connection, recording, analysis)
        self._lease(call_id, digests)
        return call_id

    def _lease(self, call_id: int, digests: bytes) -> None:
        drops = self._setup.retention.keep_bodies == "failed"
        lease_call(
            self._connection, call_id, self._setup.recorder, drop_if_healthy=drops, fingerprints=digests
        )


def unjudged_calls(connection: sqlite3.Connection, recorder: str) -> list[CarriedCall]:
    """Load a recorder's unjudged calls, or as many as can still be read."""
    calls = []
    with suppress(sqlite3.Error, WiretapeError):
        for call_id, *_ in leased_calls(connection, recorder):
            calls.append((load_recording(connection, call_id), leased_fingerprints(connection, call_id)))
    return calls
