"""OpenAI's Realtime API: the items and deltas of Responses, with audio and its transcript."""

import re
from collections.abc import Sequence
from typing import Any

from wiretape.core.jsontext import object_at, objects_at
from wiretape.providers.base import Chaining, Dialect, NamedEvent, Payload, typed_events
from wiretape.providers.openai.responses import OpenAIResponses
from wiretape.providers.openai.usage import read_usage
from wiretape.providers.routes import Route
from wiretape.providers.sockets import SocketProtocol, SocketRole, T, TurnState

# The beta's names lack "output_".
_TEXT_DELTAS = tuple(
    f"response.{age}{kind}.delta" for age in ("output_", "") for kind in ("text", "audio_transcript")
)
_AUDIO_DELTAS = ("response.output_audio.delta", "response.audio.delta")
_TOOL_EVENTS = (
    "response.output_item.added",
    "response.output_item.done",
    "response.function_call_arguments.delta",
)
_SPOKEN = {"type": "message", "role": "user", "content": [{"type": "input_audio"}]}


class RealtimeSocket(SocketProtocol):
    """Responses can overlap, and are told apart by their ids. An error leaves the session open."""

    path = re.compile(r"/realtime/?$")
    greeting = (
        "session.created",
        {"type": "session.created", "event_id": "event_wiretape", "session": {}},
        0,
    )
    other_openings = ("session.updated", "conversation.created")

    def role(self, sent: Payload) -> SocketRole:
        return SocketRole.INTERRUPTS if sent.get("type") == "response.cancel" else super().role(sent)

    def turn_for(self, asked: Payload) -> TurnState:
        return TurnState(asked_as=asked.get("event_id"))

    def owner(self, received: Payload, turns: Sequence[T]) -> T | None:
        waiting = [turn for turn in turns if turn.key is None]
        if response_id := received.get("response_id") or object_at(received, "response").get("id"):
            return next((turn for turn in turns if turn.key == response_id), next(iter(waiting), None))
        if received.get("type") == "error" and waiting:
            return waiting[0]
        return next(reversed(turns), None)

    def ends(self, received: Payload, turn: TurnState) -> bool:
        turn.key = turn.key or object_at(received, "response").get("id")
        turn.refused = turn.key is None and (turn.refused or received.get("type") == "error")
        # Without an id, the error may be about an earlier message, and the answer may still come.
        error = object_at(received, "error")
        is_about_it = turn.asked_as is not None and error.get("event_id") == turn.asked_as
        is_refusal = is_about_it or error.get("code") == "conversation_already_has_active_response"
        return received.get("type") == "response.done" or (turn.refused and is_refusal)

    def request_fields(self, sent: list[Payload]) -> Payload:
        fields: Payload = {}
        items: list[Any] = []
        for message in sent:
            fields |= object_at(message, "session") | object_at(message, "response")
            if item := object_at(message, "item"):
                items.append(item)
            elif message.get("type") == "input_audio_buffer.append" and items[-1:] != [_SPOKEN]:
                items.append(_SPOKEN)
        return {"input": items, **fields}

    def error(self, status: int, message: str, asked: Payload) -> Payload:
        error = {**super().error(status, message, asked)["error"], "event_id": asked.get("event_id")}
        return {"type": "error", "event_id": "event_wiretape", "error": error}

    def failure(self, dialect: Dialect, message: str, asked: Payload) -> list[NamedEvent]:
        return dialect.error_events(message) or []


class OpenAIRealtime(OpenAIResponses):
    name = "openai-realtime"
    routes = (Route("/v1/realtime", method="GET"),)
    model_in_url = re.compile(r"/realtime/?\?(?:.*&)?(?:model|deployment)=([^&]+)")
    socket = RealtimeSocket()
    chaining = Chaining.CONNECTION
    gaps = ("scripted answers", "conversion")
    caches_unasked = False
    terminal_marker = "response.done"

    def read(self, name: str, payload: Payload) -> None:
        kind = payload.get("type")
        if kind in _TEXT_DELTAS:
            self.answer.add_text(self._delta("message", payload))
        elif kind in _AUDIO_DELTAS:
            self.answer.add_other_output()
        elif kind == "response.function_call_arguments.delta" and payload.get("call_id"):
            # xAI gives no output_index.
            self.answer.add_tool_call(
                payload["call_id"], None, payload.get("delta"), call_id=payload["call_id"]
            )
        elif kind == "response.function_call_arguments.done" and payload.get("call_id"):
            self._read_call(payload.get("output_index"), {**payload, "type": "function_call"})
        elif kind in _TOOL_EVENTS or kind == "response.created":
            super().read(name, payload)
            self.answer.violation = None  # its SDK assembles nothing, so there is no order to break
        elif kind == "response.done":
            response = object_at(payload, "response")
            self._read_done(response)
            # xAI puts the usage beside the response, whose own is empty.
            read_usage(self.answer, object_at(response, "usage") or object_at(payload, "usage"))
        elif not str(kind).startswith("response."):
            self.note_model(self.socket.model_in(payload))
            self.answer.keep_alives += 1

    def _read_parts(self, item: Payload) -> None:
        for part in objects_at(item, "content"):
            self.answer.add_text(part.get("text") or part.get("transcript"))

    def _read_done(self, response: Payload) -> None:
        answer = self.answer
        answer.terminal = True
        # An error event is about the session. Only the response's status is about the response.
        answer.error = None
        self._read_output(objects_at(response, "output"))
        status, details = response.get("status"), object_at(response, "status_details")
        answer.fail_on(details.get("error"))
        if status == "incomplete":
            status = details.get("reason") or status
        answer.finish(status)

    def notice_events(self, text: str) -> list[NamedEvent]:
        where = {"response_id": self._snapshot()["id"], "item_id": "item_wiretape", "content_index": 0}
        delta = {
            "type": "response.output_text.delta",
            **where,
            "output_index": len(self._items),
            "delta": text,
        }
        return self._ending(delta, status="completed")

    def error_events(self, message: str) -> list[NamedEvent]:
        error = {"type": "server_error", "code": "server_error", "message": message}
        details = {"type": "failed", "error": error}
        return self._ending({"type": "error", "error": error}, status="failed", status_details=details)

    def _ending(self, event: Payload, **fields: object) -> list[NamedEvent]:
        events = [event, {"type": "response.done", "response": self._snapshot(**fields)}]
        if not self._response:
            events.insert(0, {"type": "response.created", "response": self._snapshot()})
        return typed_events(*({**each, "event_id": "event_wiretape"} for each in events))
