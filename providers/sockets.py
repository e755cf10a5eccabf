"""The interface of a WebSocket protocol: what marks its turns. Its dialect reads what they say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, TypeVar

from wiretape.core.jsontext import object_at, parse_json
from wiretape.providers.answer import label
from wiretape.providers.base import Dialect, NamedEvent, Payload

T = TypeVar("T", bound="TurnState")


class SocketRole(Enum):
    """What a client's message does."""

    #: It is part of the next turn's request.
    LEADS = auto()
    #: It is part of every turn's request.
    SETS_UP = auto()
    #: It completes the next turn's request.
    ASKS = auto()
    #: An open turn is waiting for it. With none open, it asks.
    CONTINUES = auto()
    #: It is about an open turn, which does not wait for it.
    INTERRUPTS = auto()


@dataclass(eq=False)
class TurnState:
    #: What tells this turn's messages from another's, once that is known.
    key: object = None
    #: The id of the message that asked for it.
    asked_as: object = None
    chunks: int = 0
    #: An error came in place of its first event, so there may never be one.
    refused: bool = False


class SocketProtocol:
    """Payloads are untrusted, so no method assumes the type of a value."""

    path: ClassVar[re.Pattern[str]]
    #: The dialect that declares it.
    dialect: type[Dialect]
    #: What a client waits for before its first turn, and how many messages it sends before that.
    greeting: ClassVar[tuple[str, Payload, int] | None] = None
    #: The other messages with which a server may open a socket.
    other_openings: ClassVar[tuple[str, ...]] = ()

    #: Its SDKs hear of an error only from a close frame.
    closes_on_error: ClassVar[bool] = False

    def role(self, sent: Payload) -> SocketRole:
        return SocketRole.ASKS if sent.get("type") == "response.create" else SocketRole.LEADS

    def turn_for(self, asked: Payload) -> TurnState:
        return TurnState()

    def begins(self, received: Payload) -> bool:
        """Whether the server has begun an answer, perhaps unasked."""
        return received.get("type") == "response.created"

    def owner(self, received: Payload, turns: Sequence[T]) -> T | None:
        """Which of the open turns a server's message belongs to."""
        return next(iter(turns), None)

    def model_in(self, message: Payload) -> str | None:
        """Return the model that a message from either side names for the whole socket."""
        return label(object_at(message, "session").get("model"))

    def ends(self, received: Payload, turn: TurnState) -> bool:
        raise NotImplementedError

    def request_fields(self, sent: list[Payload]) -> Payload:
        """What a turn asked for, in the form of the same provider's HTTP request."""
        raise NotImplementedError

    def error(self, status: int, message: str, asked: Payload) -> Payload:
        return self.dialect.error_body(status, message)

    def failure(self, dialect: Dialect, message: str, asked: Payload) -> list[NamedEvent]:
        """What ends a turn that has begun with an error."""
        return [("", self.error(502, message, asked))]


def payload_of(message: bytes) -> Payload:
    """Empty if the message is no JSON object."""
    try:
        value = parse_json(message)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
