"""The list of sessions, and the page of one: a waterfall of its calls, and its transcript."""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from sqlite3 import Connection, Row
from typing import Any

from wiretape.core.rules import Rules
from wiretape.dashboard.pages.overview import guard_figures
from wiretape.dashboard.scope import Scope, url_time
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import count_calls, extent, page_of_calls, with_linked_calls
from wiretape.db.reports.totals import latest_sessions, totals
from wiretape.db.runs import load_run, session_call_ids
from wiretape.formats.html.messages import Display
from wiretape.runs.calls import RunCall
from wiretape.runs.transcript import Transcript, build_transcript

CALLS = 100
#: Turns get their numbers from the whole session, which is not read if it is longer.
MAX_CALLS_NUMBERED = 500
#: Of each part of the transcript. A call's own page shows more.
MAX_CHARACTERS = 4000
#: A longer time with no call open is folded away, or hours of it would leave no room for calls.
MAX_IDLE_SECONDS = 2
SESSIONS = 50


@dataclass
class Bar:
    """Its start, the wait for its first token and its length, in seconds on the folded axis."""

    call: Row
    start: float
    wait: float
    length: float
    #: The idle time before it, if that was folded.
    idle: float | None
    #: The calls since the bar before that the filters leave out: how many, and where they are listed.
    hidden: tuple[int, str] | None = None


def build(connection: Connection, scope: Scope) -> dict[str, Any]:
    calls = page_of_calls(connection, scope.filters, CALLS + 1, after=scope.position, newest_first=False)
    following = calls[CALLS - 1]["id"] if len(calls) > CALLS else None
    bars = lay_out(calls[:CALLS], scope.now)
    is_filtered = bool(scope.arguments.keys() - {"session", "since", "until"})
    if is_filtered:
        _mark_hidden(connection, scope, bars)
    shown = {bar.call["id"] for bar in bars}
    session = scope.filters.session or ""
    size = totals(connection, Filters(session=session)).calls
    is_numbered = size <= MAX_CALLS_NUMBERED
    read = session_call_ids(connection, session) if is_numbered else with_linked_calls(connection, shown)
    return {
        "totals": totals(connection, scope.filters),
        "guard": guard_figures(connection, scope.filters),
        "bars": bars,
        "width": max((bar.start + bar.length for bar in bars), default=0) or 1,
        "following": following,
        "is_filtered": is_filtered,
        "is_whole": len(shown) == size,
        "is_numbered": is_numbered,
        "fork": _fork(connection, bars),
        "transcript": _transcript(load_run(connection, read, scope.rules), shown, scope.rules),
        "call_url": scope.call,
        "display": Display((), MAX_CHARACTERS),
    }


def lay_out(calls: list[Row], now: datetime) -> list[Bar]:
    bars: list[Bar] = []
    origin = busy_until = 0.0
    for call in calls:
        started = datetime.fromisoformat(call["started_at"]).timestamp()
        if not bars:
            origin = busy_until = started
        idle = started - busy_until
        folded = idle if idle > MAX_IDLE_SECONDS else None
        origin += folded or 0
        length = max(now.timestamp() - started, 0)
        if call["ending"]:
            length = (call["duration_ms"] or 0) / 1000
        wait = min((call["first_token_ms"] or 0) / 1000, length)
        bars.append(Bar(call, started - origin, wait, length, folded))
        busy_until = max(busy_until, started + length)
    return bars


def _mark_hidden(connection: Connection, scope: Scope, bars: list[Bar]) -> None:
    """A call that the filters leave out can be open at any time, so no time is known to be idle."""
    session = scope.filters.session
    for before, bar in pairwise(bars):
        bar.idle = None
        since = datetime.fromisoformat(before.call["started_at"]) + timedelta(microseconds=1)
        until = datetime.fromisoformat(bar.call["started_at"])
        if count := count_calls(connection, Filters(session=session, since=since, until=until)):
            link = scope.unfiltered.link(
                "calls", session=session, since=url_time(since), until=url_time(until)
            )
            bar.hidden = count, link


def _fork(connection: Connection, bars: list[Bar]) -> dict[str, Any] | None:
    """Returns what the session was forked from and at which call, if it is a fork."""
    tags = json.loads(bars[0].call["tags"]) if bars else {}
    if not (source := tags.get("fork_of")):
        return None
    return {"source": source, "at": tags.get("fork_at"), "is_stored": extent(connection, source) is not None}


def _transcript(calls: list[RunCall], shown: set[int], rules: Rules) -> Transcript:
    """Returns the turns of the calls shown. The other calls bring the tools' results and the numbers."""
    transcript = build_transcript(calls, rules)
    conversations = []
    for conversation in transcript.conversations:
        if turns := [turn for turn in conversation.turns if any(call.id in shown for call in turn.attempts)]:
            conversations.append(replace(conversation, turns=turns))
    side_calls = [call for call in transcript.side_calls if call.id in shown]
    return replace(transcript, conversations=conversations, side_calls=side_calls)


def build_list(connection: Connection, scope: Scope) -> dict[str, Any]:
    offset = scope.position or 0
    names = latest_sessions(connection, scope.filters, SESSIONS + 1, offset)
    rows = [
        (name, extent(connection, name), totals(connection, replace(scope.filters, session=name)))
        for name in names[:SESSIONS]
    ]
    return {"sessions": rows, "following": offset + SESSIONS if len(names) > SESSIONS else None}
