"""The replay server. On one port it is an API server and, if given an `Access`, a forward proxy too.

It looks up no name and opens no connection, except to what that lets through and for misses that it records.
"""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from wiretape.core.errors import Option, WiretapeError
from wiretape.core.headers import header, is_websocket
from wiretape.core.recording import GuardAction, Request
from wiretape.core.rules import Rules
from wiretape.net.addresses import (
    Server,
    is_own_address,
    parse_server,
    refused_ca_warning,
)
from wiretape.net.http1 import error_response, response_head
from wiretape.net.routing import PROXY_CHALLENGE, Route, proxy_login, route, split_target
from wiretape.net.server import Client, HttpServer, RequestHead
from wiretape.net.upstreams import Upstreams
from wiretape.net.websocket import handshake_headers
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.requests import has_llm_path, is_llm_call
from wiretape.relay.forwarding import Relay
from wiretape.replay.access import Access
from wiretape.replay.matching.misses import Miss
from wiretape.replay.miss_recorder import MissRecorder
from wiretape.replay.player import Play, Player
from wiretape.replay.script import Afterwards, Pacer, Script, miss_script, write_script
from wiretape.replay.socket_session import SocketSession

#: How long a connection is held for a client that, when it was recorded, gave up.
MAX_HOLD_SECONDS = 900
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
#: On a CONNECT, says that the client will accept wiretape's certificate, whatever else it trusts.
TRUSTS_CA_HEADER = "x-wiretape-trusted"
_TLS_HANDSHAKE = b"\x16"
_HTTP_1_OPENING = re.compile(rb"(?!PRI )[A-Z]{3,10} [/*h]")
_NO_PASSWORD = error_response(407, "proxy_password", "this proxy needs its password", PROXY_CHALLENGE)
_NO_WEBSOCKETS = error_response(426, "websocket", "no WebSocket was recorded on this path: use HTTP")

#: A string is a warning.
Report: TypeAlias = Play | Miss | str


#: Gives the API behind a request to the server's own address, and takes the origin that its path names.
FindUpstream: TypeAlias = Callable[[Request, str | None], Server]


class Incoming(NamedTuple):
    client: Client
    head: RequestHead
    route: Route
    request: Request


