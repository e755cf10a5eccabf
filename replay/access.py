"""Which servers a replay stands in for, and which it lets an app reach."""

import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress

from wiretape.core.errors import WiretapeError
from wiretape.core.rules import host_matches
from wiretape.net.addresses import Server, is_this_machine, parse_server


class Access:
    """What the replay server needs to act as a forward proxy."""

    def __init__(
        self,
        recorded_origins: Iterable[str],
        *,
        allowed_hosts: tuple[str, ...],
        password: str | None,
        certify: Callable[[str], ssl.SSLContext],
    ) -> None:
        """`certify` gives the TLS context with which to stand in for a host."""
        self.certify = certify
        self._allowed_hosts = allowed_hosts
        self.password = password
        self._identities = set()
        for origin in recorded_origins:
            with suppress(WiretapeError):
                self._identities.add(server_identity(parse_server(origin)))

    def is_recorded(self, server: Server) -> bool:
        return server_identity(server) in self._identities

    def is_allowed(self, server: Server) -> bool:
        return not self.is_recorded(server) and host_matches(server.address, self._allowed_hosts)

    def lets_through(self, server: Server) -> bool:
        return self.is_allowed(server) or (is_this_machine(server.host) and not self.is_recorded(server))


def server_identity(server: Server) -> str | int:
    """Returns what tells servers apart: the port on this machine, under whatever name, and else the name."""
    return server.port if is_this_machine(server.host) else server.host.rstrip(".")
