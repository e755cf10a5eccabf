"""OpenAI-format chat traffic, and recordings of it."""

import functools
import json
import random
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

from wiretape.analysis.analyze import analyze
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.recording import Chunk, End, Ending, Recording, Request, Response
from wiretape.core.rules import Rules
from wiretape.db.connection import open_database, transaction
from wiretape.db.store import add_call

URL = "https://llm.invalid/v1/chat/completions"
STARTED_US = 1_790_000_000_000_000
SSE = (("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked"))
DONE = b"data: [DONE]\n\n"
NOTICE_TEXT = "[Generation failed, please retry]"


def sse(payload, name=None):
    data = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
    return ((f"event: {name}\n" if name else "") + f"data: {data}\n\n").encode()


def event(choices, model="tai-4.0.6P", **fields):
    identity = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    return sse({**identity, "choices": choices, **fields})


def delta(index=0, **fields):
    return event([{"index": index, "delta": fields, "finish_reason": None}])


def content(text, index=0):
    return delta(index, content=text)


def finish(reason="stop", index=0):
    return event([{"index": index, "delta": {}, "finish_reason": reason}])


def usage(prompt=9, completion=3):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return event([], usage=counts)


WORDS = [content("The"), content(" sky"), content(" is")]
HEALTHY = [*WORDS, content(" blue."), finish(), usage(), DONE]
NOTICE = [*WORDS, content(NOTICE_TEXT), finish(), DONE]


def question(prompt="Why?", **fields):
    return {"model": "tai-4.1", "messages": [{"role": "user", "content": prompt}], "stream": True, **fields}


def recording(
    chunks=HEALTHY,
    *,
    ending=Ending.CLEAN,
    body=None,
    url=URL,
    status=200,
    headers=SSE,
    request_headers=(("Content-Type", "application/json"),),
    gap_us=10_000,
    silence_us=1_000,
    **fields,
):
    """A call whose chunks came `gap_us` apart, unless they are Chunks. `status=None` is no response."""
    timed = [
        each if isinstance(each, Chunk) else Chunk(gap_us * number, each)
        for number, each in enumerate(chunks, 1)
    ]
    body = question() if body is None else body
    last_us = timed[-1].at_us if timed else gap_us
    return Recording(
        **{"uid": uuid.uuid4().hex, "session": "test", "started_us": STARTED_US, **fields},
        request=Request(
            "POST",
            url,
            tuple(request_headers),
            body if isinstance(body, bytes) else json.dumps(body).encode(),
        ),
        response=status and Response(status, "OK" if status == 200 else "", tuple(headers), gap_us // 2),
        chunks=tuple(timed),
        end=ending and End(ending, None if last_us is None else last_us + silence_us),
    )


def realistic(seed):
    """300 words of English at an uneven pace, each with the random padding that OpenAI adds."""
    chance = random.Random(seed)
    words = (Path(__file__).parents[2] / "docs" / "verdicts.md").read_text().split()
    chunks, at_us = [], 0
    for word in chance.choices(words, k=300):
        choices = [{"index": 0, "delta": {"content": f" {word}"}, "logprobs": None, "finish_reason": None}]
        padding = chance.randbytes(chance.randrange(6)).hex()
        at_us += chance.randrange(40_000)
        chunks.append(Chunk(at_us, event(choices, id=f"chatcmpl-{seed:029}", obfuscation=padding)))
    return recording([*chunks, Chunk(at_us, finish() + DONE)])


@functools.cache
def empty_database():
    """The bytes of a new database. Copying them is much quicker than running the migrations again."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "empty.db")
        with open_database(path, create=True):
            pass
        return path.read_bytes()


def create_database(path):
    """Puts an empty database there, unless something is there already."""
    draft = path.with_name(f"{path.name}.{threading.get_ident()}")
    draft.touch(mode=0o600)
    draft.write_bytes(empty_database())
    with suppress(FileExistsError):
        path.hardlink_to(draft)
    draft.unlink()


def store(path, *recordings, rules=None):
    """Add the calls to a database, which is created if need be, and return their ids."""
    create_database(path)
    with open_database(path, create=True) as connection, transaction(connection):
        return [add_call(connection, each, analyze(each, rules or Rules())) for each in recordings]


def exchange_of(recording):
    return ParsedCall(recording)
