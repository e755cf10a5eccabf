"""A recorder in this process: the proxy, the spool and whatever watches them.

mitmproxy's state is global, so a process can run only one.
"""

import asyncio
import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from wiretape._config import environment
from wiretape._config.base_urls import upstream_variables
from wiretape._config.environment import Endpoint
from wiretape._config.settings import Configuration
from wiretape._recording.monitoring import Monitoring
from wiretape.capture.messages import Judged
from wiretape.capture.spool import Spool
from wiretape.capture.tap import EVERYTHING, Capture, RecordFilter
from wiretape.capture.webhook import Alerter, parse_webhook
from wiretape.core.errors import Option, OptionError
from wiretape.core.installation import require_full
from wiretape.core.tags import Tags
from wiretape.net.addresses import Server, is_own_address
from wiretape.net.authority import check_roots, load_authority, trust_bundle
from wiretape.net.listening import LoopThread, bind, own_url
from wiretape.net.pool import Pool
from wiretape.net.server import HttpServer
from wiretape.net.upstreams import Upstreams
from wiretape.providers.registry import COMMON_PROVIDERS
from wiretape.providers.routes import Provider
from wiretape.relay.forwarding import Relay, ReverseProxy

if TYPE_CHECKING:
    from wiretape.addon.proxy import Proxy


class RecorderOptions(Struct, frozen=True, kw_only=True):
    database: str
    session: str
    configuration: Configuration
    #: Each is URL or NAME=URL. Without any, it is a forward proxy.
    upstream: tuple[str, ...] = ()
    upstream_ca: str | None = None
    host: str = "127.0.0.1"
    port: int = 0
    metrics_port: int | None = None
    alert: str | None = None
    mode: str = "regular"
    store_hosts: tuple[str, ...] = ()
    tunnel_hosts: tuple[str, ...] = ()
    tags: Tags = ()
    #: None is the relay if there is an upstream, and otherwise mitmproxy.
    engine: str | None = None
    guard: str | None = None
    guard_attempts: int | None = None


