"""Which calls a question is about. The terminal and the dashboard share these."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from wiretape.streams.outcomes import CallWarning, Outcome
from wiretape.streams.recording import to_timestamp, to_unix_us

#: The model that a call counts under: the one that answered or, if none did, the one asked for.
MODEL = "coalesce(response_model, request_model)"
# The search index finds words, and these scripts do not separate theirs.
_UNINDEXED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|^[\\W_]*$")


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

    def where(self) -> tuple[str, dict[str, Any]]:
        """A condition on `calls`, and its named parameters."""
        conditions = {
            "session = :session": self.session is not None,
            "failed = 1": self.failed,
            f"outcome IN ({', '.join(repr(Outcome(each).value) for each in self.outcomes)})": self.outcomes,
            "instr(warnings, json_quote(:warning))": self.warning,
            ":model IN (request_model, response_model)": self.model is not None,
            "host = :host": self.host is not None,
            "started_at >= :since": self.since,
            "started_at < :until": self.until,
            self._search(): self.grep,
        }
        words = (self.grep or "").replace("\0", " ").replace('"', '""')
        return " AND ".join(sql for sql, wanted in conditions.items() if wanted) or "1", {
            "session": self.session,
            "warning": self.warning,
            "model": self.model,
            "host": self.host and self.host.lower(),
            "since": self.since and to_timestamp(to_unix_us(self.since)),
            "until": self.until and to_timestamp(to_unix_us(self.until)),
            "grep": self.grep,
            # Quoted, so that the user's text is never FTS syntax.
            "phrase": f'"{words}" *',
        }

    def _search(self) -> str:
        if _UNINDEXED.search(self.grep or ""):
            return (
                "calls.id IN (SELECT call_id FROM answers WHERE instr(text, :grep) OR instr(prompt, :grep))"
            )
        return "calls.id IN (SELECT rowid FROM answers_fts WHERE answers_fts MATCH :phrase)"
