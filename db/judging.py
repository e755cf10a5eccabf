"""Gives calls that have ended their verdicts, and recomputes those of stored calls."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis, analyze, analyze_in_steps, reprice
from wiretape.core.recording import Mark, Recording
from wiretape.core.rules import Rules
from wiretape.core.steps import Steps, run_steps
from wiretape.db.connection import (
    busy_timeout,
    database_path,
    empty_wal,
    open_database,
    transaction,
    wal_bytes,
)
from wiretape.db.leases import (
    crash_marker,
    dead_recorders,
    has_live_recorder,
    leased_fingerprints,
    stop_calls,
)
from wiretape.db.load import DamagedCallError, DamagedCalls, UnknownCallError, load_analysis, load_recording
from wiretape.db.store import (
    ANSWER_COLUMNS,
    drop_bodies,
    replace_request,
    replace_response,
    set_answer,
    set_figures,
)
from wiretape.privacy.known_secrets import FingerprintedSecrets, KnownSecrets
from wiretape.privacy.masking import mask_response
from wiretape.privacy.redaction import Redactor, redact


class Verdict(NamedTuple):
    analysis: Analysis
    #: The call anew, if its stored response proved to hold a secret.
    masked: Recording | None


def judge(recording: Recording, known: KnownSecrets, rules: Rules) -> Steps[Verdict]:
    """Mask what only a whole response shows, and analyze the call."""
    masked = yield from _mask_safely(recording, known)
    analysis = yield from analyze_safely(masked, rules)
    return Verdict(analysis, None if masked is recording else masked)


def judge_orphan(connection: Connection, call_id: int, recording: Recording, rules: Rules) -> Steps[Verdict]:
    """Judge a call whose writer died. The call may be the cause, so less is tried after each death."""
    known = FingerprintedSecrets(leased_fingerprints(connection, call_id), recording.uid)
    name = hashlib.sha256(recording.uid.encode()).hexdigest()[:16]
    with crash_marker(database_path(connection), name) as crashes:
        if not crashes:
            return (yield from judge(recording, known, rules))
        masked = (yield from _mask_safely(recording, known)) if crashes == 1 else _without_chunks(recording)
        return Verdict(_unknown(masked, rules, "because the process that tried to was killed"), masked)


def analyze_safely(recording: Recording, rules: Rules) -> Steps[Analysis]:
    """Analyze a call. A bug in a parser costs one verdict, and not the writer, which would meet it again."""
    try:
        return (yield from analyze_in_steps(recording, rules))
    except Exception as error:
        return _unknown(recording, rules, f"because of a bug ({type(error).__name__})")


def _mask_safely(recording: Recording, known: KnownSecrets) -> Steps[Recording]:
    try:
        return (yield from mask_response(recording, known, stored=True))
    except Exception:
        return _without_chunks(recording)


def _without_chunks(recording: Recording) -> Recording:
    """Drop a response that could not be searched for secrets."""
    return replace(recording, chunks=(), marks=recording.marks | {Mark.LOST})


def store_verdicts(connection: sqlite3.Connection, verdicts: dict[int, Verdict]) -> None:
    """Store the verdicts on calls that have ended, and end their leases."""
    with transaction(connection):
        for call_id, (analysis, masked) in verdicts.items():
            # Of several processes that found the same orphan, the first one judges it.
            # The attempt that healed a request is kept, or its run would replay as a failure.
            ended = connection.execute(
                "DELETE FROM _leases WHERE call_id = ? RETURNING drop_if_healthy"
                " AND NOT EXISTS (SELECT 1 FROM calls WHERE id = call_id AND guard_attempt > 1)",
                [call_id],
            )
            for (drop_if_healthy,) in ended.fetchall():
                if masked:
                    replace_response(connection, call_id, masked)
                set_figures(connection, call_id, analysis)
                if drop_if_healthy and analysis.outcome.failed is False:
                    drop_bodies(connection, call_id)
                else:
                    set_answer(connection, call_id, analysis)


@contextmanager
def open_judged(database: Path, rules: Rules) -> Iterator[Connection]:
    """Open an existing database, and first judge the calls of recorders that died."""
    with open_database(database) as connection:
        recover_orphans(connection, database, rules)
        yield connection


def recover_orphans(connection: sqlite3.Connection, database: Path, rules: Rules) -> None:
    """Judge the calls of recorders that died. If the database is busy or read-only, they wait."""
    with suppress(sqlite3.OperationalError), busy_timeout(connection, 500):
        for recorder in dead_recorders(connection, database):
            for call_id in stop_calls(connection, recorder):
                # Another process may have judged and pruned it meanwhile.
                with suppress(UnknownCallError):
                    steps = judge_orphan(connection, call_id, load_recording(connection, call_id), rules)
                    store_verdicts(connection, {call_id: run_steps(steps)})
        # It may hold what has been masked since, be it just now or just before a crash.
        if wal_bytes(database) and not has_live_recorder(database):
            empty_wal(connection)


def _unknown(recording: Recording, rules: Rules, why: str) -> Analysis:
    request = replace(recording.request, body=b"")
    bare = replace(recording, request=request, chunks=(), marks=frozenset([Mark.LOST]))
    return replace(
        analyze(bare, rules),
        reason=f"wiretape could not analyze this call, {why}.",
        chunk_count=len(recording.chunks),
        byte_count=len(recording.body),
    )


_UNREPORTED = {"analyzer_version", "price_version", "link_keys", "searchable", "possible_notice"}


@dataclass
class Reanalysis:
    calls: int = 0
    changed: int = 0
    #: Calls without their bytes, which keep the figures that they had, unless a price changes.
    pruned: int = 0
    masked: int = 0
    damaged: DamagedCalls = field(default_factory=DamagedCalls)
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    fields: Counter[str] = field(default_factory=Counter)


def reanalyze(
    connection: Connection, call_ids: Iterable[int], rules: Rules, *, mask: bool = False
) -> Reanalysis:
    """Analyze stored calls again. With `mask`, first redact each by today's rule."""
    result = Reanalysis()
    for call_id in call_ids:
        try:
            recording, old = load_recording(connection, call_id), load_analysis(connection, call_id)
        except UnknownCallError:
            continue  # pruned meanwhile
        except DamagedCallError as error:
            result.damaged.errors.append(error)
            continue
        if mask and (masked := _mask_stored(connection, call_id, recording, old, rules)):
            recording = masked
            result.masked += 1
        if Mark.PRUNED not in recording.marks:
            new = _replace(connection, call_id, old, analyze(recording, rules))
        elif (new := reprice(old, recording, rules)) != old:
            with transaction(connection):
                update = "UPDATE calls SET cost_usd = ?, price_version = ? WHERE id = ?"
                connection.execute(update, [new.cost_usd, new.price_version, call_id])
        else:
            result.pruned += 1
            continue
        changed = _differences(old, new)
        result.calls += 1
        result.changed += bool(changed - _UNREPORTED)
        result.fields.update(changed - _UNREPORTED)
        if old.outcome is not new.outcome:
            result.outcomes[old.outcome, new.outcome] += 1
    return result


