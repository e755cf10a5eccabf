"""The HTTP server on both kinds of event loop: mitmproxy's is asyncio's own, and the relay's is uvloop."""

import asyncio
import gc
import socket

import pytest
import uvloop

from wiretape.net.listening import listen
from wiretape.net.server import HttpServer


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_client_that_leaves_just_before_the_last_bytes_is_no_error(run, caplog):
    async def serve_one():
        served = asyncio.get_running_loop().create_future()

        async def answer(client, head):
            await client.body()
            await client.ended.wait()
            client.write(b"HTTP/1.1 204 No Content\r\n\r\n")  # which draws a reset
            asyncio.current_task().add_done_callback(lambda _: served.set_result(head.target))
            return True

        listener = listen("127.0.0.1", 0)
        server = HttpServer(listener, answer, 60)
        await server.start()
        with socket.create_connection(listener.getsockname()) as leaving:
            leaving.sendall(b"GET /last HTTP/1.1\r\nHost: here\r\n\r\n")
        target = await served
        await server.stop()
        return target

    assert run(serve_one()) == "/last"
    gc.collect()  # a task's error is logged only when the task is freed
    assert caplog.text == ""
