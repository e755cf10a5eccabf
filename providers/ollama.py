"""Ollama's own chat and generate routes."""

import re

from wiretape.providers.base import Dialect, NamedEvent, Payload


class Ollama(Dialect):
    name = "ollama"
    path = re.compile(r"/api/(chat|generate)$")
    path_is_shared = True
    terminal_marker = '"done": true'
    always_reports_usage = True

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
        answer.bill.local = True
        message = payload.get("message") or {}
        answer.add_reasoning(message.get("thinking") or payload.get("thinking"))
        answer.add_text(message.get("content") or payload.get("response"))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            answer.add_whole_tool_call(function.get("name"), function.get("arguments"), call.get("id"))
        if payload.get("done"):
            answer.terminal = True
            answer.finish(payload.get("done_reason"))
            prompt, output = payload.get("prompt_eval_count"), payload.get("eval_count")
            answer.set_usage(input_tokens=prompt, output_tokens=output)
        else:
            answer.piecewise = True

    def notice_events(self, text: str) -> list[NamedEvent]:
        model = self.answer.model or "unknown"

        def line(content: str, **rest: object) -> NamedEvent:
            # Both routes' fields: each client reads its own, and no line may have come to tell them apart.
            message = {"role": "assistant", "content": content}
            return "", {"model": model, "message": message, "response": content, **rest}

        return [line(text, done=False), line("", done=True, done_reason="stop")]

    def error_events(self, message: str) -> list[NamedEvent]:
        return [("", self.error_body(500, message))]

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"error": message}
