"""Counts, tokens and cost of any set of calls.

A range is read as whole days and whole hours from the sums that the database keeps, and only its ragged
ends from the calls themselves. The result is exact, and its cost hardly depends on the number of calls.
Each call counts once: the sums hold no open call, so those are read apart, and no two pieces overlap.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf
from sqlite3 import Connection
from typing import Any, Literal, TypeAlias

from wiretape.core.recording import to_timestamp, to_unix_us
from wiretape.core.tags import checked_key
from wiretape.db.reports.filters import MODEL, SILENT, Filters, tag_sql

HOUR, DAY = 3600, 86_400
MAX_CALLS_READ = 20_000
_MICROSECONDS = 1_000_000

#: "tag" groups by KEY=VALUE, so that a call counts once for each of its tags.
Key: TypeAlias = Literal["model", "response_model", "host", "session", "outcome", "day", "tag"]


@dataclass(frozen=True)
class TagKey:
    """Groups by a tag's value, which is None for the calls that lack it."""

    key: str

    def __str__(self) -> str:
        return f"tag:{self.key}"


#: An integer groups by periods of that many seconds, each known by the Unix time of its start.
Grouping: TypeAlias = Key | TagKey | int
#: A value for each grouping.
Group: TypeAlias = tuple[Any, ...]

_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
_AMOUNT_SUMS = ", ".join(f"sum({name}) FILTER (WHERE known_{name})" for name in _AMOUNTS)
#: In the order of the fields of `Totals`.
_SUMS = f"""coalesce(sum(calls), 0) AS calls,
    coalesce(sum(calls) FILTER (WHERE failed = 1), 0) AS failures,
    coalesce(sum(calls) FILTER (WHERE failed = 0), 0),
    coalesce(sum(calls) FILTER (WHERE {SILENT}), 0),
    coalesce(sum(calls) FILTER (WHERE side_call), 0),
    coalesce(sum(calls) FILTER (WHERE side_call AND failed = 1), 0),
    coalesce(sum(calls) FILTER (WHERE NOT side_call AND failed IS NOT NULL), 0),
    coalesce(sum(replayed), 0),
    coalesce(sum(calls - replayed - known_usage), 0),
    coalesce(sum(calls - replayed - known_cost_usd), 0),
    {_AMOUNT_SUMS},
    round(sum(cost_usd) FILTER (WHERE known_cost_usd), 9) AS cost"""
_AMOUNT_COLUMNS = ", ".join(f"{name}, known_{name}" for name in (*_AMOUNTS, "cost_usd"))
_COLUMNS = (
    f"second, session, host, outcome, failed, side_call, calls, replayed, known_usage, {_AMOUNT_COLUMNS}"
)
_CALL_COLUMNS = f"{_COLUMNS}, request_model, response_model, status, guard, tags"
_ROLLUPS = f"""(
    SELECT per_session, span, {_COLUMNS}, nullif(request_model, '') AS request_model,
        nullif(response_model, '') AS response_model, nullif(status, 0) AS status, nullif(guard, '') AS guard,
        iif(per_session = 2, json_object(
            substr(session, 1, instr(session, '=') - 1), substr(session, instr(session, '=') + 1)
        ), NULL) AS tags
    FROM _rollups
)"""


@dataclass(frozen=True, slots=True)
class Totals:
    """A sum is None if no call reported it."""

    calls: int
    failed: int
    succeeded: int
    silent: int
    side_calls: int
    failed_side_calls: int
    #: The calls that the failure rate is of: those that generate, and that failed or succeeded.
    rated: int
    #: Those that a fork replayed, which are in none of the figures below.
    replayed: int
    without_usage: int
    without_cost: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None

    @property
    def failed_answers(self) -> int:
        return self.failed - self.failed_side_calls

    @property
    def failure_rate(self) -> float | None:
        return self.failed_answers / self.rated if self.rated else None

    @property
    def unrated(self) -> int:
        """The calls that neither failed nor succeeded."""
        return self.calls - self.failed - self.succeeded

    @property
    def tokens(self) -> int | None:
        if (self.input_tokens, self.output_tokens) == (None, None):
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def without_price(self) -> int:
        """The calls that have usage, and still no cost."""
        return self.without_cost - self.without_usage


