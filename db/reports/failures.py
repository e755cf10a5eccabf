"""Groups failed calls by cause, progress and retry, and finds the settings that they suggest.

These read each failure, so callers bound how many.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import starmap
from sqlite3 import Connection, Row
from typing import Any

from wiretape.analysis.analyze import ANALYZER_VERSION
from wiretape.core.recording import Ending
from wiretape.core.rules import Outcome
from wiretape.db.reports.filters import CAUSE, NORMALIZE_CAUSE, Filters
from wiretape.providers.registry import dialect_named

#: The lowest number of events in each step of `progress`.
EVENT_STEPS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)
_LABELLED_ID = re.compile(
    r"\b((?:request|trace|correlation|activity|ray|error)[ _-]?id\b[\"':= ]+)[\w.:=-]+", re.I
)
_WORD = re.compile(r"\w+(?:[-.,:]\w+)*")
_ID = re.compile(
    r"""
    ^\d                                                  # A quantity, time or address.
    | ^(?:req|msg|resp|rs|fc|call|toolu|item|event|sess|chatcmpl|cmpl)[_-].*[\dA-Z]
    | (?<![^\W_]) (?=[a-fA-F]*\d) (?=\d*[a-fA-F]) [0-9a-fA-F]{8,} (?![^\W_])   # Hex, but no date.
    | -[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}
    | (?<![^\W_]) (?=[a-zA-Z]*\d) [a-zA-Z0-9]{16,}
    """,
    re.VERBOSE,
)
# An index, as in messages.12.content, or a port.
_INDEX = re.compile(r"(?<=[a-zA-Z])[.:]\d+\b")
#: One such stream may simply have broken.
MIN_STREAMS_WITHOUT_DONE = 2
MAX_CALLS_SURVEYED = 2000
_MAX_PATTERN_CHARACTERS = 80


@lru_cache(maxsize=10_000)
def normalize_cause(text: str) -> str:
    """Replace ids and quantities with "#". Digits in a name, such as gpt-4o-2024-08-06, stay."""
    return _WORD.sub(_normalize_word, _LABELLED_ID.sub(r"\1#", text))


def _normalize_word(found: re.Match[str]) -> str:
    word = found[0]
    if word.isalpha():
        return word
    return "#" if _ID.search(word) else _INDEX.sub("#", word)


def add_functions(connection: Connection) -> None:
    connection.create_function(NORMALIZE_CAUSE, 1, normalize_cause, deterministic=True)


def latest_failures(connection: Connection, filters: Filters, limit: int) -> Filters:
    """Narrow the filters to failures and, if there are more than `limit`, to the latest."""
    filters = replace(filters, failed=True)
    where, values = filters.where()
    rows = connection.execute(
        f"SELECT started_at FROM {filters.source} WHERE {where}"
        f" ORDER BY started_at DESC LIMIT 2 OFFSET {limit - 1:d}",
        values,
    ).fetchall()
    if len(rows) < 2:
        return filters
    return replace(filters, since=datetime.fromisoformat(rows[0][0]))


@dataclass
class Cause:
    outcome: str
    status: int | None
    #: That of its latest call.
    text: str
    calls: int
    first_seen: str
    last_seen: str


def causes(connection: Connection, failures: Filters) -> list[Cause]:
    """Group failures whose texts differ only in ids and quantities. The commonest cause comes first."""
    where, values = failures.where()
    rows = connection.execute(
        f"SELECT outcome, status, {CAUSE}, count(*), min(started_at), max(started_at)"
        f" FROM {failures.source} WHERE {where} GROUP BY 1, 2, 3 ORDER BY 6 DESC",
        values,
    )
    found: dict[tuple[str, int | None, str], Cause] = {}
    for text in starmap(Cause, rows):
        cause = found.setdefault((text.outcome, text.status, normalize_cause(text.text)), text)
        if cause is not text:
            cause.calls += text.calls
            cause.first_seen = min(cause.first_seen, text.first_seen)
    return sorted(found.values(), key=lambda cause: -cause.calls)


def progress(connection: Connection, failures: Filters) -> dict[tuple[int, str], int]:
    """Count the broken answers, by the step of EVENT_STEPS that they reached and by outcome."""
    where, values = replace(failures, broken=True).where()
    steps = " ".join(f"WHEN event_count >= {step} THEN {step}" for step in reversed(EVENT_STEPS))
    query = f"SELECT CASE {steps} END, outcome, count(*) FROM {failures.source} WHERE {where} GROUP BY 1, 2"
    return {(step, outcome): calls for step, outcome, calls in connection.execute(query, values)}


def retry_counts(connection: Connection, failures: Filters) -> list[Row]:
    """Count, by outcome, the failures that still have their request, were retried, and then worked."""
    where, values = failures.where()
    return connection.execute(
        f"""
        WITH pairs AS MATERIALIZED (
            SELECT outcome, retry_id
            FROM (SELECT id FROM {failures.source} WHERE {where}) CROSS JOIN retries ON call_id = id
        )
        SELECT pairs.outcome, count(*) AS calls, count(retry_id) AS retried,
               count(*) FILTER (WHERE failed = 0) AS recovered
        FROM pairs LEFT JOIN calls ON id = retry_id GROUP BY 1 ORDER BY 2 DESC, 1
        """,
        values,
    ).fetchall()


def retry_of(connection: Connection, call_id: int) -> Row | None:
    """Find the id and outcome of the call that sent a failed or abandoned call's request again."""
    query = """SELECT id, outcome FROM calls WHERE id = coalesce(
        (SELECT min(id) FROM calls WHERE retry_of = :id), (SELECT retry_id FROM retries WHERE call_id = :id)
    )"""
    row: Row | None = connection.execute(query, {"id": call_id}).fetchone()
    return row


