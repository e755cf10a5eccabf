"""The pipe between a recorder and its writer process, and both of its ends.

They talk over a socket that is the child's stdin. Its stdout would not do, because anything may print there,
such as a `sitecustomize`.
"""

import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from wiretape.capture.messages import Alive, Batch, FromWriter, News, Setup, Stored

_encoder = msgspec.msgpack.Encoder()


class Channel:
    """One end. A peer that has gone raises nothing: its messages just end."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._incoming = end.makefile("rb")

    @classmethod
    def to_parent(cls) -> "Channel":
        return cls(socket.socket(fileno=os.dup(0)))

    def send(self, message: Struct) -> None:
        data = bytearray(4)
        _encoder.encode_into(message, data, 4)
        data[:4] = (len(data) - 4).to_bytes(4)
        with suppress(OSError):
            self._socket.sendall(data)

    def receive(self, kinds: Any) -> Iterator[Any]:
        """A message that its sender died in the middle of is dropped."""
        decoder = msgspec.msgpack.Decoder(kinds)
        while len(prefix := self._read(4)) == 4:
            size = int.from_bytes(prefix)
            if len(data := self._read(size)) < size:
                return
            yield decoder.decode(data)

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        try:
            return self._incoming.read(size)
        except OSError:
            return b""


def start_module(module: str) -> tuple[subprocess.Popen[bytes], Channel]:
    ours, theirs = socket.socketpair()
    # The program may have set a default timeout for every socket.
    for end in (ours, theirs):
        end.setblocking(True)
    with theirs:
        try:
            # In a session of its own, so that Ctrl-C leaves it to its parent to stop it. -P keeps the user's
            # folder, which may hold modules of any name, off the import path.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONUTF8": str(sys.flags.utf8_mode)},
                start_new_session=True,
            )
        except OSError:
            ours.close()
            raise
    return process, Channel(ours)


class RecorderLink:
    def __init__(self) -> None:
        self._channel = Channel.to_parent()
        self.setup: Setup = next(self._channel.receive(Setup), None) or sys.exit()
        #: No more batches will come.
        self.closed = False
        self._inbox: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        self._batch: Batch | None = None
        threading.Thread(target=self._read, daemon=True).start()

    def waiting_batch(self, seconds: float) -> Batch | None:
        """The same one, until it has been answered."""
        if self._batch is None and not self.closed:
            try:
                self._batch = self._inbox.get(timeout=seconds)
            except queue.Empty:
                return None
            self.closed = self._batch is None
        return self._batch

    def answer(self, stored: Stored) -> None:
        self._batch = None
        self.say(stored)

    def say(self, message: FromWriter) -> None:
        self._channel.send(message)

    def show_life(self) -> int:
        """A progress handler for SQLite, so that a long query is not taken for a hang."""
        self.say(Alive())
        return 0

    def _read(self) -> None:
        for batch in self._channel.receive(Batch):
            self._inbox.put(batch)
        self._inbox.put(None)


#: So long without a word while a batch waits, and the writer is reported. It waits 2 s at a time for a lock.
SILENT_SECONDS = 5
HUNG_SECONDS = 10
_STARTING_SECONDS = 30
_TICK_SECONDS = 0.25


class WriterDiedError(Exception):
    pass


class WriterProcess:
    def __init__(self, setup: Setup, on_news: Callable[[News], None], on_silence: Callable[[], None]) -> None:
        self._process, self._channel = start_module("wiretape.capture.writer")
        self._replies: queue.SimpleQueue[Stored | None] = queue.SimpleQueue()
        self._ready = False
        self._owes_reply = True
        self._heard = 0
        self._listener = threading.Thread(target=self._listen, args=[on_news], daemon=True)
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
        """Blocks until the batch is committed. Returns the reason if it could not be."""
        self.wait_until_ready()
        self._owes_reply = True
        self._channel.send(batch)
        return self._reply().problem

    def close(self, timeout: float) -> None:
        """Let it judge what is left, and wait for it."""
        self._channel.finish_sending()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._listener.join()
        self._channel.close()

    def _reply(self) -> Stored:
        if (reply := self._replies.get()) is None:
            self._replies.put(None)
            raise WriterDiedError
        return reply

    def _listen(self, on_news: Callable[[News], None]) -> None:
        try:
            for message in self._channel.receive(FromWriter):
                self._heard += 1
                if isinstance(message, Stored):
                    self._owes_reply = False
                    self._replies.put(message)
                elif not isinstance(message, Alive):
                    on_news(message)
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
