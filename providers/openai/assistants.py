"""OpenAI's Assistants API: a run, streamed or as one document."""

from wiretape.core.jsontext import object_at, objects_at
from wiretape.providers.answer import label
from wiretape.providers.base import DONE, Dialect, NamedEvent, Payload
from wiretape.providers.openai.usage import read_usage
from wiretape.providers.routes import Action, Route

_ENDINGS = ("completed", "requires_action", "incomplete", "failed", "cancelled", "expired")


class OpenAIAssistants(Dialect):
    name = "openai-assistants"
    # LangGraph's server has threads and runs too, under no prefix.
    routes = (
        Route("(/v1|/openai)/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?", changes_state=True),
        Route("(/v1|/openai)/threads/[^/]+/runs/[^/]+/cancel", Action.OTHER, changes_state=True),
        Route("/assistants(/[^/]+)?", Action.OTHER, ambiguous=True, changes_state=True),
    )
    operation = "invoke_agent"
    # A run that is not streamed has its messages elsewhere.
    gaps = ("scripted answers", "text in a document")
    path_is_shared = True
    model_is_optional = True
    terminal_marker = "thread.run.completed"
    error_event = ("error", 500)

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        kind = str(payload.get("object"))
        return kind == "thread.run" or (name.startswith("thread.") and kind.startswith("thread"))

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        answer.piecewise = bool(name)
        match payload.get("object"):
            case "thread.message.delta":
                for part in objects_at(object_at(payload, "delta"), "content"):
                    self._read_part(part)
            case "thread.message" if not answer.choice().deltas and payload.get("role") != "user":
                for part in objects_at(payload, "content"):
                    self._read_part(part)
            case "thread.run":
                self.note_model(payload.get("model"), payload.get("id"))
                answer.thread_id = label(payload.get("thread_id"))
                status = name.removeprefix("thread.run.") or payload.get("status")
                if status in _ENDINGS or not name:
                    self._read_ending(payload, status)

    def _read_part(self, part: Payload) -> None:
        if part.get("refusal"):
            self.answer.refuse(part["refusal"])
        elif part.get("type") in ("image_file", "image_url"):
            self.answer.add_other_output(part)
        else:
            self.answer.add_text(object_at(part, "text").get("value"))

    def _read_ending(self, run: Payload, status: str | None) -> None:
        answer = self.answer
        answer.terminal = True
        # A run that is fetched has its messages elsewhere.
        answer.other_output = answer.other_output or not answer.piecewise
        action = object_at(object_at(run, "required_action"), "submit_tool_outputs")
        for call in objects_at(action, "tool_calls"):
            function = call["function"]
            answer.add_whole_tool_call(function.get("name"), function.get("arguments"), call.get("id"))
        answer.fail_on(run.get("last_error"))
        answer.finish(object_at(run, "incomplete_details").get("reason") or status)
        read_usage(answer, object_at(run, "usage"))

    def notice_events(self, text: str) -> list[NamedEvent]:
        part = {"index": 0, "type": "text", "text": {"value": text}}
        delta = {"id": "msg_wiretape", "object": "thread.message.delta", "delta": {"content": [part]}}
        run = {"id": "run_wiretape", "object": "thread.run", "status": "completed"}
        return [("thread.message.delta", delta), ("thread.run.completed", run), ("done", DONE[1])]

    def document(self, payloads: list[Payload]) -> Payload:
        return [payload for payload in payloads if payload.get("object") == "thread.run"][-1]
