"""Mistral's Conversations API, which its agents speak. It gives no stop reason."""

from typing import Any

from wiretape.core.jsontext import object_at, objects_at
from wiretape.providers.answer import label
from wiretape.providers.base import Dialect, NamedEvent, Payload, extend_block, latest, typed_events
from wiretape.providers.openai.usage import read_usage
from wiretape.providers.routes import Provider, Route


class MistralConversations(Dialect):
    name = "mistral-conversations"
    providers = (Provider("mistral", ("api.mistral.ai",), ("MISTRAL_API_KEY",), span_name="mistral_ai"),)
    routes = (Route("/v1/conversations(/[^/]+(/restart)?)?", ambiguous=True, changes_state=True),)
    gaps = ("scripted answers",)
    path_is_shared = True
    terminal_marker = "conversation.response.done"
    sdks_ignore_errors = True
    always_reports_usage = True
    reports_stop_reason = False

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        kind = str(payload.get("type") or payload.get("object") or name)
        return kind.startswith("conversation.response") or kind in (
            "message.output.delta",
            "function.call.delta",
        )

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = payload.get("type") or name
        answer.piecewise = bool(kind)
        if kind == "conversation.response.error":
            answer.fail(payload)
        answer.terminal = answer.terminal or kind == "conversation.response.done"
        answer.thread_id = answer.thread_id or label(payload.get("conversation_id"))
        self._read_entry(kind, payload)
        for entry in objects_at(payload, "outputs"):
            self._read_entry(entry.get("type"), entry)
        if usage := object_at(payload, "usage"):
            read_usage(answer, usage)

    def _read_entry(self, kind: Any, entry: Payload) -> None:
        self.note_model(entry.get("model"))
        match kind:
            case "message.output" | "message.output.delta":
                content = entry.get("content")
                for part in content if type(content) is list else [content]:
                    self._read_part(part)
            case "function.call" | "function.call.delta":
                key = entry.get("tool_call_id") or entry.get("id")
                self.answer.add_tool_call(key, entry.get("name"), entry.get("arguments"), call_id=key)
            case "tool.execution" | "tool.execution.done" | "agent.handoff" | "agent.handoff.done":
                call = {
                    "type": "server_tool_use",
                    "name": entry.get("name") or "handoff",
                    "id": entry.get("id"),
                }
                self.answer.add_server_tool(call | {"input": entry.get("arguments")})

    def _read_part(self, part: Any) -> None:
        if not isinstance(part, dict):
            self.answer.add_text(part)
        elif "thinking" in part:
            for inner in part["thinking"]:
                self.answer.add_reasoning(inner.get("text"))
        elif "text" in part:
            self.answer.add_text(part["text"])
        else:
            self.answer.add_other_output()

    def notice_events(self, text: str) -> list[NamedEvent]:
        delta = {"type": "message.output.delta", "id": "msg_wiretape", "content": text}
        return typed_events(delta, {"type": "conversation.response.done", "usage": {}})

    def error_events(self, message: str) -> list[NamedEvent]:
        return typed_events({"type": "conversation.response.error", "message": message, "code": 500})

    def document(self, payloads: list[Payload]) -> Payload:
        entries: dict[Any, Payload] = {}
        for payload in payloads:
            kind, _, stage = str(payload.get("type")).rpartition(".")
            if stage in ("delta", "done") and not kind.startswith("conversation."):
                entry = entries.setdefault(
                    (kind, payload.get("output_index")), {"object": "entry", "type": kind}
                )
                extend_block(entry, {key: value for key, value in payload.items() if key != "content"})
                if part := payload.get("content"):
                    entry.setdefault("content", []).append(
                        {"type": "text", "text": part} if type(part) is str else part
                    )
        ending = {"conversation_id": self.answer.thread_id, "usage": latest(payloads).get("usage")}
        return {"object": "conversation.response", "outputs": list(entries.values()), **ending}

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        return {"object": "error", "message": message, "code": status}
