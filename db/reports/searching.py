"""Searches the calls in flight, whose text is in no index yet."""

from dataclasses import replace
from sqlite3 import Connection

from wiretape.analysis.analyze import analyze
from wiretape.core.rules import Rules
from wiretape.db.connection import snapshot
from wiretape.db.load import load_recording
from wiretape.db.reports.filters import Filters

#: Each has to be read from its first byte, so only the latest are.
MAX_OPEN_CALLS = 200


def with_open_calls(connection: Connection, filters: Filters) -> Filters:
    """The same filters, whose `grep` now also finds what open calls have said so far."""
    if not filters.grep or filters.only_failures:
        return filters
    where, values = replace(filters, grep=None).where()
    words = _folded(filters.grep)
    found = []
    with snapshot(connection):
        rows = connection.execute(
            f"SELECT id FROM calls INDEXED BY calls_in_progress WHERE outcome = 'in_progress' AND {where}"
            f" ORDER BY started_at DESC LIMIT {MAX_OPEN_CALLS}",
            values,
        )
        for (call_id,) in rows.fetchall():
            said = analyze(load_recording(connection, call_id), Rules())
            if any(words in _folded(text) for text in (said.prompt, said.text, said.searchable)):
                found.append(call_id)
    return replace(filters, open_matches=tuple(found))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
