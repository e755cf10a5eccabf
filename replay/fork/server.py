"""The server of a fork: a replay server that rewrites what it forwards, and can go live within a socket."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.frames import Opcode

from wiretape.core.errors import WiretapeError
from wiretape.core.headers import header, without_headers
from wiretape.core.recording import Request
from wiretape.core.sessions import SESSION_HEADER
from wiretape.net.routing import split_target
from wiretape.net.server import MAX_HEAD_SECONDS, Client
from wiretape.net.websocket import MAX_MESSAGE_BYTES, close_payload
from wiretape.providers.base import Payload
from wiretape.providers.requests import is_mcp_call
from wiretape.providers.rewriting import dialect_of_request
from wiretape.replay.fork.live import LiveRequests
from wiretape.replay.fork.matching import ForkMatcher
from wiretape.replay.matching.misses import Miss
from wiretape.replay.player import Player
from wiretape.replay.script import miss_script
from wiretape.replay.server import Incoming, ReplayServer, Report
from wiretape.replay.socket_session import SocketSession

_INTERNAL_ERROR = 1011


class ForkServer(ReplayServer):
    def __init__(self, matcher: ForkMatcher, live: LiveRequests, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._matcher = matcher
        self._live = live

    async def _answer_miss(self, incoming: Incoming, request: Request) -> bool:
        if not is_mcp_call(request) and (miss := await self._matcher.refusal(request)):
            self._report(miss if miss is self._matcher.left_at else miss.headline)
            return await self._send(incoming.client, miss_script(miss, request))
        return await self._send_live(incoming, request)

    async def _send_live(self, incoming: Incoming, request: Request) -> bool:
        request = self._live.rewrite(request)
        head = incoming.head._replace(target=split_target(request.url)[1], headers=request.headers)
        return await self._forward(incoming._replace(head=head), request.body)

    async def _forward(self, incoming: Incoming, body: bytes | None, attempts_made: int = 0) -> bool:
        # The header may name the source, which is never added to.
        head = incoming.head._replace(headers=without_headers(incoming.head.headers, SESSION_HEADER))
        return await super()._forward(incoming._replace(head=head), body, attempts_made)

    async def _answer_handshake(self, incoming: Incoming) -> bool:
        request = incoming.request
        # A socket whose turns chain by id stays with this server, which can then rewrite each of them.
        if dialect_of_request(request).previous_field or self._player.sockets.unplayed(request):
            return await self._serve_socket(incoming)
        return await self._answer_miss(incoming, request)

    def _socket_session(self, incoming: Incoming) -> SocketSession:
        relay = partial(self._relay_socket, incoming)
        return _ForkedSocket(incoming, self._player, self._report, self._matcher, self._live, relay)

    async def _relay_socket(self, incoming: Incoming, end: socket.socket) -> None:
        """Forwards and records a WebSocket that this process opens, to wherever `incoming` would go."""
        _, client = await asyncio.get_running_loop().connect_accepted_socket(Client, end)
        try:
            if head := await client.next_head(MAX_HEAD_SECONDS):
                await self._forward(incoming._replace(client=client, head=head), await client.body())
        except WiretapeError as error:
            self._report(self._player.miss_for(error))
        finally:
            client.transport.close()


class _ForkedSocket(SocketSession):
    """Replays a socket's early turns, and passes the later ones to a socket of its own to the real API."""

    def __init__(
        self,
        incoming: Incoming,
        player: Player,
        report: Callable[[Report], None],
        matcher: ForkMatcher,
        live: LiveRequests,
        relay: Callable[[socket.socket], Awaitable[None]],
    ) -> None:
        super().__init__(incoming.client, incoming.request, player, report)
        self._target = incoming.head.target
        self._matcher = matcher
        self._live = live
        self._relay = relay
        self._live_turns: asyncio.Queue[bytes] | None = None

    def _answer_miss(self, request: Request, asked: Payload) -> None:
        self._start(self._pass_on(request, self._matcher.refusal(request), asked))

    async def _pass_on(self, request: Request, refusal: Awaitable[Miss | None], asked: Payload) -> None:
        if miss := await refusal:
            self._refuse(miss, asked)
            return
        if not dialect_of_request(request).previous_field:
            reason = "the provider keeps a socket's history, so a fork cannot go live within one"
            self._refuse(self._player.miss_for(WiretapeError(reason)), asked)
            return
        if self._between:
            self._between.cancel()
        request = self._live.rewrite(request)
        if self._live_turns is None:
            self._live_turns = asyncio.Queue()
            self._start(self._go_live(request, self._live_turns, asked))
        self._live_turns.put_nowait(request.body)

    async def _go_live(self, first: Request, turns: asyncio.Queue[bytes], asked: Payload) -> None:
        ours, theirs = socket.socketpair()
        relaying = asyncio.ensure_future(self._relay(theirs))
        closing = close_payload("", _INTERNAL_ERROR)
        try:
            async with connect(
                f"ws://wiretape{self._target}", sock=ours, **socket_options(first)
            ) as upstream:
                self._start(_send_each(turns, upstream))
                async for message in upstream:
                    is_text = isinstance(message, str)
                    data = message.encode() if isinstance(message, str) else message
                    self._send(Opcode.TEXT if is_text else Opcode.BINARY, data)
                    await self._client.drain()
            closing = close_payload(upstream.close_reason or "", 1000)
        except InvalidStatus as error:
            status = error.response.status_code
            self._send_error(status, f"the API refused the WebSocket with status {status}", asked)
        except (OSError, WebSocketException):
            pass  # the recording says how it failed
        finally:
            self._send(Opcode.CLOSE, closing)
            await relaying


def socket_options(handshake: Request) -> dict[str, Any]:
    """Returns the arguments with which the `websockets` client opens a socket as this handshake did."""
    own = ("host", "upgrade", "connection", "content-length", "sec-websocket-")
    offered = header(handshake.headers, "sec-websocket-protocol")
    return {
        "additional_headers": [each for each in handshake.headers if not each[0].lower().startswith(own)],
        "subprotocols": [name.strip() for name in offered.split(",")] if offered else None,
        "user_agent_header": None,
        "compression": None,
        "open_timeout": None,
        "max_size": MAX_MESSAGE_BYTES,
    }


async def _send_each(turns: asyncio.Queue[bytes], upstream: ClientConnection) -> None:
    with suppress(WebSocketException):
        while True:
            await upstream.send((await turns.get()).decode(errors="replace"))
