"""The recorder as an addon for a mitmdump of the user's own."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import certifi
from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from wiretape.addon.handover import Handover, check_mitmproxy
from wiretape.addon.proxy import FAITHFUL_OPTIONS
from wiretape.addon.tee import Tee
from wiretape.capture.messages import CaptureSettings, Judged
from wiretape.capture.spool import Spool
from wiretape.capture.tap import Capture, RecordFilter
from wiretape.core.errors import WiretapeError
from wiretape.core.sessions import checked_session, default_session
from wiretape.net.addresses import ProxyChain
from wiretape.net.pool import Pool
from wiretape.relay.forwarding import Relay

log = logging.getLogger("wiretape")


class Wiretape:
    def __init__(self, database: Path, settings: Callable[[], CaptureSettings]) -> None:
        self._database = database
        self._settings = settings
        self.addons: list[Handover | Tee] = []

    def load(self, loader: Loader) -> None:
        loader.add_option("wiretape_db", str, str(self._database), "The database that wiretape records into.")
        loader.add_option("wiretape_session", str, "", "The session that wiretape records under.")

    def running(self) -> None:
        if self.addons:
            return
        try:
            check_mitmproxy()
            session = checked_session(ctx.options.wiretape_session or default_session([], datetime.now()))
            self._spool = Spool(Path(ctx.options.wiretape_db), self._settings(), _log_call, _log_warning)
            self._spool.start()
        except WiretapeError as error:
            # An error that is logged during start-up makes mitmdump exit.
            log.error("wiretape: %s", error)
            return
        ctx.options.update(**FAITHFUL_OPTIONS)
        self._capture = Capture(self._spool, session, RecordFilter([]))
        self.addons.append(tee := Tee(self._capture, _relay_like_mitmdump()))
        if tee.handover:
            self.addons.append(tee.handover)
            self._starting = asyncio.create_task(tee.handover.server.start())
        log.info("wiretape: recording session %s into %s", session, ctx.options.wiretape_db)

    def done(self) -> None:
        if self.addons:
            self.addons.clear()
            self._capture.stop()
            self._spool.close()


def _relay_like_mitmdump() -> Relay | None:
    """Makes a relay that connects as mitmdump does. Returns None if mitmdump has options that it lacks."""
    options = ctx.options
    unsupported = ("ssl_insecure", "client_certs", "ssl_verify_upstream_trusted_confdir", "connect_addr")
    if any(getattr(options, name, None) for name in unsupported) or "upstream:" in "".join(options.mode):
        return None
    roots = Path(options.ssl_verify_upstream_trusted_ca or certifi.where()).expanduser()
    return Relay(Pool(ProxyChain(), lambda: roots), options.tcp_timeout)


def _log_call(judged: Judged) -> None:
    log.info("wiretape: call %s is %s: %a", judged.call["id"], judged.call["outcome"], judged.call["reason"])


def _log_warning(text: str) -> None:
    log.warning("wiretape: %a", text)
