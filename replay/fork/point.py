"""The call at which a run is forked, and what that makes of the run's other calls."""

from collections.abc import Sequence

from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.recording import GuardAction, Mark
from wiretape.core.units import plural
from wiretape.providers.base import Chaining
from wiretape.providers.json_rpc import has_mcp_header, is_json_rpc
from wiretape.providers.rewriting import dialect_of_request
from wiretape.runs.calls import RunCall


class ForkPoint:
    def __init__(self, source: str, calls: Sequence[RunCall], at: int) -> None:
        """`calls` are in the source's order, and `at` counts them from 1."""
        if not 1 <= at <= len(calls):
            count = plural(len(calls), "call")
            raise OptionError(Option("at"), f" counts from 1, and {source} has {count}")
        self.source = source
        self.at = at
        self.calls = calls
        self.call = calls[at - 1]
        self.dialect = dialect_of_request(self.call.recording.request)
        #: The calls to replay. Tools run again, and the guard kept its retried attempts from the app.
        self.earlier = [
            call
            for call in calls[: at - 1]
            if not _is_mcp(call) and _guard_action(call) is not GuardAction.RETRIED
        ]
        if any(call.recording.script for call in calls):
            raise WiretapeError(f"{source} has scripted calls, and only a recorded run can be forked")

    @property
    def due(self) -> list[RunCall]:
        """The answers that the app had when it made the call, and so needs to get that far again."""
        return [
            call
            for call in self.earlier
            if call.ended_us <= self.call.started_us
            and call.analysis.failed is False
            and not call.analysis.side_call
        ]

    @property
    def later(self) -> list[RunCall]:
        """The calls from the fork on that a request can be recognised as. A socket of theirs opens live."""
        return [
            call
            for call in self.calls[self.at - 1 :]
            if call.recording.request.method == "POST" or is_turn(call)
        ]

    @property
    def seen_by_the_app(self) -> list[RunCall]:
        """The source's calls, but for the attempts before the fork that the guard kept from the app."""
        early = [call for call in self.calls[: self.at - 1] if _guard_action(call) is not GuardAction.RETRIED]
        return [*early, *self.calls[self.at - 1 :]]

    @property
    def was_guarded(self) -> bool:
        """Whether the app was given the guard's error in place of an earlier call's broken stream."""
        return any(_guard_action(call) is GuardAction.RAISED for call in self.earlier)

    def check_can_replay(self) -> None:
        """Raises if the provider could not go on from a replay of the earlier calls."""
        for call in self.earlier:
            if Mark.PRUNED in call.recording.marks:
                raise WiretapeError(f"{self.name_of(call)} cannot be replayed: its bytes were pruned")
        keys = self.call.analysis.link_keys
        if not (keys and keys.in_thread):
            return
        for call in self.earlier:
            if (earlier_keys := call.analysis.link_keys) and earlier_keys.name == keys.name:
                raise OptionError(
                    f"the provider keeps the history of {self.name_of(self.call)} in a thread or a socket,"
                    " which a replay cannot fill: fork where that begins, with ",
                    Option("at", str(call.place)),
                )

    def name_of(self, call: RunCall) -> str:
        return f"call {call.place} of {self.source}"


def is_turn(call: RunCall) -> bool:
    """Whether a call is a turn on a WebSocket that could as well be sent on a new one."""
    chaining = dialect_of_request(call.recording.request).chaining
    return bool(call.recording.connection and call.request_fields) and chaining is Chaining.RESPONSE_ID


def _is_mcp(call: RunCall) -> bool:
    return has_mcp_header(call.recording.request.headers) or is_json_rpc(call.request_fields)


def _guard_action(call: RunCall) -> GuardAction | None:
    return call.recording.end.guard if call.recording.end else None
