"""What marks the turns of each protocol that wiretape knows. What a turn says is for its dialect to read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

from wiretape.core.headers import is_websocket
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Request
from wiretape.providers.base import Dialect, NamedEvent, Payload
from wiretape.providers.gemini.live import GeminiLive
from wiretape.providers.openai.realtime import OpenAIRealtime
from wiretape.providers.openai.responses import OpenAIResponses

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
    dialect: ClassVar[type[Dialect]]
    #: What a client waits for before its first turn, and how many messages it sends before that.
    greeting: ClassVar[tuple[str, Payload, int] | None] = None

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


class ResponsesSocket(SocketProtocol):
    """Turns with one `stream_id` are answered in order, and those with different ones side by side."""

    path = re.compile(r"/responses/?$")
    dialect = OpenAIResponses

    def turn_for(self, asked: Payload) -> TurnState:
        return TurnState(asked.get("stream_id"))

    def owner(self, received: Payload, turns: Sequence[T]) -> T | None:
        return next((turn for turn in turns if turn.key == received.get("stream_id")), None)

    def ends(self, received: Payload, turn: TurnState) -> bool:
        return received.get("type") in (
            "error",
            "response.completed",
            "response.incomplete",
            "response.failed",
        )

    def request_fields(self, sent: list[Payload]) -> Payload:
        return sent[-1] if sent else {}

    def error(self, status: int, message: str, asked: Payload) -> Payload:
        lane = {key: value for key, value in asked.items() if key == "stream_id"}
        return {"type": "error", "status": status, **super().error(status, message, asked), **lane}


class RealtimeSocket(SocketProtocol):
    """Responses can overlap, and are told apart by their ids. An error leaves the session open."""

    path = re.compile(r"/realtime/?$")
    dialect = OpenAIRealtime
    greeting = (
        "session.created",
        {"type": "session.created", "event_id": "event_wiretape", "session": {}},
        0,
    )

    def role(self, sent: Payload) -> SocketRole:
        return SocketRole.INTERRUPTS if sent.get("type") == "response.cancel" else super().role(sent)

    def turn_for(self, asked: Payload) -> TurnState:
        return TurnState(asked_as=asked.get("event_id"))

    def owner(self, received: Payload, turns: Sequence[T]) -> T | None:
        waiting = [turn for turn in turns if turn.key is None]
        if response_id := received.get("response_id") or _object(received, "response").get("id"):
            return next((turn for turn in turns if turn.key == response_id), next(iter(waiting), None))
        if received.get("type") == "error" and waiting:
            return waiting[0]
        return next(reversed(turns), None)

    def ends(self, received: Payload, turn: TurnState) -> bool:
        turn.key = turn.key or _object(received, "response").get("id")
        turn.refused = turn.key is None and (turn.refused or received.get("type") == "error")
        # Without an id, the error may be about an earlier message, and the answer may still come.
        error = _object(received, "error")
        is_about_it = turn.asked_as is not None and error.get("event_id") == turn.asked_as
        is_refusal = is_about_it or error.get("code") == "conversation_already_has_active_response"
        return received.get("type") == "response.done" or (turn.refused and is_refusal)

    def request_fields(self, sent: list[Payload]) -> Payload:
        fields: Payload = {}
        items: list[Any] = []
        for message in sent:
            fields |= _object(message, "session") | _object(message, "response")
            if item := _object(message, "item"):
                items.append(item)
            elif message.get("type") == "input_audio_buffer.append" and items[-1:] != [_SPOKEN]:
                items.append(_SPOKEN)
        return {"input": items, **fields}

    def error(self, status: int, message: str, asked: Payload) -> Payload:
        error = {**super().error(status, message, asked)["error"], "event_id": asked.get("event_id")}
        return {"type": "error", "event_id": "event_wiretape", "error": error}

    def failure(self, dialect: Dialect, message: str, asked: Payload) -> list[NamedEvent]:
        return dialect.error_events(message) or []


class LiveSocket(SocketProtocol):
    """Google's Python SDK writes some keys in snake case."""

    path = re.compile(r"BidiGenerateContent(Constrained)?/?$")
    dialect = GeminiLive
    greeting = ("setupComplete", {"setupComplete": {}}, 1)
    closes_on_error = True

    def role(self, sent: Payload) -> SocketRole:
        sent = _camel_case(sent)
        streamed = _camel_case(_object(sent, "realtimeInput"))
        if "setup" in sent:
            return SocketRole.SETS_UP
        if "toolResponse" in sent:
            return SocketRole.CONTINUES
        is_complete = _camel_case(_object(sent, "clientContent")).get("turnComplete")
        if is_complete or "text" in streamed or "activityEnd" in streamed:
            return SocketRole.ASKS
        return SocketRole.LEADS

    def begins(self, received: Payload) -> bool:
        content = _object(received, "serverContent")
        return "toolCall" in received or "modelTurn" in content or "outputTranscription" in content

    def ends(self, received: Payload, turn: TurnState) -> bool:
        return bool(_object(received, "serverContent").get("turnComplete"))

    def request_fields(self, sent: list[Payload]) -> Payload:
        fields: Payload = {}
        contents: list[Any] = []
        for message in map(_camel_case, sent):
            fields |= _camel_case(_object(message, "setup"))
            turns = _object(message, "clientContent").get("turns")
            streamed = _object(message, "realtimeInput")
            results = _camel_case(_object(message, "toolResponse")).get("functionResponses")
            if isinstance(turns, list):
                contents += turns
            elif "text" in streamed:
                contents.append({"role": "user", "parts": [{"text": streamed["text"]}]})
            elif isinstance(results, list):
                contents.append({"role": "user", "parts": [{"functionResponse": each} for each in results]})
        if isinstance(model := fields.get("model"), str):
            fields["model"] = model.rpartition("/")[2]
        return {**fields, "contents": contents}


_PROTOCOLS = (ResponsesSocket(), RealtimeSocket(), LiveSocket())
_SPOKEN = {"type": "message", "role": "user", "content": [{"type": "input_audio"}]}


def protocol_of_path(path: str) -> SocketProtocol | None:
    return next((each for each in _PROTOCOLS if each.path.search(path)), None)


def protocol_of_turn(request: Request) -> SocketProtocol | None:
    """None for any call but a turn. A socket that is one call as a whole has no request body."""
    if request.method == "GET" and request.body and is_websocket(request.headers):
        return protocol_of_path(request.path)
    return None


def payload_of(message: bytes) -> Payload:
    """Empty if the message is no JSON object."""
    try:
        value = parse_json(message)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _object(payload: Payload, key: str) -> Payload:
    value = payload.get(key)
    return value if isinstance(value, dict) else {}


def _camel_case(payload: Payload) -> Payload:
    return {re.sub(r"_(.)", lambda letter: letter[1].upper(), key): value for key, value in payload.items()}
