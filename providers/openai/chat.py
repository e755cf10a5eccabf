"""OpenAI's chat completions and legacy completions, with the quirks of the providers that copy them."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

from wiretape.core.jsontext import compact_json, object_at, objects_at
from wiretape.providers.answer import (
    MAX_LABEL_CHARACTERS,
    Answer,
    Choice,
    ScriptedAnswer,
    ToolCallDraft,
    label,
)
from wiretape.providers.base import DONE, Dialect, NamedEvent, Payload, latest
from wiretape.providers.errors import ApiError
from wiretape.providers.openai.usage import chat_usage, read_usage
from wiretape.providers.routes import Action, Provider, Route
from wiretape.providers.stops import Stop, stop_of

OPENAI = Provider(
    "openai",
    ("api.openai.com",),
    ("OPENAI_API_KEY", "CODEX_API_KEY"),
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.openai.com/v1",
    sdk_paths=r"/((chat/)?completions|responses|embeddings)$",
    span_name="openai",
)
AZURE = Provider(
    "azure",
    ("*.openai.azure.com",),
    ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    ("AZURE_OPENAI_ENDPOINT",),
    key_header=("api-key", ""),
    span_name="azure.ai.openai",
)
COMPATIBLE = (
    Provider("tai", ("api.artfical.com",), ("TAI_API_KEY",)),
    Provider("cerebras", ("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
    Provider("deepseek", ("api.deepseek.com",), ("DEEPSEEK_API_KEY",), span_name="deepseek"),
    Provider("fireworks", ("api.fireworks.ai",), ("FIREWORKS_API_KEY",)),
    Provider(
        "groq",
        ("api.groq.com",),
        ("GROQ_API_KEY",),
        ("GROQ_BASE_URL",),
        "https://api.groq.com",
        span_name="groq",
    ),
    Provider("openrouter", ("openrouter.ai",), ("OPENROUTER_API_KEY",)),
    Provider("perplexity", ("api.perplexity.ai",), ("PERPLEXITY_API_KEY",), span_name="perplexity"),
    Provider("together", ("api.together.xyz", "api.together.ai"), ("TOGETHER_API_KEY",)),
    Provider("xai", ("api.x.ai",), ("XAI_API_KEY",), span_name="x_ai"),
)
_FINISH_REASONS = {Stop.TOKEN_LIMIT: "length", Stop.FILTERED: "content_filter"}


def first_choice(payload: Payload) -> Payload:
    return next(iter(objects_at(payload, "choices")), {})


class OpenAIChat(Dialect):
    name = "openai-chat"
    providers = (OPENAI, AZURE, *COMPATIBLE)
    routes: ClassVar[tuple[Route, ...]] = (
        Route("/chat/completions"),
        Route("/publishers/mistralai/models/[^/]+:(?P<stream>stream)?[Rr]awPredict"),
        # watsonx's chat.
        Route("/text/chat(?P<stream>_stream)", omits_terminal_marker=True),
        Route("/text/chat", ambiguous=True),
        Route("/v1/models", Action.LIST, "GET"),
        Route("/moderations", Action.OTHER),
        Route("/(de)?tokenize", Action.OTHER, ambiguous=True),
    )
    model_in_url = re.compile(r"/deployments/([^/]+)/")
    model_is_optional = True
    terminal_marker = "[DONE]"
    error_event = ("", 500)
    caches_unasked = True
    sdk_indexes_choices = True
    reports_usage_on_request = True
    tool_calls_need_ids = True
    _event_object: ClassVar[str] = "chat.completion.chunk"

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._first: Payload = {}
        self._fragments: dict[int, ToolCallFragments] = {}

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        choice = first_choice(payload)
        is_named = payload.get("object") in ("chat.completion", "chat.completion.chunk")
        return is_named or "delta" in choice or "message" in choice

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        outputs = answer.outputs
        if answer.model is None:
            self._first = payload
            self.note_model(payload.get("model") or payload.get("model_id"), payload.get("id"))
            self._read_terms(payload)
        choices = objects_at(payload, "choices")
        usage = payload.get("usage")
        closing = False
        for choice in choices:
            index = choice.get("index") or 0
            self._read_choice(choice, index)
            if "error" in choice:
                answer.fail_on(choice["error"])
            if choice.get("finish_reason"):
                self._finish(choice, index)
                closing = True
            # Moonshot puts the usage inside the choice.
            usage = usage or choice.get("usage")
        if "x_groq" in payload:
            groq = object_at(payload, "x_groq")
            answer.fail_on(groq.get("error"))
            usage = usage or groq.get("usage")
        # MiniMax's status.
        if "base_resp" in payload and object_at(payload, "base_resp").get("status_code"):
            answer.fail(payload["base_resp"])
        if usage and type(usage) is dict:
            read_usage(answer, usage)
        if usage or closing:
            self._read_terms(payload)
        if answer.outputs > outputs:
            self.note_identity((payload.get("id"), payload.get("model")), outputs)
            if answer.terminal:
                answer.violate("output comes after [DONE], where an SDK stops reading")
        # Some servers put running usage on every event, idle ones included.
        elif not closing and (choices or not usage):
            answer.keep_alives += 1

    @property
    def promises_usage(self) -> bool:
        options = object_at(self.answer.request_fields, "stream_options")
        return options.get("include_usage") is True or self.brackets_its_notices

    @property
    def brackets_its_notices(self) -> bool:
        """tAI's models do. They also send their usage unasked."""
        models = self.answer.request_fields.get("model"), self.answer.model
        return any(str(model).lower().startswith("tai-") for model in models)

    def _read_choice(self, choice: Payload, index: int) -> None:
        answer = self.answer
        delta = choice.get("delta")
        if "message" in choice and self._is_message_news(choice):
            delta = choice["message"]
        elif delta is not None:
            answer.piecewise = True
        if type(delta) is not dict:
            return
        content = delta.get("content")
        if len(delta) == 1 and type(content) is str:
            answer.add_text(content, index)
            return
        answer.add_reasoning(_reasoning(delta), index)
        self._read_content(content, index)
        if calls := objects_at(delta, "tool_calls"):
            self._read_tool_calls(calls, index)
        if call := object_at(delta, "function_call"):
            self._read_tool_calls([{"index": "function_call", "function": call}], index)
        if delta.get("refusal"):
            answer.refuse(delta["refusal"], index)
        if delta.get("audio") or delta.get("images"):
            answer.add_other_output(delta.get("images"), index)
        if delta.get("executed_tools"):
            answer.add_server_tool()
        answer.fail_on(delta.get("error"))

    def _is_message_news(self, choice: Payload) -> bool:
        """In streams from Perplexity and MiniMax, `message` repeats what the deltas have said."""
        if self.answer.piecewise and self.answer.outputs:
            return False
        # Perplexity's whole answers have a blank `delta` too.
        return choice.get("delta") is None or bool(choice["message"] and choice.get("finish_reason"))

    def _read_content(self, content: Any, index: int) -> None:
        # Cloudflare parses whatever looks like JSON, be it one token or the whole answer.
        if type(content) in (int, float, bool, dict) or _is_data_list(content):
            content = compact_json(content)
        if type(content) is not list:
            self.answer.add_text(content, index)
            return
        for part in content:
            # Mistral's "thinking" parts and Databricks' "reasoning" parts nest text that is not the answer.
            if part.get("type") in ("thinking", "reasoning"):
                thinking = part.get("thinking") or part.get("summary") or ()
                if type(thinking) is str:
                    thinking = [{"text": thinking}]
                for inner in thinking:
                    self.answer.add_reasoning(inner.get("text"), index)
            else:
                self.answer.add_text(part.get("text"), index)

    def _read_tool_calls(self, calls: list[Payload], index: int) -> None:
        if index not in self._fragments:
            self._fragments[index] = ToolCallFragments(self.answer, index)
        for position, call in enumerate(calls):
            self._fragments[index].read(call, position)

    def _finish(self, choice: Payload, index: int) -> None:
        self.answer.finish(choice["finish_reason"], index)
        # A gateway maps what it does not know to "stop", and keeps the upstream's own word beside it.
        litellm = object_at(choice, "provider_specific_fields")
        native = label(choice.get("native_finish_reason") or litellm.get("native_finish_reason"))
        if native and stop_of(native) > max(self.answer.choice(index).stop or Stop.NORMAL, Stop.UNKNOWN):
            self.answer.finish(native, index)

    def _read_terms(self, payload: Payload) -> None:
        bill = self.answer.bill
        bill.service_tier = label(payload.get("service_tier")) or bill.service_tier
        # Only llama.cpp sends timings.
        if "timings" in payload or payload.get("system_fingerprint") == "fp_ollama":
            bill.local = True

    def read_done(self) -> None:
        self.answer.terminal = True

    def answer_events(self, scripted: ScriptedAnswer) -> list[NamedEvent]:
        defaults = {"id": f"chatcmpl-{scripted.id_suffix}", "created": 0, "model": scripted.model}
        envelope = {key: self._first.get(key, default) for key, default in defaults.items()}
        envelope["object"] = self._event_object
        *said, closing = self._choice_deltas(scripted)
        reason = _FINISH_REASONS.get(scripted.stop, "tool_calls" if scripted.tool_calls else "stop")
        choices = [*({**each, "finish_reason": None} for each in said), {**closing, "finish_reason": reason}]
        payloads = [{**envelope, "choices": [{"index": 0, **choice}]} for choice in choices]
        if scripted.usage:
            payloads.append({**envelope, "choices": [], "usage": chat_usage(scripted.usage)})
        return [*(("", payload) for payload in payloads), DONE]

    def _choice_deltas(self, scripted: ScriptedAnswer) -> list[Payload]:
        """The last of them is for the finish reason."""
        deltas: list[Payload] = [{"reasoning_content": piece} for piece in scripted.reasoning]
        deltas += [{"content": piece} for piece in scripted.text]
        for index, call in enumerate(scripted.tool_calls):
            opening: Payload = {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": ""},
            }
            pieces: list[Payload] = [{"function": {"arguments": piece}} for piece in call.argument_deltas]
            deltas += [{"tool_calls": [{"index": index, **each}]} for each in (opening, *pieces)]
        deltas.append({})
        if not self.answer.outputs:
            deltas[0] = {"role": "assistant", **deltas[0]}
        return [{"delta": delta} for delta in deltas]

    def document(self, payloads: list[Payload]) -> Payload:
        choices = []
        for index, choice in sorted(self.answer.choices.items()):
            message: Payload = {"role": "assistant", "content": choice.text or None}
            extras = {
                "refusal": "".join(choice.refusal),
                "reasoning_content": "".join(choice.reasoning),
                "tool_calls": whole_tool_calls(choice),
            }
            message |= {name: value for name, value in extras.items() if value}
            choices.append({"index": index, "message": message, "finish_reason": choice.finish_reason})
        return {**latest(payloads), "object": "chat.completion", "choices": choices}

    def validated_error_events(self, error: ApiError) -> list[NamedEvent]:
        """Write an error for Mistral's and OpenRouter's SDKs, which raise only on what fails their schema.

        The first event fits, and gives the app the error. The second does not, and the exception that it
        causes quotes the field of the wrong type.
        """
        fields = {"code": error.status or 502, "message": error.text}
        chunk = {"id": "wiretape", "object": "chat.completion.chunk", "created": 0, "model": "unknown"}
        choices = [{"index": 0, "delta": {}, "finish_reason": "error"}]
        return [
            ("", {**chunk, "choices": choices, "error": fields}),
            ("", {**chunk, "choices": [], "error": fields, "created": error.text}),
        ]


