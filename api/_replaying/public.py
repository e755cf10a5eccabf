"""`wiretape.replaying()`."""

import logging
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from wiretape._config.environment import Endpoint
from wiretape._config.settings import default_database, load_configuration
from wiretape._handles import Call, Handle, PathLike, describe_calls
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.analysis.analyze import analyze
from wiretape.analysis.guard.plan import GuardMode
from wiretape.core.errors import WiretapeError
from wiretape.net.upstreams import UpstreamArgument
from wiretape.replay.matching.drift import Drift, drift_report
from wiretape.replay.matching.modes import Match
from wiretape.replay.player import Play
from wiretape.replay.server import Report

log = logging.getLogger("wiretape")


class ReplayError(WiretapeError):
    """A request had no recording, or the run broke a rule such as `strict`."""


class Replayer(Handle):
    """What `replaying()` returns."""

    def __init__(self, options: ReplayOptions) -> None:
        self._options = options
        # Each with the time at which it was asked for.
        self._served: list[tuple[int, Play]] = []

    @property
    def calls(self) -> list[Call]:
        self._started()
        replay = self._replay
        played = [replace(play.as_asked(), started_us=at) for at, play in list(self._served)]
        # A call is linked to one that has ended, and a replay need not take the recorded time.
        calls = [(each, replace(analyze(each, replay.rules), duration_ms=0)) for each in played]
        if replay.miss_recorder:
            calls += replay.miss_recorder.calls()
        calls.sort(key=lambda call: call[0].started_us)
        one_run = [(replace(recording, session=""), analysis) for recording, analysis in calls]
        return describe_calls([(number, *call) for number, call in enumerate(one_run, 1)])

    @property
    def drift(self) -> list[Drift]:
        """Where the requests that were matched by conversation differed from their recordings."""
        self._started()
        return self._replay.player.drift

    def _start(self) -> Endpoint:
        self._replay = LocalReplay(self._options, self._note, load_configuration())
        endpoint = self._replay.__enter__().endpoint
        return endpoint._replace(variables=self._replay.app_variables)

    def _stop(self, error: BaseException | None) -> None:
        self._replay.__exit__()
        if self._replay.miss_recorder:
            self._replay.miss_recorder.add_to_tape()
        if self.drift and not self._replay.fails_on_drift:
            log.warning("%s", drift_report(self.drift))
        if problems := "\n".join(self._replay.problems()):
            if error is None:
                raise ReplayError(problems)
            error.add_note(problems)

    def _note(self, event: Report) -> None:
        if isinstance(event, Play):
            self._served.append((time.time_ns() // 1000, event))
        elif isinstance(event, str):
            log.warning("%s", event)


def replaying(
    *sources: PathLike,
    db: PathLike | None = None,
    call: int | str | None = None,
    speed: float = 1,
    match: Match | None = None,
    ignore: str | Iterable[str] = (),
    strict: bool = False,
    fail_on_drift: bool | None = None,
    fault: str | Iterable[str] = (),
    fault_attempts: int = 1,
    fault_call: int | str | None = None,
    record_missing: bool = False,
    upstream: UpstreamArgument = None,
    upstream_ca: PathLike | None = None,
    allow_hosts: str | Iterable[str] = (),
    port: int = 0,
    guard: GuardMode | None = None,
    guard_attempts: int | None = None,
) -> Replayer:
    """Serve sessions or tapes for the length of a `with` block, at whose end a miss raises ReplayError.

    The arguments are the options of `wiretape replay`. Point a client at `base_url`, or give a child `env`.
    """
    arguments = {name: value for name, value in locals().items() if name not in ("sources", "db")}
    database = Path(db or default_database())
    return Replayer(ReplayOptions.from_arguments(arguments, sources=sources, database=database))
