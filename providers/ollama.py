"""Ollama's own chat and generate routes."""

from wiretape.core.jsontext import object_at, objects_at
from wiretape.core.recording import Request
from wiretape.providers.answer import ScriptedAnswer
from wiretape.providers.base import Dialect, NamedEvent, Payload, latest
from wiretape.providers.routes import Action, Provider, Route
from wiretape.providers.stops import Stop

OLLAMA = Provider("ollama", ("ollama.com",), ("OLLAMA_API_KEY",), ("OLLAMA_HOST",), "http://127.0.0.1:11434")
_DONE_REASONS = {Stop.TOKEN_LIMIT: "length", Stop.FILTERED: "content_filter"}


class Ollama(Dialect):
    name = "ollama"
    providers = (OLLAMA,)
    routes = (
        Route("/api/(chat|generate)", ambiguous=True, streams_by_default=True),
        Route("/api/tags", Action.LIST, "GET"),
        Route("/api/show", Action.OTHER),
        Route("/api/pull", Action.OTHER, ambiguous=True, changes_state=True),
    )
    path_is_shared = True
    terminal_marker = '"done": true'
    sdk_paths = "^/api/(embed|embeddings|tags|show|ps|version)$"
    error_event = ("", 500)
    always_reports_usage = True
    runs_locally = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        # Google's long-running operations have "done" and "response" too.
        return isinstance(payload.get("done"), bool) and (
            len(payload) == 1
            or "model" in payload
            or isinstance(payload.get("message"), dict)
            or isinstance(payload.get("response"), str)
        )

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        self.note_model(payload.get("model"))
        answer.bill.local = self.runs_locally
        message = object_at(payload, "message")
        answer.add_reasoning(message.get("thinking") or payload.get("thinking"))
        answer.add_text(message.get("content") or payload.get("response"))
        for call in objects_at(message, "tool_calls"):
            function = call["function"]
            answer.add_whole_tool_call(function.get("name"), function.get("arguments"), call.get("id"))
        if payload.get("done"):
            answer.terminal = True
            answer.finish(payload.get("done_reason"))
            prompt, output = payload.get("prompt_eval_count"), payload.get("eval_count")
            answer.set_usage(input_tokens=prompt, output_tokens=output)
        else:
            answer.piecewise = True

    @staticmethod
    def stream_type(request: Request) -> str:
        return "application/x-ndjson"

    def answer_events(self, scripted: ScriptedAnswer) -> list[NamedEvent]:
        said: list[Payload] = [{"thinking": piece} for piece in scripted.reasoning]
        said += [{"content": piece} for piece in scripted.text]
        for call in scripted.tool_calls:
            said.append(
                {"tool_calls": [{"function": {"name": call.name, "arguments": call.arguments_value}}]}
            )
        ending = {"done": True, "done_reason": _DONE_REASONS.get(scripted.stop, "stop")}
        if usage := scripted.usage:
            ending |= {"prompt_eval_count": usage.input_tokens, "eval_count": usage.output_tokens}
        lines = [*({**self._said(each), "done": False} for each in said), self._said({}) | ending]
        return [("", {"model": self.answer.model or scripted.model, **line}) for line in lines]

    def _said(self, message: Payload) -> Payload:
        """Put a message's fields where the chat route has them, or where the generate route does."""
        if "prompt" not in self.answer.request_fields:
            return {"message": {"role": "assistant", "content": "", **message}}
        return {"response": message.get("content", ""), **latest([{"thinking": message.get("thinking")}])}

    def document(self, payloads: list[Payload]) -> Payload:
        choice = self.answer.choice()
        thinking: Payload = {"thinking": "".join(choice.reasoning)}
        if "message" not in payloads[0]:
            return {**latest([*payloads, thinking]), "response": choice.text}
        calls = [call for each in payloads for call in each.get("message", {}).get("tool_calls") or ()]
        extras = latest([thinking, {"tool_calls": calls or None}])
        return {**latest(payloads), "message": {"role": "assistant", "content": choice.text, **extras}}

    @staticmethod
    def sdks_raise_on(name: str, payload: Payload) -> bool:
        return isinstance(payload.get("error"), str)

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"error": message}