def whole_tool_calls(choice: Choice) -> list[Payload]:
    return [
        {
            "id": call.call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": "".join(call.pieces)},
        }
        for call in choice.tool_calls.values()
    ]


def _is_data_list(content: Any) -> bool:
    """Whether this is a list of something other than a message's parts."""
    if type(content) is not list:
        return False
    return not all(isinstance(part, dict) and ("type" in part or "text" in part) for part in content)


def _reasoning(delta: Payload) -> str | None:
    """Gateways repeat the reasoning under several of these keys, so only one is read."""
    for key in ("reasoning_content", "reasoning", "reasoning_text"):
        if (text := delta.get(key)) and type(text) is str:
            return text
    if details := objects_at(delta, "reasoning_details"):
        return "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
    return None


class OpenAICompletions(OpenAIChat):
    name = "openai-completions"
    routes = (Route("/v1/completions"), Route("/completions", ambiguous=True))
    operation = "text_completion"
    gaps = ("tool calls",)
    caches_unasked = False
    sdk_indexes_choices = False
    _event_object = "text_completion"

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        choice = first_choice(payload)
        return "text" in choice or ("delta" not in choice and payload.get("object") == "text_completion")

    @staticmethod
    def fits(payload: Payload) -> bool:
        return payload.keys() == {"value"}

    def read(self, name: str, payload: Payload) -> None:
        # Writer streams bare values, and nothing after the last.
        if "value" in payload and "choices" not in payload:
            self.answer.piecewise = self.answer.may_end_unmarked = True
            self.answer.add_text(payload["value"])
        else:
            super().read(name, payload)

    def _read_choice(self, choice: Payload, index: int) -> None:
        self.answer.add_text(choice.get("text"), index)

    def _choice_deltas(self, scripted: ScriptedAnswer) -> list[Payload]:
        return [{"text": piece} for piece in (*scripted.text, "")]

    def document(self, payloads: list[Payload]) -> Payload:
        choices = [
            {"index": index, "text": choice.text, "logprobs": None, "finish_reason": choice.finish_reason}
            for index, choice in sorted(self.answer.choices.items())
        ]
        return {**latest(payloads), "choices": choices}


