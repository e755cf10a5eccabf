"""The pieces that a conversation is made of."""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class Role(StrEnum):
    """Whom a part comes from, whichever message the dialect carries it in."""

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    #: A tool that the client ran. What the provider's own tools return is the assistant's.
    TOOL = "tool"


class PartKind(StrEnum):
    INSTRUCTIONS = "instructions"
    USER_TEXT = "user_text"
    ASSISTANT_TEXT = "assistant_text"
    REFUSAL = "refusal"
    #: Its text is empty if the provider encrypted it.
    REASONING = "reasoning"
    #: Its text is the arguments, and its name the tool's.
    TOOL_CALL = "tool_call"
    #: Its name is that of the tool, if the dialect or an earlier call says so.
    TOOL_RESULT = "tool_result"
    #: Its name is a media type or a word such as "image", and its text a URL, file name or file id.
    MEDIA = "media"
    #: Its name is the provider's type for it, and its text is its JSON, without ids and encrypted content.
    OTHER = "other"


class Part(Struct, frozen=True, gc=False):
    kind: PartKind
    role: Role
    text: str = ""
    #: Its message in the request, such as "messages[3]" or "system". Empty in an answer.
    place: str = ""
    name: str | None = None
    #: What a tool call and its result share. Gemini and Ollama may give none.
    call_id: str | None = None
    #: A tool result that is marked as an error.
    failed: bool = False
    #: Inline media, in base64.
    data: str = ""

    @property
    def content(self) -> str:
        """What tells it from another part, be it text or media."""
        return self.text + self.data


class Prompt(Struct, frozen=True):
    """What a request holds."""

    #: In the order in which the model reads them, instructions first.
    parts: tuple[Part, ...]
    #: Each definition, by the tool's name.
    tools: dict[str, Any]
    #: The fields that are neither parts nor tools: the model, sampling, metadata.
    settings: dict[str, Any]
    #: The answer that this request continues, in place of resending the history.
    previous_response_id: str | None = None


class Reply(Struct, frozen=True):
    """What a response holds, as far as it came."""

    #: The parts of each, in the order in which they came.
    choices: tuple[tuple[Part, ...], ...] = ()
    response_id: str | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        """The first choice, which is the one that clients go on with."""
        return self.choices[0] if self.choices else ()
