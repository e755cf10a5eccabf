"""Loads calls as a run."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from msgspec.structs import replace

from wiretape.core.recording import Mark, Recording
from wiretape.core.rules import Outcome, Rules
from wiretape.db.connection import snapshot
from wiretape.db.links import REFETCHED, link_in_memory
from wiretape.db.load import check_session, load_analysis, load_recording
from wiretape.runs.calls import RunCall, RunReader


def session_call_ids(connection: Connection, session: str) -> list[int]:
    """Oldest first, open calls included."""
    check_session(connection, session)
    rows = connection.execute("SELECT id FROM calls WHERE session = ? ORDER BY started_at, id", [session])
    return [row[0] for row in rows]


def load_run(connection: Connection, call_ids: Sequence[int], rules: Rules) -> list[RunCall]:
    """`call_ids` are oldest first. Any will do: a page of a long session, or a call and its `previous`."""
    reader = RunReader(rules)
    parts: dict[int, bytes] = {}
    calls = []
    all_linked = True
    with snapshot(connection):
        for call_id in call_ids:
            recording, stored = load_recording(connection, call_id, parts), load_analysis(connection, call_id)
            # A call has no links yet if it is open, or if an earlier release judged it.
            if stored.link_keys or Mark.PRUNED in recording.marks:
                call = reader.read(call_id, recording, stored)
            else:
                all_linked = False
                call = reader.read(call_id, recording)
                if stored.outcome is not Outcome.IN_PROGRESS:
                    call.analysis = replace(stored, link_keys=call.analysis.link_keys)
            query = "SELECT previous, retry_of FROM calls WHERE id = ?"
            call.previous, call.retry_of = connection.execute(query, [call_id]).fetchone()
            calls.append(call)
    if not all_linked:
        _link(calls)
    return calls


def read_run(recordings: Iterable[tuple[int, Recording]], rules: Rules) -> list[RunCall]:
    """Judges and links calls that are not stored, each under the id that it comes with. Oldest first."""
    reader = RunReader(rules)
    calls = [reader.read(call_id, recording) for call_id, recording in recordings]
    calls.sort(key=lambda call: (call.started_us, call.id))
    _link(calls)
    return calls


def _link(calls: list[RunCall]) -> None:
    links = link_in_memory((call.id, call.recording, call.analysis) for call in calls)
    fetched = set()
    for call in calls:
        call.previous, call.retry_of = links[call.id]
        if background := call.analysis.link_keys and call.analysis.link_keys.background:
            if background in fetched:
                call.analysis = replace(call.analysis, **REFETCHED)
            fetched.add(background)
