"""Gives calls that have ended their verdicts, and recomputes those of stored calls."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis, analyze, analyze_in_steps
from wiretape.core.recording import Mark, Recording
from wiretape.core.rules import Rules
from wiretape.core.steps import Steps, run_steps
from wiretape.db.connection import busy_timeout, transaction
from wiretape.db.leases import crash_marker, dead_recorders, stop_calls
from wiretape.db.load import UnknownCallError, load_analysis, load_recording
from wiretape.db.store import ANSWER_COLUMNS, drop_bodies, set_answer, set_figures


def analyze_safely(recording: Recording, rules: Rules) -> Steps[Analysis]:
    """Analyze a call. A bug in a parser costs one verdict, and not the writer, which would meet it again."""
    try:
        return (yield from analyze_in_steps(recording, rules))
    except Exception as error:
        return _unknown(recording, rules, f"because of a bug ({type(error).__name__})")


def analyze_orphan(database: Path, recording: Recording, rules: Rules) -> Steps[Analysis]:
    """Analyze a call whose writer died. If the call was the cause, it kills one more process at most."""
    with crash_marker(database, hashlib.sha256(recording.uid.encode()).hexdigest()[:16]) as crashed:
        if crashed:
            return _unknown(recording, rules, "because the process that tried to was killed")
        return (yield from analyze_safely(recording, rules))


def store_verdicts(connection: sqlite3.Connection, verdicts: dict[int, Analysis]) -> None:
    """Store the verdicts on calls that have ended, and end their leases."""
    with transaction(connection):
        for call_id, analysis in verdicts.items():
            # Of several processes that found the same orphan, the first one judges it.
            # The attempt that healed a request is kept, or its run would replay as a failure.
            ended = connection.execute(
                "DELETE FROM _leases WHERE call_id = ? RETURNING drop_if_healthy"
                " AND NOT EXISTS (SELECT 1 FROM calls WHERE id = call_id AND guard_attempt > 1)",
                [call_id],
            )
            for (drop_if_healthy,) in ended.fetchall():
                set_figures(connection, call_id, analysis)
                if drop_if_healthy and analysis.outcome.failed is False:
                    drop_bodies(connection, call_id)
                else:
                    set_answer(connection, call_id, analysis)


def judge_orphan(connection: Connection, database: Path, call_id: int, rules: Rules) -> None:
    steps = analyze_orphan(database, load_recording(connection, call_id), rules)
    store_verdicts(connection, {call_id: run_steps(steps)})


def recover_orphans(connection: sqlite3.Connection, database: Path, rules: Rules) -> None:
    """Judge the calls of recorders that died. If the database is busy or read-only, they wait."""
    with suppress(sqlite3.OperationalError), busy_timeout(connection, 500):
        for recorder in dead_recorders(connection, database):
            for call_id in stop_calls(connection, recorder):
                # Another process may have judged and pruned it meanwhile.
                with suppress(UnknownCallError):
                    judge_orphan(connection, database, call_id, rules)


def _unknown(recording: Recording, rules: Rules, why: str) -> Analysis:
    request = replace(recording.request, body=b"")
    bare = replace(recording, request=request, chunks=(), marks=frozenset([Mark.LOST]))
    return replace(
        analyze(bare, rules),
        reason=f"wiretape could not analyze this call, {why}.",
        chunk_count=len(recording.chunks),
        byte_count=len(recording.body),
    )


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
