"""A made-up week of traffic, so that the dashboard has something to show.

Only the bytes and their times are invented. Verdicts, usage and cost come from the real analysis.
"""

import math
import uuid
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from random import Random
from sqlite3 import Connection
from urllib.parse import urlsplit

from msgspec.json import encode
from msgspec.structs import replace

from wiretape.analysis.analyze import analyze
from wiretape.analysis.faults.apply import apply_fault
from wiretape.analysis.faults.specs import parse_fault
from wiretape.cli.demo.history_agent import agent_run
from wiretape.cli.demo.topics import TOPICS, Topic
from wiretape.core.recording import (
    Chunk,
    End,
    Ending,
    GuardAction,
    Recording,
    Request,
    Response,
    to_unix_us,
)
from wiretape.core.rules import Price, Rules
from wiretape.db.connection import transaction
from wiretape.db.store import add_call
from wiretape.providers.answer import ScriptedAnswer, ScriptedToolCall
from wiretape.providers.stops import Stop
from wiretape.providers.usage import Usage
from wiretape.providers.writing import write_answer

DEMO_RULES = Rules(
    prices={
        "tai-*": Price(input=3, output=12, cached=0.3),
        "tai-*mini*": Price(input=0.4, output=1.6, cached=0.04),
        "quill-*": Price(input=5, output=25, cached=0.5),
    }
)

_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
# Just under a week, so that "the last 7 days" holds all of it.
_HOURS = 165
#: When tAI had its bad afternoon, in hours ago.
_INCIDENT = range(15, 20)
_AGENT_RUNS = range(137, 0, -24)
_NOTICES = (
    "[Generation failed, please retry]",
    "\n\nError: the upstream service timed out.",
    "[Yanıt oluşturulamadı]",
)
_FATES = {
    "notice": 1.4,
    "cut": 0.8,
    "no_marker": 0.5,
    "error_event": 0.5,
    "rate_limit": 0.9,
    "stall": 0.3,
    "refused": 0.4,
    "broken_tool_call": 0.3,
}
_HARMLESS_FATES = {"healthy": 91, "token_limit": 2.5, "abandoned": 1}
# An SDK raises on these, so the app tries again. It takes the others for answers.
_NOTICED = ("cut", "error_event", "rate_limit", "stall", "refused")
_UNFINISHED = ("cut", "no_marker", "stall", "abandoned")
_ATTEMPTS = 3
#: Two of the apps run under the guard, which acts on these fates.
_GUARDS = {"ticket-triage": GuardAction.RETRIED, "code-review": GuardAction.RAISED}
TOOLS = [{"type": "function", "function": {"name": "find_order"}}]
_GUARDED = ("notice", "cut", "no_marker", "broken_tool_call")


@dataclass(frozen=True)
class _App:
    name: str
    url: str
    asks_for: str
    answered_by: str
    first_token_s: float
    tokens_a_second: float
    context_tokens: int
    calls_an_hour: float
    reasons: bool = False


_TAI = "https://api.tai.example/v1/chat/completions"
_QUILL = "quill-large"
_APPS = (
    _App("support-chat", _TAI, "tai-4.1", "tai-4.0.6P", 0.55, 48, 5200, 2.4, True),
    _App("ticket-triage", _TAI, "tai-4.1-mini", "tai-4.1-mini", 0.24, 110, 1800, 1.5),
    _App("code-review", "https://api.quill.example/v1/messages", _QUILL, _QUILL, 1.1, 36, 7400, 0.9, True),
    _App("notes", "https://ollama.invalid:11434/api/chat", "pocket-8b", "pocket-8b", 0.35, 24, 700, 0.4),
)
_TEAMS = {
    "support-chat": "support",
    "ticket-triage": "support",
    "code-review": "platform",
    "notes": "research",
}


def add_history(connection: Connection, now: datetime, rules: Rules) -> int:
    """Add the week before `now`, in sessions whose names start with "made-up-". Returns how many calls."""
    recordings = sorted(_week(Random(7), to_unix_us(now)), key=lambda each: each.started_us)
    with nullcontext() if connection.in_transaction else transaction(connection):
        for recording in recordings:
            add_call(connection, recording, analyze(recording, rules))
    return len(recordings)


def _week(random: Random, now_us: int) -> Iterator[Recording]:
    for hours_ago in range(_HOURS):
        busy = (1.1 + 0.8 * math.cos((hours_ago - 18) / 24 * math.tau)) * (1.15 - hours_ago / 400)
        for app in _APPS:
            in_incident = hours_ago in _INCIDENT and app.url == _TAI
            session = f"made-up-{app.name}-{(_HOURS - hours_ago) // 12 + 1:02}"
            for _ in range(int(app.calls_an_hour * busy + random.random())):
                started_us = now_us - hours_ago * _HOUR - random.randrange(300 * _SECOND, _HOUR)
                yield from _attempts(random, app, session, started_us, in_incident)
    for day, hours_ago in enumerate(_AGENT_RUNS, 1):
        session, started_us = f"made-up-agent-{day:02}", now_us - hours_ago * _HOUR
        yield from agent_run(random, session, started_us, on_socket=day % 2 == 0, breaks=hours_ago < 48)


