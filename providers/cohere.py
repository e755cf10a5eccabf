"""Cohere's v2 chat API, and its v1 chat and generate APIs."""

from wiretape.core.headers import header
from wiretape.core.jsontext import object_at, objects_at
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer
from wiretape.providers.base import DONE, EVENT_STREAM, Dialect, NamedEvent, Payload
from wiretape.providers.openai.chat import whole_tool_calls
from wiretape.providers.routes import Provider, Route

COHERE = Provider(
    "cohere",
    ("api.cohere.*",),
    ("CO_API_KEY", "COHERE_API_KEY"),
    ("CO_API_URL",),
    "https://api.cohere.com",
    span_name="cohere",
)


class Cohere(Dialect):
    name = "cohere"
    providers = (COHERE,)
    routes = (Route("/v2/chat"),)
    gaps = ("scripted answers",)
    terminal_marker = "message-end"
    sdk_paths = "^/v[12]/(chat|embed|rerank)$"
    sdks_ignore_errors = True
    always_reports_usage = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        if payload.get("type") in ("message-start", "content-delta", "message-end"):
            return True
        return "finish_reason" in payload and isinstance(payload.get("message"), dict)

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("type") or name
        self.note_model(None, payload.get("id"))
        if not kind:
            self._read_whole(payload)
            return
        answer.piecewise = True
        delta = object_at(payload, "delta")
        message = object_at(delta, "message")
        match kind:
            case "content-start" | "content-delta":
                self._read_content(object_at(message, "content"))
            case "tool-plan-delta":
                answer.add_reasoning(message.get("tool_plan"))
            case "tool-call-start" | "tool-call-delta":
                call = object_at(message, "tool_calls")
                function = object_at(call, "function")
                tool, arguments = function.get("name"), function.get("arguments")
                answer.add_tool_call(payload.get("index"), tool, arguments, call_id=call.get("id"))
            case "message-end":
                answer.terminal = True
                self._read_ending(delta)

    def _read_whole(self, payload: Payload) -> None:
        message = object_at(payload, "message")
        self.answer.add_reasoning(message.get("tool_plan"))
        for content in objects_at(message, "content"):
            self._read_content(content)
        for call in objects_at(message, "tool_calls"):
            function = call["function"]
            self.answer.add_whole_tool_call(function.get("name"), function.get("arguments"), call.get("id"))
        self._read_ending(payload)

    def _read_content(self, content: Payload) -> None:
        self.answer.add_reasoning(content.get("thinking"))
        self.answer.add_text(content.get("text"))

    def _read_ending(self, ending: Payload) -> None:
        self.answer.finish(ending.get("finish_reason"))
        self.answer.fail_on(ending.get("error"))
        read_cohere_usage(self.answer, object_at(ending, "usage"))

    def notice_events(self, text: str) -> list[NamedEvent]:
        delta = {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": text}}}}
        return [("content-delta", delta), *_message_end(finish_reason="COMPLETE")]

    def error_events(self, message: str) -> list[NamedEvent]:
        return _message_end(finish_reason="ERROR", error=message)

    def document(self, payloads: list[Payload]) -> Payload:
        choice = self.answer.choice()
        message: Payload = {"role": "assistant", "content": []}
        if choice.tool_calls:
            message |= {"tool_calls": whole_tool_calls(choice), "tool_plan": "".join(choice.reasoning)}
        elif choice.reasoning:
            message["content"].append({"type": "thinking", "thinking": "".join(choice.reasoning)})
        if choice.deltas:
            message["content"].append({"type": "text", "text": choice.text})
        return {"id": self.answer.response_id, "message": message, **payloads[-1]["delta"]}

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"id": "wiretape", "message": message}


def read_cohere_usage(answer: Answer, usage: Payload) -> None:
    """`billed_units` leaves out the preamble, so it gives the cost but is not the prompt's size."""
    billed = object_at(usage, "billed_units")
    tokens = usage.get("tokens") or billed
    answer.set_usage(
        input_tokens=tokens.get("input_tokens"),
        output_tokens=tokens.get("output_tokens"),
        cached_tokens=usage.get("cached_tokens"),
        reasoning_tokens=tokens.get("reasoning_tokens"),
    )
    if billed:
        answer.bill.count(
            input_tokens=billed.get("input_tokens"),
            output_tokens=billed.get("output_tokens"),
            cache_read_tokens=0,
        )


def _message_end(**delta: str) -> list[NamedEvent]:
    return [("message-end", {"type": "message-end", "delta": {**delta, "usage": {}}}), DONE]


class CohereV1(Dialect):
    name = "cohere-v1"
    routes = (Route("/v1/(chat|generate)", ambiguous=True),)
    gaps = ("scripted answers",)
    path_is_shared = True
    terminal_marker = "stream-end"
    sdks_ignore_errors = True
    error_body = staticmethod(Cohere.error_body)

    @staticmethod
    def stream_type(request: Request) -> str:
        wants_events = EVENT_STREAM in (header(request.headers, "accept") or "")
        return EVENT_STREAM if wants_events else "application/stream+json"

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
                self._read_response(object_at(payload, "response"))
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
        read_cohere_usage(answer, object_at(response, "meta"))

    def _read_calls(self, holder: Payload) -> None:
        for call in objects_at(holder, "tool_calls"):
            self.answer.add_whole_tool_call(call.get("name"), call.get("parameters"))

    def notice_events(self, text: str) -> list[NamedEvent]:
        delta = {"is_finished": False, "event_type": "text-generation", "text": text}
        return [("", delta), _stream_end(finish_reason="COMPLETE")]

    def error_events(self, message: str) -> list[NamedEvent]:
        return [_stream_end(finish_reason="ERROR", err=message)]

    def document(self, payloads: list[Payload]) -> Payload:
        response: Payload = payloads[-1]["response"]
        if "generations" in response:
            return response
        return {**response, "text": self.answer.choice().text, "finish_reason": payloads[-1]["finish_reason"]}


def _stream_end(**fields: str) -> NamedEvent:
    return "", {"is_finished": True, "event_type": "stream-end", "response": {"text": ""}, **fields}
