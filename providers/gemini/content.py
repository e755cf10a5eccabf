"""Google's Gemini API, also as Vertex AI serves it."""

import re
from typing import Any, ClassVar

from wiretape.core.jsontext import MAX_DEPTH, TooDeepError, object_at, objects_at
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, ScriptedAnswer, label
from wiretape.providers.base import EVENT_STREAM, Dialect, NamedEvent, Payload, extend_block, latest
from wiretape.providers.errors import ApiError
from wiretape.providers.routes import Action, Provider, Route
from wiretape.providers.stops import Stop
from wiretape.providers.usage import Usage, token_sum

GEMINI = Provider(
    "gemini",
    ("generativelanguage.googleapis.com",),
    ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    ("GOOGLE_GEMINI_BASE_URL",),
    "https://generativelanguage.googleapis.com",
    key_header=("x-goog-api-key", ""),
    span_name="gcp.gemini",
)
VERTEX = Provider(
    "vertex", ("*aiplatform.googleapis.com",), (), ("GOOGLE_VERTEX_BASE_URL",), span_name="gcp.vertex_ai"
)
_FINISH_REASONS = {Stop.TOKEN_LIMIT: "MAX_TOKENS", Stop.FILTERED: "SAFETY"}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_MODALITY_LISTS = {
    "promptTokensDetails": "input_{}_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
}

# Google's older SDKs ask for enums as numbers. From 6 on, the two services number them differently.
_SHARED_REASONS = "FINISH_REASON_UNSPECIFIED STOP MAX_TOKENS SAFETY RECITATION OTHER "
_LATER_REASONS = "BLOCKLIST PROHIBITED_CONTENT SPII MALFORMED_FUNCTION_CALL"
_GEMINI_REASONS = dict(enumerate(f"{_SHARED_REASONS} LANGUAGE {_LATER_REASONS} IMAGE_SAFETY".split()))
_VERTEX_REASONS = dict(enumerate(f"{_SHARED_REASONS} {_LATER_REASONS} MODEL_ARMOR IMAGE_SAFETY".split()))


