"""WebSocket frames, by the `websockets` library. Only the reading of a copy can fail here, never traffic."""

import logging
from typing import NamedTuple

from websockets.extensions.permessage_deflate import PerMessageDeflate
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

from wiretape.core.framing.base import MAX_EVENT_BYTES
from wiretape.core.framing.websocket import close_payload as close_payload
from wiretape.core.headers import Headers, header, without_headers
from wiretape.core.recording import MB, Response

MAX_MESSAGE_BYTES = MAX_EVENT_BYTES
UNREADABLE = f"a WebSocket message was over {MAX_MESSAGE_BYTES // MB} MB, or malformed"
# At the debug level the library would log what the messages hold.
_SILENT = logging.Logger("wiretape.websocket", logging.CRITICAL)


class WireMessage(NamedTuple):
    opcode: Opcode
    data: bytes


class FrameReader:
    """Reads one direction of a socket: joins fragments, and undoes masking and compression."""

    def __init__(self, response_headers: Headers, *, from_client: bool) -> None:
        side, sender = (Side.SERVER, "client") if from_client else (Side.CLIENT, "server")
        self._protocol = Protocol(side, state=State.OPEN, max_size=MAX_MESSAGE_BYTES, logger=_SILENT)
        extensions = (header(response_headers, "sec-websocket-extensions") or "").lower()
        if "permessage-deflate" in extensions:
            # The largest window reads what any smaller one wrote.
            self._protocol.extensions = [
                PerMessageDeflate(f"{sender}_no_context_takeover" in extensions, True, 15, 15)
            ]
        #: How many bytes of uncompressed frames from a server have been given back as messages.
        self.consumed = 0
        self._framed = 0
        self._opcode = Opcode.TEXT
        self._fragments = bytearray()

    @property
    def failed(self) -> bool:
        return self._protocol.parser_exc is not None

    def feed(self, data: bytes) -> list[WireMessage]:
        self._protocol.receive_data(data)
        self._protocol.data_to_send()  # its own answers to pings, which nobody wants
        messages = []
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            size = len(frame.data)
            # An unmasked frame's head is 2, 4 or 10 bytes, by the length that it states (RFC 6455, 5.2).
            self._framed += size + 2 + 2 * (size > 125) + 6 * (size > 65_535)
            if frame.fin and (frame.opcode is Opcode.CONT or not self._fragments):
                self.consumed = self._framed
            if frame.fin and frame.opcode is not Opcode.CONT:
                messages.append(WireMessage(frame.opcode, bytes(frame.data)))
                continue
            self._fragments += frame.data
            if frame.opcode is not Opcode.CONT:
                self._opcode = frame.opcode
            if frame.fin:
                messages.append(WireMessage(self._opcode, bytes(self._fragments)))
                self._fragments = bytearray()
        return messages


def server_frame(opcode: Opcode, data: bytes) -> bytes:
    return Frame(opcode, data).serialize(mask=False)


def handshake_headers(request: Headers, recorded: Response) -> Headers:
    """Adapts a recorded 101's headers to a new handshake. No extension is accepted."""
    replaced = (
        "sec-websocket-accept",
        "sec-websocket-extensions",
        "sec-websocket-protocol",
        "upgrade",
        "connection",
    )
    headers = [
        *without_headers(recorded.headers, *replaced, "content-length", "transfer-encoding"),
        ("Upgrade", "websocket"),
        ("Connection", "Upgrade"),
        ("Sec-WebSocket-Accept", accept_key(header(request, "sec-websocket-key") or "")),
    ]
    offered = [name.strip() for name in (header(request, "sec-websocket-protocol") or "").split(",")]
    chosen = header(recorded.headers, "sec-websocket-protocol")
    if chosen and any(offered):
        # One that held a credential was not stored.
        headers.append(("Sec-WebSocket-Protocol", chosen if chosen in offered else offered[0]))
    return tuple(headers)
