"""Gemini Live: Gemini's parts, sent over a WebSocket. A spoken answer's text is its transcript."""

import re
from typing import Any

from wiretape.core.jsontext import object_at, objects_at
from wiretape.providers.base import Chaining, NamedEvent, Payload
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.routes import Route
from wiretape.providers.sockets import SocketProtocol, SocketRole, TurnState


class LiveSocket(SocketProtocol):
    """Google's Python SDK writes some keys in snake case."""

    path = re.compile(r"BidiGenerateContent(Constrained)?/?$")
    greeting = ("setupComplete", {"setupComplete": {}}, 1)
    closes_on_error = True

    def role(self, sent: Payload) -> SocketRole:
        sent = _camel_case(sent)
        streamed = _camel_case(object_at(sent, "realtimeInput"))
        if "setup" in sent:
            return SocketRole.SETS_UP
        if "toolResponse" in sent:
            return SocketRole.CONTINUES
        is_complete = _camel_case(object_at(sent, "clientContent")).get("turnComplete")
        if is_complete or "text" in streamed or "activityEnd" in streamed:
            return SocketRole.ASKS
        return SocketRole.LEADS

    def begins(self, received: Payload) -> bool:
        content = object_at(received, "serverContent")
        return "toolCall" in received or "modelTurn" in content or "outputTranscription" in content

    def ends(self, received: Payload, turn: TurnState) -> bool:
        return _completes_turn(object_at(received, "serverContent"))

    def request_fields(self, sent: list[Payload]) -> Payload:
        fields: Payload = {}
        contents: list[Any] = []
        for message in map(_camel_case, sent):
            fields |= _camel_case(object_at(message, "setup"))
            turns = object_at(message, "clientContent").get("turns")
            streamed = object_at(message, "realtimeInput")
            results = _camel_case(object_at(message, "toolResponse")).get("functionResponses")
            if isinstance(turns, list):
                contents += turns
            elif "text" in streamed:
                contents.append({"role": "user", "parts": [{"text": streamed["text"]}]})
            elif isinstance(results, list):
                contents.append({"role": "user", "parts": [{"functionResponse": each} for each in results]})
        if isinstance(model := fields.get("model"), str):
            fields["model"] = model.rpartition("/")[2]
        return {**fields, "contents": contents}


class GeminiLive(Gemini):
    name = "gemini-live"
    routes = (Route("BidiGenerateContent(Constrained)?", method="GET"),)
    socket = LiveSocket()
    chaining = Chaining.CONNECTION
    gaps = ("scripted answers", "conversion")
    terminal_marker = "turnComplete"
    always_reports_usage = False
    reports_stop_reason = False

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        outputs = answer.outputs
        content = object_at(payload, "serverContent")
        for part in objects_at(object_at(content, "modelTurn"), "parts"):
            if str(object_at(part, "inlineData").get("mimeType")).startswith("audio/"):
                answer.add_other_output()
            else:
                self._read_part(part, 0)
        answer.add_text(object_at(content, "outputTranscription").get("text"))
        for call in objects_at(object_at(payload, "toolCall"), "functionCalls"):
            self._read_call(call, 0)
        if usage := object_at(payload, "usageMetadata"):
            renamed = {
                f"candidates{key}": usage.get(f"response{key}") for key in ("TokenCount", "TokensDetails")
            }
            self._read_usage(renamed | usage)
            self._read_terms(renamed | usage)
        if content.get("interrupted"):
            answer.finish("cancelled")
        if _completes_turn(content):
            answer.terminal = True
            if not str(reason := content.get("turnCompleteReason")).endswith("UNSPECIFIED"):
                answer.finish(reason)
        elif answer.outputs == outputs:
            answer.keep_alives += 1

    def notice_events(self, text: str) -> list[NamedEvent]:
        said = {"modelTurn": {"role": "model", "parts": [{"text": text}]}}
        return [("", {"serverContent": said}), ("", {"serverContent": {"turnComplete": True}})]


def _completes_turn(content: Payload) -> bool:
    # More output follows while the server reasons in the background.
    return bool(content.get("turnComplete")) and content.get("interactionStatus") != "IN_PROGRESS"


def _camel_case(payload: Payload) -> Payload:
    return {re.sub(r"_(.)", lambda letter: letter[1].upper(), key): value for key, value in payload.items()}
