"""Derives everything that is stored about a call from its recording."""

from collections.abc import Generator
from dataclasses import asdict

from msgspec import Struct
from msgspec.structs import replace

from wiretape.analysis.link_keys import LinkKeys, link_keys
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.pricing import cost_usd, own_price, price_version
from wiretape.analysis.reader import BodyReader
from wiretape.analysis.user_text import latest_message, searchable_text
from wiretape.analysis.verdict import judge
from wiretape.core.headers import header
from wiretape.core.jsontext import storable
from wiretape.core.recording import Chunk, End, Recording, Request, Response, to_datetime
from wiretape.core.rules import CallWarning, Outcome, Rules
from wiretape.providers.answer import Choice, label
from wiretape.providers.base import Dialect
from wiretape.providers.json_rpc import is_json_rpc
from wiretape.providers.registry import dialect_named, find_route
from wiretape.providers.routes import Action
from wiretape.providers.usage import Bill, Usage

#: Raise this when a change gives stored calls a different result.
ANALYZER_VERSION = 3
MAX_PROMPT_CHARACTERS = 10_000
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str


class Analysis(Struct, frozen=True, kw_only=True):
    """Each field but the last is the column of that name, in `calls` or `answers`, as in docs/schema.md."""

    request_id: str | None
    dialect: str
    streamed: bool
    request_model: str | None
    response_model: str | None
    outcome: Outcome
    failed: bool | None
    reason: str
    warnings: tuple[CallWarning, ...]
    notice: str | None
    error: str | None
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    headers_ms: float | None
    first_byte_ms: float | None
    first_token_ms: float | None
    first_text_ms: float | None
    duration_ms: float | None
    max_gap_ms: float | None
    chunk_count: int
    byte_count: int
    event_count: int
    analyzer_version: int
    price_version: str
    side_call: bool

    prompt: str
    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    searchable: str
    possible_notice: str

    #: None for a call that was judged before there were links.
    link_keys: LinkKeys | None = None


def analyze(recording: Recording, rules: Rules) -> Analysis:
    """Derive a call's text, usage, timings and verdict. The same arguments always give the same result."""
    return analyze_call(ParsedCall(recording), rules)


def analyze_in_steps(recording: Recording, rules: Rules) -> Generator[None, None, Analysis]:
    """Do what `analyze` does, but yield after about each half millisecond of reading the body.

    The caller can do other work at each yield. The analysis is the generator's return value.
    """
    call = ParsedCall(recording)
    yield from call.read_in_steps()
    return analyze_call(call, rules)


def analyze_call(call: ParsedCall, rules: Rules) -> Analysis:
    """Do what `analyze` does, with whatever the call has parsed already."""
    recording, body, timing = call.recording, call.body, call.timing
    response, end = recording.response, recording.end
    side_call = is_side_call(recording.request, body)
    is_repeat = is_retrieval(recording.request, body)
    prompt = latest_message(call.prompt.parts)[-MAX_PROMPT_CHARACTERS:]
    answer = body.answer
    outcome, reason, warnings, notice = judge(call, rules)
    first = answer.choices.get(0) or Choice()
    request_ids = (header(response.headers, name) for name in _REQUEST_ID_HEADERS) if response else ()
    return Analysis(
        request_id=label(next(filter(None, request_ids), None)),
        dialect=body.dialect.name,
        streamed=body.streamed,
        request_model=_optional_text(body.request_model),
        response_model=_optional_text(answer.model),
        outcome=outcome,
        failed=outcome.failed,
        reason=storable(reason),
        warnings=warnings,
        notice=storable(notice.text) if notice and notice.evidence else None,
        error=_optional_text(_error(recording, body, outcome)),
        finish_reason=_optional_text(first.finish_reason),
        **asdict(Usage() if is_repeat else answer.known_usage),
        cost_usd=None if is_repeat else _cost(recording, body, rules),
        headers_ms=_arrival_ms(response),
        first_byte_ms=_arrival_ms(next(iter(recording.chunks), None)),
        first_token_ms=_ms(timing.first_token_us),
        first_text_ms=_ms(timing.first_text_us),
        duration_ms=_arrival_ms(end),
        max_gap_ms=_ms(timing.longest_gap.length_us) if timing.longest_gap else None,
        chunk_count=len(recording.chunks),
        byte_count=sum([len(chunk.data) for chunk in recording.chunks]),
        event_count=body.event_count,
        analyzer_version=ANALYZER_VERSION,
        price_version=price_version(rules),
        side_call=side_call,
        prompt=storable(prompt),
        searchable=storable(searchable_text(call, prompt)),
        possible_notice=storable(notice.text) if notice and not notice.evidence else "",
        link_keys=link_keys(call, side_call=side_call),
        text=storable("".join(first.deltas)),
        reasoning=storable("".join(first.reasoning)),
        tool_calls=tuple(
            # A tool that takes no arguments streams none.
            ToolCall(storable(draft.name), storable("".join(draft.pieces)) or ("{}" if first.stop else ""))
            for draft in first.tool_calls.values()
        ),
    )


