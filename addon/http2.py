"""The mitmproxy addon that lets a client which speaks only HTTP/2, as gRPC does, pass unread."""

from collections.abc import Callable

from mitmproxy import tls
from mitmproxy.proxy import context, layer, layers

_PREFACE = b"PRI * HTTP/2"


class Http2Tunnels:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._said = False

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        offered = data.client_hello.alpn_protocols
        if b"h2" in offered and not any(name.startswith(b"http/1") for name in offered):
            data.ignore_connection = self._tunnel(data.context)

    def next_layer(self, upcoming: layer.NextLayer) -> None:
        if upcoming.data_client().startswith(_PREFACE) and self._tunnel(upcoming.context):
            upcoming.layer = layers.TCPLayer(upcoming.context, ignore=True)

    def _tunnel(self, connection: context.Context) -> bool:
        address = connection.server.address
        if address and not self._said:
            self._said = True
            self._warn(
                f"a client of {address[0]} speaks only HTTP/2, so it passes through, and is not recorded"
            )
        return address is not None
