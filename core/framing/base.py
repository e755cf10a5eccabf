"""What all framings share, and the two that need no parsing."""

from abc import ABC, abstractmethod
from typing import ClassVar, TypeAlias

from msgspec import Struct

from wiretape.core.compression import UndecodableError
from wiretape.core.recording import MB

MAX_EVENT_BYTES = 32 * MB
BOM = b"\xef\xbb\xbf"

Span: TypeAlias = tuple[int, int]


class Event(Struct, gc=False):
    """One framed message. `end` is the offset just past it in the decoded body."""

    data: bytes
    end: int = 0
    name: str = ""
    id: str = ""


class TextRegion(Struct, gc=False):
    """Where some of a body's text lies: an event's data, or bytes that belong to no event."""

    name: str
    spans: list[Span]
    #: The frame whose checksum covers the text.
    checked: Span | None = None


class Framer(ABC):
    """Cuts a decoded body into events, as its bytes arrive."""

    name: ClassVar[str]

    #: Why the body cannot be framed any further. The events before that point are still returned.
    problem: UndecodableError | None = None
    _max_event_bytes = MAX_EVENT_BYTES

    @abstractmethod
    def feed(self, data: bytes) -> list[Event]:
        """Return the events that these bytes complete."""

    @property
    @abstractmethod
    def mid_event(self) -> bool:
        """Whether part of an event is waiting for the rest."""

    def tail(self) -> Event | None:
        """Return the unterminated event that is left when the body has ended, if it may be whole."""
        return None

    def locate(self, body: bytes) -> list[TextRegion]:
        """Find all the text of a whole body, even a cut or damaged one. Used in place of `feed`."""
        return [TextRegion("", [(len(body) - len(body.removeprefix(BOM)), len(body))])]

    @staticmethod
    def frame(name: str, data: bytes) -> bytes:
        """Encode one more event in this framing."""
        return data

    def _fits(self, size: int) -> bool:
        if size > self._max_event_bytes:
            self.problem = UndecodableError(f"holds an event of more than {MAX_EVENT_BYTES // MB} MB")
        return self.problem is None


class Opaque(Framer):
    """A body with no events in it: HTML, audio, plain text."""

    name = "opaque"

    def feed(self, data: bytes) -> list[Event]:
        return []

    @property
    def mid_event(self) -> bool:
        return True


class Messages(Framer):
    """WebSocket messages: each chunk is one event."""

    name = "websocket"

    def __init__(self) -> None:
        self._offset = 0

    @property
    def mid_event(self) -> bool:
        return False

    def feed(self, data: bytes) -> list[Event]:
        self._offset += len(data)
        return [Event(data, self._offset)]
