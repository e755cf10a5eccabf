"""A WebSocket's messages, which come framed: each chunk is one event."""

from wiretape.streams.framings.base import Event, Framer


class Messages(Framer):
    name = "websocket"

    def __init__(self) -> None:
        self._offset = 0

    @property
    def mid_event(self) -> bool:
        return False

    def feed(self, data: bytes) -> list[Event]:
        self._offset += len(data)
        return [Event(data, self._offset)]
