"""The recorder's handle on one writer process."""

import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from wiretape.capture.messages import (
    FromWriter,
    Judged,
    Setup,
    Stored,
    ToWriter,
    WriterWarning,
    receive,
    send,
)


class WriterDiedError(Exception):
    pass


class WriterProcess:
    def __init__(self, setup: Setup, on_message: Callable[[Judged | WriterWarning], None]) -> None:
        # In a session of its own, so that Ctrl-C reaches the recorder alone. -P keeps the user's
        # folder, which may hold modules of any name, off the import path.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "wiretape.capture.writer"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        self._replies: queue.SimpleQueue[Stored | None] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, args=[on_message], daemon=True)
        self._listener.start()
        self._send(setup)
        self._ready = False

    @property
    def alive(self) -> bool:
        return self._listener.is_alive()

    def wait_until_ready(self) -> None:
        if not self._ready:
            self._reply()
            self._ready = True

    def store(self, batch: ToWriter) -> str | None:
        """Blocks until the batch is committed. Returns the reason if it could not be."""
        self.wait_until_ready()
        self._send(batch)
        return self._reply().problem

    def close(self, timeout: float) -> None:
        """Let it judge what is left, and wait for it."""
        with suppress(OSError):
            self._pipe.close()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._listener.join()

    def _send(self, message: ToWriter) -> None:
        # If the pipe is broken, the reply says so.
        with suppress(OSError, ValueError):
            send(self._pipe, message)

    def _reply(self) -> Stored:
        if (reply := self._replies.get()) is None:
            self._replies.put(None)
            raise WriterDiedError
        return reply

    def _listen(self, on_message: Callable[[Judged | WriterWarning], None]) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as pipe:
                for message in receive(pipe, FromWriter):
                    (self._replies.put if isinstance(message, Stored) else on_message)(message)
        finally:
            self._replies.put(None)
