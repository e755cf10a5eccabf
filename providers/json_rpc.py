"""A JSON-RPC request that is answered in a stream, as in MCP and A2A. Its request tells it from others."""

from typing import Any

from wiretape.providers.base import Dialect, NamedEvent, Payload

# A2A answers these many times over, and only the last answer ends the stream.
_A2A_STREAMS = (
    "message/stream",
    "tasks/resubscribe",
    "tasks/sendSubscribe",
    "SendStreamingMessage",
    "SubscribeToTask",
)
_UNDER_WAY = ("", "submitted", "working", "unknown", "unspecified")
_INTERNAL_ERROR = -32603


def is_json_rpc(fields: Payload) -> bool:
    return fields.get("jsonrpc") == "2.0"


class JsonRpc(Dialect):
    """It keeps the name "generic": all that it adds is a terminal marker."""

    terminal_marker = "its JSON-RPC answer"
    generates = False

    def read(self, name: str, payload: Payload) -> None:
        super().read(name, payload)
        request = self.answer.request_fields
        if "result" not in payload or str(payload.get("id")) != str(request.get("id")):
            return
        if request.get("method") not in _A2A_STREAMS or self._ends_task(payload["result"]):
            self.answer.terminal = True

    def _ends_task(self, result: Any) -> bool:
        if "message" in result or "parts" in result:
            return True
        update = result.get("statusUpdate") or result.get("task") or result
        state = str((update.get("status") or {}).get("state", "")).lower().removeprefix("task_state_")
        if state == "failed":
            self.answer.fail("The task failed")
        return bool(update.get("final")) or state not in _UNDER_WAY

    def error_events(self, message: str) -> list[NamedEvent]:
        error = {"code": _INTERNAL_ERROR, "message": message}
        return [("message", {"jsonrpc": "2.0", "id": self.answer.request_fields.get("id"), "error": error})]
