"""The queue between live traffic and the database.

The engine's thread only appends to it, and never waits. A second thread redacts what is queued and hands it
to the writer process in batches. A batch is kept until it is committed, so a locked database, a full disk
or a killed writer loses nothing for as long as the queue has room. After that, calls are marked `lost`.

Neither thread needs a lock: each field has one writer, and a list can grow while its start is deleted.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import replace

from wiretape.capture.health import Health
from wiretape.capture.messages import (
    Batch,
    CaptureSettings,
    Judged,
    Lost,
    Replaced,
    Report,
    Setup,
    Update,
    WriterWarning,
)
from wiretape.capture.pipe import WriterDiedError, WriterProcess
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MB, Chunk, End, Mark, Recording, Response, SocketNote
from wiretape.db.connection import open_database, wal_bytes
from wiretape.db.leases import Lease
from wiretape.privacy.redaction import Redactor

#: The memory that a queued chunk or call takes beside its bytes.
CHUNK_OVERHEAD_BYTES = 200
CALL_OVERHEAD_BYTES = 4000
_MAX_TAKEN = 64

Observation: TypeAlias = Recording | Response | Chunk | SocketNote | Mark | End


@dataclass(slots=True)
class OpenCall:
    uid: str
    queue: list[Observation] = field(default_factory=list)
    #: Whether the call is in the spool's list of those with something to send.
    is_queued: bool = False
    # The engine's thread alone uses these,
    bytes_seen: int = 0
    chunks_seen: int = 0
    stopped_by: Mark | None = None
    # and the spool's these.
    redactor: Redactor | None = None
    is_socket: bool = False
    chunks_sent: int = 0
    notes_sent: int = 0
    marks_sent: set[Mark] = field(default_factory=set)

    def take(self) -> tuple[Update, int]:
        """Remove the start of the queue. Returns it, not yet redacted, and the bytes that this frees."""
        taken = self.queue[:_MAX_TAKEN]
        del self.queue[: len(taken)]
        update, size = Update(self.uid, first_seq=self.chunks_sent, first_note_seq=self.notes_sent), 0
        for observation in taken:
            if isinstance(observation, Chunk):
                update.chunks.append(observation)
                size += len(observation.data) + CHUNK_OVERHEAD_BYTES
            elif isinstance(observation, SocketNote):
                update.notes.append(observation)
                size += len(observation.data) + CHUNK_OVERHEAD_BYTES
            elif isinstance(observation, Recording):
                update.opened = observation
                size += len(observation.request.body) + CALL_OVERHEAD_BYTES
            elif isinstance(observation, Response):
                update.response = observation
            elif isinstance(observation, Mark):
                update.marks.append(observation)
            else:
                update.end = observation
        return update, size

    def redact(self, update: Update) -> None:
        if opened := update.opened:
            self.redactor, self.is_socket = Redactor(opened.request), opened.connection is not None
            response = opened.response and self.redactor.response(opened.response)
            update.opened = replace(
                opened, request=self.redactor.request, response=response, tags=self.redactor.tags(opened.tags)
            )
        redactor = self.redactor
        assert redactor
        if update.response:
            update.response = redactor.response(update.response)
        if self.is_socket:
            update.notes, update.chunks = redactor.messages(update.notes), redactor.messages(update.chunks)
        else:
            update.chunks = redactor.chunks(update.chunks)
        if end := update.end:
            update.chunks += redactor.flush(end)
            if whole := redactor.rewritten:
                update.response, update.rewritten = whole.response, list(whole.chunks)
            update.end = redactor.end(end)
        if update.opened or update.end:
            update.secrets = list(redactor.known.pieces)
        self.chunks_sent += len(update.chunks)
        self.notes_sent += len(update.notes)
        if redactor.masked and Mark.REDACTED not in self.marks_sent:
            self.marks_sent.add(Mark.REDACTED)
            update.marks.append(Mark.REDACTED)


def as_lost(update: Update) -> Update:
    """Reduce an update to the mark `lost`, and the call's end if it has one."""
    return Update(update.uid, marks=[Mark.LOST], end=update.end and replace(update.end, detail=None))


BATCH_SECONDS = 0.05
#: A commit writes a page for each call in it, so with many calls open they are made less often.
BUSY_BATCH_SECONDS = 0.15
BUSY_CALLS = 50
MAX_BATCH_BYTES = 4 * MB
MAX_CHUNKS_PER_CALL = 500_000
WARNING_INTERVAL_SECONDS = 30
CLOSE_TIMEOUT_SECONDS = 20
#: An app is done with a call a moment before the proxy sees it end.
LAST_CALLS_SECONDS = 2.0
#: Redacting holds the GIL, so it pauses this often. A pause of 0 would end before the engine had woken.
_TURN_SECONDS = 0.0005
_PAUSE_SECONDS = 0.0001
#: A batch that has taken this long pauses no more, since a kill would lose it.
_MAX_PAUSING_SECONDS = 0.05
_VERDICT_SECONDS = 20
_RETRY_SECONDS = 0.25
_PING_SECONDS = 1
_MAX_DEATHS_PER_BATCH = 3


