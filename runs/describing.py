"""Converts transcripts, diffs and audits to the plain objects that `--json` prints."""

from dataclasses import asdict
from typing import Any, TypeAlias

from wiretape.core.parts import Part, PartKind
from wiretape.core.recording import to_timestamp
from wiretape.runs.auditing import AuditedCall
from wiretape.runs.calls import RunCall
from wiretape.runs.diffing import Change, RunDiff, Subject
from wiretape.runs.transcript import Conversation, ToolRun, Transcript, Turn
from wiretape.runs.wording import part_text

JsonObject: TypeAlias = dict[str, Any]

_FIGURES = (
    *("outcome", "failed", "reason", "warnings", "request_id", "request_model", "response_model"),
    *("first_token_ms", "duration_ms", "input_tokens", "cached_tokens", "output_tokens", "cost_usd"),
)


def describe_transcript(session: str, transcript: Transcript) -> JsonObject:
    return {
        "session": session,
        "totals": asdict(transcript.totals),
        "conversations": [_conversation(each) for each in transcript.conversations],
        "side_calls": [_call(each) for each in transcript.side_calls],
    }


def describe_diff(diff: RunDiff, ours: Transcript, theirs: Transcript) -> JsonObject:
    changes = [_change(each) for each in diff.changes]
    return {
        "alike": not changes,
        "first": next(iter(changes), None),
        "changes": changes,
        "shared_conversations": diff.conversations,
        "shared_turns": diff.turns,
        "pruned_turns": diff.pruned_turns,
        "totals": {"a": asdict(ours.totals), "b": asdict(theirs.totals)},
    }


def describe_audited(call: AuditedCall) -> JsonObject:
    return {
        "front": call.front.id,
        "back": [back.id for back in call.backs],
        "findings": list(call.findings),
        "reasons": call.findings,
        "added_first_token_ms": call.added_first_token_ms,
        "added_ms": call.added_ms,
    }


def _conversation(conversation: Conversation) -> JsonObject:
    return {
        "number": conversation.number,
        "started_by": conversation.started_by,
        "branches_from": conversation.branches_from,
        "totals": asdict(conversation.totals),
        "turns": [_turn(each) for each in conversation.turns],
    }


def _turn(turn: Turn) -> JsonObject:
    blocks = list(enumerate(turn.blocks))
    return {
        "number": turn.number,
        "call": _call(turn.call),
        "failures": [_call(each) | {"text": each.analysis.text} for each in turn.failures],
        "instructions": turn.instructions,
        "offered_tools": turn.offered_tools,
        "context": [_part(each) for each in turn.context],
        "asked": [_part(each) for each in turn.asked],
        "prefill": [_part(each) for each in turn.prefill],
        "answer": [_part(each) | {"block": n} for n, each in blocks if isinstance(each, Part)],
        "tools": [_tool(each) | {"block": n} for n, each in blocks if isinstance(each, ToolRun)],
        "cache_miss": asdict(turn.cache_miss) if turn.cache_miss else None,
    }


def _call(call: RunCall) -> JsonObject:
    return {
        "id": call.id,
        "place": call.place,
        "previous": call.previous,
        "retry_of": call.retry_of,
        "started_at": to_timestamp(call.started_us),
        "url": call.recording.request.url,
        "tags": dict(call.recording.tags),
        **{name: getattr(call.analysis, name) for name in _FIGURES},
    }


def _part(part: Part) -> JsonObject:
    text = part_text(part) if part.kind is PartKind.MEDIA else part.text
    return {"kind": part.kind, "role": part.role, "name": part.name, "text": text}


def _tool(tool: ToolRun) -> JsonObject:
    names = "name", "arguments", "call_id", "result", "failed", "sub_agents"
    return {name: getattr(tool, name) for name in names} | {"media": [_part(each) for each in tool.media]}


def _change(change: Change) -> JsonObject:
    ours, theirs = change.calls
    return {
        "subject": change.subject,
        "side": change.side,
        "conversation": change.conversation,
        "turn": change.turn,
        "a": ours and ours.id,
        "b": theirs and theirs.id,
        "lines": change.lines,
    }


def describe_parting(first: Change) -> str:
    """Say in a sentence where two runs part, given their first change."""
    if first.subject is Subject.SIDE_CALLS:
        return "The runs differ only in their side calls."
    place = f"The runs part at turn {first.turn} of conversation {first.conversation}"
    if first.subject in (Subject.TURN, Subject.CONVERSATION):
        return f"{place}: only the {'first' if first.calls[0] else 'second'} run sent that request."
    subject = first.subject.replace("_", " ")
    if first.side == "answer":
        return f"{place}: the answer changed first, in its {subject}."
    return f"{place}: the request changed first, in its {subject}."
