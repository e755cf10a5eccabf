"""The replay server. On one port it is an API server and, if given an `Access`, a forward proxy too.

It looks up no name and opens no connection, except to what that lets through and to a recorder of misses.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import h11
from msgspec.structs import replace

from wiretape.capture.tap import OWN_HEADERS
from wiretape.net.access import admits
from wiretape.net.addresses import (
    Server,
    ascii_target,
    is_own_address,
    parse_server,
    refused_ca_warning,
)
from wiretape.net.client import Client, RequestTooLargeError, StampingReader
from wiretape.net.connecting import connect
from wiretape.net.routing import onward_headers, route
from wiretape.relay.forwarding import relay, tunnel
from wiretape.replay.access import Access
from wiretape.replay.matching.misses import Miss
from wiretape.replay.pacer import Pacer
from wiretape.replay.player import Play, Player
from wiretape.replay.script import Afterwards, Script, error_script, write_script
from wiretape.streams.errors import Option, WiretapeError, worded
from wiretape.streams.headers import decode_headers, is_websocket, without_headers
from wiretape.streams.recording import MAX_REQUEST_BYTES, MB, Request
from wiretape.streams.requests import has_llm_path, is_llm_call
from wiretape.streams.rules import Rules

#: How long a connection is held for a client that, when it was recorded, gave up.
MAX_HOLD_SECONDS = 900
_BACKLOG = 2048
_ABSOLUTE_TARGET = re.compile(r"(https?://[^/?]*)/?(.*)", re.IGNORECASE)
_CONNECTION_ERRORS = (OSError, EOFError, asyncio.LimitOverrunError, h11.ProtocolError)
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_NO_PASSWORD = error_script(
    407,
    "proxy_password",
    "this proxy needs its password",
    (("Proxy-Authenticate", 'Basic realm="wiretape"'),),
)
_NO_WEBSOCKETS = error_script(426, "websocket", "WebSockets are not recorded: use HTTP")
_TOO_LARGE = error_script(413, "too_large", f"the request is larger than {MAX_REQUEST_BYTES // MB} MB")

#: A string is a warning.
type Report = Play | Miss | str


@dataclass(frozen=True)
class MissRecorder:
    #: The address of a recording forward proxy, which this starts if it is not running yet.
    address: Callable[[], Awaitable[Server]]
    #: The API behind a request that came to the server's own address, given the origin of its alias.
    upstream_of: Callable[[Request, str | None], Server]


class _Asked(NamedTuple):
    """`server` is None for a request to the replay server's own address."""

    request: Request
    target: str
    server: Server | None
    alias: str | None
    http_10: bool