def totals(connection: Connection, filters: Filters) -> Totals:
    rows, values = _rows(filters, ())
    return Totals(*connection.execute(f"SELECT {_SUMS} FROM ({rows})", values).fetchone())


def totals_by(connection: Connection, filters: Filters, *groupings: Grouping) -> dict[Group, Totals]:
    """The totals of each group, in order of their keys."""
    rows, values = _rows(filters, groupings)
    keys, size = ", ".join(map(group_sql, groupings)), len(groupings)
    query = f"SELECT {keys}, {_SUMS} FROM ({rows}) GROUP BY {keys} ORDER BY {keys}"
    return {row[:size]: Totals(*row[size:]) for row in connection.execute(query, values)}


def counts_by(connection: Connection, filters: Filters, *groupings: Grouping) -> dict[Group, int]:
    """Only the number of calls in each group, which is quicker than all the totals. Most calls first."""
    rows, values = _rows(filters, groupings)
    keys = ", ".join(map(group_sql, groupings))
    query = f"SELECT {keys}, sum(calls) AS n FROM ({rows}) GROUP BY {keys} ORDER BY n DESC, {keys}"
    return {row[:-1]: row[-1] for row in connection.execute(query, values)}


def costliest(connection: Connection, filters: Filters, key: Key, limit: int) -> tuple[list[Any], int]:
    """The keys of the groups that cost the most, or else have the most calls, and the number of groups."""
    rows, values = _rows(filters, (key,))
    order = "round(total(cost_usd * known_cost_usd), 9) DESC, sum(calls) DESC, 1"
    query = f"SELECT {group_sql(key)} FROM ({rows}) GROUP BY 1 ORDER BY {order}"
    keys = [row[0] for row in connection.execute(query, values)]
    return keys[:limit], len(keys)


def latest_sessions(connection: Connection, filters: Filters, limit: int, offset: int = 0) -> list[str]:
    """The sessions that hold any of the calls, those that began last first."""
    if filters.tags:
        # A tag can be on most calls, so each session is read only up to its first.
        where, values = filters.where()
        holds_one = (
            f"EXISTS (SELECT 1 FROM calls INDEXED BY calls_by_session WHERE session = name AND {where})"
        )
    else:
        rows, values = _rows(filters, ("session",))
        holds_one = f"+name IN (SELECT session FROM ({rows}))"
    order = "ORDER BY started_at DESC, id DESC"
    query = f"SELECT name FROM sessions WHERE {holds_one} {order} LIMIT {limit:d} OFFSET {offset:d}"
    return [row[0] for row in connection.execute(query, values)]


def group_sql(grouping: Grouping) -> str:
    """An expression over `_figures` or `_rollups`."""
    if isinstance(grouping, int):
        return f"second - (second % {grouping} + {grouping}) % {grouping}"
    if isinstance(grouping, TagKey):
        return tag_sql(grouping.key)
    return {"model": MODEL, "day": "date(second, 'unixepoch')"}.get(grouping, grouping)


def is_summed(filters: Filters, groupings: tuple[Grouping, ...] = ()) -> bool:
    """Whether the hourly and daily sums can answer, so that the number of calls hardly matters."""
    return _kept_sums(filters, groupings) is not None


def is_quick(connection: Connection, filters: Filters, grouping: Grouping) -> bool:
    """Whether the sums can answer, or else the calls are few enough to be read one by one."""
    return is_summed(filters, (grouping,)) or totals(connection, filters).calls <= MAX_CALLS_READ


def _kept_sums(filters: Filters, groupings: tuple[Grouping, ...]) -> str | None:
    """Picks the sums that answer. They are kept by session and by tag, but not by both or by two tags."""
    if replace(filters, tags=()).needs_each_call or any(isinstance(each, TagKey) for each in groupings):
        return None
    wanted = [f"per_session = 2 AND session = '{checked_key(key)}=' || :tag_0" for key, _ in filters.tags]
    if "tag" in groupings:
        wanted.append("per_session = 2")
    if filters.session is not None or "session" in groupings:
        wanted.append("per_session = 1")
    if len(wanted) > 1 or any(not value for _, value in filters.tags):
        return None
    return wanted[0] if wanted else "per_session = 0 AND session = ''"


