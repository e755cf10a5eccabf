"""The APIs that a reverse proxy serves, and which of them a request is for.

A request goes only where its path says. One that names no upstream goes nowhere, since it holds a key.
"""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.jsontext import shorten
from wiretape.net.addresses import Server, parse_server

#: As the Python API takes them: a URL, a mapping of names to URLs, or a list of URL and NAME=URL.
UpstreamArgument: TypeAlias = str | Mapping[str, str] | Iterable[str] | None
#: The key of the one upstream that may be given without a name.
UNNAMED = ""
_NAMED_URL = re.compile(r"([^=:]*)=(.*)", re.DOTALL)
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_FIRST_SEGMENT = re.compile(r"/([^/?]*)(.*)")
_API_ROOT = re.compile(r"/(v\d\w*|api)([/?]|$)")


class Upstreams:
    def __init__(self, given: Iterable[str] = ()) -> None:
        """Each of `given` is URL or NAME=URL."""
        self.servers: dict[str, Server] = {}
        for text in given:
            name, server = _parse(text)
            if name == UNNAMED and name in self.servers:
                why = " is given twice without a name: serve several APIs with "
                raise OptionError(Option("upstream"), why, Option("upstream", "NAME=URL"))
            if name in self.servers:
                raise WiretapeError(f"two upstreams are named {name}")
            self.servers[name] = server
        if (unnamed := self.servers.get(UNNAMED)) and (taken := self._name_in(unnamed.path)):
            raise WiretapeError(f"the name {taken} would hide the unnamed upstream's path {unnamed.path}")

    def __bool__(self) -> bool:
        return bool(self.servers)

    @property
    def names(self) -> list[str]:
        return [name for name in self.servers if name != UNNAMED]

    def prefix(self, name: str) -> str:
        """Returns the path on wiretape's port that stands for the root of this upstream's server."""
        return f"/{name}" if name else ""

    def base_urls(self, url: str) -> dict[str, Server]:
        """Returns each upstream by its base URL on a wiretape at `url`."""
        return {url + self.prefix(name) + server.path: server for name, server in self.servers.items()}

    def route(self, target: str) -> tuple[Server, str] | None:
        """Returns the server that a request is for, and the target to send it."""
        if name := self._name_in(target):
            server, rest = self.servers[name], target[len(name) + 1 :]
            # A base URL may end at the name, and leave the upstream's own path out.
            rest = rest if _starts_at_root(rest, server) else server.path + rest
            return server, "/" + rest.removeprefix("/")
        unnamed = self.servers.get(UNNAMED)
        if unnamed is None:
            return None
        # Beside named upstreams, any other path may be a name that was mistyped.
        is_its_path = is_under(unnamed.path, target) if unnamed.path else _API_ROOT.match(target)
        return (unnamed, target) if is_its_path or not self.names else None

    def explain_unknown(self) -> str:
        """Words the 404 for a request that names no upstream."""
        paths = ", ".join(f"/{name}/" for name in self.names)
        return f"no upstream has that name, so the request was sent nowhere: the named ones are under {paths}"

    def _name_in(self, target: str) -> str | None:
        found = _FIRST_SEGMENT.fullmatch(target)
        return found[1].lower() if found and found[1].lower() in self.names else None


def upstream_list(argument: UpstreamArgument) -> tuple[str, ...]:
    """Converts an argument or a settings table into the values of a repeated flag."""
    if isinstance(argument, Mapping):
        return tuple(f"{name}={url}" for name, url in argument.items())
    return (argument,) if isinstance(argument, str) else tuple(argument or ())


def _parse(text: str) -> tuple[str, Server]:
    named = _NAMED_URL.fullmatch(text)
    if named is None:
        return UNNAMED, parse_server(text)
    name = named[1].strip().lower()
    if not _NAME.fullmatch(name):
        shown = shorten(name.partition("?")[0], 40)
        raise WiretapeError(f"{shown!r} cannot name an upstream: use up to 64 letters, digits or any of _.-")
    return name, parse_server(named[2])


def _starts_at_root(target: str, server: Server) -> bool:
    """Whether a target starts as the server's path does, or with another version in that path's place."""
    first_segment = "/".join(server.path.split("/")[:2])
    return is_under(first_segment, target) or bool(
        _API_ROOT.fullmatch(server.path) and _API_ROOT.match(target)
    )


def is_under(path: str, target: str) -> bool:
    return target.startswith(path) and target[len(path) : len(path) + 1] in ("", "/", "?")
