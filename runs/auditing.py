"""Compares what a gateway told an app with what its upstream told the gateway."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from wiretape.core.jsontext import shorten, sorted_json
from wiretape.core.recording import Mark
from wiretape.core.rules import Outcome
from wiretape.core.textdiff import around_first_difference
from wiretape.core.units import format_ms, plural
from wiretape.runs.calls import RunCall
from wiretape.runs.pairing import pair_calls

#: Of a quicker answer nobody can tell whether it was held back.
MIN_SPREAD_MS = 100
_FINISHED = (Outcome.COMPLETE, Outcome.TOKEN_LIMIT, Outcome.FILTERED, Outcome.DEFECTIVE)
_TEXT_UNKNOWN = frozenset([Mark.PRUNED, Mark.SCRUBBED, Mark.LOST, Mark.CAPPED])
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
# A provider's or region's prefix, and a snapshot's date or revision.
_MODEL_AFFIXES = re.compile(
    r"^.*/|^(?:[a-z]+\.)+(?=[a-z])|(?:[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d{3,4}|latest)|-v\d+:\d+|:latest)+$"
)


class AuditFinding(StrEnum):
    HID_FAILURE = "hid_failure"
    CHANGED_TEXT = "changed_text"
    CHANGED_TOOL_CALLS = "changed_tool_calls"
    CHANGED_USAGE = "changed_usage"
    CHANGED_MODEL = "changed_model"
    RETRIED = "retried"
    BUFFERED = "buffered"
    UNPAIRED = "unpaired"

    @property
    def is_serious(self) -> bool:
        return self not in (AuditFinding.RETRIED, AuditFinding.BUFFERED, AuditFinding.UNPAIRED)


@dataclass(frozen=True, slots=True)
class AuditedCall:
    front: RunCall
    #: Oldest first.
    backs: list[RunCall]
    #: Each with its reason.
    findings: dict[AuditFinding, str]
    #: How much longer the app waited than the gateway did for the answer that it passed on.
    added_first_token_ms: float | None = None
    added_ms: float | None = None


@dataclass(frozen=True, slots=True)
class Audit:
    calls: list[AuditedCall]
    #: The gateway's calls that were paired with none of the app's.
    unclaimed: list[RunCall]


def audit(fronts: Sequence[RunCall], backs: Sequence[RunCall], aliases: Mapping[str, str]) -> Audit:
    """Pair the app's calls (`fronts`) with the gateway's (`backs`), and list what the gateway changed.

    `aliases` gives the model that each of the gateway's own names stands for.
    """
    owners = pair_calls(fronts, backs)
    made_for = defaultdict(list)
    for back in backs:
        made_for[owners.get(back)].append(back)
    return Audit([_audit_call(front, made_for[front], aliases) for front in fronts], made_for[None])


def _audit_call(front: RunCall, backs: list[RunCall], aliases: Mapping[str, str]) -> AuditedCall:
    if not backs:
        reason = "No call upstream is surely this one's. The gateway may have answered by itself."
        return AuditedCall(front, [], {AuditFinding.UNPAIRED: reason})
    # A gateway that races two attempts passes on the one that succeeds, which need not be the last.
    served = max(
        reversed(backs),
        key=lambda back: (back.analysis.failed is False, back.analysis.text == front.analysis.text),
    )
    reasons = {
        AuditFinding.HID_FAILURE: _hidden_failure(front, served),
        AuditFinding.CHANGED_TEXT: _changed_text(front, served),
        AuditFinding.CHANGED_TOOL_CALLS: _changed_tool_calls(front, served),
        AuditFinding.CHANGED_USAGE: " ".join(_changed_counts(front, served)),
        AuditFinding.CHANGED_MODEL: _changed_model(front, served, aliases),
        AuditFinding.RETRIED: _retries(backs),
        AuditFinding.BUFFERED: _buffering(front, served),
    }
    app, upstream = front.analysis, served.analysis
    return AuditedCall(
        front,
        backs,
        {finding: reason for finding, reason in reasons.items() if reason},
        _difference(app.first_token_ms, upstream.first_token_ms),
        _difference(app.duration_ms, upstream.duration_ms),
    )


def _hidden_failure(front: RunCall, back: RunCall) -> str | None:
    app, upstream = front.analysis.outcome, back.analysis.outcome
    if app not in _FINISHED or upstream in (app, Outcome.COMPLETE, Outcome.UNKNOWN, Outcome.IN_PROGRESS):
        return None
    # A cut in a tool's arguments makes either side defective, whatever its stop reason.
    if upstream in _FINISHED and app is not Outcome.COMPLETE:
        return None
    return (
        f"The app got a finished answer, but call {back.id} upstream was {upstream}. {back.analysis.reason}"
    )


def _is_comparable(front: RunCall, back: RunCall) -> bool:
    is_open = Outcome.IN_PROGRESS in (front.analysis.outcome, back.analysis.outcome)
    is_known = not _TEXT_UNKNOWN & (front.recording.marks | back.recording.marks)
    return is_known and not is_open and Outcome.UNKNOWN not in (front.analysis.outcome, back.analysis.outcome)


def _changed_text(front: RunCall, back: RunCall) -> str | None:
    app, upstream = front.analysis.text, back.analysis.text
    if app == upstream or not _is_comparable(front, back):
        return None
    # An app whose call broke off is owed no more than the start.
    if front.analysis.outcome not in _FINISHED and upstream.startswith(app):
        return None
    sent, received = around_first_difference(upstream, app)
    return f"Upstream sent {sent!r}, and the app got {received!r}."


def _changed_tool_calls(front: RunCall, back: RunCall) -> str | None:
    if front.analysis.outcome not in _FINISHED or not _is_comparable(front, back):
        return None
    app, upstream = _tool_calls(front), _tool_calls(back)
    if app == upstream:
        return None
    sent, received = around_first_difference(upstream, app)
    return f"Upstream called {sent or 'no tool'}, and the app got {received or 'none'}."


def _tool_calls(call: RunCall) -> str:
    return ", ".join(f"{tool.name}({sorted_json(tool.arguments)})" for tool in call.analysis.tool_calls)


def _changed_counts(front: RunCall, back: RunCall) -> Iterator[str]:
    # An app that did not ask for usage may get none, and one that left early has only the first counts.
    if front.analysis.outcome not in _FINISHED or back.analysis.outcome in (
        Outcome.UNKNOWN,
        Outcome.IN_PROGRESS,
    ):
        return
    for name in _TOKENS:
        app, upstream = getattr(front.analysis, name), getattr(back.analysis, name)
        if app is not None and app != (upstream or 0):
            reported = "none" if upstream is None else f"{upstream:,}"
            counted = plural(app, name.removesuffix("s").replace("_", " "))
            yield f"The app was told of {counted}, and upstream reported {reported}."


def _changed_model(front: RunCall, back: RunCall, aliases: Mapping[str, str]) -> str | None:
    used = back.analysis.response_model or back.analysis.request_model
    if used is None:
        return None
    upstream_models = {_base_model(name) for name in (back.analysis.request_model, used) if name}

    def fits(name: str | None) -> bool:
        return (
            name is None
            or _base_model(name) in upstream_models
            or _base_model(aliases.get(name, name)) in upstream_models
        )

    asked, reported = front.analysis.request_model, front.analysis.response_model
    if not fits(reported):
        return f"The app was told that {reported} answered, and it was {used}."
    # A name without a version, such as "fast", promises no model.
    if not fits(asked) and (asked in aliases or re.search(r"\d", asked or "")):
        return f"The app asked for {asked}, and {used} answered."
    return None


def _base_model(model: str) -> str:
    return _MODEL_AFFIXES.sub("", model.lower()).replace(".", "-")


def _retries(backs: list[RunCall]) -> str | None:
    if len(backs) < 2:
        return None
    outcomes = shorten(", ".join(back.analysis.outcome for back in backs), 200)
    return f"The gateway made {len(backs):,} calls for it: {outcomes}."


def _buffering(front: RunCall, back: RunCall) -> str | None:
    if not front.analysis.streamed or front.analysis.outcome not in _FINISHED:
        return None
    if not back.analysis.streamed and back.analysis.outcome in _FINISHED:
        return "The app asked for a stream, and the gateway asked upstream for a whole answer."
    given, taken = _spread_ms(front), _spread_ms(back)
    if given is None or taken is None or taken < MIN_SPREAD_MS or given > taken / 4:
        return None
    return f"Upstream sent the answer over {format_ms(taken)}, and the app got it within {format_ms(given)}."


def _spread_ms(call: RunCall) -> float | None:
    """Return the time from the first token to the last chunk."""
    chunks = call.recording.chunks
    if not chunks or chunks[-1].at_us is None:
        return None
    return _difference(chunks[-1].at_us / 1000, call.analysis.first_token_ms)


def _difference(longer: float | None, shorter: float | None) -> float | None:
    if longer is None or shorter is None:
        return None
    return round(longer - shorter, 3)
