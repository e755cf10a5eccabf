"""The payloads of WebSocket close frames."""

NORMAL_CLOSURE = (1000).to_bytes(2)
_MAX_REASON_BYTES = 123


def close_payload(reason: str, code: int = 1011) -> bytes:
    """Builds the payload of a close frame. 1011 is an internal error."""
    return code.to_bytes(2) + reason.encode("ascii", "replace")[:_MAX_REASON_BYTES]
