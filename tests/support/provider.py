"""A scripted API on loopback. It writes raw bytes, so that it can fail in any way."""

import json
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.support import chat
from tests.support.dialects import STREAMS

#: Steps of a script, beside bytes to write, seconds to pause and events to wait for.
CLOSE, RESET, UNTIL_CLIENT_LEAVES = "close", "reset", "until the client leaves"
TERMINATOR = b"0\r\n\r\n"


def head(status="200 OK", headers=chat.SSE):
    return "".join([f"HTTP/1.1 {status}\r\n", *(f"{n}: {v}\r\n" for n, v in headers), "\r\n"]).encode(
        "latin-1"
    )


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def stream(steps, end=TERMINATOR, headers=chat.SSE):
    return [head(headers=headers), *(framed(s) if isinstance(s, bytes) else s for s in steps), end]


def whole(body, status="200 OK", headers=(("Content-Type", "application/json"),)):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [head(status, (*headers, ("Content-Length", len(data)))) + data]


def by_prompt(request):
    """The usual script: the request's body says how its answer should go."""
    if request.path.endswith("/messages"):
        events = [chunk.data for chunk in STREAMS["anthropic"].chunks]
        return stream(events[:-2], CLOSE) if b"cut" in request.body else stream(events)
    for word, script in {
        b"notice": stream(chat.NOTICE),
        b"cut": stream(chat.WORDS, CLOSE),
        b"unfinished": stream(chat.WORDS),
        b"hang": stream(chat.WORDS, UNTIL_CLIENT_LEAVES),
        b"limit": whole({"error": {"message": "Slow down"}}, "429 Too Many Requests"),
    }.items():
        if word in request.body:
            return script
    return stream(chat.HEALTHY) if request.path.endswith("/completions") else whole({"ok": True})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "chunked" in self.headers.get("Transfer-Encoding", ""):
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        script = self.server.script
        for step in script(request) if callable(script) else script:
            self._take(step)

    do_GET = do_POST = do_PUT = do_HEAD = do_CONNECT = answer

    def _take(self, step):
        if isinstance(step, bytes):
            self.connection.sendall(step)
        elif isinstance(step, threading.Event):
            assert step.wait(60)
        elif isinstance(step, float):
            time.sleep(step)
        elif callable(step):
            step(self.connection)
        else:
            self.close_connection = True
            if step is RESET:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.rfile.close()
                self.connection.close()
            elif step is UNTIL_CLIENT_LEAVES:
                self.connection.recv(1)


class Provider(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, script=by_prompt, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests = []
        self.connections = []
        self.tls = tls
        self.port = self.server_address[1]
        self.origin = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, client_address):
        connection = self.tls.wrap_socket(request, server_side=True) if self.tls else request
        self.connections.append(connection)
        try:
            super().finish_request(connection, client_address)
        finally:
            if self.tls:
                connection.close()

    def handle_error(self, request, client_address):
        """Clients that leave in the middle are what the tests are about."""

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
