"""Which API each SDK stands for in a replay: its path for matching, and its host for recording misses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from wiretape._config.environment import PROVIDERS, bases_at, default_base, users_base
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.headers import header
from wiretape.core.recording import Request
from wiretape.net.addresses import Server, is_own_address, parse_server
from wiretape.providers.anthropic import ANTHROPIC
from wiretape.providers.openai.hosts import OPENAI
from wiretape.providers.routes import Provider
from wiretape.replay.matching.keys import route_of
from wiretape.replay.matching.library import Library


class RealApis:
    """In order of trust: `upstream`, the user's variables, and the recordings.

    A real API is never guessed at, since a request's key may be for another.
    """

    def __init__(
        self,
        library: Library,
        upstream: str | None,
        environ: Mapping[str, str],
        listening: tuple[str, int],
        *,
        live: bool,
    ) -> None:
        """`live` says that misses will really go there."""
        self._library = library
        self._upstream = None if upstream is None else parse_server(upstream)
        self.bases: dict[Provider, Server] = bases_at(self._upstream, environ) if self._upstream else {}
        for provider in PROVIDERS:
            if provider in self.bases:
                continue
            recorded = list(self._recorded_bases(provider))
            theirs = users_base(provider, environ)
            fits = theirs and (live or not recorded or theirs.path in {base.path for base in recorded})
            if theirs and fits and not is_own_address(theirs, listening):
                self.bases[provider] = theirs
            elif recorded or not live:
                self.bases[provider] = next(iter(recorded), default_base(provider))

    def recorded_providers(self) -> list[Provider]:
        return [provider for provider in PROVIDERS if any(self._recorded_bases(provider))]

    def upstream_of(self, request: Request, alias: str | None) -> Server:
        """For a request that came to the replay's own address, under the alias of this origin or none."""
        if known := self._upstream if alias is None else self._aliased(alias):
            return known
        anthropic = (
            header(request.headers, "anthropic-version") or ANTHROPIC.base_path(request.path) is not None
        )
        base = self.bases.get(ANTHROPIC if anthropic else OPENAI)
        recorded = self._library.origin_of.get(route_of(request))
        if recorded and not (base and (anthropic or OPENAI.base_path(request.path) is not None)):
            return parse_server(recorded)
        if base:
            return base
        raise OptionError(
            "nothing says which API to record this request from: give ", Option("upstream", "URL")
        )

    def _aliased(self, origin: str) -> Server | None:
        return next((base for base in self.bases.values() if base.origin == origin), None)

    def _recorded_bases(self, provider: Provider) -> Iterator[Server]:
        for (_, path), origin in self._library.origin_of.items():
            if (base_path := provider.base_path(path)) is not None:
                with suppress(WiretapeError):
                    yield parse_server(origin + base_path)
