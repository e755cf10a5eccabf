import json
import random

import pytest

from tests.support import chat, dialects
from tests.support.command import invoke, refusal
from wiretape.core.recording import Chunk, Ending

ENDING = [chat.finish(), chat.usage(), chat.DONE]


def call(session, chunks=chat.HEALTHY, prompt="Why?", at_ms=0, request_id=None, **fields):
    headers = (*chat.SSE, ("x-request-id", request_id)) if request_id else chat.SSE
    if isinstance(chunks[0], bytes):
        chunks = [each.replace(b"chatcmpl-1", b"") for each in chunks]
    fields = {"body": chat.question(prompt), "headers": headers, "gap_us": 100_000, **fields}
    return chat.recording(chunks, session=session, started_us=chat.STARTED_US + at_ms * 1000, **fields)


def front(*arguments, **fields):
    return call("front", *arguments, **{"silence_us": 21_000, **fields})


def back(*arguments, **fields):
    return call("back", *arguments, **{"at_ms": 5, **fields})


def audit(database, *recordings, options=()):
    chat.store(database, *recordings)
    serious = {"hid_failure", "changed_text", "changed_tool_calls", "changed_usage", "changed_model"}
    result = invoke("audit", "front", "back", "--json", *options, status=None)
    audited = json.loads(result.stdout)
    assert result.exit_code == any(serious & set(each["findings"]) for each in audited)
    return audited


def tool(arguments):
    function = {"name": "pay", "arguments": arguments}
    return [
        chat.delta(tool_calls=[{"index": 0, "id": "a", "function": function}]),
        chat.finish("tool_calls"),
        chat.DONE,
    ]


def named(model):
    return [each.replace(b"tai-4.0.6P", model) for each in chat.HEALTHY]


CUT = {"ending": Ending.UPSTREAM_CUT}
HELD = [Chunk(800_000 + number, data) for number, data in enumerate(chat.HEALTHY)]


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([front(), back()], []),
        ([front([*chat.WORDS, *ENDING]), back(chat.WORDS, **CUT)], ["hid_failure", "changed_usage"]),
        ([front(chat.WORDS[:2], **CUT), back(chat.WORDS, **CUT)], []),
        (
            [front([*chat.WORDS, *ENDING]), back([*chat.WORDS, chat.finish("length"), *ENDING[1:]])],
            ["hid_failure"],
        ),
        ([front([*chat.WORDS, *ENDING]), back()], ["changed_text"]),
        ([front(tool('{"sum": 5, "to": 1}')), back(tool('{"to":1,"sum":5}'))], []),
        ([front(tool('{"sum": 50}')), back(tool('{"sum": 5}'))], ["changed_tool_calls"]),
        ([front([*chat.HEALTHY[:-2], chat.usage(90), chat.DONE]), back()], ["changed_usage"]),
        ([front([*chat.HEALTHY[:-2], chat.DONE]), back()], []),
        (
            [front(named(b"tai-4.1")), back(named(b"tai-3"), body=chat.question(model="tai-3"))],
            ["changed_model"],
        ),
        (
            [front(named(b"tai-3")), back(named(b"tai-3"), body=chat.question(model="tai-3"))],
            ["changed_model"],
        ),
        ([front(named(b"x/tai-4.1")), back(named(b"tai-4.1-2026-01-31"))], []),
        ([front(body=chat.question(model="fast")), back()], []),
        ([front(), back([b"{}"], status=500), back(at_ms=150)], ["retried"]),
        ([front(HELD), back()], ["buffered"]),
        ([front(), back(prompt="How?")], ["unpaired"]),
        ([front(), back(at_ms=60_000)], ["unpaired"]),
        ([front(request_id="r1"), back(prompt="Rewritten", at_ms=60_000, request_id="r1")], []),
    ],
)
def test_findings(database, sides, expected):
    (audited,) = audit(database, *sides)
    assert audited["findings"] == expected
    assert audited["back"] == ([] if "unpaired" in expected else list(range(2, len(sides) + 1)))


def test_a_declared_alias_is_no_change(database):
    sides = front(named(b"fast"), body=chat.question(model="fast")), back()
    assert audit(database, *sides)[0]["findings"] == ["changed_model"]
    assert audit(database, options=("--alias", "fast=tai-4.1"))[0]["findings"] == []


def test_another_dialect_upstream_is_paired_by_content(database):
    events = dialects.anthropic_events(dialects.text_block(["The sky", " is blue."]))
    body = {"model": "m", "system": "Added.", "messages": [{"role": "user", "content": [{"text": "Why?"}]}]}
    (audited,) = audit(database, front(), back(events, url="https://llm.invalid/v1/messages", body=body))
    assert audited["back"] == [2]
    assert "changed_text" not in audited["findings"]


@pytest.mark.parametrize("skew_ms", [0, 3000, -3000])
def test_concurrent_calls_are_paired_by_what_they_ask_or_were_answered(database, skew_ms):
    def side(make, number, at_ms):
        prompt = "The same" if number % 2 else f"Question {number}"
        return make([chat.content(f"Answer {number}"), *ENDING], prompt, at_ms=at_ms, request_id="always")

    order = random.Random(1).sample(range(20), 20)
    backs = [side(back, number, 30 + place + skew_ms) for place, number in enumerate(order)]
    audited = audit(database, *(side(front, number, number) for number in range(20)), *backs)
    assert [each["back"] for each in audited] == [[21 + order.index(number)] for number in range(20)]


def test_identical_calls_are_paired_one_after_the_other_and_never_at_once(database):
    starts = (0, 800, 5000, 5001)
    audited = audit(database, *(front(at_ms=at) for at in starts), *(back(at_ms=at + 5) for at in starts))
    assert [each["back"] for each in audited] == [[5], [6], [], []]


def test_the_report_gives_the_reason_and_the_delay(database):
    chat.store(database, front([*chat.WORDS, *ENDING], gap_us=120_000), back(chat.WORDS, **CUT))
    report = invoke("audit", "front", "back", status=1).stdout
    assert "hid_failure  The app got a finished answer, but call 2 upstream was incomplete." in report
    assert "Delay added to the first token: median 20 ms" in report


def test_sides_that_are_none_get_a_message(database):
    chat.store(database, front(), back(prompt="How?"))
    assert "nothing in common" in invoke("audit", "front", "back").stderr
    assert "the same calls" in refusal("audit", "front", database)
