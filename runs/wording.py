"""Formats the parts and figures of a transcript, alike for the terminal and for a page."""

import zlib

from wiretape.core.jsontext import sorted_json
from wiretape.core.parts import Part, PartKind, Role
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


def speaker(part: Part) -> str:
    """Return the label that a transcript puts before a part."""
    if part.role is Role.SYSTEM:
        return "system"
    return _SPEAKERS.get(part.kind, part.role.value)


def part_text(part: Part) -> str:
    """Return a part as text. Media is described, not included."""
    if part.kind is PartKind.MEDIA and part.data:
        checksum = zlib.crc32(part.data.encode(errors="replace"))
        return f"[{part.name}, {format_size(len(part.data) * 3 // 4)}, checksum {checksum:08x}]"
    if part.kind is PartKind.MEDIA:
        return f"[{part.name}: {part.text}]"
    if part.kind is PartKind.TOOL_CALL:
        return f"{part.name}({sorted_json(part.text)})"
    if part.kind is PartKind.REASONING:
        return part.text or "[encrypted]"
    return part.text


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
