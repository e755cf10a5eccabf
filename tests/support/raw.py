"""An HTTP client that shows exactly what was on the wire, and the official SDK's view of the same."""

import json
import socket
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.support import chat

PATH = "/v1/chat/completions"


@dataclass
class Wire:
    head: bytes = b""
    chunks: list = field(default_factory=list)
    #: "end" for a proper one, or "closed".
    ending: str = "closed"
    times: list = field(default_factory=list, compare=False)

    @property
    def status(self):
        return int(self.head.split()[1]) if self.head else None

    @property
    def body(self):
        return b"".join(self.chunks)

    @property
    def error(self):
        return json.loads(self.body)["error"]["message"]


class Connection:
    def __init__(self, url):
        parts = urlsplit(url)
        self.host = parts.netloc
        self.socket = socket.create_connection((parts.hostname, parts.port), timeout=60)
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def send(self, body="Why?", target=PATH, method="POST", headers=(), version="HTTP/1.1"):
        """A string is a prompt."""
        body = chat.question(body) if isinstance(body, str) else body
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"Host": self.host, "Content-Type": "application/json", "Content-Length": len(data)}
        lines = [f"{method} {target} {version}", *(f"{n}: {v}" for n, v in (fields | dict(headers)).items())]
        self.sent_at = time.monotonic()
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode("latin-1") + data)
        return self

    def read_head(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (line := self.file.readline()):
            head += line
        return head

    def read_chunk(self):
        """b"" at the terminator, and None if the connection closed."""
        line = self.file.readline()
        return self.file.read(int(line, 16) + 2)[:-2] if line else None

    def read(self):
        wire = Wire(self.read_head())
        lines = wire.head.lower().splitlines()
        if b"transfer-encoding: chunked" in lines:
            while chunk := self.read_chunk():
                wire.chunks.append(chunk)
                wire.times.append(time.monotonic() - self.sent_at)
            wire.ending = "closed" if chunk is None else "end"
        elif lengths := [int(line[15:]) for line in lines if line.startswith(b"content-length:")]:
            wire.chunks.append(self.file.read(lengths[0]))
            wire.ending = "end" if len(wire.body) == lengths[0] else "closed"
        elif wire.head:
            wire.chunks.append(self.file.read())
        return wire


def fetch(url, *request, **options):
    with Connection(url) as connection:
        return connection.send(*request, **options).read()


def said(wire):
    """The first piece of text in a chat stream, or the status of an error."""
    if wire.status != 200:
        return wire.status
    return json.loads(wire.chunks[0][6:])["choices"][0]["delta"]["content"]


def ask(base_url, prompt="Why?", key="sk-made-up-for-tests", **options):
    """The text that the OpenAI SDK gives, and the name of the exception that ended it, if one did."""
    import openai

    text = ""
    with openai.OpenAI(base_url=base_url, api_key=key, **{"max_retries": 0, **options}) as client:
        try:
            for chunk in client.chat.completions.create(**chat.question(prompt)):
                text += "".join(choice.delta.content or "" for choice in chunk.choices)
        except Exception as error:
            return text, type(error).__name__
    return text, None
