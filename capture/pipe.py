"""The pipe between a recorder and its writer process, and both of its ends.

The pipe is the child's stdin. Its stdout would not do, because anything may print there, such as a
`sitecustomize`.
"""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from subprocess import DEVNULL, Popen
from typing import Any

from msgspec import Struct, msgpack

from wiretape.capture.messages import Batch, Detached, FromWriter, Heartbeat, Report, Setup, Stop, Stored


class Channel:
    """One end of a pipe for typed messages. A peer that has gone raises nothing: its messages just end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self.poll = connection.poll

    @classmethod
    def to_parent(cls) -> "Channel":
        return cls(Connection(os.dup(0)))

    def send(self, message: Struct) -> None:
        with self._sending, suppress(OSError):
            self._connection.send_bytes(msgpack.encode(message))

    def receive(self, kinds: Any) -> Iterator[Any]:
        """Yield each message, as one of the types in `kinds`."""
        decoder = msgpack.Decoder(kinds)
        with suppress(EOFError, OSError):
            while True:
                yield decoder.decode(self._connection.recv_bytes())

    def close(self) -> None:
        with self._sending:
            self._connection.close()


def start_module(module: str) -> tuple[Popen[bytes], Channel]:
    """Run a module in a child process, which finds its end of the pipe with `Channel.to_parent`."""
    ours, theirs = Pipe()
    with theirs:
        # In a session of its own, so that Ctrl-C leaves it to its parent to stop it. -P keeps the user's
        # folder, which may hold modules of any name, off the import path.
        process = Popen(
            [sys.executable, "-P", "-m", module],
            stdin=theirs.fileno(),
            stdout=DEVNULL,
            env=os.environ | {"PYTHONUTF8": str(sys.flags.utf8_mode)},
            start_new_session=True,
        )
    return process, Channel(ours)


class RecorderLink:
    """The writer's end of the pipe."""

    def __init__(self) -> None:
        self._channel = Channel.to_parent()
        self.setup: Setup = next(self._channel.receive(Setup), None) or sys.exit()
        #: No more batches will come.
        self.closed = self.detached = False
        self._messages = self._channel.receive(Batch | Stop)
        self._batch: Batch | None = None

    def next_batch(self, seconds: float) -> Batch | None:
        """Wait this long for a batch. The same one is returned until it has had its `reply`."""
        if self._batch is None and not self.closed and self._channel.poll(seconds):
            message = next(self._messages, Stop())
            if isinstance(message, Batch):
                self._batch = message
            else:
                self.closed = True
        return self._batch

    def reply(self, stored: Stored) -> None:
        self._batch = None
        self.send(stored)

    def send(self, message: FromWriter) -> None:
        self._channel.send(message)

    def detach(self) -> None:
        """Let the recorder exit, and whoever reads its stderr see the end of that."""
        self.send(Detached())
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        self.detached = True

    def send_heartbeat(self) -> int:
        """SQLite's progress handler, so that a long query is not taken for a hang."""
        self.send(Heartbeat())
        return 0


#: A writer that is silent this long while a batch waits is reported. It waits 2 s at a time for a lock.
SILENT_SECONDS = 5
HUNG_SECONDS = 10
_STARTING_SECONDS = 30
_TICK_SECONDS = 0.25


class WriterDiedError(Exception):
    pass


class WriterProcess:
    """The recorder's end of the pipe. It starts the writer, and kills one that hangs."""

    def __init__(
        self, setup: Setup, on_report: Callable[[Report], None], on_silence: Callable[[], None]
    ) -> None:
        self._process, self._channel = start_module("wiretape.capture.writer")
        self._replies: queue.SimpleQueue[Stored | None] = queue.SimpleQueue()
        self._ready = self._detached = False
        self._owes_reply = True
        self._heard = 0
        self._listener = threading.Thread(target=self._listen, args=[on_report], daemon=True)
        self._listener.start()
        threading.Thread(target=self._watch, args=[on_silence], daemon=True).start()
        self._channel.send(setup)

    @property
    def alive(self) -> bool:
        return self._listener.is_alive()

    def wait_until_ready(self) -> None:
        if not self._ready:
            self._reply()
            self._ready = True

    def store(self, batch: Batch) -> str | None:
        """Send a batch, and wait until it is committed. Returns the reason if it could not be."""
        self.wait_until_ready()
        self._owes_reply = True
        self._channel.send(batch)
        return self._reply().problem

    def close(self, timeout: float) -> None:
        """Let the writer judge the calls that are left, and wait until it exits or detaches."""
        self._channel.send(Stop())
        self._listener.join(timeout)
        if self._detached:
            threading.Thread(target=self._process.wait, daemon=True).start()
        else:
            if self.alive:
                self._process.kill()
            self._process.wait()
        self._listener.join()
        self._channel.close()

    def _reply(self) -> Stored:
        if (reply := self._replies.get()) is None:
            self._replies.put(None)
            raise WriterDiedError
        return reply

    def _listen(self, on_report: Callable[[Report], None]) -> None:
        try:
            for message in self._channel.receive(FromWriter):
                self._heard += 1
                if isinstance(message, Stored):
                    self._owes_reply = False
                    self._replies.put(message)
                elif isinstance(message, Detached):
                    self._detached = True
                    return
                elif not isinstance(message, Heartbeat):
                    on_report(message)
        finally:
            self._replies.put(None)

    def _watch(self, on_silence: Callable[[], None]) -> None:
        # Ticks are counted, and no clock is read, because both processes may have been suspended together.
        silent_seconds, heard = 0.0, 0
        while self.alive:
            self._listener.join(_TICK_SECONDS)
            silent_seconds += _TICK_SECONDS
            if heard != self._heard or not self._owes_reply:
                silent_seconds, heard = 0.0, self._heard
            if silent_seconds >= (HUNG_SECONDS if heard else _STARTING_SECONDS):
                self._process.kill()
            elif heard and silent_seconds >= SILENT_SECONDS:
                on_silence()
