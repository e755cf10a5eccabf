"""The client's messages that lead to a turn, and the request body that they make.

The body is the one message as it was sent, or else a JSON array of them all, each as it was sent.
"""

import json
from collections import deque

import msgspec

from wiretape.streams.recording import MB

#: Past this the oldest are dropped, as when a microphone is open for long and nothing is asked.
MAX_LEAD_BYTES = 16 * MB
_MESSAGE_OVERHEAD_BYTES = 100


class Lead:
    def __init__(self) -> None:
        self._setup: list[bytes] = []
        self._messages: deque[bytes] = deque()
        self._size = 0
        self._dropped = 0

    def __len__(self) -> int:
        return len(self._setup) + self._dropped + len(self._messages)

    @property
    def carried(self) -> int:
        """How many of the messages are part of every turn's request."""
        return len(self._setup)

    def set_up(self, message: bytes) -> None:
        self._setup = [message]

    def add(self, message: bytes, *, is_json: bool) -> None:
        if not is_json:
            message = json.dumps(message.decode(errors="replace")).encode()
        self._messages.append(message)
        self._size += len(message) + _MESSAGE_OVERHEAD_BYTES
        while self._size > MAX_LEAD_BYTES and len(self._messages) > 1:
            self._size -= len(self._messages.popleft()) + _MESSAGE_OVERHEAD_BYTES
            self._dropped += 1

    def take(self, count: int | None = None) -> tuple[bytes, bool]:
        """The body that all the messages make, or the first `count`, and whether any had been dropped."""
        taken = [*self._setup]
        while self._messages and (count is None or len(taken) < count):
            taken.append(self._messages.popleft())
            self._size -= len(taken[-1]) + _MESSAGE_OVERHEAD_BYTES
        dropped, self._dropped = self._dropped, 0
        if len(taken) == 1 and taken[0].startswith(b"{"):
            return taken[0], dropped > 0
        return b"[" + b",".join(taken) + b"]", dropped > 0


def messages_in(body: bytes) -> list[bytes]:
    try:
        return [bytes(each) for each in msgspec.json.decode(body, type=list[msgspec.Raw])]
    except (ValueError, RecursionError):
        return [body] if body else []
