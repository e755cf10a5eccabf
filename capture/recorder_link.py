"""The writer process's end of its channel to the recorder."""

import queue
import sys
import threading

from wiretape.capture.child_process import Channel
from wiretape.capture.messages import Alive, Batch, FromWriter, Setup, Stored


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
