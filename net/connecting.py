"""Opens a connection to a server, through the user's own proxy if there is one."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wiretape.net.addresses import Server

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@asynccontextmanager
async def connect(server: Server, via: Server | None, tls: ssl.SSLContext | None) -> AsyncIterator[Streams]:
    first = via or server
    reader, writer = await asyncio.open_connection(
        first.host, first.port, ssl=(via is not None and via.scheme == "https") or None
    )
    try:
        if via:
            login = f"Proxy-Authorization: {via.authorization}\r\n" if via.authorization else ""
            writer.write(
                f"CONNECT {server.address} HTTP/1.1\r\nHost: {server.address}\r\n{login}\r\n".encode()
            )
            if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
                raise ConnectionRefusedError("the proxy refused")
        if tls:
            await writer.start_tls(tls, server_hostname=server.host)
        yield reader, writer
    finally:
        writer.close()