class Spool:
    """Queues observations for the writer. The callbacks run on other threads, and must not block."""

    def __init__(
        self,
        database: Path,
        settings: CaptureSettings,
        on_judged: Callable[[Judged], None],
        on_warning: Callable[[str], None],
    ) -> None:
        with open_database(database, create=True):
            self._lease = Lease(database)
        self.health = Health()
        self._setup = Setup(str(database.resolve()), self._lease.recorder, settings.rules, settings.retention)
        self._max_call_bytes = settings.max_call_bytes
        self.max_queue_bytes = settings.max_queue_bytes
        self._on_judged = on_judged
        self._on_warning = on_warning
        self._warned_at: dict[str, float] = {}
        self._queue: deque[OpenCall] = deque()
        self._closing = threading.Event()
        self._abandoned = threading.Event()
        self._writer = WriterProcess(self._setup, self._on_report, self._note_silence)
        self._sender = threading.Thread(target=self._send_batches, name="wiretape-spool", daemon=True)

    def start(self) -> None:
        """Wait for the writer, which has been starting since this was created."""
        try:
            self.health.problem = self._writer.store(Batch())
        except WriterDiedError:
            raise WiretapeError(f"the process that writes to {self._setup.database} did not start") from None
        self._sender.start()

    def open(self, recording: Recording) -> OpenCall | None:
        """Queue a new call. Returns None if there is no room even to note it."""
        call = OpenCall(recording.uid)
        health = self.health
        size = len(recording.request.body)
        if health.queued_bytes > self.max_queue_bytes * 1.25:
            health.lost_calls += 1
            self.warn("the queue to the database is full, so calls are passing unrecorded")
            return None
        if size and health.queued_bytes + size > self.max_queue_bytes:
            request = replace(recording.request, body=b"")
            recording = replace(recording, request=request, marks=frozenset([Mark.REQUEST_DROPPED]))
            size = 0
        health.open_calls += 1
        self._put(call, recording, size + CALL_OVERHEAD_BYTES)
        return call

    def respond(self, call: OpenCall, response: Response) -> None:
        self._put(call, response, 0)

    def add(self, call: OpenCall, piece: Chunk | SocketNote) -> None:
        health, size = self.health, len(piece.data)
        call.bytes_seen += size
        call.chunks_seen += 1
        # What is kept of a call is always its start, so that it never has a hole.
        if call.stopped_by is None:
            if call.bytes_seen > self._max_call_bytes or call.chunks_seen > MAX_CHUNKS_PER_CALL:
                self._stop_recording(call, Mark.CAPPED, "a response passed the capture limit")
            elif health.bytes_in - health.bytes_out > self.max_queue_bytes:
                self._stop_recording(call, Mark.LOST, "the queue to the database is full")
            else:
                self._put(call, piece, size + CHUNK_OVERHEAD_BYTES)
                return
        health.lost_chunks += call.stopped_by is Mark.LOST

    def mark(self, call: OpenCall, mark: Mark) -> None:
        self._put(call, mark, 0)

    def end(self, call: OpenCall, end: End) -> None:
        self.health.ended_calls += 1
        self.health.lagged_calls += end.lagged
        self.health.open_calls -= 1
        self._put(call, end, 0)

    def settle(self, seconds: float) -> None:
        """Wait this long for the open calls to end, and then for the verdicts on those that have."""
        health, start = self.health, time.monotonic()
        while (waited := time.monotonic() - start) < _VERDICT_SECONDS:
            if health.judged_calls >= health.ended_calls and not (health.open_calls and waited < seconds):
                return
            time.sleep(0.005)

    def close(self) -> None:
        """Store what is queued and wait for the verdicts, up to a deadline."""
        self._closing.set()
        if self._sender.is_alive():
            self._sender.join(CLOSE_TIMEOUT_SECONDS)
        self._abandoned.set()
        if self.health.queued_bytes:
            self._on_warning(
                f"stopped with calls still unwritten: {self.health.problem or 'the writer is slow'}"
            )
        self._writer.close(CLOSE_TIMEOUT_SECONDS)
        self._lease.release()

    def warn(self, text: str) -> None:
        """Report a warning, but each text at most once in WARNING_INTERVAL_SECONDS."""
        now = time.monotonic()
        if now - self._warned_at.get(text, -WARNING_INTERVAL_SECONDS) >= WARNING_INTERVAL_SECONDS:
            # Several threads warn, so the table is copied and replaced, never changed in place.
            earlier = list(self._warned_at.items())
            recent = {old: at for old, at in earlier if now - at < WARNING_INTERVAL_SECONDS}
            self._warned_at = recent | {text: now}
            self._on_warning(text)

    def _put(self, call: OpenCall, observation: Observation, size: int) -> None:
        self.health.bytes_in += size
        call.queue.append(observation)
        if not call.is_queued:
            call.is_queued = True
            self._queue.append(call)

    def _stop_recording(self, call: OpenCall, mark: Mark, why: str) -> None:
        call.stopped_by = mark
        self._put(call, mark, 0)
        self.warn(f"{why}: traffic is unharmed, and the recording is marked {mark}")

    def _on_report(self, report: Report) -> None:
        health = self.health
        match report:
            case WriterWarning(text):
                self.warn(text)
            case Replaced(change):
                health.database_replacements += 1
                self.warn(f"the database {change} while recording: calls go on into {self._setup.database}")
            case Lost(calls, chunks):
                health.lost_calls += calls
                health.lost_chunks += chunks
                health.judged_calls += calls
                self.warn("an open call is not in the database, so the rest of it is lost")
            case Judged():
                try:
                    self._on_judged(report)
                except Exception as error:
                    self.warn(f"could not report a call: {error!r}")
                health.judged_calls += 1

    def _note_silence(self) -> None:
        self.health.problem = "the writer process does not answer"
        self.warn(self.health.problem)

    def _send_batches(self) -> None:
        size, next_ping, begun = 0, 0.0, time.monotonic()
        while not self._abandoned.is_set():
            pause = BUSY_BATCH_SECONDS if self.health.open_calls > BUSY_CALLS else BATCH_SECONDS
            # The last commit's own time counts, or a slow one would widen what a kill can lose.
            pause -= time.monotonic() - begun
            closing = self._closing.wait(0 if size >= MAX_BATCH_BYTES else pause)
            begun = time.monotonic()
            if closing and not self._queue and self._writer.alive:
                return
            # An empty batch finds a writer that has died or hung while nothing was queued.
            size = 0
            if self._queue or not self._writer.alive or time.monotonic() >= next_ping:
                next_ping = time.monotonic() + _PING_SECONDS
                batch, size = self._take_batch()
                if self._deliver(batch):
                    self.health.bytes_out += size
                self.health.wal_bytes = wal_bytes(self._setup.database)

    def _take_batch(self) -> tuple[Batch, int]:
        batch, total = Batch(), 0
        calls = [self._queue.popleft() for _ in range(len(self._queue))]
        begun = turn_begun = time.monotonic()
        for call in calls:
            call.is_queued = False
            while call.queue and total < MAX_BATCH_BYTES:
                update, size = call.take()
                total += size
                batch.updates.append(self._redacted(call, update))
            if call.queue:
                self._queue.append(call)
            if turn_begun + _TURN_SECONDS < time.monotonic() < begun + _MAX_PAUSING_SECONDS:
                time.sleep(_PAUSE_SECONDS)
                turn_begun = time.monotonic()
        return batch, total

    def _redacted(self, call: OpenCall, update: Update) -> Update:
        try:
            call.redact(update)
        except Exception as error:
            # Only the kind of error is shown: its message could quote a credential.
            self.warn(f"could not redact part of a call, so it was not stored ({type(error).__name__})")
            return as_lost(update)
        return update

    def _deliver(self, batch: Batch) -> bool:
        health = self.health
        deaths = 0
        while not self._abandoned.is_set():
            try:
                problem = self._writer.store(batch)
            except WriterDiedError:
                deaths += self._replace_writer()
                if deaths == _MAX_DEATHS_PER_BATCH:
                    health.lost_chunks += sum(len(each.chunks) for each in batch.updates)
                    batch = Batch([as_lost(each) for each in batch.updates])
                continue
            if problem is None:
                if health.problem:
                    health.problem = None
                    self.warn("writing to the database works again")
                return True
            health.problem = problem
            self.warn(f"cannot write to the database: {problem}")
            self._abandoned.wait(_RETRY_SECONDS)
        return False

    def _replace_writer(self) -> bool:
        """Returns whether the new one started, in which case the batch may be what kills them."""
        self.health.problem = "the writer process stopped"
        self._writer.close(1)
        if self._abandoned.is_set():
            return False
        self.health.writer_restarts += 1
        self.warn("the writer process stopped, so another is starting")
        try:
            self._writer = WriterProcess(self._setup, self._on_report, self._note_silence)
            self._writer.wait_until_ready()
        except (WriterDiedError, OSError):
            self._abandoned.wait(1)
            return False
        return True
