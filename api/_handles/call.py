"""A call, as the Python API shows it."""

from dataclasses import dataclass, field, fields
from typing import Any

from wiretape.streams.analysis import Analysis
from wiretape.streams.recording import Recording
from wiretape.streams.requests import request_json


@dataclass(frozen=True, kw_only=True)
class Call:
    """One request and its response. Fields mean what they do in `wiretape calls --json --full`."""

    uid: str
    method: str
    url: str
    status: int | None
    ending: str | None
    guard: str | None = None
    outcome: str
    failed: bool | None
    reason: str
    warnings: list[str]
    notice: str | None
    finish_reason: str | None
    request_model: str | None
    response_model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    text: str
    reasoning: str = field(repr=False)
    #: Each has a `name` and `arguments`.
    tool_calls: list[dict[str, str]] = field(repr=False)
    #: The request's body, or None if it is not JSON.
    request: Any = field(repr=False)
    tags: dict[str, str] = field(default_factory=dict, repr=False)


def describe_call(recording: Recording, analysis: Analysis) -> Call:
    request, response, end = recording.request, recording.response, recording.end
    values: dict[str, Any] = {
        "uid": recording.uid,
        "method": request.method,
        "url": request.url,
        "status": response.status if response else None,
        "ending": end.ending.value if end else None,
        "guard": end.guard.value if end and end.guard else None,
        "outcome": analysis.outcome.value,
        "warnings": [warning.value for warning in analysis.warnings],
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in analysis.tool_calls],
        "request": request_json(request),
        "tags": dict(recording.tags),
    }
    return Call(
        **values,
        **{each.name: getattr(analysis, each.name) for each in fields(Call) if each.name not in values},
    )
