"""Plays the server's part on one WebSocket.

- Each turn that is asked for is matched as a request is, and played by a task of its own.
- Between turns one more task plays what the server said unasked, and begins a turn that the server began.
- A cue waits for a number of the client's messages, never for their content.
"""

import asyncio
from asyncio import sleep
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace
from websockets.frames import Opcode

from wiretape.analysis.turns import PendingClientMessages, messages_in
from wiretape.core.errors import WiretapeError
from wiretape.core.jsontext import compact_json
from wiretape.core.recording import Recording, Request
from wiretape.net.clock import monotonic
from wiretape.net.server import Client
from wiretape.net.websocket import UNREADABLE, FrameReader, close_payload, server_frame
from wiretape.providers.base import Payload
from wiretape.providers.registry import protocol_of_path
from wiretape.providers.sockets import SocketRole, payload_of
from wiretape.replay.matching.library import Entry
from wiretape.replay.matching.misses import Miss
from wiretape.replay.player import Play, Player
from wiretape.replay.socket_script import ScheduledMessage, greeting_cues, opening_cues, turn_cues

_CLOSE_SECONDS = 5
_POLICY_VIOLATION, _TOO_BIG = 1008, 1009


class _Count:
    """How many messages of some kind the client has sent."""

    def __init__(self, value: int = 0) -> None:
        self.value = value
        self._changed = asyncio.Event()

    def set(self, value: int) -> None:
        self.value = value
        self._changed.set()

    async def reach(self, value: int) -> None:
        while self.value < value:
            self._changed.clear()
            await self._changed.wait()


class SocketSession:
    def __init__(
        self, client: Client, handshake: Request, player: Player, report: Callable[[Play | Miss], None]
    ) -> None:
        self._client = client
        self._handshake = handshake
        self._player = player
        self._report = report
        self._protocol = protocol_of_path(handshake.path)
        self._lead = PendingClientMessages()
        self._leading = _Count()
        #: For each turn that is being played, the messages that have continued it.
        self._playing: list[_Count] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._between: asyncio.Task[None] | None = None
        self._expected: Entry | None = None
        self._unsaid: deque[ScheduledMessage] = deque()
        self._claimed: set[Entry] = set()
        self._closed = False

    async def run(self, first: Entry, whole: Recording | None) -> None:
        """`whole` is the recording to play if that of `first` is no turn but a whole socket."""
        self._claim(first)
        if whole:
            self._between = self._start(self._perform(deque(turn_cues(whole)[0]), self._leading))
        else:
            self._expect(first, is_first=True)
        try:
            await self._listen()
        finally:
            self._player.sockets.claimed -= self._claimed
            for task in self._tasks:
                task.cancel()

    async def _listen(self) -> None:
        reader = FrameReader((), from_client=True)
        while data := await self._client.read():
            for opcode, content in reader.feed(data):
                if opcode is Opcode.CLOSE:
                    self._send(Opcode.CLOSE, content)
                    return
                if opcode is Opcode.PING:
                    self._send(Opcode.PONG, content)
                elif opcode is not Opcode.PONG and not self._closed:
                    self._hear(content)
            if reader.failed:
                self._send(Opcode.CLOSE, close_payload(UNREADABLE, _TOO_BIG))
                return

    def _hear(self, message: bytes) -> None:
        if self._protocol is None:
            self._leading.set(self._leading.value + 1)
            return
        payload = payload_of(message)
        role = self._protocol.role(payload)
        if role is SocketRole.CONTINUES and self._playing:
            self._playing[0].set(self._playing[0].value + 1)
        elif role is SocketRole.SETS_UP:
            self._lead.set_up(message)
        elif role is not SocketRole.INTERRUPTS:
            self._lead.add(message, is_json=bool(payload))
            if role is not SocketRole.LEADS:
                self._answer(self._lead.take()[0], payload)
        self._leading.set(len(self._lead))

    def _answer(self, body: bytes, asked: Payload) -> None:
        request = replace(self._handshake, body=body)
        try:
            played = self._player.play(request)
            if played is None:
                self._answer_miss(request, asked)
                return
        except WiretapeError as error:
            self._refuse(self._player.miss_for(error), asked)
            return
        play, recording = played
        self._report(play)
        if self._between:
            self._between.cancel()
        if play.entry is self._expected:
            for cue in self._unsaid:
                self._send(cue.opcode, cue.data)
        self._unsaid.clear()
        self._claim(play.entry)
        self._playing.append(_Count())
        self._start(self._play_turn(play.entry, recording, self._playing[-1]))

    def _answer_miss(self, request: Request, asked: Payload) -> None:
        self._refuse(self._player.explain_miss(request), asked)

    def _refuse(self, miss: Miss, asked: Payload) -> None:
        self._report(miss)
        # Under any other status, an agent tries socket after socket.
        self._send_error(400, miss.message, asked)

    def _send_error(self, status: int, reason: str, asked: Payload) -> None:
        assert self._protocol
        message = f"wiretape: {reason}"
        error = self._protocol.error(status, message, asked)
        self._send(Opcode.TEXT, compact_json(error).encode(errors="replace"))
        if self._protocol.closes_on_error:
            self._send(Opcode.CLOSE, close_payload(message, _POLICY_VIOLATION))

    async def _play_turn(self, entry: Entry, recording: Recording, continued: _Count) -> None:
        during, afterwards = turn_cues(recording)
        await self._perform(deque(during), continued)
        self._playing.remove(continued)
        if self._playing:
            return
        if afterwards:
            # The setup counts in every lead, but came only once.
            earlier = self._lead.carried
            cues = deque(cue._replace(needs=cue.needs + earlier) for cue in afterwards)
            self._between = self._start(self._perform(cues, self._leading))
        elif following := self._player.sockets.following(entry):
            self._expect(following, is_first=False)

    def _expect(self, entry: Entry, *, is_first: bool) -> None:
        recording = self._player.timed(entry)
        self._expected = entry
        cues = opening_cues(recording)
        if is_first and self._protocol:
            cues = greeting_cues(recording, self._player.sockets.first(entry).load(), self._protocol) + cues
        self._unsaid = deque(cues)
        self._between = self._start(self._lead_up_to(recording))

    async def _lead_up_to(self, recording: Recording) -> None:
        assert self._protocol
        await self._perform(self._unsaid, self._leading)
        sent = messages_in(recording.request.body)
        if not sent or self._protocol.role(payload_of(sent[-1])) in (SocketRole.LEADS, SocketRole.SETS_UP):
            await self._leading.reach(len(sent))
            self._between = None
            self._answer(self._lead.take(len(sent))[0], {})
            self._leading.set(len(self._lead))

    async def _perform(self, cues: deque[ScheduledMessage], count: _Count) -> None:
        """Times add up from the last wait, so that lateness does not."""
        due = monotonic()
        while cues:
            if count.value < cues[0].needs:
                await count.reach(cues[0].needs)
                due = monotonic()
            due += cues[0].pause_us / 1e6
            while (left := due - monotonic()) > 0:
                await sleep(max(left, 0.001))
            await self._client.drain()
            cue = cues.popleft()
            self._send(cue.opcode, cue.data)

    def _send(self, opcode: Opcode | None, data: bytes) -> None:
        if self._closed:
            return
        self._closed = opcode in (None, Opcode.CLOSE)
        if opcode is None:
            self._client.transport.close()
            return
        self._client.write(server_frame(opcode, data))
        if self._closed:
            asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self._client.transport.close)

    def _claim(self, entry: Entry) -> None:
        self._claimed.add(entry)
        self._player.sockets.claimed.add(entry)

    def _start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
