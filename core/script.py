"""A call that is written by hand on a tape. It has no wire format until a request asks for one."""

from msgspec import Struct


class ScriptedToolCall(Struct, frozen=True):
    name: str
    #: Sent as it is, so it need not be valid JSON.
    arguments: str = "{}"
    id: str | None = None


class ScriptedReply(Struct, frozen=True):
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ScriptedToolCall, ...] = ()
    #: "token_limit" or "filtered". None is a normal stop.
    stop: str | None = None
    #: Token counts by name, such as "input". Those not given are estimated.
    usage: dict[str, int] = {}


class ScriptedError(Struct, frozen=True):
    status: int
    message: str


class Script(Struct, frozen=True):
    #: Exactly one of these two is set.
    reply: ScriptedReply | None = None
    error: ScriptedError | None = None
    #: Text that the request's latest message must contain.
    when: str | None = None
    faults: tuple[str, ...] = ()
