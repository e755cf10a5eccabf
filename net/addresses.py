"""Parses and compares servers' addresses, and chooses the outbound proxy for each."""

import base64
import ipaddress
import re
import string
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from wiretape.core.errors import WiretapeError
from wiretape.privacy.urls import redact_url

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f:.]+(%\w+)?")
_ALIAS = re.compile(r"/-/(https?)/([^/?]+)(.*)")


class Server(Struct, frozen=True):
    """The address of an API or a proxy. `path` is the prefix of all its routes."""

    scheme: str
    host: str
    port: int
    path: str = ""
    #: The Basic authentication header for the user and password in its URL.
    authorization: str | None = None
    #: The host to connect to, if the client chose it apart from the name, as `curl --resolve` does.
    connect_to: str | None = None

    @property
    def destination(self) -> "Server":
        return Server(self.scheme, self.connect_to, self.port) if self.connect_to else self

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """The value of the Host header, which omits a default port."""
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def alias(self) -> str:
        """The path prefix under which wiretape's port serves this server, for clients that use no proxy."""
        return f"/-/{self.scheme}/{self.authority}"


def parse_server(url: str) -> Server:
    """Parses a URL that a user gave. An error never quotes its password."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in _DEFAULT_PORTS:
            raise ValueError("it should start with http:// or https://")
        if not _HOST.fullmatch(parts.hostname or ""):
            raise ValueError("it has no valid host name")
        host = (parts.hostname or "").encode("idna").decode()
        if parts.port == 0:
            raise ValueError("its port is 0")
    except ValueError as error:
        # With an unescaped slash in a password, urlsplit's own message would quote part of it.
        why = "its port is not a number from 1 to 65535" if "Port" in str(error) else error
        shown = re.sub(r"[^/]*:[^/].*@", "", redact_url(url))
        raise WiretapeError(f"{shown!r} is not a usable URL: {why}") from None
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return Server(
        parts.scheme,
        host,
        parts.port or _DEFAULT_PORTS[parts.scheme],
        ascii_target(parts.path.rstrip("/").encode(errors="replace")),
        None if login == ":" else f"Basic {base64.b64encode(login.encode(errors='replace')).decode()}",
    )


def split_alias(target: str) -> tuple[str, str] | None:
    """Splits a request target that starts with an alias into the origin and the rest."""
    found = _ALIAS.fullmatch(target)
    return found and (f"{found[1]}://{found[2]}", "/" + found[3].removeprefix("/"))


def ascii_target(raw: bytes) -> str:
    """Percent-encodes the bytes of a path and query that a URL may not hold."""
    return quote(raw, safe=string.punctuation)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_this_machine(host: str) -> bool:
    """Whether connecting to this host can only lead here."""
    return is_loopback(host) or host in ("0.0.0.0", "::")


def is_own_address(server: Server, listening: tuple[str, int]) -> bool:
    return server.port == listening[1] and (is_this_machine(server.host) or server.host == listening[0])


def refused_ca_warning(host: str) -> str:
    return (
        f"a client broke off its TLS handshake for {host}, so it probably refused wiretape's CA:"
        " it may pin certificates, or ignore SSL_CERT_FILE and NODE_EXTRA_CA_CERTS"
    )


class ProxyChain(Struct, frozen=True):
    """The outbound proxies that HTTP_PROXY and HTTPS_PROXY name."""

    by_scheme: dict[str, Server] = {}
    #: The entries of NO_PROXY.
    no_proxy: tuple[str, ...] = ()

    def proxy_for(self, server: Server) -> Server | None:
        excepted = any(_covers(each, server) for each in self.no_proxy)
        direct = excepted or is_this_machine(server.destination.host)
        return None if direct else self.by_scheme.get(server.scheme)


def _covers(entry: str, server: Server) -> bool:
    try:
        return ipaddress.ip_address(server.host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        suffix = "." + entry.lower().lstrip("*.")
        return entry == "*" or any(
            f".{name}".lower().endswith(suffix) for name in (server.host, f"{server.host}:{server.port}")
        )
