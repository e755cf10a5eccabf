"""What the user has asked the guard to do, and how much memory it may take."""

from typing import Literal, TypeAlias

from msgspec import Struct

from wiretape.core.errors import Option, OptionError
from wiretape.core.recording import MB
from wiretape.core.rules import Outcome, Rules

GuardMode: TypeAlias = Literal["error", "retry"]
GuardedOutcome: TypeAlias = Literal["incomplete", "notice", "defective", "stream_error"]

GUARD_MODES = ("error", "retry")
GUARDED_OUTCOMES: tuple[GuardedOutcome, ...] = ("incomplete", "notice", "defective", "stream_error")
DEFAULT_ATTEMPTS = 3
MAX_ATTEMPTS = 10
KEEP_ALIVE_SECONDS = 0.5
# A healthy stream's ending is held for less than this, and so gets no keep-alive.
_BRIEF_HOLD_SECONDS = 0.1
# A call can hold this much however full the budget is, since its connection's buffers take more.
_ALWAYS_ALLOWED_BYTES = 64 * 1024


class GuardPlan(Struct, frozen=True):
    mode: GuardMode
    #: In all, the first included.
    attempts: int
    outcomes: tuple[Outcome, ...]
    rules: Rules


def guard_plan(
    mode: str | None, attempts: int | None, outcomes: tuple[GuardedOutcome, ...], rules: Rules
) -> GuardPlan | None:
    """Checks the guard's options, and makes a plan of them. None if the guard is off."""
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


def keep_alive_delay(seconds_since_write: float) -> float:
    """How long to wait before a keep-alive, from the moment that the guard keeps the app waiting."""
    return max(KEEP_ALIVE_SECONDS - seconds_since_write, _BRIEF_HOLD_SECONDS)


class HoldBudget:
    """The memory that all guarded calls together may take."""

    def __init__(self, call_bytes: int = 32 * MB, total_bytes: int = 256 * MB) -> None:
        self.call_bytes = call_bytes
        self.free_bytes = total_bytes

    @property
    def answer_bytes(self) -> int:
        """How much of its answer a call may keep for the verdict. The share shrinks as the budget fills."""
        return max(self.free_bytes // 16, _ALWAYS_ALLOWED_BYTES)

    def allows(self, size: int) -> bool:
        """Whether a call may go on holding this much, which it has been charged for."""
        return size <= self.call_bytes and (self.free_bytes >= 0 or size <= _ALWAYS_ALLOWED_BYTES)
