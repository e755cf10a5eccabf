"""Passes on what a replay does not answer itself: to an allowed server, or to a recorder."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import h11

from wiretape.net.client import READ_BYTES, Client
from wiretape.net.connecting import Streams
from wiretape.streams.headers import encode_headers, is_websocket, without_headers
from wiretape.streams.recording import Request


async def tunnel(client: Client, upstream: Streams) -> None:
    """Copy bytes both ways, until the server closes."""
    upstream[1].write(client.unparsed)
    sending = asyncio.create_task(_copy(client.reader, upstream[1]))
    try:
        await _copy(upstream[0], client.writer)
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)


async def relay(client: Client, request: Request, target: str, upstream: Streams, *, body_read: bool) -> bool:
    """Pass one request on, and its response back unchanged. Returns whether the client's connection lives."""
    parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=READ_BYTES)
    writer = upstream[1]
    headers = without_headers(request.headers, "expect")
    raw = encode_headers(headers)
    writer.write(parser.send(h11.Request(method=request.method, target=target, headers=list(raw))) or b"")
    if body_read:
        writer.write(parser.send(h11.Data(request.body)) or b"" if request.body else b"")
    else:
        async for piece in client.body_pieces():
            writer.write(parser.send(h11.Data(piece)) or b"")
            await writer.drain()
    writer.write(parser.send(h11.EndOfMessage()) or b"")
    if is_websocket(headers):
        await tunnel(client, upstream)
        return False
    await _first_to_end(_copy_response(parser, upstream[0], client.writer), client.departure())
    return parser.their_state is h11.DONE


async def _copy_response(
    parser: h11.Connection, source: asyncio.StreamReader, sink: asyncio.StreamWriter
) -> None:
    # h11 only watches for the response's end, so a cut stays a cut.
    while parser.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY) and (
        data := await source.read(READ_BYTES)
    ):
        sink.write(data)
        parser.receive_data(data)
        while parser.next_event() not in (h11.NEED_DATA, h11.PAUSED):
            pass
        await sink.drain()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(READ_BYTES):
            sink.write(data)
            await sink.drain()
    finally:
        if sink.can_write_eof() and not sink.is_closing():
            sink.write_eof()
        else:
            sink.close()


async def _first_to_end(*jobs: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
