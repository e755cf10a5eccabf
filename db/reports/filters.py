"""The filters that choose calls, and their SQL. The terminal and the dashboard share them."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from wiretape.core.recording import to_timestamp, to_unix_us
from wiretape.core.rules import EXPLAINED_WARNINGS, CallWarning, Outcome
from wiretape.core.tags import Tags, checked_key

#: The model that a call counts under: the one asked for or, if none was, the one that answered. An HTTP
#: error has no answering model, so the other order would put all of those under a name of their own.
MODEL = "coalesce(request_model, response_model)"
#: A failure that reached the app, and that one which checks only the status takes for a success.
SILENT = "(failed = 1 AND status < 300 AND guard IS NULL)"
#: A silent failure, or one that the guard kept from the app.
BROKEN = "(failed = 1 AND (status < 300 OR guard IS NOT NULL))"
#: A call that no fork replayed. Only these count in tokens, cost and latency.
LIVE = "NOT instr(marks, 'replayed')"
#: What is wrong with a defective call, what another failed one said or, if it said nothing, how it ended.
CAUSE = "iif(outcome = 'defective', reason, coalesce(error, notice, ending, ''))"
#: The SQL function that `failures.add_functions` defines.
NORMALIZE_CAUSE = "wiretape_normalize_cause"
# The search index finds words, and these scripts do not separate theirs.
_UNINDEXED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|^[\\W_]*$")
# Nor does it keep these, without which C++ and C# are both "c".
_SYMBOLS = re.compile(r"[+#$%&@=<>|~^\\]")
_QUOTED = re.compile("[\"'“„«‘](.+)[\"'”“»’]", re.DOTALL)
_SEARCH = "SELECT rowid FROM answers_fts WHERE answers_fts MATCH :phrase"
_HAS_EXPLAINED_WARNING = " OR ".join(f"instr(warnings, '{each}')" for each in EXPLAINED_WARNINGS)
# The calls whose reason a list shows. The first two conditions are those of the index.
_EXPLAINED = f"""SELECT id FROM calls INDEXED BY calls_with_a_reason
    WHERE outcome != 'in_progress' AND (outcome != 'complete' OR warnings != '[]')
    AND (outcome != 'complete' OR {_HAS_EXPLAINED_WARNING})"""
_RETRY = {
    "none": "retry_id IS NULL",
    "any": "retry_id IS NOT NULL",
    "worked": "(SELECT failed = 0 FROM calls AS retry WHERE retry.id = retry_id)",
}
_GUARD = {
    "raised": "guard = 'raised'",
    "retried": "guard = 'retried'",
    "healed": """guard = 'retried'
        AND EXISTS (SELECT 1 FROM calls AS retry WHERE retry.retry_of = calls.id AND retry.failed = 0)""",
}
_GUARD_RETRY = """calls.id IN (SELECT retry.id FROM calls AS sent INDEXED BY calls_that_were_guarded
    CROSS JOIN calls AS retry ON retry.retry_of = sent.id WHERE sent.guard = 'retried')"""
_LACKING = {
    "usage": "coalesce(input_tokens, output_tokens) IS NULL",
    "price": "cost_usd IS NULL AND coalesce(input_tokens, output_tokens) IS NOT NULL",
}


def tag_sql(key: str) -> str:
    """SQL for a call's value of a tag."""
    return f"json_extract(tags, '{_tag_path(key)}')"


def _tag_path(key: str) -> str:
    return f'$."{checked_key(key)}"'


def _caseless_pattern(words: str) -> str:
    """Returns a GLOB pattern that finds the words in any letter case."""
    pieces = []
    for character in words:
        cases = sorted({each for each in (character, character.lower(), character.upper()) if len(each) == 1})
        pieces.append(f"[{''.join(cases)}]" if len(cases) > 1 or character in "*?[" else character)
    return f"*{''.join(pieces)}*"


