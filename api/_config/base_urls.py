"""Chooses the base-URL variables that point an app's SDKs at a reverse proxy's upstreams.

An SDK sends its key to its base URL, so a variable is set only where something that the user gave says which
upstream it stands for.
"""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from wiretape._config.environment import Variables, base_url_variables, default_base, users_base
from wiretape.core.errors import WiretapeError
from wiretape.core.rules import host_matches
from wiretape.net.addresses import Server, is_loopback, is_this_machine, parse_server
from wiretape.net.upstreams import UNNAMED, Upstreams, is_under
from wiretape.providers.registry import COMMON_PROVIDERS, PROVIDERS
from wiretape.providers.routes import Provider

_PROVIDERS = [provider for provider in PROVIDERS if provider.base_url_variables]
_VERSION = re.compile(r"/v\d\w*$")


def upstream_variables(url: str, upstreams: Upstreams, environ: Mapping[str, str]) -> Variables:
    """Returns the variables for a wiretape at `url`."""
    paths = base_url_variables("", unnamed_bases(upstreams, environ), aliased=False)
    for provider in _PROVIDERS:
        paths |= _provider_paths(provider, upstreams, environ)
    return {variable: url + path for variable, path in paths.items()}


def unnamed_bases(upstreams: Upstreams, environ: Mapping[str, str]) -> dict[Provider, Server]:
    """Returns the base URL for each of the two common SDKs that a single unnamed upstream is meant for."""
    server = upstreams.servers.get(UNNAMED)
    if server is None or upstreams.names:
        return {}
    owners = [each for each in _PROVIDERS if _provider_paths(each, upstreams, environ)]
    if not all(_may_speak_other_formats(each, server) for each in owners):
        return {}
    chosen = [
        each
        for each in COMMON_PROVIDERS
        if (users_base(each, environ) or default_base(each)).origin == server.origin
    ]
    if not chosen:
        copied, *others = COMMON_PROVIDERS
        chosen = [each for each in others if each.name in server.host + server.path] or [copied]
    # A server on this machine may well speak both, and is trusted with either key.
    if is_loopback(server.host):
        chosen += [each for each in COMMON_PROVIDERS if not users_base(each, environ)]
    return {each: replace(server, path=_sdk_path(each, server)) for each in chosen}


def _provider_paths(provider: Provider, upstreams: Upstreams, environ: Mapping[str, str]) -> Variables:
    """Returns the path on wiretape's port for each of a provider's variables that has an upstream."""
    paths = {}
    for variable in provider.base_url_variables:
        theirs = _parse_variable(environ.get(variable, ""), provider)
        if theirs and (name := _upstream_at(theirs, upstreams)) is not None:
            paths[variable] = upstreams.prefix(name) + theirs.path
    # Libraries fall back on the first variable, so setting another would override the user's choice.
    first = provider.base_url_variables[0]
    if first in paths:
        return paths
    if server := upstreams.servers.get(provider.name):
        by_name = upstreams.prefix(provider.name) + _sdk_path(provider, server)
        return dict.fromkeys(provider.base_url_variables, by_name) | paths
    server = upstreams.servers.get(UNNAMED)
    if server and _is_own_server(provider, server) and not environ.get(first):
        paths[first] = _sdk_path(provider, server)
    return paths


def _parse_variable(value: str, provider: Provider) -> Server | None:
    """Reads a variable's URL. One without a scheme is a host, and its port defaults to the provider's."""
    with suppress(WiretapeError):
        if "://" in value:
            return parse_server(value)
        if value and provider.base_url:
            port = "" if re.search(r":\d+$", value) else f":{default_base(provider).port}"
            return parse_server(f"http://{value.strip()}{port}")
    return None


def _upstream_at(base: Server, upstreams: Upstreams) -> str | None:
    """Finds the upstream that a base URL names. Of several on one server, the longest path wins."""
    fitting = [
        name
        for name, server in upstreams.servers.items()
        if _is_same_server(base, server)
        and (is_under(server.path, base.path) or _VERSION.sub("", server.path) == base.path)
    ]
    return max(fitting, key=lambda name: len(upstreams.servers[name].path), default=None)


def _is_same_server(one: Server, other: Server) -> bool:
    is_local = is_this_machine(one.host) and is_this_machine(other.host)
    return (one.scheme, one.port) == (other.scheme, other.port) and (is_local or one.host == other.host)


def _is_own_server(provider: Provider, server: Server) -> bool:
    is_default = provider.base_url is not None and _is_same_server(default_base(provider), server)
    return is_default or host_matches(server.host, provider.hosts)


def _sdk_path(provider: Provider, server: Server) -> str:
    """Returns the part of an upstream's path that a provider's SDKs do not add themselves."""
    default = default_base(provider) if provider.base_url else None
    if default and _is_same_server(default, server):
        return default.path
    if default and default.path:
        return server.path or default.path
    return _VERSION.sub("", server.path)


def _may_speak_other_formats(provider: Provider, server: Server) -> bool:
    """Whether an upstream that is known to be this provider's may also be meant for the two common SDKs."""
    is_local = provider.base_url is not None and is_this_machine(default_base(provider).host)
    copied = COMMON_PROVIDERS[0]
    has_copied_path = server.path.endswith((default_base(copied).path, f"/{copied.name}"))
    return provider in COMMON_PROVIDERS or is_local or has_copied_path
