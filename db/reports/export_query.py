"""The calls that an export takes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection, Row
from typing import Any

from wiretape.core.recording import to_timestamp, to_unix_us
from wiretape.db.load import check_session, find_call
from wiretape.db.reports.filters import Filters

_OPEN = "id IN (SELECT call_id FROM _leases)"
_NAMED = """(session IN (SELECT value FROM json_each(:sessions))
    OR id IN (SELECT value FROM json_each(:ids)))"""
_PRUNED = "instr(marks, '\"pruned\"') > 0"
# Nobody saw when a dead recorder's call ended, but the idle limit bounds how long it can have stayed open.
_LAST_OPEN_MS = """coalesce(duration_ms, iif(ending = 'recorder_stopped', :idle_seconds * 1000
    + coalesce((SELECT max(at_us) / 1000 FROM chunks WHERE call_id = calls.id),
        (SELECT last_us / 1000 FROM _packed_chunks WHERE call_id = calls.id), headers_ms, 0), 0))"""
_ENDED_SINCE = f"""(started_at >= :ended_since OR {_OPEN}
    OR julianday(started_at) + {_LAST_OPEN_MS} / 86400000.0 >= julianday(:ended_since))"""


@dataclass(frozen=True)
class ExportCounts:
    chosen: int
    still_open: int
    pruned: int


class ExportQuery:
    """Selects the named sessions and calls, or else all, through the filters. Use it in one `snapshot`."""

    def __init__(
        self,
        connection: Connection,
        *,
        sessions: tuple[str, ...],
        calls: tuple[str, ...],
        filters: Filters,
        ended_since: datetime | None,
        idle_seconds: int,
        with_pruned: bool,
    ) -> None:
        for session in sessions:
            check_session(connection, session)
        self._connection = connection
        where, values = filters.where()
        self._values: dict[str, Any] = values | {
            "sessions": json.dumps(sessions),
            "ids": json.dumps([find_call(connection, reference) for reference in calls]),
            "ended_since": ended_since and to_timestamp(to_unix_us(ended_since)),
            "idle_seconds": idle_seconds,
        }
        conditions = {_NAMED: sessions or calls, _ENDED_SINCE: ended_since, where: True}
        self._wanted = " AND ".join(sql for sql, applies in conditions.items() if applies)
        self._unusable = "0" if with_pruned else _PRUNED

    def counts(self) -> ExportCounts:
        wanted, still_open, pruned = self._connection.execute(
            f"SELECT count(*), total({_OPEN}), total({self._unusable} AND NOT {_OPEN})"
            f" FROM calls WHERE {self._wanted}",
            self._values,
        ).fetchone()
        return ExportCounts(int(wanted - still_open - pruned), int(still_open), int(pruned))

    def has_sockets(self) -> bool:
        query = (
            f"SELECT 1 FROM calls WHERE connection IS NOT NULL AND {self._wanted} AND NOT ({self._unusable})"
        )
        return self._connection.execute(f"{query} AND NOT {_OPEN}", self._values).fetchone() is not None

    def rows(self, *, by_start: bool) -> Iterator[Row]:
        """Iterate over the chosen calls: oldest first, or else in the order stored, which needs no sort."""
        usable = f"NOT {_OPEN} AND NOT ({self._unusable})"
        order = "started_at, id" if by_start else "id"
        query = f"SELECT * FROM calls WHERE {self._wanted} AND {usable} ORDER BY {order}"
        return self._connection.execute(query, self._values)
