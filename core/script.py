"""A call that is written by hand on a tape. It has no wire format until a request asks for one."""

from typing import Literal

from msgspec import Struct


class ReplyToolCall(Struct, frozen=True, omit_defaults=True):
    name: str
    #: Sent as it is, so it need not be valid JSON.
    arguments: str = "{}"
    id: str | None = None


class ScriptedReply(Struct, frozen=True, omit_defaults=True):
    reasoning: str = ""
    text: str = ""
    tool_calls: tuple[ReplyToolCall, ...] = ()
    stop: Literal["normal", "token_limit", "filtered"] = "normal"
    #: Counts by their column's name, such as `input_tokens`. Input and output are estimated if left out.
    usage: dict[str, int] = {}


class ScriptedError(Struct, frozen=True, omit_defaults=True):
    status: int
    message: str = ""
    #: In seconds.
    retry_after: int | None = None


class ScriptedCall(Struct, frozen=True, omit_defaults=True):
    """Has either a reply or an error."""

    #: Text that the request's latest message must contain.
    when: str | None = None
    reply: ScriptedReply | None = None
    error: ScriptedError | None = None
    fault: tuple[str, ...] = ()
