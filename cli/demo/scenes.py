"""The demo's made-up calls, which a stand-in provider sends through the real recorder."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

from msgspec.json import encode

from wiretape._config.settings import Configuration, Settings
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.cli.demo.history import DEMO_RULES
from wiretape.cli.output import warn
from wiretape.core.recording import Chunk, End, Ending, Recording, Request, Response
from wiretape.db.reports.listing import CallRow
from wiretape.formats.tape.writing import save_tape

PATH = "/v1/chat/completions"
#: So that the demo need not wait the usual ten seconds for a stall.
STALL_SECONDS = 1.0
_FIRST_TOKEN_US = 120_000
_TOKEN_US = 18_000
_STREAM = (("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked"))
_ANSWERED_BY = {"tai-4.1": "tai-4.0.6P"}

_Payload: TypeAlias = dict[str, Any]


class Scene(NamedTuple):
    name: str
    recording: Recording


def _delta(finish_reason: str | None = None, **delta: Any) -> _Payload:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _words(text: str) -> list[_Payload]:
    return [_delta(content=word) for word in re.findall(r"\s*\S+", text)]


def _finish(reason: str, tokens: int) -> list[_Payload]:
    usage = {"prompt_tokens": 640, "completion_tokens": tokens, "total_tokens": 640 + tokens}
    return [_delta(reason), {"choices": [], "usage": usage}]


def _scene(name: str, model: str, prompt: str, response: Response, chunks: list[Chunk], end: End) -> Scene:
    body = encode({"model": model, "messages": [{"role": "user", "content": prompt}], "stream": True})
    request = Request("POST", f"http://made-up.invalid{PATH}", (("Content-Type", "application/json"),), body)
    return Scene(name, Recording(uuid4().hex, "demo", 0, request, response, tuple(chunks), end))


def _stream(name: str, model: str, prompt: str, payloads: list[_Payload], cut: Ending | None = None) -> Scene:
    """With `cut`, the stream ends in that way before its [DONE]."""
    envelope = {"id": "made-up", "object": "chat.completion.chunk", "model": _ANSWERED_BY.get(model, model)}
    events = [encode(envelope | payload) for payload in payloads]
    if cut is None:
        events.append(b"[DONE]")
    chunks = [Chunk(_FIRST_TOKEN_US + n * _TOKEN_US, b"data: %b\n\n" % data) for n, data in enumerate(events)]
    end = End(cut or Ending.CLEAN, _FIRST_TOKEN_US + len(events) * _TOKEN_US)
    return _scene(name, model, prompt, Response(200, "OK", _STREAM, _FIRST_TOKEN_US // 2), chunks, end)


def _rate_limited() -> Scene:
    body = encode({"error": {"message": "Rate limit reached, try again in 1s.", "type": "rate_limit_error"}})
    headers = (("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Retry-After", "1"))
    response = Response(429, "Too Many Requests", headers, 40_000)
    end = End(Ending.CLEAN, 40_000)
    return _scene("rate limit", "tai-4.1-mini", "Tag this ticket.", response, [Chunk(40_000, body)], end)


def _tool_call() -> list[_Payload]:
    pieces = [{"name": "find_order"}, *({"arguments": piece} for piece in ('{"order', '_id": ', "4711}"))]
    return [_delta(tool_calls=[{"index": 0, "function": piece}]) for piece in pieces]


_REFUND = [*_words("Open your order, choose the item, and then"), _delta(content="[Generation timed out]")]
_SKY = _words("Air scatters blue light far more than red, so blue comes from everywhere.")
_CONTRACT = _words("The contract runs for two years, unless")
_STEPS = _words("First open Settings. Second, choose")
_REPLY = _words("Thank you for writing. We have")

NOTICE_SCENE = _stream("notice", "tai-4.1", "How do I get a refund?", [*_REFUND, _delta("stop")])
#: The same request, answered properly.
SECOND_ATTEMPT = _stream(
    "second attempt",
    "tai-4.1",
    "How do I get a refund?",
    [*_REFUND[:-1], *_words(" press Return."), *_finish("stop", 11)],
)
SCENES = (
    _stream("healthy", "tai-4.1", "Why is the sky blue?", [*_SKY, *_finish("stop", 16)]),
    _stream("tool call", "tai-4.1-mini", "Where is order 4711?", [*_tool_call(), *_finish("tool_calls", 12)]),
    NOTICE_SCENE,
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
                database=str(database), configuration=configuration, upstream=provider, **chosen
            )
            with LocalRecorder(options, lambda judged: calls.append(judged.call), warn) as recorder:
                received = [fetch(recorder.entrance.url, scene) for scene in asked]
                recorder.drain(LAST_CALLS_SECONDS)
    return received, sorted(calls, key=lambda call: call["id"])


@contextmanager
def serving(**chosen: Any) -> Iterator[str]:
    with LocalReplay(
        ReplayOptions(proxy=False, **chosen), lambda _: None, Configuration(_SETTINGS, "", {})
    ) as replay:
        yield replay.entrance.url
