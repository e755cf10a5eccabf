"""One JSON array sent gradually, each element an event: Gemini without `alt=sse`."""

import re

from wiretape.streams.framings.base import Event, Framer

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
