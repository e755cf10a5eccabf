"""Chooses where a recorded request is sent again, and with which key.

A recording may be a stranger's, so a key goes only to a host that the user named or to its own provider.
"""

import socket
from collections.abc import Mapping
from typing import NamedTuple

from wiretape._config.environment import users_base
from wiretape.core.errors import Option, OptionError
from wiretape.core.headers import Headers
from wiretape.core.recording import Recording, Request
from wiretape.net.addresses import Server, is_loopback, parse_server
from wiretape.net.routing import split_target
from wiretape.net.upstreams import UNNAMED, Upstreams, is_under
from wiretape.providers.registry import COMMON_PROVIDERS, PROVIDERS, dialect_of_errors, provider_of_host
from wiretape.providers.routes import Provider
from wiretape.replay.matching.library import origin_of


class Destination(NamedTuple):
    server: Server
    target: str
    #: The header with the key, or none.
    login: Headers


def choose_destination(
    recording: Recording, upstreams: Upstreams, environ: Mapping[str, str], *, is_own_session: bool
) -> Destination:
    request = recording.request
    recorded = parse_server(origin_of(request))
    providers = _providers_of(request)
    upstream = _upstream_for(recorded, providers, upstreams)
    keyless = []
    for provider in providers:
        server = upstream or users_base(provider, environ)
        login = _login(provider, environ)
        if server is None and recorded.scheme == "https" and recorded.authority in provider.hosts:
            if login:
                return _destination(recorded, request, login)
        elif server and login:
            return _destination(server, request, login)
        elif server:
            keyless.append(server)
    if keyless:
        return _destination(keyless[0], request, ())
    if is_own_session and is_loopback(recorded.host) and recording.machine == socket.gethostname():
        return _destination(recorded, request, ())
    owner = provider_of_host(request.host)
    if owner and recorded.authority in owner.hosts and owner.key_variables:
        raise OptionError(f"set {owner.key_variables[0]} to your key, or give ", Option("upstream", "URL"))
    raise OptionError(
        f"only the recording names {recorded.authority}, and it is not trusted with your key: give ",
        Option("upstream", "URL"),
    )


def _upstream_for(recorded: Server, providers: list[Provider], upstreams: Upstreams) -> Server | None:
    """Chooses the upstream at the recorded address, or else the one that has the provider's name, or none."""
    if not upstreams:
        return None
    own_names = [provider.name for provider in providers]
    other_names = {provider.name for provider in PROVIDERS} - set(own_names)
    at_its_address = [name for name, server in upstreams.servers.items() if server.origin == recorded.origin]
    for name in (*at_its_address, *own_names, UNNAMED):
        if name in upstreams.servers and name not in other_names:
            return upstreams.servers[name]
    why = f"no upstream stands for {recorded.authority}: name one {own_names[0]}, or give "
    raise OptionError(why, Option("upstream", "URL"))


def _providers_of(request: Request) -> list[Provider]:
    """The provider of the request's host, and then the one whose format it has."""
    of_format = (dialect_of_errors(request).providers or COMMON_PROVIDERS)[0]
    return list(dict.fromkeys(filter(None, [provider_of_host(request.host), of_format])))


def _login(provider: Provider, environ: Mapping[str, str]) -> Headers:
    keys = (environ.get(name, "").strip() for name in provider.key_variables)
    name, prefix = provider.key_header
    return ((name, prefix + key),) if (key := next(filter(None, keys), None)) else ()


def _destination(server: Server, request: Request, login: Headers) -> Destination:
    """Moves a request under another server's base path, unless it is there already."""
    target = split_target(request.url)[1]
    if server.path and not is_under(server.path, target):
        bases = (provider.base_path(request.path) for provider in COMMON_PROVIDERS)
        target = server.path + target.removeprefix(next((base for base in bases if base is not None), ""))
    if server.authorization and not login:
        login = (("Authorization", server.authorization),)
    return Destination(server, target, login)
