"""A scripted WebSocket API on loopback, which speaks Responses, Realtime and Gemini Live."""

import json
import socket
import threading
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

WORDS = ["The", " sky", " is", " blue."]
TEXT = "".join(WORDS)
CUT = object()


def responses_events(number, words=WORDS):
    response = {
        "id": f"resp_{number}",
        "object": "response",
        "model": "gpt-5",
        "status": "in_progress",
        "output": [],
    }
    item = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    part = {"type": "output_text", "text": "".join(words), "annotations": []}
    where = {"output_index": 0, "content_index": 0, "item_id": item["id"]}
    said = [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.content_part.added", **where, "part": {**part, "text": ""}},
        *({"type": "response.output_text.delta", **where, "delta": word} for word in words),
        {"type": "response.output_item.done", "output_index": 0, "item": {**item, "content": [part]}},
    ]
    usage = {"input_tokens": 9, "output_tokens": len(words)}
    done = {**response, "status": "completed", "usage": usage}
    return [
        {"type": "response.created", "response": response},
        *(said if words else []),
        {"type": "response.completed", "response": done},
    ]


def realtime_events(number, status="completed", **details):
    response = {"id": f"resp_{number}", "object": "realtime.response", "status": "in_progress", "output": []}
    where = {"response_id": response["id"], "item_id": "item_1", "output_index": 0, "content_index": 0}
    usage = {"input_tokens": 100, "output_tokens": 50, "input_token_details": {"audio_tokens": 80}}
    done = {**response, "status": status, "status_details": details, "usage": usage}
    return [
        {"type": "response.created", "response": response},
        *({"type": "response.output_audio_transcript.delta", **where, "delta": word} for word in WORDS),
        {"type": "response.output_audio.delta", **where, "delta": "AAAA"},
        {"type": "response.done", "response": done},
    ]


def live_events():
    audio = {"inlineData": {"mimeType": "audio/pcm;rate=24000", "data": "AAAA"}}
    return [
        {"serverContent": {"modelTurn": {"parts": [audio]}}},
        *({"serverContent": {"outputTranscription": {"text": word}}} for word in WORDS),
        {
            "serverContent": {"turnComplete": True},
            "usageMetadata": {"promptTokenCount": 7, "responseTokenCount": 4},
        },
    ]


def _responses(asked, number):
    events = responses_events(number, [] if asked.get("generate") is False else WORDS)
    ending = {"cut": CUT, "close": (1011, "out of memory")}.get(str(asked.get("input")))
    return [*events[:5], ending] if ending else events


def _realtime(asked, number):
    return {
        "session.update": [{"type": "session.updated", "session": {}}],
        "response.create": [*realtime_events(number), {"type": "rate_limits.updated", "rate_limits": []}],
        # The server hears the end of speech, and answers unasked.
        "input_audio_buffer.commit": [{"type": "input_audio_buffer.committed"}, *realtime_events(number)],
    }.get(asked["type"], [])


def _live(asked, number):
    if "setup" in asked:
        return [{"setupComplete": {}}]
    if "weather" in json.dumps(asked.get("client_content") or asked.get("clientContent")):
        return [{"toolCall": {"functionCalls": [{"id": "1", "name": "weather", "args": {"city": "Van"}}]}}]
    return live_events()


def by_path(connection):
    path = connection.request.path
    is_live = "Bidi" in path
    answer = _live if is_live else _realtime if "/realtime" in path else _responses
    if answer is _realtime:
        connection.send(
            json.dumps({"type": "session.created", "session": {"client_secret": "ek_canary12345"}})
        )
    for number, message in enumerate(connection):
        for step in answer(json.loads(message), number):
            if step is CUT:
                connection.socket.shutdown(socket.SHUT_RDWR)
            elif isinstance(step, tuple):
                connection.close(*step)
            else:
                connection.send(json.dumps(step).encode() if is_live else json.dumps(step))


class SocketProvider:
    def __init__(self, script=by_path, tls=None, **options):
        self.script = script
        self.requests = []
        self._server = serve(self._handle, "127.0.0.1", 0, ssl=tls, max_size=None, **options)
        self.port = self._server.socket.getsockname()[1]
        self.origin = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _handle(self, connection):
        self.requests.append(connection.request)
        with suppress(ConnectionClosed, OSError):
            self.script(connection)

    def stop(self):
        self._server.shutdown()


def socket_url(url, path):
    return url.replace("http", "ws", 1) + path


def heard(connection):
    """Every message until the socket ends, and then the code of the server's close frame, if it sent one."""
    messages = []
    try:
        while True:
            messages.append(connection.recv(30))
    except ConnectionClosed as closed:
        return [*messages, closed.rcvd and (closed.rcvd.code, closed.rcvd.reason)]
