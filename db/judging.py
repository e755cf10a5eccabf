"""Gives calls that have ended their verdicts."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from wiretape.db.connection import impatient, transaction
from wiretape.db.leases import attempt, dead_recorders, stop_calls
from wiretape.db.load import UnknownCallError, load_recording
from wiretape.db.store import drop_bodies, set_answer, set_figures
from wiretape.streams.analysis import Analysis, analyze
from wiretape.streams.recording import Mark, Recording
from wiretape.streams.rules import Rules


def analyze_or_give_up(
    recording: Recording, rules: Rules, pause: Callable[[], None] | None = None
) -> Analysis:
    """A bug in a parser has to cost one verdict, and not the writer, which would meet it again and again."""
    try:
        return analyze(recording, rules, pause)
    except Exception as error:
        return _given_up(recording, rules, f"because of a bug ({type(error).__name__})")


def analyze_left_over(
    database: Path, recording: Recording, rules: Rules, pause: Callable[[], None] | None = None
) -> Analysis:
    """For a call whose writer died, which may be this call's doing. It can kill one more process at most."""
    with attempt(database, hashlib.sha256(recording.uid.encode()).hexdigest()[:16]) as died:
        if died:
            return _given_up(recording, rules, "because the process that tried to was killed")
        return analyze_or_give_up(recording, rules, pause)


def store_verdicts(connection: sqlite3.Connection, verdicts: dict[int, Analysis]) -> None:
    """Store the verdicts on calls that have ended, and end their leases."""
    with transaction(connection):
        for call_id, analysis in verdicts.items():
            # Of several processes that found the same orphan, the first one judges it.
            ended = connection.execute(
                "DELETE FROM _leases WHERE call_id = ? RETURNING drop_if_healthy", [call_id]
            )
            for (drop_if_healthy,) in ended.fetchall():
                set_figures(connection, call_id, analysis)
                if drop_if_healthy and analysis.outcome.failed is False:
                    drop_bodies(connection, call_id)
                else:
                    set_answer(connection, call_id, analysis)


def judge_call(connection: sqlite3.Connection, call_id: int, rules: Rules) -> None:
    database = Path(connection.execute("PRAGMA database_list").fetchone()["file"])
    store_verdicts(
        connection, {call_id: analyze_left_over(database, load_recording(connection, call_id), rules)}
    )


def recover_orphans(connection: sqlite3.Connection, database: Path, rules: Rules) -> None:
    """Judge the calls of recorders that died. If the database is busy or read-only, they wait."""
    with suppress(sqlite3.OperationalError), impatient(connection, 500):
        for recorder in dead_recorders(connection, database):
            for call_id in stop_calls(connection, recorder):
                # Another process may have judged and pruned it meanwhile.
                with suppress(UnknownCallError):
                    judge_call(connection, call_id, rules)


def _given_up(recording: Recording, rules: Rules, why: str) -> Analysis:
    request = replace(recording.request, body=b"")
    bare = replace(recording, request=request, chunks=(), marks=frozenset([Mark.LOST]))
    return replace(
        analyze(bare, rules),
        reason=f"wiretape could not analyze this call, {why}.",
        chunk_count=len(recording.chunks),
        byte_count=len(recording.body),
    )
