"""IBM watsonx.ai's text generation. Its chat routes speak OpenAI's format."""

from wiretape.core.jsontext import objects_at
from wiretape.providers.base import Dialect, NamedEvent, Payload, latest
from wiretape.providers.routes import Provider, Route


class Watsonx(Dialect):
    name = "watsonx"
    providers = (Provider("watsonx", ("*.ml.cloud.ibm.com",), span_name="ibm.watsonx.ai"),)
    routes = (Route("/text/generation(?P<stream>_stream)"), Route("/text/generation", ambiguous=True))
    operation = "text_completion"
    gaps = ("scripted answers",)
    path_is_shared = True
    terminal_marker = "a stop_reason"
    error_event = ("error", 500)
    sdks_ignore_errors = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        match payload.get("results"):
            case [{"generated_text": _, "stop_reason": _}, *_]:
                return True
        return False

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        self.note_model(payload.get("model_id"))
        for result in objects_at(payload, "results"):
            answer.add_text(result.get("generated_text"))
            reason = result.get("stop_reason")
            self.finish_or_continue(None if str(reason).lower() == "not_finished" else reason)
            # Each count is 0 in the events that do not give it.
            answer.set_usage(
                input_tokens=result.get("input_token_count") or None,
                output_tokens=result.get("generated_token_count") or None,
            )

    def notice_events(self, text: str) -> list[NamedEvent]:
        result = {"generated_text": text, "stop_reason": "eos_token"}
        return [("message", {"model_id": self.answer.model or "unknown", "results": [result]})]

    def document(self, payloads: list[Payload]) -> Payload:
        choice, usage = self.answer.choice(), self.answer.usage
        counts = {"input_token_count": usage.input_tokens, "generated_token_count": usage.output_tokens}
        result = {"generated_text": choice.text, "stop_reason": choice.finish_reason, **counts}
        return {**latest(payloads), "results": [result]}

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"errors": [{"code": "internal_error", "message": message}], "status_code": status}