class ToolCallFragments:
    """Joins the fragments of one choice's calls. OpenAI numbers them reliably, and its copies do not."""

    def __init__(self, answer: Answer, index: int) -> None:
        self._answer = answer
        self._index = index
        self._drafts = answer.choice(index).tool_calls
        #: The key of the call that each `index`, and each `id`, last referred to.
        self._by_slot: dict[Hashable, int] = {}
        self._by_id: dict[Hashable, int] = {}

    def read(self, call: Payload, position: int) -> None:
        function = object_at(call, "function", "custom")
        name, arguments = function.get("name"), function.get("arguments", function.get("input"))
        identifier = call.get("id")
        # Servers written in typed languages send a blank call beside ordinary text.
        if not (name or arguments or identifier):
            return
        slot = position if call.get("index") is None else call["index"]
        key = self._by_slot[slot] = self._key(slot, identifier, name, arguments)
        if self._answer.piecewise and slot != "function_call":
            self._answer.violate(self._broken_rule(call.get("index"), key, name))
        if identifier:
            self._by_id[identifier] = key
        draft = self._answer.add_tool_call(key, name, arguments, self._index, identifier)
        # Most servers that send a name twice repeat it, but some send it in pieces.
        if name and name[:MAX_LABEL_CHARACTERS] != draft.name:
            draft.name = (draft.name + name)[:MAX_LABEL_CHARACTERS]
        draft.needs_id = slot != "function_call"
        if call.get("custom"):
            draft.takes_json = False

    def _broken_rule(self, index: Any, key: int, name: Any) -> str | None:
        """The SDKs keep the calls in a list, and add each fragment's strings to the entry at its index."""
        if index is None:
            return "a tool call has no index, so an SDK raises"
        if index != key:
            if index in self._drafts and key not in self._drafts:
                return "two tool calls share an index, so an SDK merges them"
            return "the tool calls are not numbered in order from 0, so an SDK raises or splits them"
        if name and key in self._drafts and name == self._drafts[key].name:
            return "a tool call's name comes twice, so an SDK doubles it"
        return None

    def _key(self, slot: Hashable, identifier: Any, name: Any, arguments: Any) -> int:
        new = len(self._drafts)
        if not name:
            if identifier:
                return self._by_id.get(identifier, self._by_slot.get(slot, new))
            # A nameless fragment under an unseen index continues the latest call.
            return self._by_slot.get(slot, max(new - 1, 0))
        current = self._by_slot.get(slot)
        if current is None:
            return new
        # Some servers give every call index 0, and some of those give no ids either.
        if identifier and self._drafts[current].call_id:
            known = self._by_id.get(identifier)
            return new if known is None or _is_renamed(self._drafts[known], name) else known
        draft = self._drafts[current]
        is_another = _is_renamed(draft, name) or _starts_over(draft, arguments)
        return new if is_another else current


def _is_renamed(draft: ToolCallDraft, name: Any) -> bool:
    return bool(draft.name and draft.pieces) and name[:MAX_LABEL_CHARACTERS] != draft.name


def _starts_over(draft: ToolCallDraft, arguments: Any) -> bool:
    opens = isinstance(arguments, dict) or (type(arguments) is str and arguments.startswith("{"))
    return opens and bool(draft.pieces) and draft.pieces[-1].rstrip().endswith("}")
