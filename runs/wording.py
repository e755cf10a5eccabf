"""Formats a run's parts, settings and figures as text, alike for the terminal, a page and a comparison."""

import re
import zlib
from base64 import b64decode
from collections.abc import Callable, Iterator
from textwrap import indent
from typing import Any

import msgspec

from wiretape.core.jsontext import compact_json, parse_json, sorted_json
from wiretape.core.parts import Part, PartKind, Prompt, Reply, Role
from wiretape.core.recording import Mark
from wiretape.core.units import format_cost, format_count, format_ms, format_size, plural
from wiretape.runs.calls import RunCall, RunTotals
from wiretape.runs.transcript import Conversation

_SPEAKERS = {
    PartKind.REASONING: "reasoning",
    PartKind.REFUSAL: "refusal",
    PartKind.TOOL_RESULT: "result",
    PartKind.TOOL_CALL: "tool",
}
_TOTALS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "calls": ("calls", format_count),
    "failed": ("failed", format_count),
    "retries": ("retries", format_count),
    "replayed, and not in tokens or cost": ("replayed_calls", format_count),
    "tool calls": ("tool_calls", format_count),
    "tokens in": ("input_tokens", format_count),
    "of them cached": ("cached_tokens", format_count),
    "tokens out": ("output_tokens", format_count),
    "cost": ("cost_usd", format_cost),
    "calls without a cost": ("calls_without_cost", format_count),
    "time": ("duration_ms", format_ms),
}
#: Arguments that are no longer than this, and have no escapes, read well as JSON.
_SHORT_JSON_CHARACTERS = 80
_NEEDS_QUOTES = re.compile(r"true|false|null|-?[\d.]+|\s*")
_TEXT_MEDIA = re.compile(r"text/|document$|.*[/+](json|xml|yaml)$")
_BOOKKEEPING = re.compile(
    r"(^|_)(id|key|identifier|metadata)$|(Id|Metadata)$|^(user|labels|stream|stream_options|type)$"
)
_encode = msgspec.json.Encoder(order="sorted").encode


def speaker(part: Part) -> str:
    """Return the label that a transcript puts before a part."""
    if part.role is Role.SYSTEM:
        return "system"
    return _SPEAKERS.get(part.kind, part.role.value)