def _rows(filters: Filters, groupings: tuple[Grouping, ...]) -> tuple[str, dict[str, Any]]:
    """A query whose rows add up to the figures of the calls, each call counted once."""
    where, values = filters.where()
    rows = " UNION ALL ".join(_parts(filters, where, groupings))
    if "tag" in groupings:
        rows = f"SELECT figures.*, key || '=' || value AS tag FROM ({rows}) AS figures, json_each(tags)"
    return rows, values


def _parts(filters: Filters, where: str, groupings: tuple[Grouping, ...]) -> list[str]:
    steps = [each for each in groupings if isinstance(each, int)]
    spans = [span for span in (DAY, HOUR) if all(step % span == 0 for step in steps)]
    calls = f"SELECT {_CALL_COLUMNS} FROM _figures AS calls"
    if not spans or not (kept := _kept_sums(filters, groupings)):
        return [f"{calls} WHERE {where}"]
    # The CROSS JOIN makes SQLite start from the few open calls, whatever else is indexed.
    parts = [
        f"SELECT {_CALL_COLUMNS} FROM (SELECT id AS open_id FROM calls INDEXED BY calls_in_progress"
        f" WHERE outcome = 'in_progress') CROSS JOIN _figures AS calls ON id = open_id WHERE {where}"
    ]
    timeless = replace(filters, since=None, until=None).where()[0]
    sums = f"SELECT {_CALL_COLUMNS} FROM {_ROLLUPS} WHERE {kept}"
    since = to_unix_us(filters.since) if filters.since else -inf
    until = to_unix_us(filters.until) if filters.until else inf
    for span, start, stop in _pieces(since, until, spans):
        if span:
            bounds = _between("second", start, stop, lambda unix_us: str(unix_us // _MICROSECONDS))
            parts.append(f"{sums} AND span = {span}{bounds} AND {timeless}")
        else:
            bounds = _between("started_at", start, stop, lambda unix_us: f"'{to_timestamp(unix_us)}'")
            parts.append(f"{calls} WHERE outcome != 'in_progress'{bounds} AND {timeless}")
    return parts


def _pieces(start: float, stop: float, spans: list[int]) -> Iterator[tuple[int | None, float, float]]:
    """Covers a range of microseconds with the longest whole spans that fit. None marks what is left."""
    if start >= stop:
        return
    if not spans:
        yield None, start, stop
        return
    size = spans[0] * _MICROSECONDS
    first = start if start == -inf else start + -start % size
    last = stop if stop == inf else stop - stop % size
    if first >= last:
        yield from _pieces(start, stop, spans[1:])
        return
    yield from _pieces(start, first, spans[1:])
    yield spans[0], first, last
    yield from _pieces(last, stop, spans[1:])


def _between(column: str, start: float, stop: float, literal: Callable[[int], str]) -> str:
    bounds = [(sign, unix_us) for sign, unix_us in ((">=", start), ("<", stop)) if abs(unix_us) != inf]
    return "".join(f" AND {column} {sign} {literal(int(unix_us))}" for sign, unix_us in bounds)


_BETWEEN = """SELECT DISTINCT session FROM _rollups
    WHERE per_session = 2 AND span = 86400 AND session > ? AND session < ? ORDER BY session LIMIT ?"""


def known_tags(connection: Connection, keys: int, values: int) -> tuple[list[str], bool]:
    """KEY=VALUE for the first few values of the first few keys, and whether those are all."""
    tags: list[str] = []
    are_all, passed = True, ""
    for _ in range(keys):
        if not (first := connection.execute(_BETWEEN, [passed, "~", 1]).fetchone()):
            return tags, are_all
        key = first[0].partition("=")[0]
        # ">" follows "=", and no key holds either.
        passed = f"{key}>"
        found = [row[0] for row in connection.execute(_BETWEEN, [f"{key}=", passed, values + 1])]
        tags += found[:values]
        are_all &= len(found) <= values
    return tags, False


def totals_by_name(connection: Connection, filters: Filters, key: Key) -> dict[Any, Totals] | None:
    """The totals of each model, host or tag. None if too many calls would have to be read for the tags."""
    if key == "tag" and not known_tags(connection, 1, 1)[0]:
        return {}
    if key == "tag" and not is_quick(connection, filters, key):
        return None
    return {name: sums for (name,), sums in totals_by(connection, filters, key).items()}
