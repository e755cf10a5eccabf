"""The real APIs behind a replay: which one each SDK stands for, and whose keys the app must not hold."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from wiretape._config.base_urls import unnamed_bases, upstream_variables
from wiretape._config.environment import Variables, default_base, users_base
from wiretape._replaying.options import ReplayOptions
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.recording import Request
from wiretape.core.rules import host_matches
from wiretape.net.addresses import Server, is_own_address, parse_server
from wiretape.net.upstreams import Upstreams
from wiretape.providers import registry
from wiretape.providers.routes import Provider
from wiretape.providers.writing import WRITABLE_DIALECTS
from wiretape.replay.matching.library import Library

PLACEHOLDER_KEY = "offline"


class RealApis:
    """A tape may be a stranger's, so it gives an SDK its base path, but never a host to send a key to."""

    def __init__(
        self,
        library: Library,
        options: ReplayOptions,
        upstreams: Upstreams,
        environ: Mapping[str, str],
        listening: tuple[str, int],
    ) -> None:
        self._library = library
        self._options = options
        self._environ = environ
        self._upstreams = upstreams
        #: The base URLs that the user named, in `upstream` or in variables.
        self._named = unnamed_bases(upstreams, environ)
        #: What each provider's base-URL variable stands for.
        self.bases = dict(self._named)
        for provider in registry.COMMON_PROVIDERS:
            if provider not in self._named:
                self._choose_base(provider, listening)

    def base_url_variables(self, url: str) -> Variables:
        """Returns the variables that point the SDKs at the replay's `url`."""
        variables = {}
        for provider, base in self.bases.items():
            is_aliased = self._options.record_missing and self._options.proxy and provider in self._named
            # Beside named upstreams, a miss that names none has nowhere to go.
            if is_aliased or not (self._options.record_missing and self._upstreams.names):
                variables[provider.base_url_variables[0]] = (
                    url + (base.alias if is_aliased else "") + base.path
                )
        for_upstreams = upstream_variables(url, self._upstreams, self._environ)
        return variables | for_upstreams if self._upstreams.names else for_upstreams | variables

    def placeholder_keys(self, always: Iterable[Provider] = ()) -> Variables:
        """Returns keys that make a real API refuse a client which gets past an offline replay.

        An SDK will not start without a key, so a missing one is supplied for each recorded provider, and for
        those in `always`. No others are, since an app may choose its API by the keys that it finds.
        """
        if self._options.record_missing:
            return {}
        needed = {*always, *self._recorded_providers()}
        keys: Variables = {}
        for provider in registry.PROVIDERS:
            if not self._is_allowed(provider):
                keys |= {name: PLACEHOLDER_KEY for name in provider.key_variables if self._environ.get(name)}
                keys |= missing_keys(needed & {provider}, self._environ)
        return keys

    def assumed_origin(self, request: Request) -> str | None:
        """Returns where a request to the replay's own address would have gone without wiretape."""
        provider = _provider_of(request)
        return (self._named.get(provider) or default_base(provider)).origin if provider else None

    def upstream_of(self, request: Request, alias: str | None) -> Server:
        """Returns the API to forward such a request to. `alias` is the origin that its path names, if any."""
        if alias:
            named = next((base for base in self._named.values() if base.origin == alias), None)
        elif found := self._upstreams.route(request.path):
            named, _ = found
        elif self._upstreams:
            raise WiretapeError(self._upstreams.explain_unknown())
        else:
            provider = _provider_of(request)
            named = self._named.get(provider) if provider else None
        if named is None:
            why = "neither you nor the app named the API to record this request from, and a tape is not"
            raise OptionError(why, " trusted with your key: give ", Option("upstream", "URL"))
        return named

    def _choose_base(self, provider: Provider, listening: tuple[str, int]) -> None:
        is_live = self._options.record_missing
        recorded = list(self._recorded_bases(provider))
        theirs = users_base(provider, self._environ)
        if theirs and not is_own_address(theirs, listening):
            self._named[provider] = theirs
            if is_live or not recorded or theirs.path in {base.path for base in recorded}:
                self.bases[provider] = theirs
                return
        if recorded and default_base(provider) not in recorded:
            self.bases[provider] = recorded[0]
        elif not is_live:
            # When live the variable stays unset, so that the app names its API through the proxy.
            self.bases[provider] = default_base(provider)

    def _is_allowed(self, provider: Provider) -> bool:
        allowed = self._options.allow_hosts
        hosts = list(provider.hosts)
        if provider in self._named:
            hosts.append(self._named[provider].address)
        # Either side can have wildcards.
        return any(host_matches(host, allowed) for host in hosts) or any(
            host_matches(host, provider.hosts) for host in allowed
        )

    def _recorded_providers(self) -> Iterator[Provider]:
        yield from (provider for provider in registry.COMMON_PROVIDERS if any(self._recorded_bases(provider)))
        if self._library.scripted:
            yield from (provider for dialect in WRITABLE_DIALECTS for provider in dialect.providers)
        hosts = (origin.partition("://")[2] for origin in self._library.origins)
        yield from filter(None, map(registry.provider_of_host, hosts))

    def _recorded_bases(self, provider: Provider) -> Iterator[Server]:
        for origin, path in self._library.urls:
            if (base_path := provider.base_path(path)) is not None:
                with suppress(WiretapeError):
                    yield parse_server(origin + base_path)


def missing_keys(providers: Iterable[Provider], environ: Mapping[str, str]) -> Variables:
    """Returns a placeholder for each of these providers that has no key in `environ`."""
    keyless = [each for each in providers if not any(map(environ.get, each.key_variables))]
    return {name: PLACEHOLDER_KEY for each in keyless for name in each.key_variables[:1]}


def _provider_of(request: Request) -> Provider | None:
    """The provider whose base-URL variable a request followed. A format that names none is the first's."""
    candidates = registry.dialect_of_errors(request).providers or registry.COMMON_PROVIDERS
    return next((each for each in registry.COMMON_PROVIDERS if each in candidates), None)
