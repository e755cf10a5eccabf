"""Gemini Live: Gemini's parts, sent over a WebSocket. A spoken answer's text is its transcript."""

from wiretape.providers.base import NamedEvent, Payload
from wiretape.providers.gemini.content import Gemini


class GeminiLive(Gemini):
    name = "gemini-live"
    terminal_marker = "turnComplete"
    always_reports_usage = False
    reports_stop_reason = False

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        outputs = answer.outputs
        content = payload.get("serverContent") or {}
        for part in (content.get("modelTurn") or {}).get("parts") or ():
            if str((part.get("inlineData") or {}).get("mimeType")).startswith("audio/"):
                answer.add_other_output()
            else:
                self._read_part(part, 0)
        answer.add_text((content.get("outputTranscription") or {}).get("text"))
        for call in (payload.get("toolCall") or {}).get("functionCalls") or ():
            self._read_call(call, 0)
        if usage := payload.get("usageMetadata"):
            spelled = {
                f"candidates{key}": usage.get(f"response{key}") for key in ("TokenCount", "TokensDetails")
            }
            self._read_usage(spelled | usage)
        if content.get("interrupted"):
            answer.finish("cancelled")
        if content.get("turnComplete"):
            answer.terminal = True
            if not str(reason := content.get("turnCompleteReason")).endswith("UNSPECIFIED"):
                answer.finish(reason)
        elif answer.outputs == outputs:
            answer.keep_alives += 1

    def notice_events(self, text: str) -> list[NamedEvent]:
        said = {"modelTurn": {"role": "model", "parts": [{"text": text}]}}
        return [("", {"serverContent": said}), ("", {"serverContent": {"turnComplete": True}})]
