"""Decides how a call ended, collects its warnings, and says why. docs/verdicts.md has the rules as tables."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from wiretape.analysis.defects import Finding, defects_of, violations
from wiretape.analysis.notices import Notice, find_notice
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.promises import MAX_CHECKS, SchemaChecker, broken_arguments, broken_promises
from wiretape.analysis.reader import BodyReader
from wiretape.core.framing.base import Opaque
from wiretape.core.jsontext import shorten
from wiretape.core.recording import HELD_BACK, End, Ending, Mark
from wiretape.core.rules import EXPLAINED_WARNINGS, CallWarning, Outcome, Rules
from wiretape.core.units import plural
from wiretape.providers.answer import Choice
from wiretape.providers.requests import is_warm_up
from wiretape.providers.stops import Stop

Verdict: TypeAlias = tuple[Outcome, str]

_UNJUDGEABLE = {
    Mark.PRUNED: "The call's bytes were pruned.",
    Mark.LOST: "Part of the response is missing, because whatever recorded it could not keep all of it.",
    Mark.CAPPED: "The response was larger than the capture limit, so only its start was kept.",
}
# Filler is one character over and over, and fits no schema.
_UNTRUE_OF_FILLER = (CallWarning.REPETITION, CallWarning.SCHEMA_MISMATCH)


class Judgement(NamedTuple):
    outcome: Outcome
    reason: str
    warnings: tuple[CallWarning, ...]
    notice: Notice | None


def judge(call: ParsedCall, rules: Rules, *, is_live: bool = False) -> Judgement:
    """Give a call its outcome, reason and warnings.

    `is_live` is for the guard. An open call is judged as if it finished here, and schemas, which can take
    long, are checked only if the outcome depends on them.
    """
    notice = find_notice(call, rules)
    if is_live and call.recording.end is None:
        outcome, reason = _failure_in_body(call.body) or _finished(call.body, notice)
    else:
        outcome, reason = _decide(call, notice, rules)
    findings = list(recording_findings(call, rules))
    if outcome is not Outcome.IN_PROGRESS:
        delivered = outcome.failed is False or outcome is Outcome.NOTICE
        checks_schemas = not is_live or CallWarning.SCHEMA_MISMATCH in rules.fail_on
        findings += body_findings(call, notice, delivered, checks_schemas)
    if outcome is Outcome.DEFECTIVE:
        findings += violations(call)
    if Mark.SCRUBBED in call.recording.marks:
        findings = [finding for finding in findings if finding.warning not in _UNTRUE_OF_FILLER]
    findings = first_of_each(findings)
    outcome, reason = _with_findings((outcome, reason), findings, call.body, rules)
    return Judgement(outcome, reason, tuple(finding.warning for finding in findings), notice)


def _with_findings(verdict: Verdict, findings: list[Finding], body: BodyReader, rules: Rules) -> Verdict:
    outcome, reason = verdict
    fatal = [finding for finding in findings if finding.warning in rules.fail_on]
    explained = [finding for finding in findings if finding.warning in EXPLAINED_WARNINGS]
    if outcome is Outcome.COMPLETE and fatal:
        others = [finding for finding in explained if finding not in fatal]
        return Outcome.DEFECTIVE, f"The answer finished, but {_clauses(fatal + others, body)}."
    if explained:
        link = {Outcome.COMPLETE: ", but", Outcome.DEFECTIVE: ":"}.get(outcome, ", and")
        return outcome, f"{reason.removesuffix('.')}{link} {_clauses(explained, body)}."
    return verdict


def _clauses(findings: list[Finding], body: BodyReader) -> str:
    clauses = []
    for finding in findings:
        if finding.event and not body.whole_json:
            clauses.append(f"{finding.what} (event {finding.event:,})")
        else:
            clauses.append(finding.what)
    return ", and ".join(clauses)


def _decide(call: ParsedCall, notice: Notice | None, rules: Rules) -> Verdict:
    end = call.recording.end
    if end is None:
        return Outcome.IN_PROGRESS, "The call is still open."
    finished = call.finished(rules)
    if verdict := _reported_failure(call, end) or _unjudgeable(call, end, finished):
        return verdict
    return _finished(call.body, notice) if finished else _unfinished(call, end, rules)


def _reported_failure(call: ParsedCall, end: End) -> Verdict | None:
    response, body = call.recording.response, call.body
    if end.ending is Ending.CONNECT_FAILED or (response is None and end.ending is Ending.UPSTREAM_CUT):
        return Outcome.UNREACHABLE, _sentence("No response came from the server", end.detail)
    if response and response.status >= 400:
        return Outcome.HTTP_ERROR, _sentence(f"The server answered HTTP {response.status}", body.error_text())
    return _failure_in_body(body)


def _failure_in_body(body: BodyReader) -> Verdict | None:
    if body.answer.error:
        return Outcome.STREAM_ERROR, _sentence(
            "The response reported an error in its body", body.answer.error
        )
    if choice := _stopped_by(body, Stop.ERROR):
        return Outcome.STREAM_ERROR, f'Generation ended with the stop reason "{choice.finish_reason}".'
    return None


def _unjudgeable(call: ParsedCall, end: End, finished: bool) -> Verdict | None:
    for mark, reason in _UNJUDGEABLE.items():
        if mark in call.recording.marks:
            return Outcome.UNKNOWN, reason
    if call.body.problem:
        return Outcome.UNKNOWN, f"The body {call.body.problem}."
    if end.ending is Ending.RECORDER_STOPPED and not finished:
        if end.detail:
            return Outcome.UNKNOWN, _sentence("wiretape could not carry the call", end.detail)
        return Outcome.UNKNOWN, "The recorder stopped before the response ended."
    return None


def _unfinished(call: ParsedCall, end: End, rules: Rules) -> Verdict:
    body = call.body
    silence = (call.timing.final_silence_us or 0) / 1e6
    if end.ending is Ending.TIMED_OUT:
        return Outcome.STALLED, f"The idle limit closed the connection after {silence:.1f} s without output."
    if end.ending is Ending.CLIENT_CLOSED:
        if end.detail == HELD_BACK:
            return Outcome.CLIENT_ABORTED, _sentence("The client did not take the whole response", HELD_BACK)
        if silence >= rules.stall_seconds:
            return Outcome.STALLED, f"The client gave up after {silence:.1f} s without output."
        # An SDK that raises on the stream closes it.
        if any(violations(call)) or any(malformed_events(body)):
            return Outcome.DEFECTIVE, "The client left after the stream had broken its format's rules."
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
    if end.ending is Ending.CLEAN and not body.opening.strip() and not body.streamed:
        return Outcome.INCOMPLETE, f"{what} with an empty body."
    if body.event_count == 0:
        where = "before any event"
    elif any(choice.stop for choice in body.answer.choices.values()):
        where = "after a finish reason"
    else:
        where = f"after {plural(body.event_count, 'event')}"
    missing = f", without {body.dialect.terminal_marker}" if body.dialect.terminal_marker else ""
    if call.recording.connection:
        return Outcome.INCOMPLETE, _sentence(f"{what} {where}{missing}", end.detail)
    return Outcome.INCOMPLETE, f"{what} {where}{missing}."


def _finished(body: BodyReader, notice: Notice | None) -> Verdict:
    if choice := _stopped_by(body, Stop.CANCELLED):
        return Outcome.CLIENT_ABORTED, f'Generation was cancelled (stop reason "{choice.finish_reason}").'
    if notice and notice.evidence:
        text = shorten(" ".join(notice.text.split()), 120)
        quoted = text if text.endswith("]") else f'"{text}"'
        return Outcome.NOTICE, f"The text ends with {quoted}, which {notice.evidence}."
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
    if body.is_resumable:
        return (
            Outcome.COMPLETE,
            "The server closed the stream after an event id, for the client to resume it.",
        )
    if body.dialect.terminal_marker and not body.answer.may_end_unmarked:
        return (
            Outcome.COMPLETE,
            "The stream ended cleanly after a finish reason, and this host sends no [DONE].",
        )
    return Outcome.COMPLETE, "The response ended cleanly."


def _stopped_by(body: BodyReader, stop: Stop) -> Choice | None:
    return next((choice for choice in body.answer.choices.values() if choice.stop is stop), None)


def _sentence(statement: str, detail: str | None) -> str:
    return f"{statement}: {shorten(detail, 200).rstrip('.')}." if detail else f"{statement}."


def body_findings(
    call: ParsedCall, notice: Notice | None, delivered: bool, checks_schemas: bool
) -> Iterator[Finding]:
    """Find the body's warnings. Only a `delivered` one is checked in full: a broken one lacks much anyway."""
    body, dialect = call.body, call.dialect
    if notice and notice.evidence is None:
        yield Finding(CallWarning.POSSIBLE_NOTICE, "its text ends with what may be a failure notice")
    yield from broken_arguments(call)
    yield from malformed_events(body)
    if body.unterminated:
        yield Finding(CallWarning.UNTERMINATED_EVENT, "its last event has no terminator", body.event_count)
    is_answer = not (body.answer.generated_nothing or is_warm_up(call.request_fields))
    if delivered and is_answer and dialect.terminal_marker and dialect.generates:
        yield from _omissions(body)
        yield from defects_of(call)
        yield from broken_promises(call, SchemaChecker(MAX_CHECKS if checks_schemas else 0))


