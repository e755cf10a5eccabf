"""Brings the LLM calls of this process to a tape, whether or not their client heeds wiretape's variables.

A client may have been made before the test, with a real key and an open connection. So the HTTP libraries
that SDKs are built on are patched to use wiretape as their proxy, and an LLM request that any other library
writes to a socket is stopped, and fails the test.
"""

import http.client
import re
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pytest

from wiretape._replaying.local import LocalReplay
from wiretape.core.errors import Option, WiretapeError
from wiretape.core.recording import Request
from wiretape.net.addresses import Server, is_own_address, is_this_machine, parse_server
from wiretape.providers.registry import find_route
from wiretape.replay.matching.misses import Miss, Remedy
from wiretape.replay.server import TRUSTS_CA_HEADER

_HOST = "127.0.0.1"
_REQUEST_HEAD = re.compile(rb"(GET|POST) (\S+) HTTP/1\.[01]\r\n(?:[^\r]+\r\n)*?(?i:host): *([^\r]+)")


class Interception:
    """Patches the libraries until it is closed, also those that are imported meanwhile."""

    def __init__(self, replay: LocalReplay) -> None:
        self._replay = replay
        self._port = parse_server(replay.endpoint.url).port
        self._patches = pytest.MonkeyPatch()
        self._libraries: dict[str, Callable[[Any], None]] = {
            "httpcore": self._patch_httpcore,
            "httpcore2": self._patch_httpcore,
            "urllib3": self._patch_urllib3,
            "aiohttp": self._patch_aiohttp,
        }
        for name, patch in self._libraries.items():
            if module := sys.modules.get(name):
                patch(module)
        self._patch_http_client()
        self._guard(socket.socket, "send")
        self._guard(socket.socket, "sendall")
        self._guard(ssl.SSLSocket, "send")
        self._guard(ssl.SSLObject, "write")
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        self._patches.undo()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The import system's hook, by which a library is patched as soon as it has loaded."""
        spec = PathFinder.find_spec(name, path) if name in self._libraries else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                self._libraries[name](module)

            self._patches.setattr(spec.loader, "exec_module", load_and_patch)
        return spec

    def _diverts(self, method: str, url: str, accept: str = "") -> bool:
        """Whether a request is the tape's business. Any other is sent as if wiretape were not there."""
        if (server := self._foreign_server(url)) is None:
            return False
        assert self._replay.access
        if find_route(method.upper(), Request(method, url).path) or self._replay.access.is_recorded(server):
            return True
        # Only its body or its response may show that a call is worth recording, as with MCP.
        may_be_recorded = not is_this_machine(server.host) or "event-stream" in accept
        return self._replay.options.record_missing and may_be_recorded

    def _foreign_server(self, url: str) -> Server | None:
        """The URL's server, unless that is wiretape or one that the test may reach."""
        assert self._replay.access
        with suppress(WiretapeError):
            server = parse_server(url)
            if not (is_own_address(server, (_HOST, self._port)) or self._replay.access.is_allowed(server)):
                return server
        return None

    def _patch_httpcore(self, httpcore: Any) -> None:
        """Covers httpx, and with it most SDKs. The async method is patched alike: it returns a coroutine."""

        def patch(pool_class: Any, method: str) -> None:
            send = getattr(pool_class, method)

            def send_diverted(pool: Any, request: Any) -> Any:
                url = request.url
                whole = _url(url.scheme.decode(), url.host.decode(), url.origin.port, url.target.decode())
                accept = dict(request.headers).get(b"Accept", b"").decode("latin-1")
                if getattr(pool, "_uds", None) or not self._diverts(request.method.decode(), whole, accept):
                    return send(pool, request)
                proxied = httpcore.Request(
                    request.method,
                    httpcore.URL(scheme="http", host=_HOST, port=self._port, target=whole),
                    headers=request.headers,
                    content=request.stream,
                    extensions=request.extensions,
                )
                return send(pool_class(max_keepalive_connections=0), proxied)

            self._patches.setattr(pool_class, method, send_diverted)

        patch(httpcore.ConnectionPool, "handle_request")
        patch(httpcore.AsyncConnectionPool, "handle_async_request")

    def _patch_urllib3(self, urllib3: Any) -> None:
        """Covers requests and botocore."""
        urlopen = urllib3.HTTPConnectionPool.urlopen

        def urlopen_diverted(pool: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
            whole = _url(pool.scheme, pool.host, pool.port, url)
            if not self._diverts(method, whole, (options.get("headers") or {}).get("Accept", "")):
                return urlopen(pool, method, url, *arguments, **options)
            defaults = {"timeout": pool.timeout, "headers": pool.headers, "retries": pool.retries}
            proxy = urllib3.HTTPConnectionPool(_HOST, self._port, **defaults)
            return urlopen(proxy, method, whole, *arguments, **{**options, "assert_same_host": False})

        self._patches.setattr(urllib3.HTTPConnectionPool, "urlopen", urlopen_diverted)

    def _patch_aiohttp(self, aiohttp: Any) -> None:
        send = aiohttp.ClientSession._request

        def send_diverted(session: Any, method: str, url: Any, **options: Any) -> Any:
            if self._diverts(method, re.sub("^ws", "http", str(session._build_url(url)))):
                # The certificate is wiretape's own, which verifies the real one when it records.
                options |= {"proxy": self._replay.endpoint.url, "ssl": False}
                options["proxy_headers"] = {TRUSTS_CA_HEADER: "1"}
            return send(session, method, url, **options)

        self._patches.setattr(aiohttp.ClientSession, "_request", send_diverted)

    def _patch_http_client(self) -> None:
        """Covers urllib and httplib2."""
        put_request = http.client.HTTPConnection.putrequest

        def put_diverted(connection: Any, method: str, url: str, *arguments: Any, **options: Any) -> None:
            scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
            host = connection._tunnel_host or connection.host
            port = connection._tunnel_port or connection.port
            if port != self._port and self._diverts(method, whole := _url(scheme, host, port, url)):
                connection.close()
                connection.sock = socket.create_connection((_HOST, self._port), connection.timeout)
                url = whole
            elif connection.port != self._port and connection.sock and self._leads_here(connection.sock):
                connection.close()
            put_request(connection, method, url, *arguments, **options)

        self._patches.setattr(http.client.HTTPConnection, "putrequest", put_diverted)

    def _guard(self, kind: type, method: str) -> None:
        write = getattr(kind, method)

        def write_guarded(connection: Any, data: Any, *arguments: Any, **options: Any) -> Any:
            # wiretape's own thread is what sends a recorded call on.
            if (head := _REQUEST_HEAD.match(data)) and threading.current_thread().name != "wiretape":
                self._stop_if_llm_call(connection, *(bytes(part).decode("latin-1") for part in head.groups()))
            return write(connection, data, *arguments, **options)

        self._patches.setattr(kind, method, write_guarded)

    def _stop_if_llm_call(self, connection: Any, method: str, target: str, host: str) -> None:
        path = Request(method, target).path
        route = find_route(method, path)
        if not route or route.ambiguous or self._leads_here(connection):
            return
        if server := self._foreign_server(f"http://{host}"):
            reason = "Its client bypasses wiretape: give it wiretape.base_url, or have it use the proxy."
            allowing = Remedy(Option("allow_hosts", server.host), "lets it reach the real API")
            miss = Miss(f"{method} {host}{path} was stopped", reason, remedies=(allowing,))
            self._replay.note(miss)
            raise ConnectionAbortedError(f"wiretape: {miss.message}")

    def _leads_here(self, connection: socket.socket | ssl.SSLObject) -> bool:
        if isinstance(connection, ssl.SSLObject | ssl.SSLSocket):
            return b"wiretape" in (connection.getpeercert(binary_form=True) or b"")
        with suppress(OSError):
            return bool(connection.getpeername()[:2] == (_HOST, self._port))
        return False


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    """A request's whole URL, which its target already is if it is meant for a proxy."""
    if not target.startswith("/"):
        return target
    return Server(scheme, host.strip("[]"), port or (443 if scheme == "https" else 80)).origin + target
