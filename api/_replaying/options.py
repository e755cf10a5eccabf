"""What a replay is asked to do, by a command, the Python API or the pytest plugin."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from wiretape._config.settings import default_database
from wiretape._handles import PathLike
from wiretape.core.errors import Option, OptionError, OptionFormatter, as_argument
from wiretape.net.authority import check_roots
from wiretape.replay.matching.modes import Match

MIN_SPEED = 0.001


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    sources: tuple[PathLike, ...] = ()
    database: Path = field(default_factory=default_database)
    call: str | None = None
    speed: float = 1
    #: None leaves it to the settings.
    match: Match | None = None
    #: Give a request that matches nothing the next recording of its route.
    or_next: bool = False
    fail_on_drift: bool = False
    ignore: tuple[str, ...] = ()
    strict: bool = False
    faults: tuple[str, ...] = ()
    fault_attempts: int = 1
    fault_call: str | None = None
    guard: str | None = None
    guard_attempts: int | None = None
    record_missing: bool = False
    #: Serve nothing, and replace the tape with what is recorded.
    rewrite: bool = False
    upstream: str | None = None
    upstream_ca: str | None = None
    proxy: bool = True
    allow_hosts: tuple[str, ...] = ()
    #: Let all but LLM calls through, to any host.
    passes_other_traffic: bool = False
    host: str = "127.0.0.1"
    port: int = 0
    #: How messages name an option.
    spell: OptionFormatter = as_argument

    def check(self) -> None:
        if not (self.speed == 0 or MIN_SPEED <= self.speed < math.inf):
            raise OptionError(
                Option("speed"), f" takes 0, which never waits, or a number from {MIN_SPEED} up"
            )
        if self.fault_attempts < 1:
            raise OptionError(Option("fault_attempts"), " takes a number from 1 up")
        if self.record_missing and self.call is not None:
            raise OptionError(
                Option("call"),
                " answers every request, so ",
                Option("record_missing", True),
                " would have nothing to record",
            )
        if self.fault_call is not None and not self.faults:
            raise OptionError(Option("fault_call"), " needs a ", Option("fault"))
        if self.upstream_ca:
            check_roots(Path(self.upstream_ca))
