"""Declares a replay's options, for the commands, the Python API, the pytest marker and JavaScript."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import msgspec

from wiretape._config.settings import default_database
from wiretape._handles import PathLike, as_tuple
from wiretape.core.errors import Option, OptionError, OptionFormatter, as_argument
from wiretape.net.authority import check_roots
from wiretape.net.upstreams import upstream_list
from wiretape.replay.matching.modes import MATCHES, Match

MIN_SPEED = 0.001
_MATCH_HELP = (
    "stable (the default): by method, path, query and body, apart from the clock's date, generated ids,"
    " temporary folders and durations. exact: with those too. conversation: by what was asked and answered,"
    " for agents. order: the next call recorded on that path."
)


def _flag(default: Any, metavar: str | None, text: str) -> Any:
    """Declares an option that is also a flag, with its help. Those that `record` shares are in cli/."""
    return field(default=default, metadata={"metavar": metavar, "help": text})


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    sources: tuple[PathLike, ...] = ()
    database: Path = field(default_factory=default_database)
    call: str | None = _flag(None, "ID", "Serve this one call to any request.")
    speed: float = _flag(1.0, "X", "1, the default, is the recorded pace; 0 never waits.")
    match: Match | None = _flag(None, None, _MATCH_HELP)  # noqa: RUF009
    ignore: tuple[str, ...] = _flag(
        (), "PATH", "Leave this out of matching, such as metadata.user_id or 'messages[*].id'."
    )
    strict: bool = _flag(False, None, "Serve each recording once only, and fail if one goes unplayed.")
    fail_on_drift: bool | None = _flag(None, None, "With --match conversation, fail if a request drifted.")
    fault: tuple[str, ...] = _flag(
        (),
        "SPEC",
        "Break each call: cut@N, end@N, notice@N, error@N, stall@N:SECONDS, http:STATUS or split:BYTES."
        " N is the events delivered first, or a percentage.",
    )
    fault_attempts: int = _flag(1, "N", "Break this many attempts at a call. Default: 1.")
    fault_call: str | None = _flag(None, "ID", "Break only this call.")
    record_missing: bool = _flag(
        False, None, "Send misses to the real API, and add them to the first source."
    )
    upstream: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = _flag(
        (), "HOST", "Let the app reach this host, unless it was recorded. Takes *."
    )
    upstream_ca: str | None = None
    guard: str | None = None
    guard_attempts: int | None = None
    host: str = "127.0.0.1"
    port: int = 0

    # The rest are set by wiretape, not by users.
    proxy: bool = True
    #: Give a request that matches nothing the next recording of its route.
    or_next: bool = False
    #: Leave the sources unread, so that every request is a miss.
    serves_nothing: bool = False
    #: The name of the test that the replay is for. Its own calls on a shared tape come first.
    test: str | None = None
    #: How messages name an option.
    format_option: OptionFormatter = as_argument

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], **others: Any) -> Self:
        """Checks and converts a user's arguments, in which a string can stand for a list of one."""
        types = {each.name: each.type for each in fields(cls)}
        return cls(
            **{name: _convert(name, value, types[name]) for name, value in arguments.items()}, **others
        )

    def check(self) -> None:
        """Raises OptionError for a value or a combination that cannot work."""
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
        if self.fault_call is not None and not self.fault:
            raise OptionError(Option("fault_call"), " needs a ", Option("fault"))
        if self.upstream_ca:
            check_roots(Path(self.upstream_ca))


def _convert(name: str, value: Any, kind: Any) -> Any:
    if name == "upstream" and isinstance(value, Iterable | None):
        value = upstream_list(value)
    elif kind == tuple[str, ...] and isinstance(value, Iterable):
        value = as_tuple(value)
    elif kind == str | None and isinstance(value, int | os.PathLike):
        value = str(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        why = f"it takes {', '.join(MATCHES)}" if name == "match" else str(error).partition(" - at ")[0]
        raise OptionError(Option(name), f" cannot be {value!r}: {why}") from None
