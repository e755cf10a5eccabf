"""Reads a call as its share of a conversation."""

from collections.abc import Iterator
from typing import Any

from wiretape.core.jsontext import object_at, storable
from wiretape.core.parts import Part, PartKind, Prompt, Reply, Role
from wiretape.providers.answer import Answer, Block, Choice, label
from wiretape.providers.base import Payload
from wiretape.providers.messages import MessageReader

_INSTRUCTION_KEYS = (
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "preamble",
    "additional_instructions",
)
_HISTORY_KEYS = (
    "chat_history",
    "messages",
    "additional_messages",
    "contents",
    "input",
    "inputs",
    "inputText",
    "prompt",
    "message",
    "suffix",
)
# Cohere's first API and the Assistants API send results beside the history.
_RESULT_KEYS = ("tool_results", "tool_outputs")
_TOOL_KEYS = ("tools", "functions")
# Code Assist, Gemini's token count, a Realtime `response.create` and a run's new thread nest the request.
_WRAPPER_KEYS = ("request", "generateContentRequest", "response", "thread")


def has_prompt(fields: Payload) -> bool:
    """Whether a request's JSON object holds a prompt, or names the answer that it continues."""
    return any(
        key in fields for key in (*_HISTORY_KEYS, *_RESULT_KEYS, *_WRAPPER_KEYS, "previous_response_id")
    )


def read_prompt(fields: Payload, reader: MessageReader | None = None) -> Prompt:
    """`fields` is a request's JSON object."""
    settings = dict(fields)
    for key in _WRAPPER_KEYS:
        if type(settings.get(key)) is dict:
            settings |= settings.pop(key)
    reader = reader or MessageReader()
    definitions = [settings.pop(key, None) for key in _TOOL_KEYS]
    if type(config := settings.get("toolConfig")) is dict and "tools" in config:
        definitions.append(config["tools"])
        settings["toolConfig"] = {key: value for key, value in config.items() if key != "tools"}
    for key in _INSTRUCTION_KEYS:
        instructions = settings.pop(key, None)
        # Gemini's have a role, which is often "user" and means nothing.
        if type(instructions) is dict:
            instructions = instructions.get("parts", instructions)
        reader.read(instructions, Role.SYSTEM, key)
    for key in _HISTORY_KEYS:
        for place, message in _messages(key, settings.pop(key, None)):
            if type(message) is dict and message.get("type") == "additional_tools":
                definitions.append(message.get("tools"))
            elif key == "prompt" and type(message) is dict:
                # A stored prompt, whose id is all that says what was asked.
                reader.read({"type": "prompt", "prompt": message}, Role.USER, place)
            else:
                reader.read(message, Role.USER, place)
    for key in _RESULT_KEYS:
        for place, result in _messages(key, settings.pop(key, None)):
            reader.read_result(result, place)
    if images := settings.pop("images", None):
        reader.read({"role": "user", "images": images}, Role.USER, "images")
    previous = label(
        settings.pop("previous_response_id", None) or settings.pop("previous_interaction_id", None)
    )
    return Prompt(tuple(reader.parts), dict(_named_tools(definitions)), settings, previous)


def read_reply(answer: Answer) -> Reply:
    choices = [read_blocks(choice) for _, choice in sorted(answer.choices.items())]
    return Reply(tuple(tuple(part for _, part in blocks) for blocks in choices), answer.response_id)


def _messages(key: str, history: Any) -> list[tuple[str, Any]]:
    # A list of numbers is one prompt, in tokens.
    if type(history) is list and history and type(history[0]) is not int:
        return [(f"{key}[{index}]", message) for index, message in enumerate(history)]
    return [(key, history)]


def _named_tools(tools: Any) -> Iterator[tuple[str, Any]]:
    if type(tools) is list:
        for tool in tools:
            yield from _named_tools(tool)
    elif type(tools) is dict and tools:
        if declared := tools.get("functionDeclarations") or tools.get("function_declarations"):
            yield from _named_tools(declared)
            return
        named = object_at(tools, "function", "custom", "toolSpec") or tools
        name = named.get("name") or named.get("server_label") or named.get("type")
        yield label(name) or next(iter(tools)), tools


def read_blocks(choice: Choice) -> list[tuple[Block, Part]]:
    """Return a choice's parts in the order in which they came, each with the block that it was read from."""
    pieces = {
        PartKind.ASSISTANT_TEXT: choice.deltas,
        PartKind.REASONING: choice.reasoning,
        PartKind.REFUSAL: choice.refusal,
    }
    ends: dict[Block, int | None] = {}
    next_start: dict[PartKind, Any] = {}
    for block in reversed(choice.blocks):
        ends[block], next_start[block.kind] = next_start.get(block.kind), block.start
    reader, drafts = MessageReader(), dict(choice.tool_calls)
    found = []
    for block in choice.blocks:
        if block.kind in pieces:
            text = storable("".join(pieces[block.kind][block.start : ends[block]]))
            found.append((block, Part(block.kind, Role.ASSISTANT, text)))
        elif block.kind is PartKind.OTHER:
            start = len(reader.parts)
            reader.read(choice.other_blocks[block.start], Role.ASSISTANT, "")
            found += [(block, part) for part in reader.parts[start:]]
        # A provider can withdraw a tool call.
        elif draft := drafts.pop(block.start, None):
            text = storable("".join(draft.pieces))
            found.append(
                (block, Part(block.kind, Role.ASSISTANT, text, name=draft.name, call_id=draft.call_id))
            )
    return found