def outdated_verdicts(connection: Connection) -> int:
    """How many calls were judged by older rules, and still have the bytes to be judged again."""
    query = "SELECT count(*) FROM calls WHERE analyzer_version < ? AND NOT instr(marks, 'pruned')"
    return int(connection.execute(query, [ANALYZER_VERSION]).fetchone()[0])


class DoneWatch:
    """Finds the hosts whose every stream that came to its stop reason then closed cleanly without [DONE]."""

    def __init__(self) -> None:
        self._without: Counter[str] = Counter()
        self._otherwise: set[str] = set()

    def add(self, call: Row | dict[str, Any]) -> None:
        if not call["streamed"] or dialect_named(call["dialect"]).terminal_marker != "[DONE]":
            return
        if call["outcome"] == Outcome.INCOMPLETE:
            # A stream that broke off earlier says nothing of how the host ends one.
            if call["ending"] == Ending.CLEAN and call["finish_reason"]:
                self._without[call["host"]] += 1
        elif call["failed"] == 0 or call["outcome"] in (Outcome.NOTICE, Outcome.DEFECTIVE):
            self._otherwise.add(call["host"])

    @property
    def hosts(self) -> list[str]:
        often = {host for host, streams in self._without.items() if streams >= MIN_STREAMS_WITHOUT_DONE}
        return sorted(often - self._otherwise)


def hosts_without_done(connection: Connection, filters: Filters) -> list[str]:
    """Among the latest calls of the filters' session and time. Other filters would hide the healthy ones."""
    where, values = Filters(session=filters.session, since=filters.since, until=filters.until).where()
    watch = DoneWatch()
    for row in connection.execute(
        "SELECT host, streamed, dialect, outcome, failed, ending, finish_reason FROM calls"
        f" WHERE {where} ORDER BY started_at DESC LIMIT {MAX_CALLS_SURVEYED}",
        values,
    ):
        watch.add(row)
    return watch.hosts


@dataclass
class PossibleNotice:
    #: The text and id of its latest call.
    text: str
    call_id: int
    calls: int
    prompts: set[str]

    @property
    def pattern(self) -> str:
        """A regular expression for the start of the text, whatever its ids and quantities."""
        words = normalize_cause(self.text)[:_MAX_PATTERN_CHARACTERS].split("#")
        # A bracket group may have been joined to the model's last delta.
        start = "" if self.text.startswith("[") else "^"
        return start + r"\S+".join(re.escape(each).replace("\\ ", " ") for each in words)

    @property
    def recurs(self) -> bool:
        """Whether it has ended answers to different prompts, as a model's own words seldom do."""
        return len(self.prompts) > 1


def possible_notices(connection: Connection, filters: Filters) -> list[PossibleNotice]:
    """Group the latest endings that may be notices by their text. Those that recur come first."""
    where, values = replace(filters, failed=False, outcomes=()).where()
    found: dict[str, PossibleNotice] = {}
    for call_id, text, prompt in connection.execute(
        "SELECT call_id, possible_notice, prompt FROM answers INDEXED BY answers_with_a_possible_notice"
        " WHERE possible_notice != ''"
        f" AND EXISTS (SELECT 1 FROM calls WHERE id = answers.call_id AND {where})"
        f" ORDER BY call_id DESC LIMIT {MAX_CALLS_SURVEYED}",
        values,
    ):
        group = found.setdefault(normalize_cause(text), PossibleNotice(text, call_id, 0, set()))
        group.calls += 1
        group.prompts.add(prompt)
    return sorted(found.values(), key=lambda group: (-len(group.prompts), -group.calls))


def patterns_line(patterns: Iterable[str]) -> str:
    return f"notice_patterns = {json.dumps(list(dict.fromkeys(patterns)), ensure_ascii=False)}"


def settings_line(hosts: Iterable[str]) -> str:
    return f"hosts_without_done = {json.dumps(list(dict.fromkeys(hosts)))}"
