"""The names of verdicts. They are public: releases may add to them, and never change them."""

from enum import StrEnum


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


#: These do not explain themselves, so the reason says what was found even where the call has not failed.
EXPLAINED_WARNINGS = (
    CallWarning.UNKNOWN_FINISH_REASON,
    CallWarning.MISSING_TOOL_CALL,
    CallWarning.LEAKED_MARKUP,
    CallWarning.REPETITION,
    CallWarning.GARBLED_TEXT,
    CallWarning.HIDDEN_TOKEN_LIMIT,
    CallWarning.PROTOCOL_VIOLATION,
)
