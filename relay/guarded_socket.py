"""Carries out the guard's decisions on a WebSocket's turns.

The server's messages are written anew, one by one, so that some can be held. The socket was opened without
compression, so if its frames cannot be read, the rest can still pass as it comes.
"""

from collections.abc import Callable

from websockets.frames import Opcode

from wiretape.analysis.guard.decision import Guard, Output
from wiretape.analysis.turns import Observed, SocketMessage
from wiretape.capture.socket_tap import SocketTap
from wiretape.capture.tap import Capture
from wiretape.core.recording import Chunk, End, Recording
from wiretape.net.server import Client
from wiretape.net.websocket import close_payload, server_frame
from wiretape.relay.guarding import GuardFactory, warn_unguarded


class GuardedSocket(SocketTap):
    def __init__(self, capture: Capture, handshake: Recording, guards: GuardFactory, client: Client) -> None:
        self._guards = guards
        self._client = client
        #: What has come from the server and is not yet a whole message, and how much came before it.
        self._unread = bytearray()
        self._read_bytes = 0
        self._opcode = Opcode.TEXT
        self._taken_by_a_guard = False
        super().__init__(capture, handshake)

    def pass_on(self, data: bytes, write: Callable[[bytes], None], *, from_client: bool) -> None:
        if from_client or not self._readers:
            super().pass_on(data, write, from_client=from_client)
        else:
            reader = self._readers[False]
            self._unread += data
            self._observe(data, False)
            del self._unread[: reader.consumed - self._read_bytes]
            self._read_bytes = reader.consumed
        if self._unread and not self._readers:
            self._client.write(bytes(self._unread))
            self._unread.clear()

    def _take(self, opcode: Opcode, message: SocketMessage) -> None:
        self._taken_by_a_guard = False
        if opcode in (Opcode.TEXT, Opcode.BINARY) and not message.from_client:
            self._opcode = opcode
        try:
            super()._take(opcode, message)
        finally:
            if not (message.from_client or self._taken_by_a_guard):
                self._client.write(server_frame(opcode, message.data))

    def _open(self, recording: Recording) -> Callable[[Observed], None]:
        assert recording.response
        record = super()._open(recording)
        guard = self._guards.guard(self._capture, recording.request)
        if guard:
            guard.begin(recording.uid)
            self._send(guard.respond(recording.response))

        def tell(observed: Observed) -> None:
            if guard and isinstance(observed, Chunk):
                self._taken_by_a_guard = True
                self._send(guard.feed(observed.data))
            elif guard and isinstance(observed, End):
                self._conclude(guard, observed)
                observed = guard.marked(observed)
            record(observed)

        return tell

    def _conclude(self, guard: Guard, end: End) -> None:
        self._send(guard.end(end.ending, end.detail))
        if guard.unguarded:
            warn_unguarded(self._capture, guard.unguarded)
        if guard.cuts:
            self._client.write(server_frame(Opcode.CLOSE, close_payload(guard.message)))
            self._client.transport.close()

    def _send(self, output: Output) -> None:
        for message in output:
            if isinstance(message, bytes):
                self._client.write(server_frame(self._opcode, message))
