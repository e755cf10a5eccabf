"""AWS's binary event stream (application/vnd.amazon.eventstream), which Bedrock speaks."""

import struct
import zlib

from wiretape.core.compression import UndecodableError
from wiretape.core.framing.base import Event, Framer, Span, TextRegion

PRELUDE_BYTES = 12
_CRC_BYTES = 4
_STRING = 7
# By header value type. The types not listed, bytes and string, carry their own length.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def has_prelude(data: bytes | bytearray) -> bool:
    return len(data) >= PRELUDE_BYTES and data[8:PRELUDE_BYTES] == _crc(data[:8])


class AwsEventStream(Framer):
    """An exception frame becomes an event whose name ends in "Exception", as all of Bedrock's do."""

    name = "aws-event-stream"

    def __init__(self) -> None:
        self._offset = 0
        self._pending = bytearray()

    @property
    def mid_event(self) -> bool:
        return bool(self._pending)

    def feed(self, data: bytes) -> list[Event]:
        self._pending += data
        events = []
        try:
            while (event := self._take_frame()) is not None:
                events.append(event)
        except (ValueError, IndexError):
            self.problem = UndecodableError("holds a damaged AWS event-stream frame")
        return events

    def _take_frame(self) -> Event | None:
        if len(self._pending) < PRELUDE_BYTES:
            return None
        if not (sizes := _sizes(self._pending)):
            raise ValueError("bad prelude")
        size, headers_size = sizes
        if not self._fits(size) or len(self._pending) < size:
            return None
        frame = bytes(self._pending[:size])
        if frame[-_CRC_BYTES:] != _crc(frame[:-_CRC_BYTES]):
            raise ValueError("bad checksum")
        del self._pending[:size]
        self._offset += size
        headers = _read_headers(frame[PRELUDE_BYTES : PRELUDE_BYTES + headers_size])
        name = headers.get(":event-type", "")
        if headers.get(":message-type") in ("exception", "error"):
            name = headers.get(":exception-type") or headers.get(":error-code", "")
            name = name.removesuffix("Exception") + "Exception"
        return Event(frame[PRELUDE_BYTES + headers_size : -_CRC_BYTES], self._offset, name)

    def locate(self, body: bytes) -> list[TextRegion]:
        regions = []
        start = 0
        while sizes := _sizes(body[start : start + PRELUDE_BYTES]):
            stop = start + sizes[0]
            payload_stop = min(stop - _CRC_BYTES, len(body))
            region = TextRegion("", [(min(start + PRELUDE_BYTES + sizes[1], payload_stop), payload_stop)])
            for event in AwsEventStream().feed(body[start:stop]):
                region.name, region.checked = event.name, (start, stop)
            regions.append(region)
            start = stop
        if len(body) - start >= PRELUDE_BYTES:
            regions.append(TextRegion("", [(start, len(body))]))
        return regions

    @staticmethod
    def frame(name: str, data: bytes) -> bytes:
        kind = "exception" if name.endswith("Exception") else "event"
        fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", _STRING, len(raw := value.encode())) + raw
            for key, value in fields.items()
        )
        sizes = struct.pack(">II", PRELUDE_BYTES + len(headers) + len(data) + _CRC_BYTES, len(headers))
        message = sizes + _crc(sizes) + headers + data
        return message + _crc(message)


def correct_checksum(body: bytearray, frame: Span) -> None:
    start, stop = frame
    body[stop - _CRC_BYTES : stop] = _crc(body[start : stop - _CRC_BYTES])


def _sizes(frame: bytes | bytearray) -> tuple[int, int] | None:
    """Return the sizes of a frame and of its headers, if its prelude is valid."""
    if not has_prelude(frame):
        return None
    size, headers_size = struct.unpack_from(">II", frame)
    return (size, headers_size) if size >= PRELUDE_BYTES + headers_size + _CRC_BYTES else None


def _crc(data: bytes | bytearray) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES)


def _read_headers(block: bytes) -> dict[str, str]:
    headers = {}
    position = 0
    while position < len(block):
        name_end = position + 1 + block[position]
        name, kind = block[position + 1 : name_end], block[name_end]
        if kind in _FIXED_SIZES:
            position = name_end + 1 + _FIXED_SIZES[kind]
        else:
            position = name_end + 3 + int.from_bytes(block[name_end + 1 : name_end + 3])
            headers[name.decode(errors="replace")] = block[name_end + 3 : position].decode(errors="replace")
    return headers