def _attempts(random: Random, app: _App, session: str, at_us: int, in_incident: bool) -> Iterator[Recording]:
    topic = random.choice(TOPICS)
    request = _request(app, topic, ticket=random.randrange(1000, 10_000))
    tags = (("feature", app.name), ("team", _TEAMS[app.name]))
    risk, slowdown = (14, 2.5) if in_incident else (1, 1)
    weights = _HARMLESS_FATES | {fate: weight * risk for fate, weight in _FATES.items()}
    for attempt in range(_ATTEMPTS):
        (fate,) = random.choices(list(weights), list(weights.values()))
        response, chunks, end = _respond(
            random, app, request, _answer(random, app, topic, fate), fate, slowdown
        )
        guard = _guard_action(app, fate, attempt)
        call = Recording(
            uuid.uuid4().hex,
            session,
            at_us,
            request,
            response,
            tuple(chunks),
            replace(end, guard=guard),
            tags=tags,
        )
        yield apply_fault(call, parse_fault("error@50%")) if fate == "error_event" else call
        if fate not in _NOTICED and not guard:
            return
        at_us += (end.at_us or 0) + 2**attempt * _SECOND


def _guard_action(app: _App, fate: str, attempt: int) -> GuardAction | None:
    action = _GUARDS.get(app.name) if fate in _GUARDED else None
    return GuardAction.RAISED if action and attempt == _ATTEMPTS - 1 else action


def _request(app: _App, topic: Topic, ticket: int) -> Request:
    messages = [
        {"role": "system", "content": f"You help the users of a made-up shop. This is ticket {ticket}."},
        {"role": "user", "content": topic.question},
    ]
    body = encode({"model": app.asks_for, "messages": messages, "tools": TOOLS, "stream": True})
    headers = (("Host", urlsplit(app.url).netloc), ("Content-Type", "application/json"))
    return Request("POST", app.url, headers, body)


def _respond(
    random: Random, app: _App, request: Request, answer: ScriptedAnswer, fate: str, slowdown: float
) -> tuple[Response | None, list[Chunk], End]:
    head_us = int(random.uniform(0.06, 0.14) * _SECOND)
    if fate == "refused":
        return None, [], End(Ending.CONNECT_FAILED, head_us, "Connection refused")
    if fate == "rate_limit":
        message = f"Rate limit reached. Try again in {random.randrange(2, 30)} s."
        chunk = Chunk(head_us + 300, encode({"error": {"message": message}}))
        return _head(429, "application/json", head_us), [chunk], End(Ending.CLEAN, head_us + 500)
    at_us = head_us + int(app.first_token_s * slowdown * random.lognormvariate(-0.15, 0.4) * _SECOND)
    body = write_answer(request, answer)
    events = body.chunks[: random.randrange(4, len(answer.text))] if fate in _UNFINISHED else body.chunks
    chunks = []
    for data in events:
        if fate == "notice" and encode(answer.text[-1]) in data:
            at_us += int(random.uniform(2, 5) * _SECOND)
        chunks.append(Chunk(at_us, data))
        at_us += int(random.lognormvariate(0, 0.6) * slowdown / app.tokens_a_second * _SECOND)
    ending, silence_s = {
        "cut": (Ending.UPSTREAM_CUT, random.uniform(0.3, 2)),
        "stall": (Ending.CLIENT_CLOSED, 30),
        "abandoned": (Ending.CLIENT_CLOSED, 0.01),
    }.get(fate, (Ending.CLEAN, 0.001))
    end = End(ending, (chunks[-1].at_us or 0) + int(silence_s * _SECOND))
    return _head(200, body.content_type, head_us), chunks, end


def _head(status: int, content_type: str, at_us: int) -> Response:
    headers = (("Content-Type", content_type), ("Transfer-Encoding", "chunked"))
    return Response(status, HTTPStatus(status).phrase, headers, at_us)


def _answer(random: Random, app: _App, topic: Topic, fate: str) -> ScriptedAnswer:
    words = topic.words
    if fate in ("notice", "token_limit", "broken_tool_call"):
        words = words[: random.randrange(6, len(words))]
    thoughts = topic.thoughts if app.reasons else []
    if fate == "notice":
        return ScriptedAnswer([*words, random.choice(_NOTICES)], thoughts, model=app.answered_by)
    context = int(app.context_tokens * random.uniform(0.6, 1.6))
    cached = int(context * random.choice((0, 0.5, 0.8)))
    return ScriptedAnswer(
        words,
        thoughts,
        tool_calls=[ScriptedToolCall("find_order", '{"order_id": 47', "call_1")]
        if fate == "broken_tool_call"
        else [],
        stop=Stop.TOKEN_LIMIT if fate == "token_limit" else Stop.NORMAL,
        usage=Usage(context, len(thoughts) + len(words), cached, reasoning_tokens=len(thoughts)),
        model=app.answered_by,
        id_suffix=f"{random.getrandbits(48):012x}",
    )
