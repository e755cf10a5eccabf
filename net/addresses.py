"""Servers' addresses: those that users type, and those that clients ask for."""

import base64
import ipaddress
import re
import string
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from wiretape.core.errors import WiretapeError
from wiretape.privacy.names import redact_url

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f:.]+(%\w+)?")
_ALIAS = re.compile(r"/-/(https?)/([^/?]+)(.*)")


class Server(Struct, frozen=True):
    """Where an API or a proxy is. `path` is the start that all its routes share."""

    scheme: str
    host: str
    port: int
    path: str = ""
    #: The header value for the user and password that its URL held.
    authorization: str | None = None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """As a Host header spells it."""
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def alias(self) -> str:
        """The path under which wiretape's own port stands in for it, for clients that use no proxy."""
        return f"/-/{self.scheme}/{self.authority}"


def parse_server(url: str) -> Server:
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
    """The origin that a request target under an alias stands for, and the rest of the target."""
    found = _ALIAS.fullmatch(target)
    return found and (f"{found[1]}://{found[2]}", "/" + found[3].removeprefix("/"))


def ascii_target(raw: bytes) -> str:
    """A request's path and query, with any byte that a URL may not hold escaped."""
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
    """The proxies that the user's own environment names, through which upstream traffic has to go."""

    by_scheme: dict[str, Server] = {}
    #: The entries of NO_PROXY.
    exceptions: tuple[str, ...] = ()

    def proxy_for(self, server: Server) -> Server | None:
        direct = is_this_machine(server.host) or any(_excepts(each, server) for each in self.exceptions)
        return None if direct else self.by_scheme.get(server.scheme)


def _excepts(entry: str, server: Server) -> bool:
    try:
        return ipaddress.ip_address(server.host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        suffix = "." + entry.lower().lstrip("*.")
        return entry == "*" or any(
            f".{name}".lower().endswith(suffix) for name in (server.host, f"{server.host}:{server.port}")
        )
