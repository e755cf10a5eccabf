"""The recorder's handle on one writer process. One that hangs is killed, and so counts as one that died."""

import queue
import subprocess
import threading
from collections.abc import Callable

from wiretape.capture.child_process import start_module
from wiretape.capture.messages import Alive, Batch, FromWriter, News, Setup, Stored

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
