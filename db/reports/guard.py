"""What the guard did: the errors that it raised, the failures that it healed, and what its retries cost."""

from collections import OrderedDict
from dataclasses import dataclass
from sqlite3 import Connection

from wiretape.core.recording import GuardAction
from wiretape.core.units import format_cost, plural
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import CallRow

_MAX_AWAITED_RETRIES = 10_000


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
    """A retry counts where the attempt before it does, so that filters on failures include it."""
    where, values = filters.where()
    row = connection.execute(
        f"""
        SELECT count(*) FILTER (WHERE attempt.guard = 'raised'),
               count(*) FILTER (WHERE attempt.guard = 'retried'),
               count(*) FILTER (WHERE retry.failed = 0),
               round(sum(retry.cost_usd), 9), count(retry.id) - count(retry.cost_usd)
        FROM (
            SELECT id, guard FROM calls INDEXED BY calls_that_were_guarded WHERE guard IS NOT NULL AND {where}
        ) AS attempt LEFT JOIN calls AS retry ON retry.retry_of = attempt.id AND attempt.guard = 'retried'
        """,
        values,
    ).fetchone()
    return GuardTotals(*row)


class GuardWatch:
    """The same totals, of calls as they end."""

    def __init__(self) -> None:
        self.totals = GuardTotals()
        self._awaited: OrderedDict[int, None] = OrderedDict()

    def add(self, call: CallRow) -> None:
        totals = self.totals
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
