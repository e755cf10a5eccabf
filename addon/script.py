"""The recorder as an addon for a mitmdump of the user's own."""

import logging
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from wiretape.addon.proxy import FAITHFUL_OPTIONS
from wiretape.addon.tee import Tee
from wiretape.capture.choice import CallChoice
from wiretape.capture.messages import CaptureSettings, Judged
from wiretape.capture.spool import Spool
from wiretape.capture.tap import Capture
from wiretape.streams.errors import WiretapeError
from wiretape.streams.sessions import checked_session, default_session

log = logging.getLogger("wiretape")


class Wiretape:
    def __init__(self, database: Path, settings: Callable[[], CaptureSettings]) -> None:
        self._database = database
        self._settings = settings
        self.addons: list[Tee] = []

    def load(self, loader: Loader) -> None:
        loader.add_option("wiretape_db", str, str(self._database), "The database that wiretape records into.")
        loader.add_option("wiretape_session", str, "", "The session that wiretape records under.")

    def running(self) -> None:
        if self.addons:
            return
        try:
            session = checked_session(ctx.options.wiretape_session or default_session([], datetime.now()))
            self._spool = Spool(Path(ctx.options.wiretape_db), self._settings(), _log_call, _log_warning)
            self._spool.start()
        except WiretapeError as error:
            # An error that is logged during start-up makes mitmdump exit.
            log.error("wiretape: %s", error)
            return
        ctx.options.update(**FAITHFUL_OPTIONS)
        self.addons.append(Tee(Capture(self._spool, session, CallChoice([]))))
        log.info("wiretape: recording session %s into %s", session, ctx.options.wiretape_db)

    def done(self) -> None:
        if self.addons:
            self.addons.pop().done()
            self._spool.close()


def _log_call(judged: Judged) -> None:
    log.info("wiretape: call %s is %s: %a", judged.call["id"], judged.call["outcome"], judged.call["reason"])


def _log_warning(text: str) -> None:
    log.warning("wiretape: %a", text)