def part_text(part: Part) -> str:
    """Return a part as text. Media other than plain text is only described."""
    if part.kind is PartKind.MEDIA and part.data:
        size = format_size(len(part.data.rstrip("=")) * 3 // 4)
        if text := attached_text(part):
            return f"[{part.name}, {size}]\n{text}"
        return f"[{part.name}, {size}, checksum {zlib.crc32(part.data.encode(errors='replace')):08x}]"
    if part.kind is PartKind.MEDIA:
        return f"[{part.name}: {part.text}]"
    if part.kind is PartKind.TOOL_CALL:
        return tool_call_text(part.name or "", sorted_json(part.text))
    if part.kind is PartKind.REASONING:
        return part.text or "[encrypted]"
    return part.text


def other_choices(reply: Reply) -> list[tuple[str, str]]:
    """Return a label and the text of each choice after the first."""
    numbered = enumerate(reply.choices[1:], 2)
    return [(f"choice {number}", "\n".join(map(part_text, parts))) for number, parts in numbered]


def attached_text(part: Part) -> str:
    """Decode an attachment if it is plain text, and otherwise return nothing."""
    try:
        return b64decode(part.data).decode("utf-8-sig") if _TEXT_MEDIA.match(part.name or "") else ""
    except ValueError:
        return ""


def tool_call_text(name: str, arguments: str) -> str:
    """Format a tool call: on one line if it is short, and otherwise with a line for each argument."""
    is_short = len(arguments) <= _SHORT_JSON_CHARACTERS and "\\" not in arguments
    if is_short or not (fields := argument_fields(arguments)):
        return f"{name} {arguments}"
    lines = (f"{key}:\n{indent(text, '  ')}" if "\n" in text else f"{key}: {text}" for key, text in fields)
    return "\n".join([name, *lines])


def argument_fields(arguments: str) -> list[tuple[str, str]]:
    """List a tool's arguments by name, without JSON's escapes. Empty unless they are a JSON object."""
    try:
        value = parse_json(arguments.encode(errors="replace"))
    except ValueError:
        return []
    if type(value) is not dict:
        return []
    return [field for key, item in value.items() for field in _fields(key, item)]


def _fields(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if type(value) is str and not _NEEDS_QUOTES.fullmatch(value):
        yield path, value
    elif type(value) is dict and value:
        for key, item in value.items():
            yield from _fields(f"{path}.{key}", item)
    elif type(value) is list and any(type(item) in (dict, list) or "\n" in str(item) for item in value):
        for index, item in enumerate(value):
            yield from _fields(f"{path}[{index}]", item)
    else:
        yield path, compact_json(value)


def call_figures(call: RunCall) -> str:
    """Format a call's model, time, tokens and cost, as far as they are known, and the guard's action."""
    analysis, end = call.analysis, call.recording.end
    figures = [call.model, _tokens(analysis.input_tokens, analysis.cached_tokens, analysis.output_tokens)]
    if analysis.duration_ms is not None:
        figures.insert(1, format_ms(analysis.duration_ms))
    if analysis.cost_usd is not None:
        figures.append(format_cost(analysis.cost_usd))
    if Mark.REPLAYED in call.recording.marks:
        figures.append("replayed")
    if end and end.guard:
        figures.append(f"the guard {end.guard}")
    return " · ".join(filter(None, figures))


def run_figures(totals: RunTotals) -> str:
    """Format a run's totals on one line."""
    figures = [
        plural(totals.calls, "call"),
        totals.failed and f"{totals.failed:,} failed",
        totals.replayed_calls and f"{totals.replayed_calls:,} replayed",
        totals.tool_calls and plural(totals.tool_calls, "tool call"),
        totals.duration_ms and format_ms(totals.duration_ms),
        _tokens(totals.input_tokens, totals.cached_tokens, totals.output_tokens),
    ]
    if totals.cost_usd is not None:
        cost = format_cost(totals.cost_usd)
        if totals.calls_without_cost:
            cost += f" without {plural(totals.calls_without_cost, 'unpriced call')}"
        figures.append(cost)
    elif totals.calls_without_usage and totals.input_tokens is not None:
        figures.append(f"{plural(totals.calls_without_usage, 'call')} without usage")
    return " · ".join(str(figure) for figure in figures if figure)


def compared_totals(*totals: RunTotals) -> list[list[str]]:
    """Make a row for each figure that any of the runs has: its title, and its value in each."""
    rows = []
    for title, (name, formatter) in _TOTALS.items():
        if any(values := [getattr(each, name) for each in totals]):
            rows.append([title, *map(formatter, values)])
    return rows


def conversation_title(conversation: Conversation) -> str:
    title = f"Conversation {conversation.number}"
    if conversation.started_by:
        return f"{title}, a sub-agent of call {conversation.started_by} ({conversation.started_with})"
    if conversation.branches_from:
        return f"{title}, which branches from call {conversation.branches_from}"
    return title


def _tokens(read: int | None, cached: int | None, written: int | None) -> str | None:
    if (read, written) == (None, None):
        return None
    among = f" ({cached:,} cached)" if cached else ""
    return f"{format_count(read)} tokens in{among}, {format_count(written)} out"


def settings_as_text(prompt: Prompt) -> dict[str, str]:
    """Return the settings that bear on the answer: not ids, cache keys or a client's metadata."""
    return {
        name: spelled(value)
        for name, value in prompt.settings.items()
        if value is not None and not _BOOKKEEPING.search(name)
    }


def tool_as_text(tool: dict[str, Any]) -> str:
    # The cache mark goes on whichever tool is last.
    definition = spelled({key: value for key, value in tool.items() if key != "cache_control"})
    return definition.replace("\\n", "\n")


def spelled(value: Any) -> str:
    try:
        return _encode(value).decode()
    except (ValueError, OverflowError, RecursionError):
        return ascii(value)
