"""Which calls a page is about: read from its URL, and written into its links."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from wiretape.db.load import check_session
from wiretape.db.reports.browsing import extent
from wiretape.db.reports.filters import Filters
from wiretape.streams.errors import WiretapeError
from wiretape.streams.outcomes import CallWarning, Outcome
from wiretape.streams.units import parse_duration, parse_moment

#: The filters that have a control on every page, and that follow the user from one page to the next.
MAIN_FILTERS = ("since", "until", "session", "model", "host")
ALL_TIME = "all"
_DEFAULT_RANGES = ("1h", "24h", "7d")
_YEARS = range(1900, 3000)


class BadRequestError(WiretapeError):
    pass


def _one_of(choices: dict[str, Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if (name := text.strip().lower()) not in choices:
            raise WiretapeError(f"{text!r} is not one of {', '.join(choices)}")
        return choices[name]

    return parse


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e15:
        raise WiretapeError(f"{text!r} is not a number from 0 up")
    return number


def _whole_number(text: str) -> int:
    if not _number(text).is_integer():
        raise WiretapeError(f"{text!r} is not a whole number")
    return int(float(text))


def _outcomes(text: str) -> tuple[Outcome, ...]:
    return tuple(map(_one_of({each.value: each for each in Outcome}), text.split(",")))


_only = _one_of({"1": True})


class _Parameter(NamedTuple):
    parse: Callable[[str], Any]
    #: How the page describes the filter when it has no control for it.
    wording: str = ""
    field: str | None = None


_PARAMETERS = {
    "session": _Parameter(str),
    "model": _Parameter(str),
    "host": _Parameter(str.strip),
    "q": _Parameter(str.strip, "text has “{}”", "grep"),
    "failed": _Parameter(_only, "failed"),
    "silent": _Parameter(_only, "failed under a 2xx"),
    "side_call": _Parameter(_one_of({"1": True, "0": False}), "side call: {}"),
    "outcome": _Parameter(_outcomes, "outcome: {}", "outcomes"),
    "warning": _Parameter(_one_of({each.value: each for each in CallWarning}), "warning: {}"),
    "status": _Parameter(_whole_number, "HTTP {}"),
    "counted_model": _Parameter(str, "model: {}"),
    "response_model": _Parameter(str, "answered by: {}"),
    "cause": _Parameter(str, "cause: {}"),
    "retry": _Parameter(_one_of({name: name for name in ("none", "any", "worked")}), "retry: {}"),
    "lacking": _Parameter(_one_of({"usage": "usage", "price": "price"}), "no {}"),
    "min_events": _Parameter(_whole_number, "events ≥ {}"),
    "max_events": _Parameter(_whole_number, "events ≤ {}"),
    "min_first_token_ms": _Parameter(_number, "first token ≥ {} ms"),
    "min_gap_ms": _Parameter(_number, "longest gap ≥ {} ms"),
}
# A form sends its empty fields, which mean nothing. Only links send these, and empty is "none".
_MEANT_WHEN_EMPTY = ("counted_model", "response_model", "cause")


@dataclass(frozen=True)
class Scope:
    base_path: str
    now: datetime
    #: The filters as the URL spells them.
    arguments: dict[str, str]
    filters: Filters
    #: Where a long list resumes.
    position: int | None = None

    def link(self, page: str, **changes: object) -> str:
        """To a page with the same filters but for `changes`, in which None removes one."""
        merged = {name: value for name, value in (self.arguments | changes).items() if value is not None}
        return f"{self.base_path}{page}?{urlencode(merged, safe=':,')}".removesuffix("?")

    def calls(self, **changes: object) -> str:
        return self.link("calls", **changes)

    def tab(self, page: str) -> str:
        return self.link(page, **dict.fromkeys(self.arguments.keys() - MAIN_FILTERS))

    def call(self, call_id: int) -> str:
        return f"{self.base_path}calls/{call_id}"

    def session(self, name: str) -> str:
        return f"{self.base_path}sessions?{urlencode({'session': name})}"

    def narrowed_to(self, since: datetime | None) -> "Scope":
        if since is None or since == self.filters.since:
            return self
        arguments = self.arguments | {"since": url_time(since)}
        return replace(self, arguments=arguments, filters=replace(self.filters, since=since))

    @property
    def extra_filters(self) -> dict[str, str]:
        """The wording of each filter that has no control."""
        return {
            name: _PARAMETERS[name].wording.format(value or "none")
            for name, value in self.arguments.items()
            if name not in MAIN_FILTERS
        }


def url_time(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat()


def read_scope(connection: Connection, base_path: str, query: str, now: datetime) -> Scope:
    arguments = _arguments(query)
    position = _parse("from", arguments.pop("from"), _whole_number) if "from" in arguments else None
    values = {
        each.field or name: _parse(name, arguments[name], each.parse)
        for name, each in _PARAMETERS.items()
        if name in arguments
    }
    if "session" in values:
        check_session(connection, values["session"])
    if "since" not in arguments:
        open_ended = arguments.keys() & {"session", "until", "q"}
        default = ALL_TIME if open_ended else _default_range(connection, now)
        arguments = {"since": default, **arguments}
    since, until = (_moment(name, arguments.get(name, ALL_TIME), now) for name in ("since", "until"))
    if since and until and since >= until:
        raise BadRequestError("The range is empty: since must come before until.")
    return Scope(base_path, now, arguments, Filters(since=since, until=until, **values), position)


def _arguments(query: str) -> dict[str, str]:
    arguments: dict[str, str] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        # Names with an underscore in front are Datasette's.
        if name.startswith("_") or not (value.strip() or name in _MEANT_WHEN_EMPTY):
            continue
        if name not in (known := ("since", "until", *_PARAMETERS, "from")):
            raise BadRequestError(f"There is no filter {name!r}. The filters are {', '.join(known[:-1])}.")
        if name not in arguments:
            arguments[name] = value
        elif name == "outcome":
            arguments[name] += f",{value}"
        else:
            raise BadRequestError(f"The filter {name} is given twice.")
    return arguments


def _parse[T](name: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except WiretapeError as error:
        raise BadRequestError(f"Cannot read the filter {name}: {error}.") from error


def _moment(name: str, text: str, now: datetime) -> datetime | None:
    if text.strip().lower() == ALL_TIME:
        return None
    moment = _parse(name, text, lambda text: parse_moment(text, now))
    if moment.year not in _YEARS:
        raise BadRequestError(f"The filter {name} must be between the years {_YEARS[0]} and {_YEARS[-1]}.")
    return moment


def _default_range(connection: Connection, now: datetime) -> str:
    """The shortest that holds every call. Failing that the last week, unless it is empty."""
    first, last = extent(connection) or (now, now)
    if now - last >= timedelta(days=7):
        return ALL_TIME
    return next((each for each in _DEFAULT_RANGES if now - parse_duration(each) <= first), "7d")
