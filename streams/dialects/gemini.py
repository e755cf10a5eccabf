"""Google's Gemini API, also as Vertex AI serves it."""

import re

from wiretape.streams.answer import Stop, token_sum
from wiretape.streams.dialects.base import Dialect, Payload, Spelled

_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Dialect):
    name = "gemini"
    path = re.compile(r"(:|%3[Aa])(streamG|g)enerateContent$")
    terminal_marker = "a finishReason"
    always_reports_usage = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        body = _unwrap(payload)
        return "candidates" in body or "promptFeedback" in body

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        payload = _unwrap(payload)
        self.note_model(payload.get("modelVersion"))
        for candidate in payload.get("candidates") or ():
            index = candidate.get("index")
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._read_part(part, index)
            if (reason := candidate.get("finishReason")) != "FINISH_REASON_UNSPECIFIED":
                answer.finish(reason, index)
        if blocked := (payload.get("promptFeedback") or {}).get("blockReason"):
            answer.finish(blocked)
            answer.choice().stop = Stop.FILTERED
        answer.terminal = bool(answer.choices) and all(choice.stop for choice in answer.choices.values())
        usage = payload.get("usageMetadata") or {}
        answer.set_usage(
            input_tokens=usage.get("promptTokenCount"),
            output_tokens=token_sum(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")),
            cached_tokens=usage.get("cachedContentTokenCount"),
            reasoning_tokens=usage.get("thoughtsTokenCount"),
        )

    def _read_part(self, part: Payload, index: int | None) -> None:
        if call := part.get("functionCall"):
            # Vertex can stream one call's arguments as further parts, which have no name.
            if call.get("name"):
                self.answer.add_whole_tool_call(call["name"], call.get("args"), index)
        elif part.get("thought"):
            self.answer.add_reasoning(part.get("text"), index)
        elif "text" in part:
            self.answer.add_text(part["text"], index)
        elif part.keys() - {"thoughtSignature"}:
            self.answer.add_other_output()

    def spell_notice(self, text: str) -> list[Spelled]:
        candidates = [
            {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP", "index": index}
            for index in self.answer.choices or [0]
        ]
        return [("", {"candidates": candidates})]

    def spell_error(self, message: str) -> list[Spelled]:
        return [("", self.spell_http_error(503, message))]

    @staticmethod
    def spell_http_error(status: int, message: str) -> Payload:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def _unwrap(payload: Payload) -> Payload:
    """Google's Code Assist endpoint nests each payload under "response"."""
    inner = payload.get("response")
    return inner if isinstance(inner, dict) else payload
