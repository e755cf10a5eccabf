"""Google's Interactions API. Its first version had `outputs` and `content.` events where it now has steps."""

import json
from typing import Any

from wiretape.core.jsontext import object_at, objects_at
from wiretape.providers.answer import Answer, label
from wiretape.providers.base import DONE, Chaining, Dialect, NamedEvent, Payload, latest
from wiretape.providers.gemini.content import Gemini
from wiretape.providers.routes import Action, Route
from wiretape.providers.usage import token_sum

_MODALITY_LISTS = {
    "input_tokens_by_modality": "input_{}_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
}
_MEDIA = ("image", "audio", "video", "document")
_PATH = "/v1((alpha|beta)1?|((alpha|beta)1?)?/projects/[^/]+/locations/[^/]+)/interactions"


class GeminiInteractions(Dialect):
    name = "gemini-interactions"
    routes = (
        # Apps have such a path too.
        Route("/v1/interactions", ambiguous=True),
        Route(_PATH),
        Route(f"{_PATH}/[^/]+", Action.FETCH, "GET"),
        Route(f"{_PATH}/[^/]+/cancel", Action.OTHER, changes_state=True),
    )
    chaining = Chaining.RESPONSE_ID
    previous_field = "previous_interaction_id"
    operation = "generate_content"
    gaps = ("scripted answers",)
    terminal_marker = "interaction.completed"
    sdks_ignore_errors = True
    error_body = staticmethod(Gemini.error_body)

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._with_deltas: set[Any] = set()

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        kind = str(payload.get("event_type"))
        is_step = kind in ("step.start", "step.delta") and "index" in payload
        return is_step or kind.startswith("interaction.") or payload.get("object") == "interaction"

    @staticmethod
    def fits(payload: Payload) -> bool:
        return "status" in payload and ("steps" in payload or "outputs" in payload)

    def read(self, name: str, payload: Payload) -> None:
        kind = payload.get("event_type") or name
        self.answer.piecewise = bool(kind)
        interaction = object_at(payload, "interaction")
        self.note_model(interaction.get("model"), interaction.get("id"))
        match kind:
            case "":
                self._read_ending(payload)
            case "step.start" | "content.start":
                self._read_step(payload.get("index"), object_at(payload, "step", "content"))
            case "step.delta" | "content.delta":
                self._read_step(payload.get("index"), object_at(payload, "delta"))
            case "interaction.completed" | "interaction.complete":
                self.answer.terminal = True
                self._read_ending(interaction)
            case "interaction.status_update" if payload.get("status") in ("failed", "cancelled"):
                self.answer.terminal = True
                self.answer.finish(payload["status"])

    def _read_step(self, index: Any, step: Payload) -> None:
        """Steps, their contents and their deltas all say what they are in `type`."""
        answer = self.answer
        match step.get("type"):
            case "text":
                answer.add_text(step.get("text"))
            case "model_output":
                answer.fail_on(step.get("error"))
                for content in objects_at(step, "content"):
                    self._read_step(index, content)
            case "thought" | "thought_summary":
                for content in step.get("summary") or [object_at(step, "content")]:
                    answer.add_reasoning(content.get("text"))
            case "function_call":
                answer.add_tool_call(
                    index, step.get("name"), step.get("arguments") or None, call_id=step.get("id")
                )
            # Server tools stream their arguments too.
            case "arguments_delta" if index in answer.choice().tool_calls:
                if index not in self._with_deltas and step.get("arguments"):
                    # They replace whatever arguments the step began with.
                    self._with_deltas.add(index)
                    answer.replace_arguments(index, None)
                answer.add_tool_call(index, None, step.get("arguments"))
            case kind if kind in _MEDIA:
                answer.add_other_output(step)

    def _read_ending(self, interaction: Payload) -> None:
        answer = self.answer
        self.note_model(interaction.get("model"), interaction.get("id"))
        if not answer.outputs:
            for position, step in enumerate(objects_at(interaction, "steps", "outputs")):
                self._read_step(("whole", position), step)
        answer.fail_on(interaction.get("errors"))
        answer.finish(interaction.get("status"))
        usage = object_at(interaction, "usage")
        answer.set_usage(
            input_tokens=usage.get("total_input_tokens"),
            output_tokens=token_sum(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
            cached_tokens=usage.get("total_cached_tokens"),
            reasoning_tokens=usage.get("total_thought_tokens"),
        )
        answer.bill.service_tier = label(interaction.get("service_tier"))
        for key, unit in _MODALITY_LISTS.items():
            counts = {str(each.get("modality")): each.get("tokens") for each in objects_at(usage, key)}
            answer.bill.count_modalities(unit, counts)

    def notice_events(self, text: str) -> list[NamedEvent]:
        return [
            _event("step.delta", index=0, delta={"type": "text", "text": text}),
            _event("interaction.completed", interaction={"id": "wiretape", "status": "completed"}),
            ("done", DONE[1]),
        ]

    def error_events(self, message: str) -> list[NamedEvent]:
        return [_event("error", error={"code": "unavailable", "message": message})]

    def document(self, payloads: list[Payload]) -> Payload:
        choice = self.answer.choice()
        steps: list[Payload] = []
        if choice.reasoning:
            steps.append(
                {"type": "thought", "summary": [{"type": "text", "text": "".join(choice.reasoning)}]}
            )
        content = [{"type": "text", "text": choice.text}] if choice.deltas else []
        if content or choice.other_blocks:
            steps.append({"type": "model_output", "content": content + choice.other_blocks})
        for call in choice.tool_calls.values():
            arguments = json.loads("".join(call.pieces) or "{}")
            steps.append(
                {"type": "function_call", "id": call.call_id, "name": call.name, "arguments": arguments}
            )
        interaction = latest([each["interaction"] for each in payloads if "interaction" in each])
        return {**interaction, "steps": interaction.get("steps") or steps}

    @staticmethod
    def input_items(fields: Payload) -> list[Any]:
        given = fields.get("input") or []
        items = given if isinstance(given, list) else [given]
        return [_as_step({"type": "text", "text": item} if isinstance(item, str) else item) for item in items]

    @staticmethod
    def output_items(document: Payload) -> list[Any]:
        return list(document.get("steps") or ())


def _as_step(item: Any) -> Any:
    """A request can give the user's content bare, but a history holds only steps."""
    is_content = isinstance(item, dict) and item.get("type") in ("text", *_MEDIA)
    return {"type": "user_input", "content": [item]} if is_content else item


def _event(kind: str, **fields: Any) -> NamedEvent:
    return kind, {"event_type": kind, **fields}