class ReplayServer:
    def __init__(
        self,
        player: Player,
        rules: Rules,
        report: Callable[[Report], None],
        access: Access | None,
        recorder: MissRecorder | None,
    ) -> None:
        self._player = player
        self._rules = rules
        self._report = report
        self._access = access
        self._recorder = recorder
        self._pacer = Pacer()
        self._clients: dict[asyncio.Task[None], Client] = {}

    async def start(self, listener: socket.socket) -> None:
        def protocol() -> asyncio.Protocol:
            reader = StampingReader()
            return asyncio.StreamReaderProtocol(
                reader, lambda _, writer: self._accept(Client(reader, writer))
            )

        self._server = await asyncio.get_running_loop().create_server(
            protocol, sock=listener, backlog=_BACKLOG
        )

    async def stop(self) -> None:
        self._server.close()
        for task, client in self._clients.items():
            client.writer.transport.abort()
            task.cancel()
        await asyncio.gather(*self._clients, return_exceptions=True)

    def _accept(self, client: Client) -> None:
        task = asyncio.create_task(self._serve(client))
        self._clients[task] = client
        task.add_done_callback(self._clients.pop)

    async def _serve(self, client: Client) -> None:
        try:
            await self._converse(client)
        except h11.RemoteProtocolError:
            await self._send(client, error_script(400, "bad_request", "the request is not valid HTTP/1.1"))
        except RequestTooLargeError:
            await self._send(client, _TOO_LARGE)
        except WiretapeError as error:
            message = worded(error, self._player.spell)
            self._report(Miss(message))
            await self._send(client, error_script(404, "wiretape_miss", message))
        except _CONNECTION_ERRORS:
            pass
        finally:
            # This flushes and then sends FIN. A reset would lose the chunks before a cut.
            client.writer.close()

    async def _converse(self, client: Client) -> None:
        tunnelled: Server | None = None
        while head := await client.next_head():
            proxied = not tunnelled and not head.target.startswith(b"/")
            if proxied and self._access and not admits(decode_headers(head.headers), self._access.password):
                await self._send(client, _NO_PASSWORD)
                return
            if head.method == b"CONNECT":
                if not (tunnelled := await self._open_tunnel(client, head)):
                    return
            elif not await self._answer(client, self._read_head(client, head, tunnelled)):
                return

    async def _open_tunnel(self, client: Client, head: h11.Request) -> Server | None:
        """Returns the server that the client now takes this one for, or None if the connection is done."""
        if (access := self._access) is None:
            flag = self._player.spell(Option("proxy", True))
            remedy = f"start `wiretape replay` with {flag} to use it as a proxy"
            await self._send(client, error_script(405, "not_a_proxy", remedy))
            return None
        server = parse_server(f"https://{ascii_target(head.target)}")
        own = is_own_address(server, client.writer.get_extra_info("sockname"))
        if access.lets_through(server) and not (own or self._recorder):
            async with connect(server, access.chain.proxy_for(server), None) as upstream:
                client.writer.write(_ESTABLISHED)
                await tunnel(client, upstream)
            return None
        if own or not access.speaks_tls(server):
            client.writer.write(_ESTABLISHED)
            return replace(server, scheme="http")
        context = await asyncio.to_thread(access.certify, server.host)
        client.writer.write(_ESTABLISHED)
        try:
            await client.writer.start_tls(context)
        except OSError:
            self._report(refused_ca_warning(server.host))
            return None
        return server

    def _read_head(self, client: Client, head: h11.Request, server: Server | None) -> _Asked:
        target = ascii_target(head.target)
        if absolute := _ABSOLUTE_TARGET.fullmatch(target):
            server, target = server or parse_server(absolute[1]), f"/{absolute[2]}"
        listening = client.writer.get_extra_info("sockname")
        server, target, alias = route(server if self._access else None, target, listening)
        url = (server.origin if server else "http://wiretape") + "/" + target.removeprefix("/")
        request = Request(head.method.decode(), url, decode_headers(head.headers.raw_items()))
        return _Asked(request, target, server, alias, head.http_version == b"1.0")

    async def _answer(self, client: Client, asked: _Asked) -> bool:
        """Returns whether the connection can take another request."""
        request, server, access = asked.request, asked.server, self._access
        foreign = bool(server and access and not access.is_recorded(server))
        passes = foreign and bool(self._recorder or (server and access and access.lets_through(server)))
        if foreign and not has_llm_path(request.method, request.path):
            if passes:
                return await self._pass_on(client, asked, body_read=False)
            if not self._player.knows_route(request):
                await client.body()
                return await self._refuse(client, request)
        if is_websocket(request.headers):
            return await self._send(client, _NO_WEBSOCKETS)
        request = replace(request, body=await client.body())
        if not (passes and not is_llm_call(request)):
            if played := self._player.play(request):
                self._report(played[0])
                script = write_script(played[1], request, self._rules, http_10=asked.http_10)
                return await self._send(client, script)
            if not (self._recorder or (server and access and access.is_allowed(server))):
                miss = self._player.explain_miss(request)
                self._report(miss)
                return await self._send(client, error_script(404, "wiretape_miss", miss.message))
        return await self._pass_on(client, asked._replace(request=request), body_read=True)

    async def _pass_on(self, client: Client, asked: _Asked, *, body_read: bool) -> bool:
        request, server, target = asked.request, asked.server, asked.target
        via = tls = None
        if recorder := self._recorder:
            server = server or recorder.upstream_of(request, asked.alias)
            headers = without_headers(onward_headers(request.headers, server), *OWN_HEADERS)
            server, target = await recorder.address(), server.origin + target
        else:
            assert server
            assert self._access
            headers = onward_headers(request.headers, None)
            via = self._access.chain.proxy_for(server)
            tls = self._access.verify() if server.scheme == "https" else None
        async with connect(server, via, tls) as upstream:
            return await relay(
                client, replace(request, headers=headers), target, upstream, body_read=body_read
            )

    async def _refuse(self, client: Client, request: Request) -> bool:
        allowing = self._player.spell(Option("allow_hosts", request.host))
        message = f"a request to {request.host} was refused: {allowing} would let it through"
        self._report(message)
        return await self._send(client, error_script(403, "wiretape_offline", message))

    async def _send(self, client: Client, script: Script) -> bool:
        await self._pacer.perform(client.writer.transport, script.writes, client.reader.arrived)
        if script.afterwards is Afterwards.HOLD:
            with suppress(TimeoutError):
                await asyncio.wait_for(client.departure(), MAX_HOLD_SECONDS)
        return script.afterwards is Afterwards.KEEP_ALIVE
