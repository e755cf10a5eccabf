"""One JSON document, or one on each line (NDJSON). The first line tells which."""

from wiretape.streams.framings.base import BOM, Event, Framer
from wiretape.streams.jsontext import parse_json


class JsonLines(Framer):
    name = "json"

    def __init__(self) -> None:
        self._offset = 0
        self._pending = bytearray()
        self._line_by_line: bool | None = None

    @property
    def mid_event(self) -> bool:
        return bool(self._pending)

    def feed(self, data: bytes) -> list[Event]:
        events: list[Event] = []
        start = 0
        while self._line_by_line is not False and (stop := data.find(b"\n", start) + 1):
            if not self._append(data[start:stop]):
                return events
            start = stop
            line = bytes(self._pending).removeprefix(BOM).strip()
            if line and self._line_by_line is None:
                self._line_by_line = _is_json(line)
            if not line or self._line_by_line:
                self._pending.clear()
            if line and self._line_by_line:
                events.append(Event(line, self._offset))
        self._append(data[start:])
        return events

    def _append(self, data: bytes) -> bool:
        self._offset += len(data)
        self._pending += data
        return self._fits(len(self._pending))

    def tail(self) -> Event | None:
        rest = bytes(self._pending).removeprefix(BOM).strip()
        return Event(rest, self._offset) if rest else None

    @staticmethod
    def frame(name: str, data: bytes) -> bytes:
        return data + b"\n"


def _is_json(line: bytes) -> bool:
    try:
        parse_json(line)
    except ValueError:
        return False
    return True
