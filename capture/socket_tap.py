"""Records the calls on one WebSocket, from the bytes that pass each way."""

from collections.abc import Callable
from itertools import chain, count
from uuid import uuid4

from msgspec.structs import replace
from websockets.frames import Opcode

from wiretape.analysis.turns import Observed, SocketMessage, TurnSplitter
from wiretape.capture.tap import Capture
from wiretape.core.recording import End, Ending, Mark, Recording
from wiretape.net.clock import monotonic, now_us
from wiretape.net.websocket import UNREADABLE, FrameReader


class SocketTap:
    def __init__(self, capture: Capture, handshake: Recording) -> None:
        assert handshake.response
        self._capture = capture
        # The wall clock can be set back.
        self._epoch_us = now_us() - int(monotonic() * 1e6)
        accepted = handshake.response.headers
        self._readers = {side: FrameReader(accepted, from_client=side) for side in (True, False)}
        # The first turn's uid names the socket, so that a replay knows it for the first.
        first = uuid4().hex
        opened = replace(handshake, started_us=self._now_us(), connection=first)
        uids = chain([first], (uuid4().hex for _ in count()))
        self._turns = TurnSplitter(opened, lambda call: self._open(replace(call, uid=next(uids))))

    def pass_on(self, data: bytes, write: Callable[[bytes], None], *, from_client: bool) -> None:
        write(data)
        self._observe(data, from_client)

    def _observe(self, data: bytes, from_client: bool) -> None:
        if not self._readers:
            return
        now_us, reader = self._now_us(), self._readers[from_client]
        try:
            for opcode, content in reader.feed(data):
                self._take(opcode, SocketMessage(from_client, content, opcode is Opcode.BINARY, now_us))
        except Exception as error:
            self._give_up(f"a WebSocket message could not be recorded ({type(error).__name__})")
        if reader.failed:
            self._give_up(UNREADABLE)

    def end(self, ending: Ending) -> None:
        self._turns.connection_ended(ending, self._now_us())

    def _take(self, opcode: Opcode, message: SocketMessage) -> None:
        if opcode is Opcode.CLOSE:
            self._turns.close_frame(message)
        elif opcode in (Opcode.TEXT, Opcode.BINARY):
            self._turns.add(message)

    def _give_up(self, why: str) -> None:
        self._readers = {}
        self._capture.spool.warn(f"{why}: traffic is unharmed, and the rest of that socket is not recorded")
        self._turns.give_up(self._now_us(), why)

    def _open(self, recording: Recording) -> Callable[[Observed], None]:
        capture, spool, started = self._capture, self._capture.spool, monotonic()
        call = spool.open(recording)
        capture.lag.start()

        def observe(observed: Observed) -> None:
            if call is None:
                return
            if isinstance(observed, End):
                capture.end_call(call, observed, started)
            elif isinstance(observed, Mark):
                spool.mark(call, observed)
            else:
                spool.add(call, observed)

        return observe

    def _now_us(self) -> int:
        return self._epoch_us + int(monotonic() * 1e6)
