"""OpenAI's Realtime API: the items and deltas of Responses, with audio and its transcript."""

from wiretape.providers.base import NamedEvent, Payload, typed_events
from wiretape.providers.openai.responses import OpenAIResponses
from wiretape.providers.openai.usage import read_usage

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


class OpenAIRealtime(OpenAIResponses):
    name = "openai-realtime"
    terminal_marker = "response.done"

    def read(self, name: str, payload: Payload) -> None:
        kind = payload.get("type")
        if kind in _TEXT_DELTAS:
            self.answer.add_text(self._delta("message", payload))
        elif kind in _AUDIO_DELTAS:
            self.answer.add_other_output()
        elif kind in _TOOL_EVENTS or kind == "response.created":
            super().read(name, payload)
            self.answer.violation = None  # its SDK assembles nothing, so there is no order to break
        elif kind == "response.done":
            self._read_done(payload.get("response") or {})
        elif not str(kind).startswith("response."):
            self.answer.keep_alives += 1

    def _read_parts(self, item: Payload) -> None:
        for part in item.get("content") or ():
            self.answer.add_text(part.get("text") or part.get("transcript"))

    def _read_done(self, response: Payload) -> None:
        answer = self.answer
        answer.terminal = True
        # An error event is about the session. Only the response's status is about the response.
        answer.error = None
        self._read_output(response.get("output") or [])
        status, details = response.get("status"), response.get("status_details") or {}
        answer.fail_on(details.get("error"))
        if status == "incomplete":
            status = details.get("reason") or status
        answer.finish(status)
        usage = response.get("usage") or {}
        read_usage(answer, {**usage, "output_tokens_details": usage.get("output_token_details")})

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
