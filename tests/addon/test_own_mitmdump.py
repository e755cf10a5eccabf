"""The addon in a mitmdump that the user has started."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from websockets.sync.client import connect

from tests.support import chat, sockets
from tests.support.command import WIRETAPE, calls, invoke
from tests.support.forking import warm_python
from tests.support.provider import free_port, stream
from tests.support.raw import Connection, ask, fetch
from tests.support.servers import judged, wait_until

OTHER_ADDON = """
def responseheaders(flow):
    flow.response.stream = lambda data: data.replace(b"sky", b"SKY") or []
"""
SLOW_ADDON = """
import time

def responseheaders(flow):
    onward = flow.response.stream
    flow.response.stream = lambda data: time.sleep(0.05) or onward(data)
"""


@contextmanager
def mitmdump(upstream, *options, later_options=()):
    port, log = free_port(), Path("log")
    command = [
        warm_python(
            "mitmproxy.tools.main", "wiretape.addon.script", "wiretape.capture.writer", "sqlite_utils"
        ),
        *(Path(WIRETAPE).with_name("mitmdump"), "--listen-host", "127.0.0.1", "-p", str(port), *options),
        *("--mode", f"reverse:{upstream}", "-s", invoke("addon").stdout.strip(), "--set", "confdir=."),
        *("--set", "wiretape_db=own.db", "--set", "wiretape_session=mine", *later_options),
    ]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, env=os.environ | {"PYTHONUNBUFFERED": "1"}) as process,
    ):
        try:
            wait_until(lambda: "wiretape: recording session mine" in log.read_text())
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.kill()


@pytest.mark.parametrize("keep_bodies", ["true", "false"])
def test_the_addon_loads_beside_another(provider, keep_bodies):
    Path("other.py").write_text(OTHER_ADDON)
    options = "-s", "other.py", "--set", f"store_streamed_bodies={keep_bodies}"
    with mitmdump(provider.origin, *options) as (url, process):
        assert ask(f"{url}/v1") == ("The SKY is blue.", None)
        judged("own.db", 1)
        with Connection(url).send("hang") as client:
            client.read_head()
            process.terminate()
            assert process.wait(30) == 0
    stored = [(call["session"], call["ending"], call["text"]) for call in calls("--db", "own.db", "--full")]
    assert stored[0][::2] == ("mine", "The sky is blue.")
    assert stored[1][:2] == ("mine", "recorder_stopped")


def test_the_idle_limit_is_not_taken_for_the_client_leaving_when_mitmproxy_is_busy(provider):
    Path("slow.py").write_text(SLOW_ADDON)
    provider.script = stream(chat.WORDS[:1], lambda connection: connection.recv(1))
    with mitmdump(provider.origin, "--set", "tcp_timeout=1", later_options=("-s", "slow.py")) as (url, _):
        assert fetch(url).ending == "closed"
        (call,) = judged("own.db", 1)
    assert (call["ending"], call["outcome"]) == ("timed_out", "stalled")


def test_a_sockets_turn_is_recorded_and_its_cut_stays_a_cut():
    events = [json.dumps(event) for event in sockets.responses_events(1)[:4]]

    def answer_and_cut(connection):
        connection.recv()
        for event in events:
            connection.send(event)
        connection.socket.shutdown(socket.SHUT_RDWR)

    provider = sockets.SocketProvider(answer_and_cut)
    with ExitStack() as stack:
        stack.callback(provider.stop)
        url, _ = stack.enter_context(mitmdump(provider.origin, "--set", "websocket=false"))
        connection = stack.enter_context(connect(sockets.socket_url(url, "/v1/responses"), proxy=None))
        connection.send(json.dumps({"type": "response.create", "model": "gpt-5", "input": "Why?"}))
        assert sockets.heard(connection) == [*events, None]
        judged("own.db", 1)
    (call,) = calls("--db", "own.db")
    assert (call["transport"], call["outcome"], call["ending"]) == ("websocket", "incomplete", "upstream_cut")
