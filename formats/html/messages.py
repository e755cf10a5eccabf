"""Prepares a conversation's parts for a page: labels them, and cuts them to a size that a browser takes."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from wiretape.core.escaping import abridged, escaped
from wiretape.core.jsontext import shorten
from wiretape.core.parts import Part, PartKind
from wiretape.core.recording import MB, Request
from wiretape.core.units import format_size
from wiretape.providers.requests import request_json
from wiretape.runs.wording import argument_fields, attached_text

T = TypeVar("T")

MAX_PARTS = 200
MAX_FIELDS = 40
MAX_PART_CHARACTERS = 20_000
MAX_TEXT_CHARACTERS = 200_000
MAX_IMAGE_BYTES_PER_PAGE = 4 * MB
_LABELS = {
    PartKind.INSTRUCTIONS: "instructions",
    PartKind.USER_TEXT: "user",
    PartKind.ASSISTANT_TEXT: "assistant",
    PartKind.REFUSAL: "refusal",
    PartKind.REASONING: "reasoning",
    PartKind.TOOL_CALL: "tool call",
    PartKind.TOOL_RESULT: "result of",
}
_SPEECH = (PartKind.USER_TEXT, PartKind.ASSISTANT_TEXT, PartKind.REFUSAL)
# Formats that can hold no script, by how each starts in base64.
_IMAGE_TYPES = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
_BASE64 = re.compile(r"(?<![\w+/-])[\w+/-]{300,}={0,2}", re.ASCII)


class Top(NamedTuple, Generic[T]):
    """The first rows of a table, and how many it would have in all."""

    rows: list[T]
    total: int


def top(rows: list[T], limit: int) -> Top[T]:
    return Top(rows[:limit], len(rows))


@dataclass(frozen=True)
class DisplayPart:
    """A part, ready for the template."""

    part: Part
    label: str
    text: str
    #: Beside the label: the size of media, or the arguments of the call that a result answers.
    detail: str = ""
    #: A data: URL.
    image: str | None = None


class Display:
    """Prepares parts for one page. Images are inlined until `image_bytes` are used up."""

    def __init__(
        self,
        context: Iterable[Part],
        limit: int = MAX_PART_CHARACTERS,
        image_bytes: int = MAX_IMAGE_BYTES_PER_PAGE,
        speech_limit: int | None = None,
    ) -> None:
        """`context` holds the tool calls that results may answer.

        `limit` is the characters of each text, and `speech_limit` those of a question or an answer.
        """
        self._calls = {each.call_id: each for each in context if each.kind is PartKind.TOOL_CALL}
        self._calls.pop(None, None)
        self._limit = limit
        self._speech_limit = speech_limit or limit
        self._room = image_bytes

    def latest(self, parts: Sequence[Part]) -> Top[DisplayPart]:
        return Top([self.show(part) for part in parts[-MAX_PARTS:]], len(parts))

    def text(self, text: str) -> str:
        return abridged(without_base64(text), self._limit)

    def fields(self, arguments: str) -> list[tuple[str, str]]:
        """Returns a tool's arguments by name, which share the limit. Empty if they must show as JSON."""
        if len(fields := argument_fields(arguments)) > MAX_FIELDS:
            return []
        limit = self._limit // max(sum(len(text) > self._limit // MAX_FIELDS for _, text in fields), 1)
        return [(shorten(name, 100), abridged(without_base64(text), limit)) for name, text in fields]

    def show(self, part: Part, limit: int | None = None) -> DisplayPart:
        label = _LABELS.get(part.kind, part.role.value)
        if part.kind is PartKind.MEDIA:
            size = format_size(len(part.data) * 3 / 4) if part.data else ""
            text = "\n".join(filter(None, [part.text, attached_text(part)]))
            return DisplayPart(part, label, self.text(text), size, self._image(part))
        if part.kind is PartKind.TOOL_RESULT and (call := self._calls.get(part.call_id)):
            return DisplayPart(
                replace(part, name=part.name or call.name), label, self.text(part.text), call.text[:200]
            )
        if part.kind in (PartKind.TOOL_RESULT, PartKind.OTHER):
            return DisplayPart(part, label, self.text(part.text))
        if part.kind in _SPEECH:
            limit = limit or self._speech_limit
        return DisplayPart(part, label, abridged(part.text, limit or self._limit))

    def _image(self, part: Part) -> str | None:
        kind = next((kind for start, kind in _IMAGE_TYPES.items() if part.data.startswith(start)), None)
        if (
            not kind
            or not (part.name or "").startswith(("image", "screenshot"))
            or len(part.data) > self._room
        ):
            return None
        self._room -= len(part.data)
        return f"data:image/{kind};base64,{part.data}"


def without_base64(text: str) -> str:
    def shorten(found: re.Match[str]) -> str:
        return f"{found[0][:24]}… ({len(found[0]):,} characters)"

    return _BASE64.sub(shorten, text)


def format_bytes(data: bytes, limit: int) -> str:
    """Decodes up to `limit` bytes for display, with escapes for control characters and invalid UTF-8."""
    text = data[:limit].decode(errors="backslashreplace")
    if len(data) > limit:
        text += f" … and {format_size(len(data) - limit)} more"
    return escaped(text)


def request_text(request: Request) -> str:
    """Returns the request's body, indented if it is JSON."""
    if (value := request_json(request)) is None:
        return format_bytes(request.body, MAX_TEXT_CHARACTERS)
    return abridged(without_base64(json.dumps(value, indent=2, ensure_ascii=False)), MAX_TEXT_CHARACTERS)
