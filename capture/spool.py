"""The queue between live traffic and the database.

The proxy's thread only appends to it, and never waits. A second thread redacts what is queued and hands it
to the writer process in batches. A batch is kept until it is committed, so a locked database, a full disk
or a killed writer loses nothing for as long as the queue has room. After that, calls are marked `lost`.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from wiretape.capture.messages import Batch, CaptureSettings, Judged, Setup, WriterWarning
from wiretape.capture.writer_process import WriterDiedError, WriterProcess
from wiretape.db.connection import open_database
from wiretape.db.leases import Lease
from wiretape.streams.errors import WiretapeError
from wiretape.streams.privacy.redaction import Redactor
from wiretape.streams.recording import MB, Chunk, End, Mark, Recording, Response

BATCH_SECONDS = 0.05
# Small, because the proxy waits for the GIL while a batch is being made.
MAX_BATCH_BYTES = MB // 4
MAX_CHUNKS_PER_CALL = 500_000
WARNING_INTERVAL_SECONDS = 30
CLOSE_TIMEOUT_SECONDS = 20
_OBSERVATIONS_PER_TURN = 32
_RETRY_SECONDS = 0.25
_MAX_DEATHS_PER_BATCH = 3
# The memory that a queued chunk or call takes beside its bytes.
_CHUNK_OVERHEAD_BYTES = 200
_CALL_OVERHEAD_BYTES = 4000

type _Observation = Recording | Response | Chunk | Mark | End


@dataclass(slots=True)
class OpenCall:
    uid: str
    # The proxy's thread alone uses these,
    bytes_seen: int = 0
    chunks_seen: int = 0
    given_up: Mark | None = None
    # and the sending thread these.
    redactor: Redactor | None = None
    chunks_sent: int = 0
    marks_sent: set[Mark] = field(default_factory=set)


@dataclass(slots=True)
class Health:
    open_calls: int = 0
    ended_calls: int = 0
    lost_chunks: int = 0
    lost_calls: int = 0
    writer_restarts: int = 0
    #: Why nothing can be stored just now.
    problem: str | None = None
    # Each of these is written by one thread only, so their difference needs no lock.
    bytes_in: int = 0
    bytes_out: int = 0

    @property
    def queued_bytes(self) -> int:
        return self.bytes_in - self.bytes_out


class Spool:
    """The callbacks run on background threads, and must not block."""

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
        self._max_queue_bytes = settings.max_queue_bytes
        self._on_judged = on_judged
        self._on_warning = on_warning
        self._warned_at: dict[str, float] = {}
        self._queue: deque[tuple[OpenCall, _Observation, int]] = deque()
        self._closing = threading.Event()
        self._abandoned = threading.Event()
        self._writer = WriterProcess(self._setup, self._hear)
        self._sender = threading.Thread(target=self._send_batches, name="wiretape-spool", daemon=True)

    def start(self) -> None:
        """Wait for the writer, which has been starting since this was created."""
        try:
            self._writer.wait_until_ready()
        except WriterDiedError:
            raise WiretapeError(f"the process that writes to {self._setup.database} did not start") from None
        self._sender.start()

    def open(self, recording: Recording) -> OpenCall | None:
        """None means that there is no room even to note the call."""
        call = OpenCall(recording.uid)
        health = self.health
        size = len(recording.request.body)
        if health.queued_bytes > self._max_queue_bytes * 1.25:
            health.lost_calls += 1
            self.warn("the queue to the database is full, so calls are passing unrecorded")
            return None
        if size and health.queued_bytes + size > self._max_queue_bytes:
            request = replace(recording.request, body=b"")
            recording, size = replace(recording, request=request, marks=frozenset([Mark.REQUEST_DROPPED])), 0
        health.open_calls += 1
        self._put(call, recording, size + _CALL_OVERHEAD_BYTES)
        return call

    def respond(self, call: OpenCall, response: Response) -> None:
        self._put(call, response, 0)

    def add_chunk(self, call: OpenCall, at_us: int, data: bytes) -> None:
        health = self.health
        call.bytes_seen += len(data)
        call.chunks_seen += 1
        # What is kept of a call is always its start, so that it never has a hole.
        if call.given_up is None:
            if call.bytes_seen > self._max_call_bytes or call.chunks_seen > MAX_CHUNKS_PER_CALL:
                self._give_up(call, Mark.CAPPED, "a response passed the capture limit")
            elif health.bytes_in - health.bytes_out > self._max_queue_bytes:
                self._give_up(call, Mark.LOST, "the queue to the database is full")
            else:
                self._put(call, Chunk(at_us, data), len(data) + _CHUNK_OVERHEAD_BYTES)
        if call.given_up is Mark.LOST:
            health.lost_chunks += 1

    def end(self, call: OpenCall, end: End) -> None:
        self.health.ended_calls += 1
        self.health.open_calls -= 1
        self._put(call, end, 0)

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
        """Each text at most once in WARNING_INTERVAL_SECONDS."""
        now = time.monotonic()
        if now - self._warned_at.get(text, -WARNING_INTERVAL_SECONDS) >= WARNING_INTERVAL_SECONDS:
            recent = list(self._warned_at.items())
            self._warned_at = {old: at for old, at in recent if now - at < WARNING_INTERVAL_SECONDS} | {
                text: now
            }
            self._on_warning(text)

    def _put(self, call: OpenCall, observation: _Observation, size: int) -> None:
        self.health.bytes_in += size
        self._queue.append((call, observation, size))

    def _give_up(self, call: OpenCall, mark: Mark, why: str) -> None:
        call.given_up = mark
        self._put(call, mark, 0)
        self.warn(f"{why}: traffic is unharmed, and the recording is marked {mark}")

    def _hear(self, message: Judged | WriterWarning) -> None:
        if isinstance(message, WriterWarning):
            self.warn(message.text)
            return
        try:
            self._on_judged(message)
        except Exception as error:
            self.warn(f"could not report a call: {error!r}")

    def _send_batches(self) -> None:
        size = 0
        while not self._abandoned.is_set():
            closing = self._closing.wait(0 if size >= MAX_BATCH_BYTES else BATCH_SECONDS)
            if closing and not self._queue and self._writer.alive:
                return
            # An empty batch also serves to replace a writer that died while nothing was queued.
            size = 0
            if self._queue or not self._writer.alive:
                batch, calls, size = self._take_batch()
                if self._deliver(batch, calls):
                    self.health.bytes_out += size

    def _take_batch(self) -> tuple[Batch, list[OpenCall], int]:
        batch, calls, total = Batch(), [], 0
        while self._queue and total < MAX_BATCH_BYTES:
            call, observation, size = self._queue.popleft()
            total += size
            calls.append(call)
            if len(calls) % _OBSERVATIONS_PER_TURN == 0:
                time.sleep(0)  # lets the proxy have the GIL, if it is waiting
            try:
                _add_redacted(batch, call, observation)
            except Exception as error:
                # Only the kind of error is shown: its message could quote a credential.
                _add_mark(batch, call, Mark.LOST)
                self.warn(f"could not redact part of a call, so it was not stored ({type(error).__name__})")
        return batch, calls, total

    def _deliver(self, batch: Batch, calls: list[OpenCall]) -> bool:
        health = self.health
        deaths = 0
        while not self._abandoned.is_set():
            try:
                problem = self._writer.store(batch)
            except WriterDiedError:
                deaths += self._replace_writer()
                if deaths == _MAX_DEATHS_PER_BATCH:
                    health.lost_calls += len(batch.opened)
                    health.lost_chunks += len(batch.chunks)
                    batch = Batch(marks=list({(call.uid, Mark.LOST) for call in calls}), ends=batch.ends)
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
            self._writer = WriterProcess(self._setup, self._hear)
            self._writer.wait_until_ready()
        except (WriterDiedError, OSError):
            self._abandoned.wait(1)
            return False
        return True


def _add_redacted(batch: Batch, call: OpenCall, observation: _Observation) -> None:
    if isinstance(observation, Recording):
        call.redactor = Redactor(observation.request)
        batch.opened.append(replace(observation, request=call.redactor.request))
    if (redactor := call.redactor) is None:
        return
    if isinstance(observation, Chunk):
        _add_chunks(batch, call, redactor.chunk(observation))
    elif isinstance(observation, Response):
        batch.responses.append((call.uid, redactor.response(observation)))
    elif isinstance(observation, Mark):
        _add_mark(batch, call, observation)
    elif isinstance(observation, End):
        _add_chunks(batch, call, redactor.flush())
        detail = observation.detail and redactor.text(observation.detail)
        batch.ends.append((call.uid, replace(observation, detail=detail)))
    if redactor.masked:
        _add_mark(batch, call, Mark.REDACTED)


def _add_chunks(batch: Batch, call: OpenCall, chunks: list[Chunk]) -> None:
    for chunk in chunks:
        batch.chunks.append((call.uid, call.chunks_sent, chunk.at_us, chunk.data))
        call.chunks_sent += 1


def _add_mark(batch: Batch, call: OpenCall, mark: Mark) -> None:
    if mark not in call.marks_sent:
        call.marks_sent.add(mark)
        batch.marks.append((call.uid, mark))
