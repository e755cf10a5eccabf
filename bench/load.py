"""A provider and its clients in one process, so that one clock times each chunk from end to end."""

import asyncio
import json
import re
import time
import uuid
from dataclasses import dataclass, field

import h11

from tests.support import chat
from tests.support.provider import TERMINATOR, framed, head

CHUNKS_A_SECOND = 50
KEY = f"sk-{uuid.uuid4().hex}"
_STAMP = re.compile(rb"T(\d{18});")
_STAMPED = framed(chat.content("T" + "0" * 18 + ";")).replace(b"0" * 18, b"%018d")
_ENDING = [chat.finish(), chat.usage(), chat.DONE]
_BLOCK_EVENTS = 400


def request(host, prompt, padding=0, unique=True):
    """The prompt says what to stream: "paced N" chunks, or a "burst N" of events at full speed."""
    # Some relays would answer a repeated request from their own recording.
    history = [
        {"role": "user", "content": f"{prompt} {uuid.uuid4().hex * unique} {'word ' * (padding // 5)}"}
    ]
    body = json.dumps(chat.question(messages=history)).encode()
    lines = [
        "POST /v1/chat/completions HTTP/1.1",
        f"Host: {host}",
        f"Authorization: Bearer {KEY}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Upstream(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.writable = asyncio.Event()
        self.writable.set()
        self.parser, self.body = h11.Connection(h11.SERVER), b""

    def pause_writing(self):
        self.writable.clear()

    def resume_writing(self):
        self.writable.set()

    def data_received(self, data):
        self.parser.receive_data(data)
        while (event := self.parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                self.body = self.body or bytes(event.data)
            elif isinstance(event, h11.EndOfMessage):
                if not (asked := re.search(rb"(paced|burst) (\d+)", self.body)):
                    self.transport.close()  # some relays ask for a list of models when they start
                    return
                kind, count = asked.groups()
                self.parser, self.body = h11.Connection(h11.SERVER), b""
                self.transport.write(head())
                if kind == b"paced":
                    self.pace(int(count), asyncio.get_running_loop().time())
                else:
                    self.task = asyncio.create_task(self.burst(int(count)))

    def pace(self, left, due):
        self.transport.write(_STAMPED % time.monotonic_ns())
        if left == 1:
            self.end()
        elif not self.transport.is_closing():
            due += 1 / CHUNKS_A_SECOND
            asyncio.get_running_loop().call_at(due, self.pace, left - 1, due)

    async def burst(self, events):
        block = framed(chat.content(" word") * _BLOCK_EVENTS)
        for _ in range(events // _BLOCK_EVENTS):
            self.transport.write(block)
            await asyncio.sleep(0)
            await self.writable.wait()
        self.end()

    def end(self):
        self.transport.write(b"".join(map(framed, _ENDING)) + TERMINATOR)


@dataclass
class Heard:
    """Milliseconds. For each chunk, `delays` counts from the stamp in it, and `waits` from its request."""

    delays: list = field(default_factory=list)
    waits: list = field(default_factory=list)
    first_tokens: list = field(default_factory=list)
    finished: int = 0
    size: int = 0


class Client(asyncio.Protocol):
    def __init__(self, heard):
        self.heard = heard
        self.done = None

    def connection_made(self, transport):
        self.transport = transport

    async def call(self, data):
        self.done = asyncio.get_running_loop().create_future()
        self.tail, self.first = b"", True
        self.asked_ns = time.monotonic_ns()
        self.transport.write(data)
        await self.done

    def data_received(self, data):
        now, heard = time.monotonic_ns(), self.heard
        heard.size += len(data)
        # The tail is too short to hold a whole stamp, so none is counted twice.
        data = self.tail + data
        for stamp in _STAMP.findall(data):
            heard.delays.append((now - int(stamp)) / 1e6)
            heard.waits.append((now - self.asked_ns - int(stamp)) / 1e6)
            if self.first:
                heard.first_tokens.append((now - self.asked_ns) / 1e6)
                self.first = False
        self.tail = data[-19:]
        if data.endswith(b"\r\n" + TERMINATOR):
            heard.finished += 1
            self.done.set_result(None)

    def connection_lost(self, error):
        if self.done and not self.done.done():
            self.done.set_exception(ConnectionError("the relay closed the connection"))


async def converse(port, heard, requests, delay=0.0, tls=None, pause=0.0):
    """Make the requests in turn on one connection."""
    await asyncio.sleep(delay)
    loop = asyncio.get_running_loop()
    transport, client = await loop.create_connection(lambda: Client(heard), "127.0.0.1", port, ssl=tls)
    try:
        for data in requests:
            await asyncio.gather(client.call(data), asyncio.sleep(pause))
    finally:
        transport.close()


async def streams(port, count, chunks, tls=None, unique=True):
    """`count` streams at once, whose starts are spread over a second."""
    heard = Heard()
    calls = ([request(f"127.0.0.1:{port}", f"paced {chunks}", unique=unique)] for _ in range(count))
    # The odd spacing keeps the streams from all sending in the same millisecond.
    await asyncio.gather(
        *(converse(port, heard, each, n * 1.013 / count, tls) for n, each in enumerate(calls))
    )
    return heard


async def serve_upstream(tls=None):
    server = await asyncio.get_running_loop().create_server(Upstream, "127.0.0.1", 0, ssl=tls, backlog=2048)
    return server.sockets[0].getsockname()[1]


def percentile(values, percent):
    return sorted(values)[min(len(values) * percent // 100, len(values) - 1)]
