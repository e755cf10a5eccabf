"""The names of verdicts, which are public and only grow, and the settings that a verdict depends on."""

from collections.abc import Iterable
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct


class Outcome(StrEnum):
    """In order of precedence."""

    IN_PROGRESS = "in_progress"
    UNREACHABLE = "unreachable"
    HTTP_ERROR = "http_error"
    STREAM_ERROR = "stream_error"
    UNKNOWN = "unknown"
    STALLED = "stalled"
    CLIENT_ABORTED = "client_aborted"
    INCOMPLETE = "incomplete"
    NOTICE = "notice"
    FILTERED = "filtered"
    TOKEN_LIMIT = "token_limit"
    DEFECTIVE = "defective"
    COMPLETE = "complete"

    @property
    def failed(self) -> bool | None:
        """None where the call says nothing about the provider, and so stays out of the failure rate."""
        if self in (Outcome.IN_PROGRESS, Outcome.UNKNOWN, Outcome.CLIENT_ABORTED):
            return None
        return self not in (Outcome.FILTERED, Outcome.TOKEN_LIMIT, Outcome.COMPLETE)


class CallWarning(StrEnum):
    POSSIBLE_NOTICE = "possible_notice"
    EMPTY_ANSWER = "empty_answer"
    NO_FINISH_REASON = "no_finish_reason"
    BROKEN_TOOL_ARGUMENTS = "broken_tool_arguments"
    MISSING_USAGE = "missing_usage"
    LONG_GAP = "long_gap"
    UNTERMINATED_EVENT = "unterminated_event"
    REDACTED = "redacted"
    UNKNOWN_FINISH_REASON = "unknown_finish_reason"
    MISSING_TOOL_CALL = "missing_tool_call"
    LEAKED_MARKUP = "leaked_markup"
    REPETITION = "repetition"
    GARBLED_TEXT = "garbled_text"
    HIDDEN_TOKEN_LIMIT = "hidden_token_limit"
    PROTOCOL_VIOLATION = "protocol_violation"
    RECORDER_LAG = "recorder_lag"
    MALFORMED_EVENT = "malformed_event"
    INVALID_JSON = "invalid_json"
    UNKNOWN_TOOL = "unknown_tool"
    SCHEMA_MISMATCH = "schema_mismatch"


#: These do not explain themselves, so the reason says what was found even where the call has not failed.
EXPLAINED_WARNINGS = (
    CallWarning.UNKNOWN_FINISH_REASON,
    CallWarning.MISSING_TOOL_CALL,
    CallWarning.LEAKED_MARKUP,
    CallWarning.REPETITION,
    CallWarning.GARBLED_TEXT,
    CallWarning.HIDDEN_TOKEN_LIMIT,
    CallWarning.PROTOCOL_VIOLATION,
    CallWarning.MALFORMED_EVENT,
    CallWarning.INVALID_JSON,
    CallWarning.UNKNOWN_TOOL,
    CallWarning.SCHEMA_MISMATCH,
)


_Dollars = Annotated[float, Meta(ge=0, le=1e6)]
_HOSTS_WITHOUT_DONE = (
    "api.perplexity.ai",
    "api.minimax.io",
    "api.minimaxi.com",
    "router.huggingface.co",
    "api.writer.com",
)
Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens. Cached tokens cost the same as other input unless priced."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    cache_write: _Dollars | None = None


class Rules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    stall_seconds: Seconds = 10.0
    #: Patterns for values that matching and `diff` pass over.
    volatile: tuple[str, ...] = ()
    notice_patterns: tuple[str, ...] = ()
    hosts_without_done: tuple[str, ...] = ()
    fail_on: tuple[CallWarning, ...] = (
        CallWarning.BROKEN_TOOL_ARGUMENTS,
        CallWarning.MISSING_TOOL_CALL,
        CallWarning.MALFORMED_EVENT,
        CallWarning.INVALID_JSON,
    )
    prices: dict[str, Price] = {}

    def omits_done(self, host: str) -> bool:
        return host_matches(host, (*_HOSTS_WITHOUT_DONE, *self.hosts_without_done))


def host_matches(host: str, patterns: Iterable[str]) -> bool:
    """Match `name` or `name:port` against patterns with `*` wildcards. One without a port fits any port."""
    host = host.lower()
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    # Brackets belong to IPv6 addresses here, not to character classes.
    globs = [pattern.lower().replace("[", "[[]") for pattern in patterns]
    return any(fnmatchcase(host, glob) or fnmatchcase(name, glob) for glob in globs)
