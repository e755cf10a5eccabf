"""Recomputes what is derived from stored calls."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from sqlite3 import Connection

from wiretape.db.connection import transaction
from wiretape.db.load import UnknownCallError, load_analysis, load_recording
from wiretape.db.store import ANSWER_COLUMNS, set_answer, set_figures
from wiretape.streams.analysis import Analysis, analyze
from wiretape.streams.recording import Mark
from wiretape.streams.rules import Rules

_UNREPORTED = {"analyzer_version", "price_version", "link_keys", "searchable"}


@dataclass
class Reanalysis:
    calls: int = 0
    changed: int = 0
    #: Calls without their bytes, which keep the figures that they had.
    pruned: int = 0
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    fields: Counter[str] = field(default_factory=Counter)


def reanalyze(connection: Connection, call_ids: Iterable[int], rules: Rules) -> Reanalysis:
    result = Reanalysis()
    for call_id in call_ids:
        try:
            recording, old = load_recording(connection, call_id), load_analysis(connection, call_id)
        except UnknownCallError:
            continue  # pruned meanwhile
        if Mark.PRUNED in recording.marks:
            result.pruned += 1
            continue
        new = analyze(recording, rules)
        changed = {name for name in Analysis.__struct_fields__ if getattr(old, name) != getattr(new, name)}
        if changed:
            _replace(connection, call_id, new, text_changed=not changed.isdisjoint(ANSWER_COLUMNS))
        result.calls += 1
        result.changed += bool(changed - _UNREPORTED)
        result.fields.update(changed - _UNREPORTED)
        if old.outcome is not new.outcome:
            result.outcomes[old.outcome, new.outcome] += 1
    return result


def _replace(connection: Connection, call_id: int, analysis: Analysis, *, text_changed: bool) -> None:
    with transaction(connection):
        # A prune may have run since the call was read, and its text must not come back.
        if connection.execute("SELECT 1 FROM answers WHERE call_id = ?", [call_id]).fetchone():
            set_figures(connection, call_id, analysis)
            if text_changed:
                set_answer(connection, call_id, analysis)
