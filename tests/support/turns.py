"""Makes the calls of a WebSocket from a list of its messages."""

import json

from wiretape.core.recording import Ending, Recording, Request, Response
from wiretape.formats.har.sockets import HarMessage, socket_calls

RESPONSES, REALTIME, LIVE = "/v1/responses", "/v1/realtime?model=gpt-realtime", "/ws/x.BidiGenerateContent"
CREATE = {"type": "response.create"}
SETUP = {"setup": {"model": "models/gemini-live"}}
ASK = {"clientContent": {"turns": [{"parts": [{"text": "Why?"}]}], "turnComplete": True}}


def handshake(path):
    request = Request("GET", f"https://llm.invalid{path}", (("Upgrade", "websocket"),))
    return Recording("", "test", 0, request, Response(101), connection="one")


def split(path, *steps, ending=Ending.CLIENT_CLOSED):
    """A list is what the server sends, and anything else a message of the client's."""
    messages = []
    for step in steps:
        direction, payloads = ("receive", step) if isinstance(step, list) else ("send", [step])
        for payload in payloads:
            messages.append(HarMessage(direction, len(messages) / 100, data=json.dumps(payload)))
    return socket_calls(handshake(path), messages, ending)
