"""Gets a body's bytes back from the ways in which tools write them into a HAR file."""

import base64
import re

import msgspec
from msgspec import Struct, field

from wiretape.formats import foreign

_HEX = re.compile(r"[0-9a-fA-F]*")
_AS_LATIN_1 = {
    ord(character): byte
    for byte in range(0x80, 0xA0)
    if (character := bytes([byte]).decode("cp1252", "ignore"))
}


class HarContent(Struct, rename="camel"):
    text: str | None = None
    encoding: str | None = None
    mime_type: str | None = None
    size: int | None = None
    #: How Polly.js marked hex, before it wrote base64.
    is_binary: bool | None = field(default=None, name="_isBinary")


def body_of(content: HarContent | None, *, maybe_hex: bool = False) -> bytes:
    """`maybe_hex` allows for the oldest Polly.js, which marked nothing. Raises ValueError."""
    if content is None or not content.text:
        return b""
    encoding = (content.encoding or "").lower()
    if encoding == "base64":
        try:
            return b"".join(
                base64.b64decode("".join(each.split()), validate=True) for each in _pieces(content.text)
            )
        except ValueError:
            raise ValueError("a body is marked base64, but is not") from None
    if content.is_binary or encoding == "hex" or (maybe_hex and content.text.startswith('["')):
        pieces = _pieces(content.text)
        if all(len(piece) % 2 == 0 and _HEX.fullmatch(piece) for piece in pieces):
            return bytes.fromhex("".join(pieces))
    return foreign.wire_bytes(content.text)


def _pieces(text: str) -> list[str]:
    """Polly.js writes an encoded body as a JSON array of its chunks."""
    try:
        return msgspec.json.decode(text, type=list[str])
    except ValueError:
        return [text]


def as_sent(body: bytes, content_type: str) -> bytes:
    """Without a charset, Chrome reads a stream as windows-1252 and mitmproxy as Latin-1. This undoes both."""
    kind = content_type.strip().lower()
    is_binary = "amazon.eventstream" in kind
    if body.isascii() or not (is_binary or kind == "text/event-stream"):
        return body
    try:
        restored = body.decode().translate(_AS_LATIN_1).encode("latin-1")
        return restored if is_binary else restored.decode().encode()
    except UnicodeError:
        return body