def malformed_events(body: BodyReader) -> Iterator[Finding]:
    # A stream of unknown dialect is free to hold anything.
    if body.malformed and body.dialect.terminal_marker:
        yield Finding(CallWarning.MALFORMED_EVENT, *body.malformed)


def recording_findings(call: ParsedCall, rules: Rules) -> Iterator[Finding]:
    """Find the warnings that are about timing and the recording, and not about what was said."""
    gap = call.timing.longest_gap
    gap_seconds = gap.length_us / 1e6 if gap else 0
    # A socket that is one call as a whole is silent whenever nobody has anything to say.
    is_whole_socket = call.recording.connection and not call.recording.request.body
    if call.body.streamed and not is_whole_socket and gap_seconds >= rules.stall_seconds:
        yield Finding(CallWarning.LONG_GAP, f"its output stopped for {gap_seconds:.1f} s")
    if Mark.REDACTED in call.recording.marks:
        yield Finding(CallWarning.REDACTED, "a credential in it was masked")
    if call.recording.end and call.recording.end.lagged:
        yield Finding(CallWarning.RECORDER_LAG, "the recorder was too busy to time it well")


def first_of_each(findings: Iterable[Finding]) -> list[Finding]:
    """Keep one finding for each warning, in the warnings' own order."""
    firsts: dict[CallWarning, Finding] = {}
    for finding in findings:
        firsts.setdefault(finding.warning, finding)
    return [firsts[warning] for warning in CallWarning if warning in firsts]


def _omissions(body: BodyReader) -> Iterator[Finding]:
    choices = body.answer.choices.values()
    said_something = body.answer.other_output or any(
        choice.tool_calls or choice.refused or not all(map(str.isspace, choice.deltas)) for choice in choices
    )
    if not said_something:
        yield Finding(CallWarning.EMPTY_ANSWER, "it has no text and no tool call", body.event_count)
    for choice in choices:
        if choice.stop is Stop.UNKNOWN:
            what = f'wiretape does not know the stop reason "{choice.finish_reason}"'
            yield Finding(CallWarning.UNKNOWN_FINISH_REASON, what, choice.stop_event)
    reason_is_due = body.dialect.reports_stop_reason and not body.answer.may_end_unmarked
    if reason_is_due and not body.answer.has_stopped:
        yield Finding(CallWarning.NO_FINISH_REASON, "it has no stop reason", body.event_count)
    usage_is_due = body.dialect.always_reports_usage or body.dialect.promises_usage
    if usage_is_due and body.answer.known_usage.is_missing:
        yield Finding(CallWarning.MISSING_USAGE, "the usage that was due never came", body.event_count)
