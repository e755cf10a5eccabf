"""What the user has asked the guard to do, and which requests may be sent again."""

import re
from typing import Literal, TypeAlias

from msgspec import Struct

from wiretape.core.errors import Option, OptionError
from wiretape.core.recording import Ending, Request
from wiretape.core.rules import Outcome, Rules
from wiretape.providers.base import Payload

GuardMode: TypeAlias = Literal["error", "retry"]
GuardedOutcome: TypeAlias = Literal["incomplete", "notice", "defective", "stream_error"]

GUARD_MODES = ("error", "retry")
GUARDED_OUTCOMES: tuple[GuardedOutcome, ...] = ("incomplete", "notice", "defective", "stream_error")
DEFAULT_ATTEMPTS = 3
MAX_ATTEMPTS = 10

_STATEFUL_PATH = re.compile(r"/(threads|conversations|sessions)(/|$)")
_STATEFUL_FIELDS = ("jsonrpc", "conversation", "conversation_id", "background", "mcp_servers", "container")
# The request itself is at fault, or the account is, so another attempt would meet the same.
_LASTING_ERROR = re.compile(
    rb"invalid_request|invalid_argument|invalid_prompt|authentication|unauthenticated|permission|not_found"
    rb"|context_length|content_filter|content_policy|insufficient_quota|billing|validationException"
    rb'|"(?:code|status)": ?"?4(?!08|09|29)\d\d\b',
    re.IGNORECASE,
)


class GuardPlan(Struct, frozen=True):
    mode: GuardMode
    #: In all, the first included.
    attempts: int
    outcomes: tuple[Outcome, ...]
    rules: Rules

    def waits_for_the_server(self, attempt: int, ending: Ending) -> bool:
        """Whether an attempt that got no response is repeated. The one before it may have met a crash."""
        return ending is Ending.CONNECT_FAILED and 1 < attempt < self.attempts


def guard_plan(
    mode: str | None, attempts: int | None, outcomes: tuple[GuardedOutcome, ...], rules: Rules
) -> GuardPlan | None:
    if attempts is not None and mode != "retry":
        raise OptionError(Option("guard_attempts"), " needs ", Option("guard", "retry"))
    if attempts is not None and not 1 <= attempts <= MAX_ATTEMPTS:
        raise OptionError(Option("guard_attempts"), f" takes a number from 1 to {MAX_ATTEMPTS}")
    guarded = tuple(map(Outcome, outcomes))
    match mode:
        case None:
            return None
        case "error":
            return GuardPlan("error", 1, guarded, rules)
        case "retry":
            return GuardPlan("retry", attempts or DEFAULT_ATTEMPTS, guarded, rules)
    raise OptionError(Option("guard"), f" takes error or retry, not {mode!r}")


def changes_state(request: Request, fields: Payload) -> bool:
    """Whether the server keeps something of the request, or runs a tool of the user's for it."""
    tools = fields.get("tools")
    calls_mcp = isinstance(tools, list) and any(
        isinstance(tool, dict) and str(tool.get("type")).startswith("mcp") for tool in tools
    )
    return calls_mcp or any(map(fields.get, _STATEFUL_FIELDS)) or bool(_STATEFUL_PATH.search(request.path))


def is_worth_retrying(error_event: bytes) -> bool:
    return _LASTING_ERROR.search(error_event) is None