@contextmanager
def _without_dataframes() -> Iterator[None]:
    """sqlite-utils loads these if they are installed, and a recorder would carry their 80 MB for good."""
    hidden = [name for name in ("numpy", "pandas") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


class LocalRecorder:
    """Creating it checks everything that can be checked without making a file. Entering it starts it."""

    def __init__(
        self, options: RecorderOptions, on_judged: Callable[[Judged], None], on_warning: Callable[[str], None]
    ) -> None:
        self._options = options
        self._settings = options.configuration.settings
        self._environ = options.configuration.environ
        self._home = Path(options.configuration.home)
        self._guard = self._settings.guard(options.guard, options.guard_attempts)
        self._on_judged = on_judged
        self._on_warning = on_warning
        self.upstreams = Upstreams(options.upstream)
        self._webhook = None if options.alert is None else parse_webhook(options.alert)
        if options.engine == "relay" and not self.upstreams:
            why = " stands in for one API, so it needs "
            raise OptionError(Option("engine", "relay"), why, Option("upstream", "URL"))
        self._relays = bool(self.upstreams) and options.engine != "mitmproxy"
        if not self._relays:
            instead = Option("engine", "relay") if self.upstreams else Option("upstream", "URL")
            require_full("recording through a proxy", "mitmproxy", instead=instead)
        self._extra_roots = [Path(options.upstream_ca)] if options.upstream_ca else []
        self._is_proxy = not self.upstreams and options.mode in ("regular", "socks5")
        self._password = environment.proxy_password(options.host, self._environ) if self._is_proxy else None
        listening = options.host, options.port
        self._chain = environment.proxy_chain(self._environ, listening)
        self._pool = Pool(self._chain, self._upstream_roots)
        self._bases = self._real_bases()
        for path in self._extra_roots:
            check_roots(path)
        bind(*listening).close()
        if any(is_own_address(each, listening) for each in self.upstreams.servers.values()):
            why = " is the recorder's own address: give the API's, or another "
            raise OptionError(Option("upstream"), why, Option("port"))

    def __enter__(self) -> Self:
        options = self._options
        with ExitStack() as stack:
            # Closed last, when it has had the last verdicts.
            self.monitoring = Monitoring(options.host, options.metrics_port, stack.enter_context(ExitStack()))
            # Before the proxy, so that the writer process starts while mitmproxy loads.
            with _without_dataframes():
                self.spool = Spool(
                    Path(options.database), self._settings.capture, self._judged, self._on_warning
                )
            stack.callback(self.spool.close)
            # mitmproxy gains nothing from uvloop, and can crash on it.
            self._loop = LoopThread() if self._relays else LoopThread(asyncio.new_event_loop)
            stack.callback(self._loop.close)
            stack.callback(self._loop.call_soon, self._pool.close)
            self._engine = self._loop.run(self._make_engine())
            port = self._loop.run(self._engine.start())
            stack.callback(lambda: self._loop.run(self._engine.stop()))
            # After the proxy, so that a health check that passes means that it is listening.
            self.monitoring.start(self.spool)
            if self._webhook:
                pool, rules = Pool(self._chain, self._upstream_roots), self._settings.alerts
                self.monitoring.alert(Alerter(self._webhook, rules, pool, options.database, self.spool))
            self.spool.start()
            self.endpoint = self._endpoint(own_url(options.host, port))
            self._cleanup = stack.pop_all()
        # Or each full collection would walk all the loaded modules while streams wait.
        gc.freeze()
        return self

    def __exit__(self, *_: object) -> None:
        """Calls that are still open are cut, and end as `recorder_stopped`."""
        self._cleanup.close()

    def stop_listening(self) -> bool:
        """Returns whether any call has yet to end."""
        self._loop.run(self._engine.stop_listening())
        return self._engine.busy

    def drain(self, seconds: float, hurry: Callable[[], bool] = lambda: False) -> None:
        """Take no more calls, and give the open calls this long to finish."""
        self.stop_listening()
        deadline = time.monotonic() + seconds
        while self._engine.busy and time.monotonic() < deadline and not hurry():
            time.sleep(0.02)

    def _judged(self, judged: Judged) -> None:
        self._on_judged(judged)
        self.monitoring.observe(judged)

    def _real_bases(self) -> dict[Provider, Server]:
        if self.upstreams or self._options.mode != "regular" or self._password:
            return {}
        # Never an SDK's default: the app may have one of its own, and its key would go to the wrong API.
        bases = {each: environment.users_base(each, self._environ) for each in COMMON_PROVIDERS}
        return {provider: base for provider, base in bases.items() if base}

    async def _make_engine(self) -> "HttpServer | Proxy":
        options = self._options
        relay = Relay(self._pool, self._settings.idle_seconds, self._guard)
        if not self.upstreams or any(each.scheme == "https" for each in self.upstreams.servers.values()):
            relay.pool.trust()  # now, and not while a call waits
        record_filter = EVERYTHING if self.upstreams else RecordFilter(options.store_hosts)
        capture = Capture(self.spool, options.session, record_filter, options.tags)
        if self._relays:
            answer = ReverseProxy(self.upstreams, relay, capture).answer
            return HttpServer(bind(options.host, options.port), answer, relay.idle_seconds)
        # Imported late: mitmproxy takes most of a second to load.
        from wiretape.addon.proxy import Proxy, ProxyOptions

        load_authority(self._home)
        chosen = ProxyOptions(
            host=options.host,
            port=options.port,
            mode=options.mode,
            upstreams=self.upstreams,
            aliased=tuple(self._bases.values()),
            chain=self._chain,
            tunnel_hosts=options.tunnel_hosts,
            password=self._password,
            home=self._home,
            upstream_roots=self._upstream_roots(),
        )
        return Proxy(chosen, capture, relay)

    def _upstream_roots(self) -> Path:
        return trust_bundle(self._home, self._environ, self._extra_roots)

    def _endpoint(self, url: str) -> Endpoint:
        options, home = self._options, self._home
        if self.upstreams:
            variables = upstream_variables(url, self.upstreams, self._environ)
            variables |= environment.direct_variables(url, self._environ)
            return Endpoint(url, next(iter(self.upstreams.base_urls(url))), variables)
        variables = environment.base_url_variables(url, self._bases, aliased=True)
        if self._is_proxy:
            proxy = url if options.mode == "regular" else url.replace("http", "socks5h", 1)
            variables |= environment.proxy_variables(proxy, self._password, self._environ)
        variables |= environment.trust_variables(home, self._environ, self._extra_roots)
        return Endpoint(url, environment.main_base_url(variables) or url, variables)
