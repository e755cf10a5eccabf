"""The framings of JSON: one document, one value on each line, or an array that is sent gradually."""

import re

from wiretape.core.framing.base import BOM, Event, Framer
from wiretape.core.jsontext import parse_json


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


#: By whether it is looked for inside a string.
_NEXT_TOKEN = {False: re.compile(rb'["\[\]{}]'), True: re.compile(rb'["\\]')}


class JsonArray(Framer):
    name = "json-array"

    def __init__(self) -> None:
        self.closed = False
        self._offset = 0
        self._element = bytearray()
        self._depth = 0
        self._in_string = False
        self._skip = 0  # an escape can straddle two feeds

    @property
    def mid_event(self) -> bool:
        return self._depth > 1

    def feed(self, data: bytes) -> list[Event]:
        events: list[Event] = []
        start, position = 0, self._skip
        while not self.closed and (found := _NEXT_TOKEN[self._in_string].search(data, position)):
            position = found.end()
            token = found[0]
            if token == b"\\":
                position += 1
            elif token == b'"':
                self._in_string = not self._in_string
            elif token in b"[{":
                self._depth += 1
                if self._depth == 2:
                    start = position - 1
            else:
                self._depth -= 1
                self.closed = self._depth == 0
                if self._depth == 1:
                    if not self._fits(len(self._element) + position - start):
                        return events
                    events.append(Event(bytes(self._element) + data[start:position], self._offset + position))
                    self._element.clear()
        if self.mid_event:
            self._element += data[start:]
            self._fits(len(self._element))
        self._skip = max(position - len(data), 0)
        self._offset += len(data)
        return events
