"""Decides how a call ended, and says why. docs/verdicts.md has the same rules as tables."""

from wiretape.streams.answer import Choice, Stop, ToolCallDraft
from wiretape.streams.framings.base import Opaque
from wiretape.streams.jsontext import parse_json, shorten
from wiretape.streams.notices import Notice, find_notice
from wiretape.streams.outcomes import CallWarning, Outcome
from wiretape.streams.reader import BodyReader
from wiretape.streams.reading import Reading
from wiretape.streams.recording import End, Ending, Mark
from wiretape.streams.rules import Rules
from wiretape.streams.units import plural

type Verdict = tuple[Outcome, str]

_UNJUDGEABLE = {
    Mark.PRUNED: "The call's bytes were pruned.",
    Mark.LOST: "Part of the response is missing, because whatever recorded it could not keep all of it.",
    Mark.CAPPED: "The response was larger than the capture limit, so only its start was kept.",
}
# A background response that has yet to run, and Ollama loading or unloading a model.
_NOTHING_GENERATED = ("queued", "in_progress", "load", "unload")


def notice_of(body: BodyReader, rules: Rules) -> Notice | None:
    """The notice that ends any choice. A certain one comes before a possible one."""
    owes_usage = _usage_promised(body) and _usage_missing(body)
    findings = [
        find_notice(
            choice,
            openai_format=body.dialect.name.startswith("openai"),
            # Usage comes last, so a stream that broke off earlier does not owe it yet.
            usage_overdue=owes_usage and (body.terminal or body.whole_json or choice.stop is not None),
            patterns=rules.notice_patterns,
        )
        for _, choice in sorted(body.answer.choices.items())
    ]
    return min(filter(None, findings), key=lambda finding: finding.evidence is None, default=None)


def decide(reading: Reading, notice: Notice | None, rules: Rules) -> Verdict:
    end = reading.recording.end
    if end is None:
        return Outcome.IN_PROGRESS, "The call is still open."
    finished = reading.finished(rules)
    if verdict := _reported_failure(reading, end) or _unjudgeable(reading, end, finished):
        return verdict
    return _finished(reading.body, notice) if finished else _unfinished(reading, end, rules)


def _reported_failure(reading: Reading, end: End) -> Verdict | None:
    response, body = reading.recording.response, reading.body
    if end.ending is Ending.CONNECT_FAILED or (response is None and end.ending is Ending.UPSTREAM_CUT):
        return Outcome.UNREACHABLE, _sentence("No response came from the server", end.detail)
    if response and response.status >= 400:
        return Outcome.HTTP_ERROR, _sentence(f"The server answered HTTP {response.status}", body.error_text())
    if body.answer.error:
        return Outcome.STREAM_ERROR, _sentence(
            "The response reported an error in its body", body.answer.error
        )
    if choice := _stopped_by(body, Stop.ERROR):
        return Outcome.STREAM_ERROR, f'Generation ended with the stop reason "{choice.finish_reason}".'
    return None


def _unjudgeable(reading: Reading, end: End, finished: bool) -> Verdict | None:
    for mark, reason in _UNJUDGEABLE.items():
        if mark in reading.recording.marks:
            return Outcome.UNKNOWN, reason
    if reading.body.problem:
        return Outcome.UNKNOWN, f"The body {reading.body.problem}."
    if end.ending is Ending.RECORDER_STOPPED and not finished:
        return Outcome.UNKNOWN, "The recorder stopped before the response ended."
    return None


def _unfinished(reading: Reading, end: End, rules: Rules) -> Verdict:
    body = reading.body
    silence = (reading.final_silence_us or 0) / 1e6
    if end.ending is Ending.TIMED_OUT:
        return Outcome.STALLED, f"The idle limit closed the connection after {silence:.1f} s without output."
    if end.ending is Ending.CLIENT_CLOSED:
        if silence >= rules.stall_seconds:
            return Outcome.STALLED, f"The client gave up after {silence:.1f} s without output."
        return Outcome.CLIENT_ABORTED, "The client left before the response had finished."
    what = "The response ended cleanly" if end.ending is Ending.CLEAN else "The connection was cut"
    if not body.streamed and body.ends_mid_event:
        return Outcome.INCOMPLETE, f"{what} in the middle of its JSON body."
    if isinstance(body.framer, Opaque) and body.terminal_marker:
        return Outcome.INCOMPLETE, _sentence(
            f"The body is not in the {body.dialect.name} format", body.error_text()
        )
    if body.answer.terminal:
        return Outcome.INCOMPLETE, f"{what} before its JSON array was closed."
    if body.event_count == 0:
        where = "before any event"
    elif any(choice.stop for choice in body.answer.choices.values()):
        where = "after a finish reason"
    else:
        where = f"after {plural(body.event_count, 'event')}"
    missing = f", without {body.dialect.terminal_marker}" if body.dialect.terminal_marker else ""
    return Outcome.INCOMPLETE, f"{what} {where}{missing}."