def _mask_stored(
    connection: Connection, call_id: int, recording: Recording, old: Analysis, rules: Rules
) -> Recording | None:
    """Redact a stored call, and what was derived from it. Returns the call anew if that changed anything."""
    masked = redact(recording)
    is_pruned = Mark.PRUNED in recording.marks
    if is_pruned:
        mask = Redactor(recording.request).text
        quotes = {name: mask(text) for name in ("reason", "error", "notice") if (text := getattr(old, name))}
        analysis = replace(old, **quotes)
    else:
        analysis = old if masked == recording else analyze(masked, rules)
    if (masked, analysis) == (recording, old):
        return None
    with transaction(connection):
        # A prune may have run since the call was read, and its bytes must not come back.
        unchanged = "SELECT 1 FROM calls WHERE id = ? AND (instr(marks, 'pruned') > 0) = ?"
        if connection.execute(unchanged, [call_id, is_pruned]).fetchone():
            replace_request(connection, call_id, masked)
            replace_response(connection, call_id, masked)
            set_figures(connection, call_id, analysis)
            if not is_pruned:
                set_answer(connection, call_id, analysis)
    return masked


def _replace(connection: Connection, call_id: int, old: Analysis, new: Analysis) -> Analysis:
    """Store a call's new analysis. Returns it as stored, where a second fetch counts for nothing."""
    if not (changed := _differences(old, new)):
        return old
    with transaction(connection):
        # A prune may have run since the call was read, and its text must not come back.
        if not connection.execute("SELECT 1 FROM answers WHERE call_id = ?", [call_id]).fetchone():
            return old
        set_figures(connection, call_id, new)
        if not changed.isdisjoint(ANSWER_COLUMNS):
            set_answer(connection, call_id, new)
        return load_analysis(connection, call_id)


def _differences(old: Analysis, new: Analysis) -> set[str]:
    return {name for name in Analysis.__struct_fields__ if getattr(old, name) != getattr(new, name)}
