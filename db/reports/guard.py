"""What the guard did with broken answers: those it raised on or healed, and those that reached the app."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from sqlite3 import Connection, Row

from wiretape.core.recording import GuardAction
from wiretape.core.units import format_cost, plural
from wiretape.db.reports.filters import LIVE, Filters
from wiretape.db.reports.listing import CallRow

_MAX_AWAITED_RETRIES = 10_000


def is_silent(call: CallRow | Row) -> bool:
    """Whether a call failed, and reached the app with no failing status. `filters.SILENT` is its SQL."""
    return bool(call["failed"] and call["status"] and call["status"] < 300 and not call["guard"])


@dataclass
class GuardTotals:
    raised: int = 0
    #: Attempts that the app never saw.
    retried: int = 0
    #: Requests whose last attempt succeeded.
    healed: int = 0
    #: Of the attempts that the guard added. None if no attempt's cost is known.
    retry_cost_usd: float | None = None
    retries_without_cost: int = 0

    def __bool__(self) -> bool:
        return bool(self.raised or self.retried)

    def describe(self, silent: int) -> str:
        """Says what the guard did, and that `silent` broken answers reached the app all the same."""
        broken = plural(self.raised + self.retried + silent, "broken answer")
        return f"{self}. Of {broken}, {f'{silent:,}' if silent else 'none'} reached the app"

    def __str__(self) -> str:
        errors = f"raised {plural(self.raised, 'error')}"
        if not self.retried:
            return errors
        cost = "at an unknown cost"
        if self.retry_cost_usd is not None:
            known = format_cost(self.retry_cost_usd)
            cost = f"for at least {known}" if self.retries_without_cost else f"for {known}"
        retries = (
            f"retried {plural(self.retried, 'time')} {cost}, which healed {plural(self.healed, 'request')}"
        )
        return f"{errors} and {retries}" if self.raised else retries


def guard_totals(connection: Connection, filters: Filters) -> GuardTotals:
    """Sum up what the guard did. A retry counts with the attempt before it, so `--failed` includes it."""
    where, values = filters.where()
    row = connection.execute(
        f"""
        SELECT count(*) FILTER (WHERE attempt.guard = 'raised'),
               count(*) FILTER (WHERE attempt.guard = 'retried'),
               count(*) FILTER (WHERE retry.failed = 0),
               round(sum(retry.cost_usd) FILTER (WHERE {LIVE}), 9),
               count(retry.id) FILTER (WHERE {LIVE} AND retry.cost_usd IS NULL)
        FROM (
            SELECT id, guard FROM calls INDEXED BY calls_that_were_guarded WHERE guard IS NOT NULL AND {where}
        ) AS attempt LEFT JOIN calls AS retry ON retry.retry_of = attempt.id AND attempt.guard = 'retried'
        """,
        values,
    ).fetchone()
    return GuardTotals(*row)


def count_let_through(connection: Connection, filters: Filters) -> int:
    """Count the silent failures that the guard was watching."""
    where, values = replace(filters, silent=True).where()
    query = (
        f"SELECT count(*) FROM calls INDEXED BY calls_let_through WHERE guard_attempt NOT NULL AND {where}"
    )
    return int(connection.execute(query, values).fetchone()[0])


class GuardWatch:
    """Keeps the guard's totals, and the number of silent failures, as calls end."""

    def __init__(self) -> None:
        self.totals = GuardTotals()
        self.silent = 0
        self._awaited: OrderedDict[int, None] = OrderedDict()

    def add(self, call: CallRow) -> None:
        totals = self.totals
        self.silent += is_silent(call)
        if call["retry_of"] in self._awaited:
            del self._awaited[call["retry_of"]]
            totals.healed += call["failed"] is False
            if call["cost_usd"] is None:
                totals.retries_without_cost += 1
            else:
                totals.retry_cost_usd = (totals.retry_cost_usd or 0) + call["cost_usd"]
        totals.raised += call["guard"] == GuardAction.RAISED
        if call["guard"] == GuardAction.RETRIED:
            totals.retried += 1
            self._awaited[call["id"]] = None
            if len(self._awaited) > _MAX_AWAITED_RETRIES:
                self._awaited.popitem(last=False)
