"""Cohere's v1 chat and generate APIs."""

import re

from wiretape.streams.dialects.base import Dialect, Payload, Spelled
from wiretape.streams.dialects.cohere import Cohere, read_cohere_usage


class CohereV1(Dialect):
    name = "cohere-v1"
    path = re.compile(r"/v1/(chat|generate)$")
    path_is_shared = True
    terminal_marker = "stream-end"
    spell_http_error = staticmethod(Cohere.spell_http_error)

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        if payload.get("event_type") in ("stream-start", "text-generation", "stream-end", "stream-error"):
            return True
        return "generation_id" in payload and "text" in payload

    @staticmethod
    def fits(payload: Payload) -> bool:
        return "generations" in payload or ("text" in payload and "finish_reason" in payload)

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("event_type")
        answer.piecewise = bool(kind)
        match kind:
            case None:
                self._read_response(payload)
            case "text-generation":
                answer.add_text(payload.get("text"), payload.get("index") or 0)
            case "tool-calls-chunk":
                # The calls come again, whole. Text here is the model's plan.
                answer.add_reasoning(payload.get("text"))
            case "tool-calls-generation":
                self._read_calls(payload)
            case "stream-end" | "stream-error":
                answer.terminal = True
                answer.fail_on(payload.get("err"))
                self._read_response(payload.get("response") or {})
                answer.finish(payload.get("finish_reason"))

    def _read_response(self, response: Payload) -> None:
        answer = self.answer
        silent = not answer.outputs
        for index, generation in enumerate(response.get("generations") or [response]):
            if silent:
                answer.add_text(generation.get("text"), index)
            answer.finish(generation.get("finish_reason"), index)
        if not answer.choice().tool_calls:
            self._read_calls(response)
        if response.get("search_queries"):
            answer.add_other_output()
        read_cohere_usage(answer, response.get("meta") or {})

    def _read_calls(self, holder: Payload) -> None:
        for call in holder.get("tool_calls") or ():
            self.answer.add_whole_tool_call(call.get("name"), call.get("parameters"))

    def spell_notice(self, text: str) -> list[Spelled]:
        delta = {"is_finished": False, "event_type": "text-generation", "text": text}
        return [("", delta), _stream_end(finish_reason="COMPLETE")]

    def spell_error(self, message: str) -> list[Spelled]:
        return [_stream_end(finish_reason="ERROR", err=message)]


def _stream_end(**fields: str) -> Spelled:
    return "", {"is_finished": True, "event_type": "stream-end", "response": {"text": ""}, **fields}
