"""Writes events that a dialect has spelled in the framing of the stream that they are to end."""

import base64

from wiretape.core.framing.base import Framer
from wiretape.core.framing.json_values import JsonArray
from wiretape.core.jsontext import compact_json, parse_json
from wiretape.providers.base import NamedEvent, Payload


def event_data(payload: object) -> bytes:
    return (payload if isinstance(payload, str) else compact_json(payload)).encode(errors="replace")


def closing_frames(framer: Framer, events: list[NamedEvent], *, is_first: bool) -> list[bytes]:
    frames = [framer.frame(name, event_data(payload)) for name, payload in events]
    if isinstance(framer, JsonArray):
        return [(b"[" if is_first else b",\n") + b",\n".join(frames) + b"]"]
    return frames


def wrapped_for_bedrock(events: list[NamedEvent]) -> list[NamedEvent]:
    """InvokeModel carries a model's own events inside its own."""
    return [("chunk", {"bytes": base64.b64encode(event_data(payload)).decode()}) for _, payload in events]


def unwrapped_from_bedrock(wrapper: Payload) -> Payload:
    payload: Payload = parse_json(base64.b64decode(wrapper["bytes"]))
    return payload
