"""A JSON-RPC request that is answered in a stream, as in MCP and A2A. Its request tells it from others."""

import re
from typing import Any

from wiretape.core.headers import Headers, header
from wiretape.core.jsontext import object_at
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
_SERVER_ERROR = -32000
_MCP_METHOD = re.compile(
    r"initialize|ping|(tools|resources|prompts|completion|logging|notifications|tasks|server)/[\w/]+"
)


def is_json_rpc(value: Any) -> bool:
    """Whether a JSON value is one JSON-RPC message: a request, a notification or an answer."""
    return type(value) is dict and value.get("jsonrpc") == "2.0"


def json_rpc_requests(body: Any) -> list[Payload]:
    """List the requests and notifications in a body, which may be a batch."""
    messages = body if type(body) is list else [body]
    return [message for message in messages if is_json_rpc(message) and "method" in message]


def has_mcp_header(headers: Headers) -> bool:
    return any(header(headers, name) for name in ("mcp-session-id", "mcp-protocol-version"))


def calls_mcp(body: Any) -> bool:
    """Whether a body's JSON-RPC is MCP's, and not, say, a wallet's."""
    return any(_MCP_METHOD.fullmatch(str(request["method"])) for request in json_rpc_requests(body)[:1])


def json_rpc_error(request: Payload, message: str, code: int = _SERVER_ERROR) -> Payload:
    return {"jsonrpc": "2.0", "id": request.get("id"), "error": {"code": code, "message": message}}


class JsonRpc(Dialect):
    """It keeps the name "generic": all that it adds is a terminal marker."""

    terminal_marker = "its JSON-RPC answer"
    generates = False
    resumes_streams = True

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
        state = str(object_at(update, "status").get("state", "")).lower().removeprefix("task_state_")
        if state == "failed":
            self.answer.fail("The task failed")
        return bool(update.get("final")) or state not in _UNDER_WAY

    def error_events(self, message: str) -> list[NamedEvent]:
        return [("message", json_rpc_error(self.answer.request_fields, message, _INTERNAL_ERROR))]