def reprice(stored: Analysis, recording: Recording, rules: Rules) -> Analysis:
    """Price a call whose bodies are gone by the token counts that were stored."""
    models = [model for model in (stored.response_model, stored.request_model) if model]
    # A cost that it has rests on details which the counts lack, so only the user's own price outranks it.
    if stored.side_call or (stored.cost_usd is not None and not own_price(models, rules)):
        return stored
    dialect = dialect_named(stored.dialect)
    usage = Usage(**{name: getattr(stored, name) for name in asdict(Usage())})
    bill = Bill({} if dialect.has_transcript else {"output_tokens": 0}, local=dialect.runs_locally)
    cost = cost_usd(usage, models, recording.request.url, to_datetime(recording.started_us), rules, bill)
    if cost in (None, stored.cost_usd):
        return stored
    return replace(stored, cost_usd=cost, price_version=price_version(rules))


def _error(recording: Recording, body: BodyReader, outcome: Outcome) -> str | None:
    if outcome is Outcome.UNREACHABLE and recording.end:
        return recording.end.detail
    return body.error_text() if outcome is Outcome.HTTP_ERROR else body.answer.error


def _cost(recording: Recording, body: BodyReader, rules: Rules) -> float | None:
    answer = body.answer
    models = [model for model in (answer.model, body.request_model) if model]
    # Where only the URL names the model, its name can say more, as a region or a profile does.
    if len(models) == 2 and models[0] in models[1] and "model" not in body.request_fields:
        models.reverse()
    origin = recording.request.url.partition("?")[0]
    return cost_usd(answer.known_usage, models, origin, to_datetime(recording.started_us), rules, answer.bill)


def _arrival_ms(observed: Response | Chunk | End | None) -> float | None:
    return _ms(observed.at_us) if observed else None


def _ms(microseconds: int | None) -> float | None:
    return None if microseconds is None else microseconds / 1000


def _optional_text(text: str | None) -> str | None:
    return storable(text) if text else None


def is_side_call(request: Request, body: BodyReader) -> bool:
    """Whether the call generates nothing. In doubt it does generate, so that a failure still counts."""
    if is_retrieval(request, body) or is_json_rpc(body.request_fields):
        return True
    if route := find_route(request.method, request.path):
        return route.action not in (Action.GENERATE, Action.FETCH)
    if type(body.dialect) is not Dialect or body.streamed or body.request_model:
        return False
    return body.request_fields.keys().isdisjoint(("messages", "prompt", "contents", "input", "inputs"))


def is_retrieval(request: Request, body: BodyReader) -> bool:
    """Whether the call at most fetches an answer that another call made, and was priced for."""
    if request.method == "POST" or header(request.headers, "upgrade"):
        return False
    return body.answer.generated_nothing or not body.answer.bill.background
