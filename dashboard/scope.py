"""Which calls a page is about: read from its URL, and written into its links.

A control changes one filter and keeps all the others. A figure's link only ever narrows them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlencode

from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Rules
from wiretape.core.units import parse_duration, parse_moment
from wiretape.dashboard.filters import PARAMETERS, Parameter, whole_number
from wiretape.db.load import check_session
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import extent, with_open_calls

ALL_TIME = "all"
_DEFAULT_RANGES = ("1h", "24h", "7d")
_YEARS = range(1900, 3000)
# Whoever links to a part of the range has kept it within the whole.
_BOUND = Parameter(str, both=lambda old, new: new)
_KNOWN = {"since": _BOUND, "until": _BOUND, **PARAMETERS}

#: Each is a text or, if the filter repeats, a tuple of them.
Arguments: TypeAlias = dict[str, Any]


class FilterError(WiretapeError):
    def __init__(self, name: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.name, self.status = name, status


@dataclass(frozen=True)
class Scope:
    base_path: str
    now: datetime
    #: The filters as they stand in the URL.
    arguments: Arguments
    filters: Filters
    #: Where a long list resumes.
    position: int | None = None
    #: False if the page chose it.
    range_is_given: bool = True
    #: For what is worked out as a page is made: open calls, and the cost of a cache's miss.
    rules: Rules = field(default_factory=Rules)

    def link(self, page: str, **changes: object) -> str:
        """Returns a page's URL with the same filters but for `changes`, in which None removes one."""
        merged = {name: value for name, value in (self.arguments | changes).items() if value is not None}
        return f"{self.base_path}{page}?{urlencode(merged, doseq=True, safe=':,')}".removesuffix("?")

    def calls(self, **narrowing: object) -> str | None:
        """Returns the URL of those of the page's calls that also fit `narrowing`, or None if none can."""
        changes = {name: self._both(name, value) for name, value in narrowing.items() if value is not None}
        return None if None in changes.values() else self.link("calls", **changes)

    def _both(self, name: str, value: Any) -> object:
        if name not in self.arguments:
            return value
        if _KNOWN[name].repeats:
            return tuple(dict.fromkeys((*self.arguments[name], *value)))
        return _KNOWN[name].both(self.arguments[name], str(value))

    def call(self, call_id: int, position: int | None = None) -> str:
        """Returns a call's URL. It carries the filters that the user chose, for the way back."""
        since = self.arguments.get("since") if self.range_is_given else None
        return self.link(f"calls/{call_id}", since=since, **{"from": position})

    def session(self, name: str) -> str:
        return f"{self.base_path}sessions?{urlencode({'session': name})}"

    def narrowed_to(self, since: datetime | None) -> "Scope":
        if since is None or since == self.filters.since:
            return self
        arguments = self.arguments | {"since": url_time(since)}
        return replace(self, arguments=arguments, filters=replace(self.filters, since=since))

    @property
    def unfiltered(self) -> "Scope":
        return replace(self, arguments={}, filters=Filters())

    def pairs(self) -> Iterator[tuple[str, str]]:
        for name, value in self.arguments.items():
            for each in value if _KNOWN[name].repeats else [value]:
                yield name, each

    def labels(self, page: str) -> Iterator[tuple[str, str, str, str]]:
        """Yields each filter that has no control: its name, value and label, and the URL without it."""
        for name, value in self.pairs():
            if label := _KNOWN[name].label:
                rest = None
                if _KNOWN[name].repeats:
                    rest = tuple(each for each in self.arguments[name] if each != value)
                yield name, value, label.format(value or "none"), self.link(page, **{name: rest})


def url_time(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat()


def unparsed_scope(base_path: str, query: str, now: datetime) -> Scope:
    """Returns the filters as they were typed, valid or not, for a page that only shows them."""
    arguments: Arguments = {}
    for name, value in _pairs(query):
        if name not in _KNOWN:
            continue
        if _KNOWN[name].repeats:
            # A call has one value of a tag, so a second replaces the first.
            kept = [
                each for each in arguments.get(name, ()) if not (name == "tag" and _same_key(each, value))
            ]
            arguments[name] = tuple(dict.fromkeys((*kept, value)))
        elif name == "outcome" and name in arguments:
            arguments[name] += f",{value}"
        else:
            arguments[name] = value
    return Scope(base_path, now, arguments, Filters())


def parse_scope(connection: Connection, base_path: str, query: str, now: datetime) -> Scope:
    """Parses and checks the filters of a URL's query. Raises FilterError, which names the invalid one."""
    pairs = _pairs(query)
    _check_names([name for name, _ in pairs])
    position = next((_parse(name, text, whole_number) for name, text in pairs if name == "from"), None)
    arguments = unparsed_scope(base_path, query, now).arguments
    values = {
        each.field or name: _parse(name, arguments[name], each.parse)
        for name, each in PARAMETERS.items()
        if name in arguments
    }
    if "session" in values:
        _check_session(connection, values["session"])
    if not (range_is_given := "since" in arguments):
        open_ended = arguments.keys() & {"session", "until", "q", "connection"}
        default = ALL_TIME if open_ended else _default_range(connection, now)
        arguments = {"since": default, **arguments}
    since, until = (_moment(name, arguments.get(name, ALL_TIME), now) for name in ("since", "until"))
    if since and until and since >= until:
        raise FilterError("until", "The range is empty: since must come before until.")
    filters = with_open_calls(connection, Filters(since=since, until=until, **values))
    return Scope(base_path, now, arguments, filters, position, range_is_given)


def _same_key(tag: str, other: str) -> bool:
    return tag.partition("=")[0].strip() == other.partition("=")[0].strip()


def _pairs(query: str) -> list[tuple[str, str]]:
    # Names with an underscore in front are Datasette's.
    return [
        (name, value)
        for name, value in parse_qsl(query, keep_blank_values=True)
        if not name.startswith("_") and (value.strip() or _KNOWN.get(name, _BOUND).can_be_empty)
    ]


def _check_names(names: list[str]) -> None:
    for name in dict.fromkeys(names):
        if name not in (*_KNOWN, "from"):
            raise FilterError(name, f"There is no filter {name!r}. The filters are {', '.join(_KNOWN)}.")
        if names.count(name) > 1 and name != "outcome" and not _KNOWN.get(name, _BOUND).repeats:
            raise FilterError(name, f"The filter {name} is given twice.")


def _check_session(connection: Connection, name: str) -> None:
    try:
        check_session(connection, name)
    except WiretapeError as error:
        raise FilterError("session", str(error), 404) from error


def _parse(name: str, value: str | tuple[str, ...], parse: Callable[[str], Any]) -> Any:
    try:
        return parse(value) if isinstance(value, str) else tuple(map(parse, value))
    except WiretapeError as error:
        raise FilterError(name, f"Cannot read the filter {name}: {error}.") from error


def _moment(name: str, text: str, now: datetime) -> datetime | None:
    if text.strip().lower() == ALL_TIME:
        return None
    moment: datetime = _parse(name, text, lambda text: parse_moment(text, now))
    if moment.year not in _YEARS:
        raise FilterError(name, f"The filter {name} must be between the years {_YEARS[0]} and {_YEARS[-1]}.")
    return moment


def _default_range(connection: Connection, now: datetime) -> str:
    """Returns the shortest range that holds every call, or else the last week, unless that is empty."""
    first, last = extent(connection) or (now, now)
    if now - last >= timedelta(days=7):
        return ALL_TIME
    return next((each for each in _DEFAULT_RANGES if now - parse_duration(each) <= first), "7d")