class Gemini(Dialect):
    name = "gemini"
    providers = (GEMINI, VERTEX)
    routes: ClassVar[tuple[Route, ...]] = (
        Route("(:|%3[Aa])(?P<stream>stream)?[Gg]enerateContent"),
        Route("(:|%3[Aa])countTokens", Action.COUNT),
        Route("/v1beta/models", Action.LIST, "GET"),
        Route("/cachedContents", Action.OTHER, ambiguous=True, changes_state=True),
    )
    model_in_url = re.compile(r"/models/([^/:?]+):")
    operation = "generate_content"
    array_path = "/:streamGenerateContent"
    terminal_marker = "a finishReason"
    sdk_paths = r"/v1(alpha|beta)|/models/[^/]+(:|%3[Aa])[a-z]+[A-Z]"
    error_event = ("", 503)
    continues_after_marker = True
    # The Python SDK takes a comment for the start of an error.
    sse_keep_alive = b"\n\n"
    always_reports_usage = True
    separates_reasoning = True

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._usage: Payload = {}
        #: For each candidate, the key and the argument fragments of a call that will continue.
        self._open_calls: dict[int, tuple[object, list[Payload]]] = {}

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        body = _unwrap(payload)
        return "candidates" in body or "promptFeedback" in body

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        payload, outputs = _unwrap(payload), answer.outputs
        self.note_model(payload.get("modelVersion"), payload.get("responseId"))
        for candidate in objects_at(payload, "candidates"):
            index = candidate.get("index") or 0
            for part in objects_at(object_at(candidate, "content"), "parts"):
                self._read_part(part, index)
            answer.finish(_named(candidate.get("finishReason"), payload), index)
        if answer.outputs > outputs:
            self.note_identity((payload.get("responseId"), payload.get("modelVersion")), outputs)
        blocked = object_at(payload, "promptFeedback").get("blockReason")
        if blocked and not str(blocked).endswith("UNSPECIFIED"):
            answer.finish(str(blocked))
            answer.choice().stop = Stop.FILTERED
        answer.terminal = answer.has_stopped
        usage = object_at(payload, "usageMetadata")
        if usage and usage != self._usage:
            self._usage = usage
            self._read_usage(usage)
        if answer.terminal:
            self._read_terms(self._usage)

    def _read_terms(self, usage: Payload) -> None:
        answer = self.answer
        # Vertex AI names the tier in its own way, as in ON_DEMAND_FLEX.
        if tier := label(usage.get("serviceTier") or usage.get("trafficType")):
            answer.bill.service_tier = tier.lower().rpartition("_")[2]
        # What a tool of the provider's has read is billed as input.
        if read_by_tools := usage.get("toolUsePromptTokenCount"):
            answer.bill.count(input_tokens=token_sum(usage.get("promptTokenCount"), read_by_tools))
        for key, unit in _MODALITY_LISTS.items():
            counts = {
                str(each.get("modality")).lower(): each.get("tokenCount") for each in objects_at(usage, key)
            }
            answer.bill.count_modalities(unit, counts)

    def _read_usage(self, usage: Payload) -> None:
        self.answer.set_usage(
            input_tokens=usage.get("promptTokenCount"),
            output_tokens=token_sum(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")),
            cached_tokens=usage.get("cachedContentTokenCount"),
            reasoning_tokens=usage.get("thoughtsTokenCount"),
        )

    def _read_part(self, part: Payload, index: int) -> None:
        # An empty call closes one that was streamed.
        if (call := part.get("functionCall")) is not None:
            self._read_call(call, index)
        elif part.get("thought"):
            self.answer.add_reasoning(part.get("text"), index)
        elif "text" in part:
            self.answer.add_text(part["text"], index)
        elif part.keys() - {"thoughtSignature"}:
            self.answer.add_other_output(part, index)

    def _read_call(self, call: Payload, index: int) -> None:
        if call.get("name"):
            self._open_calls[index] = object(), []
        if index in self._open_calls:
            key, fragments = self._open_calls[index]
            fragments += objects_at(call, "partialArgs")
            arguments = None
            if not call.get("willContinue"):
                del self._open_calls[index]
                arguments = call.get("args") or join_arguments(fragments)
            self.answer.add_tool_call(key, call.get("name"), arguments, index, call.get("id"))

    @staticmethod
    def stream_type(request: Request) -> str:
        return EVENT_STREAM if "alt=sse" in request.url else "application/json"

    def answer_events(self, scripted: ScriptedAnswer) -> list[NamedEvent]:
        parts: list[Payload] = [{"text": piece, "thought": True} for piece in scripted.reasoning]
        parts += [{"text": piece} for piece in scripted.text]
        for call in scripted.tool_calls:
            parts.append({"functionCall": {"name": call.name, "args": call.arguments_value}})
        identity = {
            "modelVersion": self.answer.model or scripted.model,
            "responseId": self.answer.response_id or scripted.id_suffix,
        }
        payloads: list[Payload] = []
        for part in parts or [{"text": ""}]:
            content = {"role": "model", "parts": [part]}
            candidates = [{"content": content, "index": index} for index in self.answer.choices or [0]]
            payloads.append({"candidates": candidates, **identity})
        for candidate in payloads[-1]["candidates"]:
            candidate["finishReason"] = _FINISH_REASONS.get(scripted.stop, "STOP")
        if scripted.usage:
            payloads[-1]["usageMetadata"] = _usage_metadata(scripted.usage)
        return [("", payload) for payload in payloads]

    def document(self, payloads: list[Payload]) -> Payload:
        if "response" in payloads[0]:
            return {**latest(payloads), "response": self.document([each["response"] for each in payloads])}
        pieces: dict[int, list[Payload]] = {}
        for payload in payloads:
            for candidate in objects_at(payload, "candidates"):
                pieces.setdefault(candidate.get("index") or 0, []).append(candidate)
        candidates = []
        for streamed in pieces.values():
            content = {"role": "model", "parts": _joined_parts(streamed)}
            candidates.append({**latest(streamed), "content": content})
        return {**latest(payloads), "candidates": candidates}

    @staticmethod
    def sdks_raise_on(name: str, payload: Payload) -> bool:
        match payload:
            case {"error": {"code": int(status)}, **others}:
                return 400 <= status < 600 and not (name or others)
        return False

    @staticmethod
    def error_codes(error: ApiError) -> Payload:
        reason = error.code if isinstance(error.code, str) else None
        return {"code": error.status, "status": error.type, "reason": reason}

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def _usage_metadata(usage: Usage) -> Payload:
    prompt, output = usage.input_tokens or 0, usage.output_tokens or 0
    counts = {
        "promptTokenCount": prompt,
        "candidatesTokenCount": output - (usage.reasoning_tokens or 0),
        "thoughtsTokenCount": usage.reasoning_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "totalTokenCount": prompt + output,
    }
    return {name: count for name, count in counts.items() if count is not None}


def _joined_parts(pieces: list[Payload]) -> list[Payload]:
    """Collect one candidate's parts, with each run of text, or of thought, joined."""
    parts: list[Payload] = []
    for piece in pieces:
        for part in objects_at(object_at(piece, "content"), "parts"):
            last = parts[-1] if parts else {}
            if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                extend_block(last, part)
            else:
                parts.append(part)
    return parts


def _named(reason: Any, payload: Payload) -> Any:
    if type(reason) is int:
        # Only Vertex AI stamps its payloads.
        names = _VERTEX_REASONS if "createTime" in payload else _GEMINI_REASONS
        reason = names.get(reason, str(reason))
    return None if reason == "FINISH_REASON_UNSPECIFIED" else reason


def _unwrap(payload: Payload) -> Payload:
    """Google's Code Assist endpoint nests each payload under "response"."""
    return object_at(payload, "response") or payload


_STEP = re.compile(r"""\[(\d{1,9})\]|\[['"]([^\]]*)['"]\]|\.([^.\[]+)""")


def join_arguments(fragments: list[Payload]) -> Payload:
    texts: dict[str, list[str]] = {}
    values: dict[str, Any] = {}
    for fragment in fragments:
        path = fragment["jsonPath"]
        values[path] = fragment.get("numberValue", fragment.get("boolValue"))
        if "stringValue" in fragment:
            texts.setdefault(path, []).append(fragment["stringValue"])
    values |= {path: "".join(pieces) for path, pieces in texts.items()}
    arguments: Payload = {}
    for path, value in values.items():
        _put(arguments, path, value)
    return arguments


def _put(container: Any, path: str, value: Any) -> None:
    steps = [int(number) if number else quoted or name for number, quoted, name in _STEP.findall(path)]
    if len(steps) > MAX_DEPTH:
        raise TooDeepError
    blanks: list[Any] = [[] if type(step) is int else {} for step in steps[1:]]
    for step, blank in zip(steps, [*blanks, value], strict=True):
        if type(container) is dict:
            container.setdefault(step, blank)
        elif step == len(container):
            container.append(blank)
        container = container[step]
