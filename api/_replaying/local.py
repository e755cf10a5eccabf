"""A replay in this process, on a thread of its own. Any number can run at once."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

from wiretape._config import environment
from wiretape._config.environment import Endpoint
from wiretape._config.settings import Configuration
from wiretape._replaying.options import ReplayOptions
from wiretape._replaying.real_apis import RealApis
from wiretape._replaying.sources import Sources
from wiretape.analysis.faults.specs import parse_fault
from wiretape.capture.tap import RecordFilter
from wiretape.core.errors import Option, OptionError
from wiretape.core.recording import Recording
from wiretape.core.units import plural
from wiretape.net.addresses import parse_server
from wiretape.net.authority import server_context, trust_bundle
from wiretape.net.listening import LoopThread, listen, own_url
from wiretape.net.pool import Pool
from wiretape.net.upstreams import Upstreams, upstream_list
from wiretape.relay.forwarding import Relay
from wiretape.replay.access import Access
from wiretape.replay.matching.drift import drift_report
from wiretape.replay.matching.keys import Comparison
from wiretape.replay.matching.library import Entry, Library
from wiretape.replay.matching.matcher import Matcher, MatchOptions
from wiretape.replay.matching.misses import Miss
from wiretape.replay.matching.rerun import unchanged_calls
from wiretape.replay.miss_recorder import MissRecorder
from wiretape.replay.player import Faults, Play, Player
from wiretape.replay.server import ReplayServer, Report

_MAX_REPORTED = 10


class LocalReplay:
    """`report` gets each play, miss and warning, on the server's thread."""

    def __init__(
        self,
        options: ReplayOptions,
        report: Callable[[Report], None],
        configuration: Configuration,
        shared: socket.socket | None = None,
    ) -> None:
        """`shared` is a listening socket to take turns on, in place of a port of its own."""
        options.check()
        self.options = options
        self._match = options.match or configuration.settings.match
        if options.fail_on_drift and self._match != "conversation":
            raise OptionError(Option("fail_on_drift", True), " needs ", Option("match", "conversation"))
        self._would_fail_on_drift = _fails_on_drift(options, configuration)
        self.fails_on_drift = self._would_fail_on_drift and self._match == "conversation"
        self._guard = configuration.settings.guard(options.guard, options.guard_attempts)
        self.upstreams = Upstreams(options.upstream or upstream_list(configuration.settings.upstream))
        self._shared = shared
        self._server: ReplayServer | None = None
        self._configuration = configuration
        self._home = Path(configuration.home)
        self.rules = configuration.settings.rules
        self.miss_count = 0
        self.miss_recorder: MissRecorder | None = None
        self._misses: dict[str, None] = {}
        self._report = report
        self._environ = configuration.environ
        self._extra_roots = [Path(options.upstream_ca)] if options.upstream_ca else []

    def __enter__(self) -> Self:
        options = self.options
        with ExitStack() as stack:
            self._listener = self._shared or stack.enter_context(listen(options.host, options.port))
            self._listening = self._listener.getsockname()[:2]
            sources = Sources(options.sources, options.database, self.rules, stack)
            library = self._library(sources)
            self.apis = RealApis(library, options, self.upstreams, self._environ, self._listening)
            self.player = self._player(library, sources)
            if options.record_missing:
                self.miss_recorder = stack.enter_context(closing(self._miss_recorder(sources)))
            password = environment.proxy_password(options.host, self._environ) if options.proxy else None
            self.access = self._access(password)
            self._new_server = partial(
                self._server_class(),
                self.player,
                self.rules,
                self.note,
                self.access,
                self._relay(),
                self.miss_recorder,
                self.upstreams,
                self.apis.upstream_of,
            )
            self.endpoint = self._endpoint(own_url(options.host, self._listening[1]), password)
            self._loop = LoopThread()
            stack.callback(self._loop.close)
            self.resume()
            stack.callback(self.pause)
            if self.miss_recorder:
                stack.callback(self.miss_recorder.wait_for_open_calls)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def pause(self) -> None:
        """Close its connections, and leave new ones to whoever shares its socket."""
        if self._server:
            self._loop.run(self._server.stop())
            self._server = None

    def resume(self) -> None:
        if self._server is None:
            self._server = self._new_server()
            self._loop.run(self._server.start(self._listener.dup()))

    @property
    def app_variables(self) -> environment.Variables:
        """The endpoint's variables, and placeholders for the providers' keys."""
        return self.endpoint.variables | self.apis.placeholder_keys()

    def problems(self) -> list[str]:
        """Returns the reasons for which the run should fail."""
        problems = list(self._misses)
        if self.miss_count > len(problems):
            problems.append(f"That makes {plural(self.miss_count, 'miss')} in all.")
        if self.options.strict and (unplayed := self._unplayed()):
            labels = ", ".join(entry.label for entry in unplayed[:_MAX_REPORTED])
            more = ", …" if len(unplayed) > _MAX_REPORTED else ""
            problems.append(
                f"Matching is strict, and {plural(len(unplayed), 'recording')} went unplayed: {labels}{more}."
            )
        if self.fails_on_drift and self.player.drift:
            problems.append(drift_report(self.player.drift))
        return problems

    def note(self, event: Report) -> None:
        """Counts an event, and passes it on to `report`."""
        if isinstance(event, Miss):
            self.miss_count += 1
            if len(self._misses) < _MAX_REPORTED:
                self._misses[str(event)] = None
        if isinstance(event, Play):
            for attempt in event.earlier:
                self._report(attempt)
        self._report(event)

    def unchanged_calls(self, new_calls: list[Recording]) -> list[Recording] | None:
        """Returns the sources' recordings of these calls, if recording them again has changed nothing."""
        options = self.options
        with ExitStack() as stack:
            sources = Sources(options.sources, options.database, self.rules, stack)
            comparison = Comparison(options.ignore)
            library = sources.library(comparison, self._report, may_be_new=True, test=options.test)
            matcher = Matcher(library, MatchOptions(match=self._match, strict=True), self.rules, self._report)
            return unchanged_calls(matcher, new_calls, self.rules)

    def _unplayed(self) -> list[Entry]:
        """The recordings that strict matching misses. A test that records leaves those to its mode."""
        test = self.options.test
        if test and self.miss_recorder:
            return []
        has_own = any(entry.belongs_to(test) for entry in self.player.library.entries)
        return [entry for entry in self.player.unplayed if entry.belongs_to(test) or not has_own]

    def _library(self, sources: Sources) -> Library:
        options = self.options
        comparison = Comparison(options.ignore)
        if options.call is not None:
            return sources.single(options.call, comparison)
        if options.serves_nothing:
            return Library([], comparison)
        return sources.library(comparison, self._report, may_be_new=options.record_missing, test=options.test)

    def _player(self, library: Library, sources: Sources) -> Player:
        options = self.options
        faults = tuple(map(parse_fault, options.fault))
        target = None if options.fault_call is None else sources.find_in(library, options.fault_call)
        matching = MatchOptions(
            match=self._match if options.call is None else "any",
            strict=options.strict,
            or_next=options.or_next,
            fail_on_drift=self._would_fail_on_drift,
            drift_is_miss=self.fails_on_drift and options.record_missing and options.test is not None,
            assumed_origin=self.apis.assumed_origin,
        )
        return Player(
            Matcher(library, matching, self.rules, self._report),
            speed=options.speed,
            faults=Faults(faults=faults, attempts=options.fault_attempts, target=target),
            guard=self._guard,
            format_option=options.format_option,
            warn=self._report,
        )

    def _miss_recorder(self, sources: Sources) -> MissRecorder:
        destination = next(iter(sources.sources), None)
        capture = self._configuration.settings.capture
        return MissRecorder(destination, self.options.database, capture, self._record_filter(), self._report)

    def _record_filter(self) -> RecordFilter:
        servers = [*map(parse_server, self.player.library.origins), *self.apis.bases.values()]
        servers += self.upstreams.servers.values()
        return RecordFilter({server.authority for server in servers})

    def _server_class(self) -> Callable[..., ReplayServer]:
        return ReplayServer

    def _access(self, password: str | None) -> Access | None:
        if not self.options.proxy:
            return None
        return Access(
            self.player.library.origins,
            allowed_hosts=self.options.allow_hosts,
            password=password,
            certify=partial(server_context, self._home),
        )

    def _relay(self) -> Relay:
        chain = environment.proxy_chain({}, self._listening)
        if self.options.allow_hosts or self.options.record_missing:
            chain = environment.proxy_chain(self._environ, self._listening)
        roots = partial(trust_bundle, self._home, self._environ, self._extra_roots)
        return Relay(Pool(chain, roots), self._configuration.settings.idle_seconds, self._guard)

    def _endpoint(self, url: str, password: str | None) -> Endpoint:
        options, home = self.options, self._home
        variables = self.apis.base_url_variables(url)
        if options.proxy:
            variables |= environment.proxy_variables(url, password, self._environ)
            variables |= environment.trust_variables(home, self._environ, self._extra_roots)
        else:
            variables |= environment.direct_variables(url, self._environ)
        if self.upstreams.names:
            return Endpoint(url, next(iter(self.upstreams.base_urls(url))), variables)
        return Endpoint(url, environment.main_base_url(variables) or f"{url}/v1", variables)


def _fails_on_drift(options: ReplayOptions, configuration: Configuration) -> bool:
    # In a sweep's trial, a failure for drift would pass for the app noticing the fault.
    if options.or_next:
        return False
    choices = options.fail_on_drift, configuration.settings.fail_on_drift, options.test is not None
    return next(choice for choice in choices if choice is not None)
