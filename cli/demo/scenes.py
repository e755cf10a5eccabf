"""The demo's made-up calls, which a stand-in provider sends through the real recorder."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from msgspec.json import encode

from wiretape._config.settings import Configuration, Settings
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.cli.demo.history import DEMO_RULES
from wiretape.cli.demo.topics import words
from wiretape.cli.output import warn
from wiretape.core.recording import Chunk, End, Ending, Recording, Request, Response
from wiretape.db.reports.listing import CallRow
from wiretape.formats.tape.writing import save_tape
from wiretape.providers.answer import ScriptedAnswer, ScriptedToolCall
from wiretape.providers.usage import Usage
from wiretape.providers.writing import write_answer

PATH = "/v1/chat/completions"
#: So that the demo need not wait the usual ten seconds for a stall.
STALL_SECONDS = 1.0
_FIRST_TOKEN_US = 120_000
_TOKEN_US = 18_000
_STREAM = (("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked"))
_TOOLS = [{"type": "function", "function": {"name": "find_order"}}]
_ANSWERED_BY = {"tai-4.1": "tai-4.0.6P"}


class Scene(NamedTuple):
    name: str
    recording: Recording


def _request(model: str, prompt: str) -> Request:
    messages = [{"role": "user", "content": prompt}]
    body = encode({"model": model, "messages": messages, "tools": _TOOLS, "stream": True})
    return Request("POST", f"http://made-up.invalid{PATH}", (("Content-Type", "application/json"),), body)


def _scene(name: str, request: Request, response: Response, chunks: list[Chunk], end: End) -> Scene:
    return Scene(name, Recording(uuid4().hex, "demo", 0, request, response, tuple(chunks), end))


def _stream(name: str, model: str, prompt: str, answer: ScriptedAnswer, cut: Ending | None = None) -> Scene:
    """With `cut`, the stream ends in that way after its text."""
    request = _request(model, prompt)
    events = write_answer(request, replace(answer, model=_ANSWERED_BY.get(model, model))).chunks
    if cut:
        events = events[: len(answer.text)]
    chunks = [Chunk(_FIRST_TOKEN_US + n * _TOKEN_US, data) for n, data in enumerate(events)]
    end = End(cut or Ending.CLEAN, _FIRST_TOKEN_US + len(events) * _TOKEN_US)
    return _scene(name, request, Response(200, "OK", _STREAM, _FIRST_TOKEN_US // 2), chunks, end)


def _rate_limited() -> Scene:
    body = encode({"error": {"message": "Rate limit reached, try again in 1s.", "type": "rate_limit_error"}})
    headers = (("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Retry-After", "1"))
    response = Response(429, "Too Many Requests", headers, 40_000)
    end = End(Ending.CLEAN, 40_000)
    return _scene(
        "rate limit", _request("tai-4.1-mini", "Tag this ticket."), response, [Chunk(40_000, body)], end
    )


def _answer(text: str) -> ScriptedAnswer:
    return ScriptedAnswer(words(text), usage=Usage(640, len(words(text))))


_REFUND = "Open your order, choose the item, and then"
_NOTICE = ScriptedAnswer([*words(_REFUND), "[Generation timed out]"])
_PLAIN_NOTICE = ScriptedAnswer([*words("Your parcel left our"), "\n\nError: upstream request failed"])
_TOOL_CALL = ScriptedAnswer(
    tool_calls=[ScriptedToolCall("find_order", '{"order_id": 4711}', "call_1")], usage=Usage(640, 12)
)
_SKY = _answer("Air scatters blue light far more than red, so blue comes from everywhere.")
_CONTRACT = _answer("The contract runs for two years, unless")
_STEPS = _answer("First open Settings. Second, choose")
_REPLY = _answer("Thank you for writing. We have")

NOTICE_SCENE = _stream("notice", "tai-4.1", "How do I get a refund?", _NOTICE)
#: The same request, answered properly.
SECOND_ATTEMPT = _stream(
    "second attempt", "tai-4.1", "How do I get a refund?", _answer(f"{_REFUND} press Return.")
)
SCENES = (
    _stream("healthy", "tai-4.1", "Why is the sky blue?", _SKY),
    _stream("tool call", "tai-4.1-mini", "Where is order 4711?", _TOOL_CALL),
    NOTICE_SCENE,
    _stream("plain notice", "quill-2", "Where is my parcel?", _PLAIN_NOTICE),
    _stream("dropped", "quill-2", "Summarise the contract.", _CONTRACT, cut=Ending.UPSTREAM_CUT),
    _stream("no [DONE]", "tai-4.1", "List the steps to reset my password.", _STEPS, cut=Ending.CLEAN),
    _stream("stalled", "quill-2", "Draft a reply to the customer.", _REPLY, cut=Ending.CLIENT_CLOSED),
    _rate_limited(),
)


_SESSION = "made-up-demo"
_SETTINGS = Settings(prices=DEMO_RULES.prices, stall_seconds=STALL_SECONDS)


class Received(NamedTuple):
    """What an app got."""

    status: int
    headers: list[tuple[str, str]]
    chunks: list[bytes]
    #: What an SDK would raise for, if anything.
    error: str | None


def fetch(url: str, scene: Scene) -> Received:
    request = scene.recording.request
    chunks = []
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request("POST", PATH, request.body, dict(request.headers))
        response = connection.getresponse()
        connection.sock.settimeout(STALL_SECONDS * 1.2)
        error = f"HTTP {response.status}" if response.status >= 400 else None
        try:
            while chunk := response.read1():
                chunks.append(chunk)
        except IncompleteRead:
            error = "a lost connection"
        except TimeoutError:
            error = "a timeout"
        return Received(response.status, response.getheaders(), chunks, error)


def record_scenes(database: Path) -> list[tuple[Scene, Received, CallRow]]:
    received, calls = _record(database, SCENES, SCENES, session=_SESSION)
    return list(zip(SCENES, received, calls, strict=True))


def record_with_the_guard(database: Path) -> list[CallRow]:
    """One request, which the provider answers with the notice and then properly."""
    attempts = (NOTICE_SCENE, SECOND_ATTEMPT)
    return _record(database, attempts[:1], attempts, session=f"{_SESSION}-guarded", guard="retry")[1]


def _record(
    database: Path, asked: Sequence[Scene], answers: Sequence[Scene], **chosen: Any
) -> tuple[list[Received], list[CallRow]]:
    calls: list[CallRow] = []
    # A scratch home, so that the demo leaves no CA behind either.
    with tempfile.TemporaryDirectory() as scratch:
        tape = Path(scratch, "provider.jsonl")
        save_tape([scene.recording for scene in answers], tape)
        with serving(sources=(tape,)) as provider:
            configuration = Configuration(_SETTINGS, scratch, {})
            options = RecorderOptions(
                database=str(database), configuration=configuration, upstream=(provider,), **chosen
            )
            with LocalRecorder(options, lambda judged: calls.append(judged.call), warn) as recorder:
                received = [fetch(recorder.endpoint.url, scene) for scene in asked]
                recorder.drain(LAST_CALLS_SECONDS)
    return received, sorted(calls, key=lambda call: call["id"])


@contextmanager
def serving(**chosen: Any) -> Iterator[str]:
    with LocalReplay(
        ReplayOptions(proxy=False, **chosen), lambda _: None, Configuration(_SETTINGS, "", {})
    ) as replay:
        yield replay.endpoint.url
