"""Adds calls from files to a database."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeAlias

from msgspec.structs import replace

from wiretape.core.recording import MB, Recording
from wiretape.core.rules import Rules
from wiretape.core.sessions import checked_session
from wiretape.db.connection import in_current_format, open_database
from wiretape.db.merge import (
    Imported,
    JudgedCall,
    add_calls,
    delete_calls,
    list_source,
    missing_calls,
    source_calls,
)
from wiretape.formats.checks import check_recording, unfolded
from wiretape.formats.detection import read_calls
from wiretape.formats.files import Spilled, SpillFile, is_database
from wiretape.privacy.redaction import redact
from wiretape.runs.calls import RunReader

_MAX_BYTES_PER_READER = 32 * MB

#: Gives the items back, given a description and how many there are, if that is known.
Progress: TypeAlias = Callable[[Iterable[Any], str, int | None], AbstractContextManager[Iterable[Any]]]


def import_files(
    paths: Sequence[Path], database: Path, session: str | None, rules: Rules, progress: Progress
) -> list[Imported]:
    """Imports tapes, HAR files and cassettes, all or none of them, and then merges the databases."""
    if session is not None:
        session = checked_session(session)
    results = [Imported(path) for path in paths]
    with ExitStack() as stack:
        sources = {path: stack.enter_context(in_current_format(path)) for path in paths if is_database(path)}
        listings = {path: list_source(source) for path, source in sources.items()}
        # Reading and judging come first, so that a fault in any file is found before anything is written.
        spill = SpillFile()
        staged = [
            (result, _stage(result, session, rules, progress, spill))
            for result in results
            if result.path not in sources
        ]
        target = stack.enter_context(open_database(database, create=True))
        _add_staged(target, staged)
        for result in [result for result in results if result.path in sources]:
            calls, result.still_open = listings[result.path]
            missing = missing_calls(target, calls, result)
            with progress(missing, "Merging", len(missing)) as tracked:
                checked = source_calls(
                    sources[result.path], tracked, result, partial(_checked, session=session)
                )
                add_calls(target, checked, result, [])
    return results


def _stage(
    result: Imported, session: str | None, rules: Rules, progress: Progress, spill: SpillFile
) -> list[Spilled]:
    with progress(_wanted_calls(result), "Reading", None) as recordings:
        calls = (_prepared(recording, session) for recording in recordings)
        return [spill.put(pickle.dumps(judged)) for judged in _judged(calls, rules)]


def _judged(calls: Iterable[Recording], rules: Rules) -> Iterator[JudgedCall]:
    reader, size = RunReader(rules), 0
    for call in calls:
        # A reader parses a resent message once, and holds on to it for that.
        if (size := size + len(call.request.body)) > _MAX_BYTES_PER_READER:
            reader, size = RunReader(rules), 0
        yield call, reader.read(0, call).analysis


def _add_staged(target: Connection, staged: list[tuple[Imported, list[Spilled]]]) -> None:
    """Stores the calls in batches, so that a recorder can write too. A failure deletes those committed."""
    added: list[int] = []
    try:
        for result, calls in staged:
            add_calls(target, (pickle.loads(call()) for call in calls), result, added)
    except BaseException:
        delete_calls(target, added)
        raise


def _wanted_calls(result: Imported) -> Iterator[Recording]:
    for recording in read_calls(result.path):
        if recording is None:
            result.left_out += 1
        else:
            yield recording


def _prepared(recording: Recording, session: str | None) -> Recording:
    return redact(replace(recording, session=session or recording.session))


def _checked(recording: Recording, session: str | None) -> Recording:
    """Checks a call from a database, which can be a stranger's just as a tape can."""
    recording = unfolded(recording)
    check_recording(recording)
    return _prepared(recording, session)