def _finished(body: BodyReader, notice: Notice | None) -> Verdict:
    if notice and notice.evidence:
        return Outcome.NOTICE, f"The text ends with {shorten(notice.text, 120)}, which {notice.evidence}."
    if choice := _stopped_by(body, Stop.FILTERED):
        return Outcome.FILTERED, f'A filter ended the answer (stop reason "{choice.finish_reason}").'
    if any(choice.refused for choice in body.answer.choices.values()):
        return Outcome.FILTERED, "The model refused to answer."
    if choice := _stopped_by(body, Stop.TOKEN_LIMIT):
        return Outcome.TOKEN_LIMIT, f'A token limit ended the answer (stop reason "{choice.finish_reason}").'
    if body.whole_json:
        return Outcome.COMPLETE, "A whole JSON body arrived."
    if body.terminal:
        return Outcome.COMPLETE, f"The stream ended with {body.terminal_marker}."
    if body.dialect.terminal_marker:
        return (
            Outcome.COMPLETE,
            "The stream ended cleanly after a finish reason, and this host sends no [DONE].",
        )
    return Outcome.COMPLETE, "The response ended cleanly."


def warnings_of(
    reading: Reading, outcome: Outcome, notice: Notice | None, rules: Rules
) -> tuple[CallWarning, ...]:
    body = reading.body
    choices = body.answer.choices.values()
    # What a broken stream lacks follows from its outcome, so only a delivered answer is checked for gaps.
    delivered = (
        body.dialect.terminal_marker is not None
        and (outcome.failed is False or outcome is Outcome.NOTICE)
        and not any(choice.finish_reason in _NOTHING_GENERATED for choice in choices)
    )
    said_something = body.answer.other_output or any(
        choice.tool_calls or choice.refused or not all(map(str.isspace, choice.deltas)) for choice in choices
    )
    drafts = [draft for choice in choices for draft in choice.tool_calls.values()]
    checks = {
        CallWarning.POSSIBLE_NOTICE: notice is not None and notice.evidence is None,
        CallWarning.EMPTY_ANSWER: delivered and not said_something,
        CallWarning.NO_FINISH_REASON: delivered and not (choices and all(choice.stop for choice in choices)),
        CallWarning.BROKEN_TOOL_ARGUMENTS: outcome is not Outcome.IN_PROGRESS
        and any(map(_is_broken, drafts)),
        CallWarning.MISSING_USAGE: delivered
        and _usage_missing(body)
        and (body.dialect.always_reports_usage or _usage_promised(body)),
        CallWarning.LONG_GAP: body.streamed and (reading.max_gap_us or 0) >= rules.stall_seconds * 1e6,
        CallWarning.UNTERMINATED_EVENT: body.unterminated and outcome is not Outcome.IN_PROGRESS,
        CallWarning.REDACTED: Mark.REDACTED in reading.recording.marks,
    }
    return tuple(warning for warning, applies in checks.items() if applies)


def _stopped_by(body: BodyReader, stop: Stop) -> Choice | None:
    return next((choice for choice in body.answer.choices.values() if choice.stop is stop), None)


def _usage_promised(body: BodyReader) -> bool:
    """Whether the request asked for usage, or went to a tAI model, which sends it unasked."""
    options = body.request_fields.get("stream_options")
    models = filter(None, (body.request_model, body.answer.model))
    asked = isinstance(options, dict) and options.get("include_usage") is True
    return asked or any(model.lower().startswith("tai-") for model in models)


def _usage_missing(body: BodyReader) -> bool:
    return body.answer.usage.input_tokens is None and body.answer.usage.output_tokens is None


def _is_broken(draft: ToolCallDraft) -> bool:
    arguments = "".join(draft.pieces).strip()
    try:
        if arguments and draft.takes_json:
            parse_json(arguments.encode(errors="replace"))
    except ValueError:
        return True
    return False


def _sentence(statement: str, detail: str | None) -> str:
    return f"{statement}: {shorten(detail, 200).rstrip('.')}." if detail else f"{statement}."
