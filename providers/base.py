"""The interface that every dialect implements."""

import re
from typing import Any, ClassVar, TypeAlias

from wiretape.providers.answer import Answer, label

Payload: TypeAlias = dict[str, Any]
#: An event's name and its payload, or its literal data such as "[DONE]".
NamedEvent: TypeAlias = tuple[str, Payload | str]

DONE: NamedEvent = ("", "[DONE]")


def typed_events(*payloads: Payload) -> list[NamedEvent]:
    """Events that are named after their payload's type."""
    return [(payload["type"], payload) for payload in payloads]


class Dialect:
    """Reads one response into an `Answer`, and spells failures the way its provider would.

    `read` gets every JSON object of the body: each event of a stream, or the one whole document. It may
    assume the provider's types, since the caller turns a TypeError and its like into a verdict.

    Used as it is, this class is the generic dialect, for any stream that no other recognises.
    """

    name: ClassVar[str] = "generic"
    #: Matches the URL paths that speak this dialect.
    path: ClassVar[re.Pattern[str] | None] = None
    #: Whether other formats use such paths too, so that only a payload can confirm the dialect.
    path_is_shared: ClassVar[bool] = False
    #: How a verdict names the terminal marker. None if the dialect has none.
    terminal_marker: ClassVar[str | None] = None
    #: Whether a healthy answer always reports its usage.
    always_reports_usage: ClassVar[bool] = False
    reports_stop_reason: ClassVar[bool] = True
    #: Whether every server of this dialect is meant to keep reasoning out of the text.
    separates_reasoning: ClassVar[bool] = False
    #: Whether what comes before the terminal marker is a model's answer.
    generates: ClassVar[bool] = True

    def __init__(self, answer: Answer) -> None:
        self.answer = answer

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        """Whether this payload can only be of this dialect."""
        return False

    @staticmethod
    def fits(payload: Payload) -> bool:
        """Whether this payload is of this dialect, given that it came from one of the dialect's paths."""
        return False

    def read(self, name: str, payload: Payload) -> None:
        if name == "ping":
            self.answer.keep_alives += 1

    def read_done(self) -> None:
        """`data: [DONE]` arrived, which ends only some dialects."""

    def note_model(self, model: Any, response_id: Any = None) -> None:
        self.answer.response_id = self.answer.response_id or label(response_id)
        self.answer.model = self.answer.model or label(model)

    def finish_or_continue(self, reason: Any) -> None:
        """For a dialect whose terminal marker is its stop reason."""
        if reason:
            self.answer.terminal = True
            self.answer.finish(reason)
        else:
            self.answer.piecewise = True

    def notice_events(self, text: str) -> list[NamedEvent] | None:
        """The events that end the stream read so far with this text and a normal stop."""
        return None

    def error_events(self, message: str) -> list[NamedEvent] | None:
        """The events that end the stream read so far with an in-band error."""
        return None

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = "rate_limit_exceeded" if status == 429 else None
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
