"""A made-up coding agent's run: turns that continue one another, over HTTP or on a WebSocket."""

import uuid
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from msgspec.json import encode

from wiretape.core.framing.sse import ServerSentEvents
from wiretape.core.recording import Chunk, End, Ending, Recording, Request, Response

_SECOND = 1_000_000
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
        output = _output(step, f"call_{random.getrandbits(40):010x}")
        response_id = f"resp_{random.getrandbits(64):016x}"
        instructions = f"You fix bugs in a made-up shop. The time is 09:{14 + (turn >= _LATER_TURN)}."
        fields = {"model": _MODEL, "instructions": instructions, "tools": _TOOLS, "input": history}
        events = list(_events(response_id, output, turn))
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


def _output(step: _Step, call_id: str) -> list[dict[str, Any]]:
    message = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": step.text}],
    }
    if not step.tool:
        return [message]
    arguments = encode(step.arguments).decode()
    return [message, {"type": "function_call", "call_id": call_id, "name": step.tool, "arguments": arguments}]


def _events(response_id: str, output: list[dict[str, Any]], turn: int) -> Iterator[dict[str, Any]]:
    response = {"id": response_id, "object": "response", "model": _MODEL, "output": []}
    message, *tool_calls = output
    place = {"output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "output_index": 0, "item": message | {"content": []}}
    yield {"type": "response.content_part.added", **place, "part": {"type": "output_text", "text": ""}}
    for number, word in enumerate(message["content"][0]["text"].split()):
        yield {"type": "response.output_text.delta", **place, "delta": " " * bool(number) + word}
    for call in tool_calls:
        yield {"type": "response.output_item.added", "output_index": 1, "item": call | {"arguments": ""}}
        yield {
            "type": "response.function_call_arguments.delta",
            "output_index": 1,
            "delta": call["arguments"],
        }
    context = 9000 + 400 * turn
    cached = 0 if turn in (0, _LATER_TURN) else context - 400
    usage = {"input_tokens": context, "input_tokens_details": {"cached_tokens": cached}, "output_tokens": 40}
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": output, "usage": usage},
    }


def _call(
    random: Random,
    session: str,
    started_us: int,
    connection: str | None,
    fields: dict[str, Any],
    events: list[dict[str, Any]],
) -> Recording:
    url = "https://api.tai.example/v1/responses"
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
