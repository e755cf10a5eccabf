"""Two sessions side by side, from the turn where they part."""

from collections import defaultdict
from collections.abc import Mapping
from sqlite3 import Connection
from typing import Any, NamedTuple

from wiretape.dashboard.filters import menus
from wiretape.dashboard.pages.session import MAX_CHARACTERS
from wiretape.dashboard.scope import FilterError, Scope
from wiretape.db.runs import load_run, session_call_ids
from wiretape.formats.html.messages import Display
from wiretape.runs.aligning import Pair
from wiretape.runs.describing import describe_parting
from wiretape.runs.diffing import Change, RunDiff, diff_runs
from wiretape.runs.transcript import Transcript, Turn, build_transcript
from wiretape.runs.wording import compared_totals

TURNS = 25
MAX_CALLS = 2000


class Row(NamedTuple):
    conversation: int
    turns: Pair[Turn]
    changes: list[Change]


def build(connection: Connection, scope: Scope, arguments: Mapping[str, str]) -> dict[str, Any]:
    names = [arguments.get(side, "") for side in "ab"]
    if not all(names):
        raise FilterError("a", "Name two sessions, as in diff?a=yesterday&b=today.")
    ours, theirs = (_transcript(connection, scope, name) for name in names)
    diff = diff_runs(ours, theirs, scope.rules)
    rows = _rows(diff)
    parting = next((n for n, row in enumerate(rows) if row.changes and diff.changes[0] in row.changes), None)
    given = arguments.get("from", "")
    start = min(int(given[:9]), max(len(rows) - 1, 0)) if given.isdecimal() else parting or 0
    return {
        "names": names,
        "sessions": dict.fromkeys([*names, *menus(connection)["session"].choices]),
        "diff": diff,
        "summary": diff.changes and describe_parting(diff.changes[0]),
        "totals": compared_totals(ours.totals, theirs.totals),
        "rows": rows,
        "parting": parting,
        "start": start,
        "page_size": TURNS,
        "call_url": scope.call,
        "display": Display((), MAX_CHARACTERS),
    }


def _transcript(connection: Connection, scope: Scope, session: str) -> Transcript:
    if len(call_ids := session_call_ids(connection, session)) > MAX_CALLS:
        raise FilterError("a", f"The session {session} has over {MAX_CALLS:,} calls: use `wiretape diff`.")
    return build_transcript(load_run(connection, call_ids, scope.rules), scope.rules)


def _rows(diff: RunDiff) -> list[Row]:
    changes = defaultdict(list)
    for change in diff.changes:
        changes[change.calls].append(change)
    return [
        Row(number, (ours, theirs), changes[ours.call if ours else None, theirs.call if theirs else None])
        for number, (ours, theirs) in diff.turn_pairs
    ]
