"""Which tags there are, and the totals of each."""

from sqlite3 import Connection

from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import Totals, is_quick, totals_by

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


def totals_by_tag(connection: Connection, filters: Filters) -> dict[str, Totals] | None:
    """By KEY=VALUE, so a call counts once for each of its tags. None if too many would have to be read."""
    if not known_tags(connection, 1, 1)[0]:
        return {}
    if not is_quick(connection, filters, "tag"):
        return None
    return {tag: sums for (tag,), sums in totals_by(connection, filters, "tag").items()}
