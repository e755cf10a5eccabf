"""What the stored calls suggest that the user should do."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from sqlite3 import Connection, Row
from typing import Any

from wiretape.analysis.analyze import ANALYZER_VERSION
from wiretape.core.recording import Ending
from wiretape.core.rules import Outcome
from wiretape.db.reports.failures import normalize_cause
from wiretape.db.reports.filters import Filters
from wiretape.providers.registry import dialect_named

#: One such stream may simply have broken.
MIN_STREAMS_WITHOUT_DONE = 2
MAX_CALLS_SURVEYED = 2000
_MAX_PATTERN_CHARACTERS = 80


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
        return "^" + r"\S+".join(re.escape(each).replace("\\ ", " ") for each in words)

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
