"""The preload that brings Node's HTTP clients to wiretape.

It runs on whichever `node` is on the PATH.
For the newest: npx -p node -c "pytest tests/api/test_node_proxy.py"
"""

import socketserver
import threading
from pathlib import Path

import pytest

from tests.support import sockets
from tests.support.command import calls, run

APP = Path(sockets.__file__).with_name("node") / "every_client.js"
CLIENTS = ["fetch", "ownDispatcher", "globalDispatcher", "agent", "http2", "ws", "webSocket"]


@pytest.fixture
def database_port():
    """A server that speaks first, and no HTTP."""
    with socketserver.TCPServer(("127.0.0.1", 0), lambda client, *_: client.sendall(b"hello")) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_every_client_is_recorded_and_replayed(tls_provider, private_ca, database_port):
    socket_api = sockets.SocketProvider()
    app = ["--", "node", APP, tls_provider.url, socket_api.url, database_port]
    live = run("record", "--upstream-ca", private_ca.path, *app)
    assert live.stdout.splitlines() == [*(f"{name} true" for name in CLIENTS), "cut ECONNRESET", "hello"]
    assert len(calls()) == len(CLIENTS) + 1
    assert run("replay", "--speed", 0, "--strict", *app).stdout == live.stdout
    assert len(tls_provider.requests) + len(socket_api.requests) == len(CLIENTS) + 1
    socket_api.stop()
