"""Collects a call's warnings, each with what it rests on."""

from collections.abc import Iterable, Iterator

from wiretape.analysis.defects import Finding, defects_of
from wiretape.analysis.notices import Notice
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.promises import broken_arguments, broken_promises
from wiretape.analysis.reader import BodyReader
from wiretape.core.recording import Mark
from wiretape.core.rules import CallWarning, Rules
from wiretape.providers.requests import is_warm_up
from wiretape.providers.stops import NOTHING_GENERATED, Stop


def body_findings(call: ParsedCall, notice: Notice | None, *, delivered: bool) -> Iterator[Finding]:
    """Find the body's warnings. Only a `delivered` one is checked in full: a broken one lacks much anyway."""
    body, dialect = call.body, call.dialect
    if notice and notice.evidence is None:
        yield Finding(CallWarning.POSSIBLE_NOTICE, "its text ends with what may be a failure notice")
    yield from broken_arguments(call)
    yield from malformed_events(body)
    if body.unterminated:
        yield Finding(CallWarning.UNTERMINATED_EVENT, "its last event has no terminator", body.event_count)
    generated = not any(choice.finish_reason in NOTHING_GENERATED for choice in body.answer.choices.values())
    is_answer = generated and not is_warm_up(call.request_fields)
    if delivered and is_answer and dialect.terminal_marker and dialect.generates:
        yield from _omissions(body)
        yield from defects_of(call)
        yield from broken_promises(call)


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
    if reason_is_due and not (choices and all(choice.stop for choice in choices)):
        yield Finding(CallWarning.NO_FINISH_REASON, "it has no stop reason", body.event_count)
    usage_is_due = body.dialect.always_reports_usage or body.dialect.promises_usage
    if usage_is_due and body.answer.known_usage.is_missing:
        yield Finding(CallWarning.MISSING_USAGE, "the usage that was due never came", body.event_count)