@dataclass(frozen=True, kw_only=True)
class Filters:
    session: str | None = None
    failed: bool = False
    outcomes: tuple[Outcome, ...] = ()
    warning: CallWarning | None = None
    #: The model asked for, or the one that answered.
    model: str | None = None
    host: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    grep: str | None = None
    #: The calls in flight that `grep` finds, which `listing.with_open_calls` fills in.
    open_matches: tuple[int, ...] = ()
    #: Each key must have that value. "" stands for none.
    tags: Tags = ()
    #: Only side calls, or only the others.
    side_call: bool | None = None

    # The rest let each figure on the dashboard lead to exactly its calls. "" and 0 stand for none.
    silent: bool = False
    broken: bool = False
    #: Only calls that the guard did not watch.
    unguarded: bool = False
    #: Only the attempts that the guard added.
    guard_retry: bool = False
    status: int | None = None
    counted_model: str | None = None
    response_model: str | None = None
    not_models: tuple[str, ...] = ()
    not_hosts: tuple[str, ...] = ()
    connection: str | None = None
    #: Needs a connection that `failures.add_functions` has seen.
    cause: str | None = None
    retry: Literal["none", "any", "worked"] | None = None
    guard: Literal["raised", "retried", "healed"] | None = None
    lacking: Literal["usage", "price"] | None = None
    replayed: bool = False
    tokenless: bool = False
    min_events: int | None = None
    max_events: int | None = None
    min_first_token_ms: float | None = None
    min_gap_ms: float | None = None

    @property
    def only_failures(self) -> bool:
        by_outcome = bool(self.outcomes) and all(Outcome(each).failed for each in self.outcomes)
        by_kind = self.failed or self.silent or self.broken
        return by_kind or by_outcome or (self.cause, self.retry) != (None, None)

    @property
    def words(self) -> str:
        """What `grep` looks for: its text, without quotation marks around it."""
        text = (self.grep or "").replace("\0", " ")
        quoted = _QUOTED.fullmatch(text.strip())
        return quoted[1] if quoted else text

    @property
    def needs_each_call(self) -> bool:
        """Whether it asks about something that the hourly and daily sums do not keep."""
        return any(self._conditions_on_details().values())

    @property
    def source(self) -> str:
        """`calls`, by the index that suits best. SQLite would take that of a session, however long."""
        if self.outcomes == (Outcome.IN_PROGRESS,):
            return "calls INDEXED BY calls_in_progress"
        if self.guard:
            return "calls INDEXED BY calls_that_were_guarded"
        if self.only_failures:
            return "calls INDEXED BY calls_that_failed"
        # Or it would fetch and sort every call that has a common word.
        if self.grep and self.session is None:
            return "calls INDEXED BY calls_by_time"
        return "calls"

    def where(self) -> tuple[str, dict[str, Any]]:
        """A condition on `calls`, and its named parameters."""
        conditions = self._conditions_on_keys() | self._conditions_on_details()
        phrase = self.words.replace('"', '""')
        where = " AND ".join(sql for sql, wanted in conditions.items() if wanted) or "1"
        return where, vars(self) | {
            **{f"tag_{number}": value for number, (_, value) in enumerate(self.tags)},
            **{f"tag_path_{number}": _tag_path(key) for number, (key, _) in enumerate(self.tags)},
            "host": self.host and self.host.lower(),
            "since": self.since and to_timestamp(to_unix_us(self.since)),
            "until": self.until and to_timestamp(to_unix_us(self.until)),
            "not_models": json.dumps(self.not_models),
            "not_hosts": json.dumps(self.not_hosts),
            # Quoted, so that the user's text is never FTS syntax.
            "phrase": f'"{phrase}" *',
            "words": self.words if self.words.isascii() else _caseless_pattern(self.words),
        }

    def _conditions_on_keys(self) -> dict[str, object]:
        outcomes = ", ".join(repr(Outcome(each).value) for each in self.outcomes)
        return {
            "session = :session": self.session is not None,
            # Also where other conditions imply it, because it opens a small index.
            "failed = 1": self.only_failures,
            SILENT: self.silent,
            BROKEN: self.broken,
            f"outcome IN ({outcomes})": len(self.outcomes) > 1,
            f"outcome = {outcomes}": len(self.outcomes) == 1,
            "status IS nullif(:status, 0)": self.status is not None,
            ":model IN (request_model, response_model)": self.model is not None,
            f"{MODEL} IS nullif(:counted_model, '')": self.counted_model is not None,
            "response_model IS nullif(:response_model, '')": self.response_model is not None,
            "side_call = :side_call": self.side_call is not None,
            "host = :host": self.host is not None,
            f"coalesce({MODEL}, '') NOT IN (SELECT value FROM json_each(:not_models))": self.not_models,
            "host NOT IN (SELECT value FROM json_each(:not_hosts))": self.not_hosts,
            "started_at >= :since": self.since,
            "started_at < :until": self.until,
        }

    def _found(self) -> str:
        """Returns a query for the ids of the calls that have the words."""
        scan = f"SELECT call_id FROM answers WHERE {self._has_words('prompt', 'text', 'searchable')}"
        if _UNINDEXED.search(self.words):
            in_text = scan
        elif _SYMBOLS.search(self.words):
            in_text = f"{scan} AND call_id IN ({_SEARCH})"
        else:
            in_text = _SEARCH
        in_verdicts = f"{_EXPLAINED} AND {self._has_words('reason', 'error', 'notice')}"
        in_flight = f"SELECT value FROM json_each('{[*map(int, self.open_matches)]}')"
        return f"{in_text} UNION ALL {in_verdicts} UNION ALL {in_flight}"

    def _has_words(self, *columns: str) -> str:
        # lower() is the quicker, but knows only ASCII.
        test = "instr(lower({}), lower(:words))" if self.words.isascii() else "{} GLOB :words"
        return f"({' OR '.join(map(test.format, columns))})"

    def _conditions_on_details(self) -> dict[str, object]:
        on_timings = self.tokenless or (self.min_first_token_ms, self.min_gap_ms) != (None, None)
        return {
            **{
                f"json_extract(tags, :tag_path_{number}) IS nullif(:tag_{number}, '')": True
                for number in range(len(self.tags))
            },
            "instr(warnings, json_quote(:warning))": self.warning,
            f"calls.id IN ({self._found()})": self.grep,
            f"{NORMALIZE_CAUSE}({CAUSE}) = {NORMALIZE_CAUSE}(:cause)": self.cause is not None,
            f"(SELECT {_RETRY[self.retry or 'any']} FROM retries WHERE call_id = calls.id)": self.retry,
            _GUARD[self.guard or "raised"]: self.guard,
            "guard_attempt IS NULL": self.unguarded,
            _GUARD_RETRY: self.guard_retry,
            _LACKING[self.lacking or "usage"]: self.lacking,
            LIVE: self.lacking or on_timings,
            f"NOT {LIVE}": self.replayed,
            "connection = :connection": self.connection is not None,
            "streamed AND max_gap_ms IS NOT NULL AND first_token_ms IS NULL": self.tokenless,
            "event_count >= :min_events": self.min_events is not None,
            "event_count <= :max_events": self.max_events is not None,
            "streamed AND first_token_ms >= :min_first_token_ms": self.min_first_token_ms is not None,
            "streamed AND max_gap_ms >= :min_gap_ms": self.min_gap_ms is not None,
        }


ALL_CALLS = Filters()
