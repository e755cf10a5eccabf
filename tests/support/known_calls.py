"""A dozen calls whose figures can be worked out on paper.

Each that has usage cost $0.001 for an input token and $0.002 for an output token, unless its model is "free".
"""

from datetime import UTC, datetime, timedelta

from tests.support import chat
from wiretape.core.recording import Chunk, Ending, to_unix_us
from wiretape.core.rules import Price, Rules

RULES = Rules(prices={"tai-*": Price(input=1000, output=2000)})
#: Half past noon on the first of two days.
START = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
OTHER_URL = "https://other.invalid/v1/chat/completions"
JSON = (("Content-Type", "application/json"),)


def call(
    minutes, chunks=chat.HEALTHY, *, prompt=None, model="tai-4.1", first_ms=100, session="one", **options
):
    """Its chunks are 10 ms apart, from `first_ms` on."""
    timed = [Chunk(1000 * (first_ms + 10 * number), data) for number, data in enumerate(chunks)]
    return chat.recording(
        timed,
        body=chat.question(prompt or f"Question {minutes}", model=model),
        started_us=to_unix_us(START + timedelta(minutes=minutes)),
        session=session,
        **options,
    )


def answer(input_tokens, output_tokens, *last):
    return [*chat.WORDS, *last, chat.finish(), chat.usage(input_tokens, output_tokens), chat.DONE]


def limited(minutes, seconds, **options):
    body = b'{"error": {"message": "Try again in %d s"}}' % seconds
    return call(minutes, [body], status=429, headers=JSON, **options)


def store_known_calls(database):
    """Their ids are 1 to 12."""
    free = [each.replace(b"tai-4.0.6P", b"free") for each in answer(7, 3)]
    second = {"session": "two", "url": OTHER_URL}
    chat.store(
        database,
        call(0, answer(100, 10), first_ms=100),
        call(1, answer(200, 20), first_ms=200, prompt="Where is the marmalade?"),
        call(2, answer(50, 5, chat.content(chat.NOTICE_TEXT)), first_ms=300),
        limited(40, 3, prompt="Again"),
        limited(41, 20, prompt="Again"),
        call(42, answer(10, 1), first_ms=400, prompt="Again"),
        call(1440, chat.WORDS, ending=Ending.UPSTREAM_CUT, first_ms=500, **second),
        call(1441, chat.WORDS, ending=Ending.CLIENT_CLOSED, first_ms=600, **second),
        call(1442, free, model="free", first_ms=700, **second),
        call(1443, [], status=None, ending=Ending.CONNECT_FAILED, **second),
        call(1444, answer(40, 4), first_ms=800, **second),
        call(1445, chat.WORDS, ending=None, **second),
        rules=RULES,
    )
