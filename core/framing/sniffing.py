"""Chooses a framing from a body's first bytes, which are more reliable than its Content-Type."""

from wiretape.core.framing.aws import PRELUDE_BYTES, AwsEventStream, has_prelude
from wiretape.core.framing.base import BOM, Framer, Opaque
from wiretape.core.framing.json_values import JsonArray, JsonLines
from wiretape.core.framing.sse import ServerSentEvents

_SSE_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_LOOK_AHEAD_BYTES = 4096


def choose_framer(opening: bytes, content_type: str, *, arrays_stream: bool, ended: bool) -> Framer | None:
    """Return the framer for a body that starts with `opening`, or None if more bytes are needed."""
    text = opening[:_LOOK_AHEAD_BYTES].removeprefix(BOM).lstrip()
    # A frame opens with its length, whose first byte is small unless the frame is over the limit.
    may_be_frames = opening[:1] < b"\3" or "eventstream" in content_type
    if may_be_frames and has_prelude(opening):
        return AwsEventStream()
    undecided = (
        BOM.startswith(opening)
        or (may_be_frames and len(opening) < PRELUDE_BYTES)
        or any(sse.startswith(text) and sse != text for sse in _SSE_OPENINGS)
    )
    if undecided and not ended and len(opening) < _LOOK_AHEAD_BYTES:
        return None
    if len(opening) < PRELUDE_BYTES and "eventstream" in content_type and opening[:1] == b"\0":
        return AwsEventStream()
    if text.startswith(b"[") and arrays_stream:
        return JsonArray()
    if text.startswith((b"{", b"[")):
        return JsonLines()
    if text.startswith(_SSE_OPENINGS) or "text/event-stream" in content_type:
        return ServerSentEvents()
    # Gateways hold a slow JSON answer open by sending blank lines first.
    return JsonLines() if not text else Opaque()
