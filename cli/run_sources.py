"""Finds the two runs that `diff` and `audit` are given."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

import click

from wiretape.cli.options import configuration, recorded_calls
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
from wiretape.db.connection import snapshot
from wiretape.db.load import UnknownCallError, find_call, holds_session
from wiretape.db.runs import load_run, read_run, session_call_ids
from wiretape.formats.detection import read_calls
from wiretape.formats.files import is_database
from wiretape.privacy.redaction import redact
from wiretape.runs.calls import RunCall

_TAPE_SUFFIXES = (".tape", ".jsonl", ".ndjson")
_FILE_SUFFIXES = (*_TAPE_SUFFIXES, ".json", ".har", ".yaml", ".yml", ".db", ".sqlite")


@dataclass(frozen=True)
class NamedRun:
    name: str
    #: Oldest first.
    calls: list[RunCall]
    is_one_call: bool = False


def two_runs(names: tuple[str, ...], sessions: tuple[str, ...], database: Path) -> tuple[NamedRun, NamedRun]:
    """`sessions` were named with an option, and come after the arguments."""
    if len(names) + len(sessions) != 2:
        raise click.UsageError("Name two runs: each a session, a tape, a database or a call's ID.")
    runs = [_find(name, database) for name in names]
    for session in sessions:
        with recorded_calls(database) as connection:
            runs.append(_stored(connection, session, session_call_ids(connection, session)))
    return runs[0], runs[1]


def _find(name: str, database: Path) -> NamedRun:
    path = Path(name)
    has_suffix = path.suffix.lower() in _FILE_SUFFIXES
    # A session called "app" is meant, and not the program of that name beside it.
    if database.exists() and not (has_suffix and os.path.isfile(name)):
        with recorded_calls(database) as connection, snapshot(connection):
            if holds_session(connection, name):
                return _stored(connection, name, session_call_ids(connection, name))
    if has_suffix or os.sep in name or os.path.isfile(name):
        return _in_file(path)
    with recorded_calls(database) as connection, snapshot(connection):
        try:
            call_id = find_call(connection, name)
        except UnknownCallError:
            if name.lstrip("#").isdecimal():
                raise
            return _stored(connection, name, session_call_ids(connection, name))
        return NamedRun(f"call {call_id}", _stored(connection, name, [call_id]).calls, is_one_call=True)


def _in_file(path: Path) -> NamedRun:
    if os.path.isfile(path) and is_database(path):
        with recorded_calls(path) as connection, snapshot(connection):
            rows = connection.execute("SELECT id FROM calls ORDER BY started_at, id")
            run = _stored(connection, str(path), [row[0] for row in rows])
    else:
        recordings: Iterable[Recording] = filter(None, read_calls(path))
        # Another program's file can hold credentials, which must not be printed.
        if path.suffix.lower() not in _TAPE_SUFFIXES:
            recordings = map(redact, recordings)
        run = NamedRun(str(path), read_run(enumerate(recordings, 1), configuration().settings.rules))
    if not run.calls:
        raise WiretapeError(f"{path} holds no calls")
    return run


def _stored(connection: Connection, name: str, call_ids: list[int]) -> NamedRun:
    return NamedRun(name, load_run(connection, call_ids, configuration().settings.rules))
