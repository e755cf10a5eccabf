"""Copies bytes both ways between two connections."""

from functools import partial

from wiretape.capture.socket_tap import SocketTap
from wiretape.net.connection import Connection
from wiretape.relay.waiting import first_to_end, silence
from wiretape.streams.recording import Ending


async def tunnel(
    client: Connection, upstream: Connection, idle_seconds: float, tap: SocketTap | None = None
) -> None:
    """Until the server closes, the client is lost, or neither has sent anything for too long."""

    def pass_on(receiver: Connection, data: bytes) -> None:
        if tap:
            tap.pass_on(data, receiver.write, from_client=receiver is upstream)
        else:
            receiver.write(data)

    async def from_the_client() -> Ending:
        await client.ended.wait()
        if tap:
            tap.end(Ending.CLIENT_CLOSED)
        upstream.finish_writing()
        await client.lost.wait()
        return Ending.CLIENT_CLOSED

    async def from_the_server() -> Ending:
        await upstream.ended.wait()
        return Ending.UPSTREAM_CUT

    async def idle() -> Ending:
        await silence(idle_seconds, lambda: max(client.arrived, upstream.arrived))
        return Ending.TIMED_OUT

    ending = Ending.RECORDER_STOPPED
    try:
        upstream.divert(partial(pass_on, client), client)
        client.divert(partial(pass_on, upstream), upstream)
        ending = await first_to_end(from_the_client(), from_the_server(), idle())
    finally:
        upstream.transport.close()
        if tap:
            tap.end(ending)
