"""A made-up coding agent's run: turns that continue one another, over HTTP or on a WebSocket."""

import uuid
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from msgspec.json import encode

from wiretape.cli.demo.topics import words
from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.recording import Chunk, End, Ending, Recording, Request, Response
from wiretape.providers.answer import Answer, ScriptedAnswer, ScriptedToolCall
from wiretape.providers.registry import dialect_of_path
from wiretape.providers.usage import Usage

_SECOND = 1_000_000
_PATH = "/v1/responses"
_MODEL = "tai-4.1"
_TASK = "The checkout test fails since this morning. Find out why, and fix it."
_TOOLS = [{"type": "function", "name": name} for name in ("shell", "read_file", "edit_file")]
#: The turn whose first attempt is cut, and the one from which the instructions hold another time of day.
_CUT_TURN, _LATER_TURN = 2, 3


class _Step(NamedTuple):
    text: str
    tool: str = ""
    arguments: dict[str, str] | None = None
    result: str = ""


_STEPS = (
    _Step(
        "I will run the test first, to see how it fails.",
        "shell",
        {"command": "pytest tests/test_checkout.py"},
        "FAILED test_total_with_voucher: assert 17.99 == 18.0\n1 failed, 11 passed",
    ),
    _Step(
        "The total is a cent short, which points at rounding.",
        "read_file",
        {"path": "shop/totals.py"},
        "def total(lines, voucher):\n    return sum(floor_cents(line * voucher.share) for line in lines)",
    ),
    _Step(
        "Each line is rounded down before the sum. It should be rounded once, at the end.",
        "edit_file",
        {"path": "shop/totals.py", "new": "return round_cents(sum(lines) * voucher.share)"},
        "1 line changed",
    ),
    _Step("Now the tests again.", "shell", {"command": "pytest tests/test_checkout.py"}, "12 passed"),
    _Step("Fixed. The voucher was rounded for each line, and is now rounded once. All 12 tests pass."),
)


def agent_run(
    random: Random, session: str, at_us: int, *, on_socket: bool, breaks: bool
) -> Iterator[Recording]:
    history: list[dict[str, Any]] = [{"role": "user", "content": _TASK}]
    # A socket's server keeps the history, so each turn sends only what is new.
    continuation: dict[str, Any] = {}
    connection = uuid.uuid4().hex if on_socket else None
    for turn, step in enumerate(_STEPS):
        events = _events(random, step, turn)
        output, response_id = (events[-1]["response"][key] for key in ("output", "id"))
        instructions = f"You fix bugs in a made-up shop. The time is 09:{14 + (turn >= _LATER_TURN)}."
        fields = {"model": _MODEL, "instructions": instructions, "tools": _TOOLS, "input": history}
        if breaks and turn == _CUT_TURN:
            cut = _call(random, session, at_us, connection, fields | continuation, events[:9])
            yield cut
            at_us += (cut.chunks[-1].at_us or 0) + 2 * _SECOND
            connection = connection and uuid.uuid4().hex
        call = _call(random, session, at_us, connection, fields | continuation, events)
        yield call
        at_us += (call.chunks[-1].at_us or 0) + int(random.uniform(0.2, 4) * _SECOND)
        results = [
            {"type": "function_call_output", "call_id": each["call_id"], "output": step.result}
            for each in output[1:]
        ]
        history += [*output, *results]
        if on_socket:
            continuation = {"input": results, "previous_response_id": response_id}


def _events(random: Random, step: _Step, turn: int) -> list[Any]:
    """Write a turn's answer, as the payloads of its events."""
    context = 9000 + 400 * turn
    call = ScriptedToolCall(step.tool, encode(step.arguments).decode(), f"call_{random.getrandbits(40):010x}")
    answer = ScriptedAnswer(
        words(step.text),
        tool_calls=[call] if step.tool else [],
        usage=Usage(context, 40, cached_tokens=0 if turn in (0, _LATER_TURN) else context - 400),
        model=_MODEL,
        id_suffix=f"{random.getrandbits(64):016x}",
    )
    dialect = dialect_of_path("POST", _PATH)
    assert dialect
    return [payload for _, payload in dialect(Answer()).answer_events(answer) or ()]


def _call(
    random: Random,
    session: str,
    started_us: int,
    connection: str | None,
    fields: dict[str, Any],
    events: list[dict[str, Any]],
) -> Recording:
    url = f"https://api.tai.example{_PATH}"
    if connection:
        request = Request(
            "GET", url, (("Upgrade", "websocket"),), encode({"type": "response.create", **fields})
        )
        response = Response(101, "Switching Protocols", (("Upgrade", "websocket"),), 0)
        pieces = list(map(encode, events))
    else:
        request = Request(
            "POST", url, (("Content-Type", "application/json"),), encode(fields | {"stream": True})
        )
        response = Response(
            200, "OK", (("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")), 90_000
        )
        pieces = [ServerSentEvents.frame(each["type"], encode(each)) for each in events]
    at_us, chunks = int(random.uniform(0.3, 0.8) * _SECOND), []
    for data in pieces:
        at_us += int(random.uniform(0.01, 0.06) * _SECOND)
        chunks.append(Chunk(at_us, data))
    is_whole = events[-1]["type"] == "response.completed"
    end = End(Ending.CLEAN if is_whole else Ending.UPSTREAM_CUT, at_us + 1000)
    tags = (("feature", "fix-tests"), ("team", "platform"))
    return Recording(
        uuid.uuid4().hex,
        session,
        started_us,
        request,
        response,
        tuple(chunks),
        end,
        connection=connection,
        tags=tags,
    )
