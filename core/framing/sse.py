"""Server-sent events, by https://html.spec.whatwg.org/multipage/server-sent-events.html."""

import re

from wiretape.core.framing.base import BOM, MAX_EVENT_BYTES, Event, Framer, Span, TextRegion

_MAX_STRAY_BYTES = 64 * 1024
_EVENT = re.compile(rb"(?:event: (.*+)\n)?data: (.*+)\n\n")


class ServerSentEvents(Framer):
    name = "sse"

    def __init__(self) -> None:
        #: Lines that the standard ignores, from the first that opens a JSON object or an "error" field.
        #: Gemini and llama.cpp report errors that way.
        self.stray = bytearray()
        self._offset = 0
        self._line = bytearray()
        self._data = bytearray()
        self._name = ""
        self._id = ""
        self._first_line = True
        self._after_cr = False
        #: Only while locating: the regions so far, and the lines of the open event and of `stray`.
        self._regions: list[TextRegion] | None = None
        self._data_spans: list[Span] = []
        self._stray_spans: list[Span] = []

    @property
    def last_event_id(self) -> str:
        return self._id

    @property
    def mid_event(self) -> bool:
        return bool(self._data or (self._line and not self._line.startswith(b":")))

    def feed(self, data: bytes) -> list[Event]:
        # Nearly every chunk of a live stream is exactly one event, with one line of data.
        is_between_events = not (self._line or self._data or self._name or self._first_line or self._after_cr)
        if (
            is_between_events
            and len(data) < MAX_EVENT_BYTES
            and 13 not in data
            and (whole := _EVENT.fullmatch(data))
        ):
            self._offset += len(data)
            name = whole[1].decode(errors="replace") if whole[1] else ""
            return [Event(whole[2], self._offset, name, self._id)]
        return self._feed_lines(data) if data else []

    def _feed_lines(self, data: bytes) -> list[Event]:
        if self._after_cr and data[0] == 10:
            data = data[1:]
            self._offset += 1
        self._after_cr = data.endswith(b"\r")
        events = []
        # Unlike str.splitlines, this splits only at CR, LF and CRLF.
        for piece in data.splitlines(keepends=True):
            self._offset += len(piece)
            line = piece.rstrip(b"\r\n")
            if not self._fits(len(self._data) + len(self._line) + len(line)):
                break
            if len(line) == len(piece):
                self._line += line
                break
            line_end = self._offset - len(piece) + len(line)
            if self._line or self._first_line:
                line = self._whole_line(line)
            if line:
                self._read_field(line, line_end)
            elif self._data:
                events.append(self._take_event())
            else:
                self._name = ""
        return events

    def _whole_line(self, last_piece: bytes) -> bytes:
        line = b"".join((self._line, last_piece))
        self._line.clear()
        if self._first_line:
            self._first_line = False
            return line.removeprefix(BOM)
        return line

    def _read_field(self, line: bytes, end: int) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if self._regions is not None:
            self._locate_line(self._regions, field, (end - len(line), end), (end - len(value), end))
        if field == b"data":
            self._data += value
            self._data.append(10)
        elif field == b"event":
            self._name = value.decode(errors="replace")
        elif field == b"id" and 0 not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry":
            pass  # only a client that reconnects has a use for it
        elif field and (self.stray or field == b"error" or field.startswith(b"{")):
            self.stray += line[: _MAX_STRAY_BYTES - len(self.stray)]

    def _locate_line(self, regions: list[TextRegion], field: bytes, line: Span, value: Span) -> None:
        if field == b"data":
            self._data_spans.append(value)
        elif field == b"error":
            regions.append(TextRegion("error", [value]))
        elif field in (b"", b"event", b"id", b"retry"):
            return
        elif self._stray_spans or field.startswith(b"{"):
            self._stray_spans.append(line)
        # A field's name that was cut short is no text.
        elif line[1] - line[0] > len(field) or not (b"data".startswith(field) or b"event".startswith(field)):
            regions.append(TextRegion("", [line]))

    def _take_event(self) -> Event:
        if self._regions is not None:
            self._regions.append(TextRegion(self._name, self._data_spans))
            self._data_spans = []
        del self._data[-1]
        event = Event(bytes(self._data), self._offset, self._name, self._id)
        self._data.clear()
        self._name = ""
        return event

    def tail(self) -> Event | None:
        self._read_field(self._whole_line(b""), self._offset)
        return self._take_event() if self._data else None

    def locate(self, body: bytes) -> list[TextRegion]:
        regions = self._regions = []
        self._max_event_bytes = len(body)
        self.feed(body)
        self.tail()
        return [*regions, TextRegion("", self._stray_spans)]

    @staticmethod
    def frame(name: str, data: bytes) -> bytes:
        return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"