class ReplayServer:
    def __init__(
        self,
        player: Player,
        rules: Rules,
        report: Callable[[Report], None],
        access: Access | None,
        relay: Relay,
        recorder: MissRecorder | None,
        upstreams: Upstreams,
        find_upstream: FindUpstream,
    ) -> None:
        self._player = player
        self._rules = rules
        self._report = report
        self._access = access
        self._relay = relay
        self._recorder = recorder
        self._upstreams = upstreams
        self._find_upstream = find_upstream
        self._pacer = Pacer()
        self._servers_with_own_ca: dict[Server, bool] = {}

    async def start(self, listener: socket.socket) -> None:
        self._server = HttpServer(listener, self._serve, MAX_HOLD_SECONDS)
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop()
        self._relay.pool.close()

    async def _serve(self, client: Client, head: RequestHead) -> bool:
        """Returns whether the connection can take another request, as do the methods below."""
        proxied = not client.tunnelled and not head.target.startswith("/")
        if proxied and self._access and not proxy_login(head.headers).matches(self._access.password):
            return _refuse(client, _NO_PASSWORD)
        try:
            if head.method == "CONNECT":
                await client.body()
                return await self._open_tunnel(client, head)
            return await self._answer(self._resolve(client, head))
        except WiretapeError as error:
            request = Request(head.method, head.target, head.headers)
            return await self._send_miss(client, self._player.miss_for(error), request)

    async def _open_tunnel(self, client: Client, head: RequestHead) -> bool:
        """Answers a CONNECT. What follows is read, unless it is no HTTP or cannot be an LLM call to stop."""
        access = self._access
        server = parse_server(f"https://{head.target}")
        if access is None:
            flag = self._player.format_option(Option("proxy", True))
            remedy = f"start `wiretape replay` with {flag} to use it as a proxy"
            return _refuse(client, error_response(405, "not_a_proxy", remedy))
        is_own = is_own_address(server, client.transport.get_extra_info("sockname"))
        may_pass_unread = access.lets_through(server) and not (is_own or self._recorder)
        if may_pass_unread and access.is_allowed(server):
            return await self._relay.tunnel(client, server, _ESTABLISHED)
        opening = await _establish_and_peek(client)
        if _HTTP_1_OPENING.match(opening):
            client.transport.resume_reading()
            client.tunnelled = replace(server, scheme="http")
            return True
        if not opening.startswith(_TLS_HANDSHAKE):
            is_passed = opening and not is_own and (may_pass_unread or self._recorder)
            return bool(is_passed) and await self._relay.tunnel(client, server, b"")
        if may_pass_unread and not header(head.headers, TRUSTS_CA_HEADER) and await self._has_own_ca(server):
            return await self._relay.tunnel(client, server, b"")
        return await self._start_tls(client, server, access)

    async def _has_own_ca(self, server: Server) -> bool:
        """Whether a server's certificate is signed by no usual root. Its client would refuse wiretape's."""
        if server not in self._servers_with_own_ca:
            try:
                (await self._relay.pool.connect(server)).transport.close()
                self._servers_with_own_ca[server] = False
            except OSError as error:
                self._servers_with_own_ca[server] = isinstance(error, ssl.SSLError)
        return self._servers_with_own_ca[server]

    async def _start_tls(self, client: Client, server: Server, access: Access) -> bool:
        context = await asyncio.to_thread(access.certify, server.host)
        try:
            await client.start_tls(context)
        except OSError:
            self._report(refused_ca_warning(server.host))
            return False
        client.tunnelled = server
        return True

    def _resolve(self, client: Client, head: RequestHead) -> Incoming:
        origin, target = split_target(head.target)
        named = client.tunnelled
        if origin and not named and self._access:
            named = parse_server(origin)
        found = route(named, target, client.transport.get_extra_info("sockname"))
        if (
            self._upstreams.names
            and not (found.server or found.alias)
            and (by_name := self._upstreams.route(target))
        ):
            upstream, target = by_name
            found = Route(None, target, upstream.origin, upstream)
        url = (found.server.origin if found.server else found.alias or "http://wiretape") + found.target
        request = Request(head.method, url, head.headers)
        return Incoming(client, head._replace(target=found.target), found, request)

    async def _answer(self, incoming: Incoming) -> bool:
        client, request = incoming.client, incoming.request
        server, access = incoming.route.server, self._access
        foreign = bool(server and access and not access.is_recorded(server))
        reachable = server and access and access.lets_through(server)
        passes = foreign and bool(self._recorder or reachable)
        if foreign and not has_llm_path(request.method, request.path):
            if passes:
                return await self._forward(incoming, None)
            if not self._player.knows_route(request):
                return self._keep_offline(client, request)
        request = replace(request, body=await client.body())
        if is_websocket(request.headers):
            return await self._answer_handshake(incoming)
        if passes and not is_llm_call(request):
            return await self._forward(incoming, request.body)
        if played := self._player.play(request, may_go_live=self._recorder is not None):
            play, recording = played
            self._report(play)
            if play.guard is GuardAction.RETRIED:
                return await self._forward(incoming, request.body, attempts_made=len(play.earlier) + 1)
            script = write_script(recording, request, self._rules, http_10=incoming.head.http_10)
            return await self._send(client, script)
        return await self._answer_miss(incoming, request)

    async def _answer_miss(self, incoming: Incoming, request: Request) -> bool:
        if self._forwards_misses(incoming.route.server):
            return await self._forward(incoming, request.body)
        return await self._send_miss(incoming.client, self._player.explain_miss(request), request)

    def _forwards_misses(self, server: Server | None) -> bool:
        return bool(self._recorder or (server and self._access and self._access.is_allowed(server)))

    async def _answer_handshake(self, incoming: Incoming) -> bool:
        if self._forwards_misses(incoming.route.server) and not self._player.sockets.unplayed(
            incoming.request
        ):
            return await self._forward(incoming, b"")
        return await self._serve_socket(incoming)

    async def _serve_socket(self, incoming: Incoming) -> bool:
        client, request, player = incoming.client, incoming.request, self._player
        if (first := player.sockets.unplayed(request) or player.sockets.any_of(request)) is None:
            return _refuse(client, _NO_WEBSOCKETS)
        recording, whole = first.load(), None
        if not protocol_of_turn(recording.request):
            if (played := player.play(request)) is None:
                return await self._send_miss(client, player.explain_miss(request), request)
            play, recording = played
            self._report(play)
            first, whole = play.entry, recording
        if not (recording.connection and recording.response):
            return await self._send(client, write_script(recording, request, self._rules))
        client.write(
            response_head(recording.response, handshake_headers(request.headers, recording.response))
        )
        await self._socket_session(incoming).run(first, whole)
        return False

    def _socket_session(self, incoming: Incoming) -> SocketSession:
        return SocketSession(incoming.client, incoming.request, self._player, self._report)

    async def _forward(self, incoming: Incoming, body: bytes | None, attempts_made: int = 0) -> bool:
        server, capture = incoming.route.server or incoming.route.upstream, None
        if recorder := self._recorder:
            server = server or self._find_upstream(incoming.request, incoming.route.alias)
            capture = await recorder.capture()
        assert server
        return await self._relay.forward(
            incoming.client, incoming.head, server, capture, body, attempts_made=attempts_made
        )

    def _keep_offline(self, client: Client, request: Request) -> bool:
        allowing = self._player.format_option(Option("allow_hosts", request.host))
        message = f"a request to {request.host} was refused: {allowing} would let it through"
        self._report(message)
        return _refuse(client, error_response(403, "wiretape_offline", message))

    async def _send_miss(self, client: Client, miss: Miss, request: Request) -> bool:
        self._report(miss)
        return await self._send(client, miss_script(miss, request))

    async def _send(self, client: Client, script: Script) -> bool:
        client.answered = True
        if script.afterwards is Afterwards.RESET:
            client.reset_on_close(True)
        await self._pacer.perform(client.transport, script.writes, client.sent_at or client.arrived)
        if script.afterwards is Afterwards.HOLD:
            with suppress(TimeoutError):
                await asyncio.wait_for(client.wait_disconnected(), MAX_HOLD_SECONDS)
        return script.afterwards is Afterwards.KEEP_ALIVE


async def _establish_and_peek(client: Client) -> bytes:
    """Accepts a CONNECT, and returns the first bytes that follow. They stay in the socket for TLS."""
    client.transport.pause_reading()
    client.write(_ESTABLISHED)
    if client.has_unread:
        client.unread(opening := await client.read())
        return opening
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    with socket.socket(fileno=os.dup(client.transport.get_extra_info("socket").fileno())) as copy:
        loop.add_reader(copy.fileno(), readable.set)
        try:
            await asyncio.wait_for(readable.wait(), MAX_HOLD_SECONDS)
        finally:
            loop.remove_reader(copy.fileno())
        return copy.recv(64, socket.MSG_PEEK)


def _refuse(client: Client, response: bytes) -> bool:
    client.write(response)
    return False
