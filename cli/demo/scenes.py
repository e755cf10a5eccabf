"""The demo's made-up calls, which a stand-in provider sends through the real recorder."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.json import encode

from wiretape._config.settings import Configuration, Settings
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.cli.demo.history import DEMO_RULES, TOOLS
from wiretape.cli.output import warn
from wiretape.db.reports.listing import CallRow

_TAPE = Path(__file__).with_name("provider.yaml")
_SESSION = "made-up-demo"
#: So that the demo need not wait the usual ten seconds for a stall.
_STALL_SECONDS = 1.0
_SETTINGS = Settings(prices=DEMO_RULES.prices, stall_seconds=_STALL_SECONDS)


class Scene(NamedTuple):
    name: str
    model: str
    prompt: str


NOTICE_SCENE = Scene("notice", "tai-4.1", "How do I get a refund?")
SCENES = (
    Scene("healthy", "tai-4.1", "Why is the sky blue?"),
    Scene("tool call", "tai-4.1-mini", "Where is order 4711?"),
    NOTICE_SCENE,
    Scene("plain notice", "quill-2", "Where is my parcel?"),
    Scene("dropped", "quill-2", "Summarise the contract."),
    Scene("no [DONE]", "tai-4.1", "List the steps to reset my password."),
    Scene("stalled", "quill-2", "Draft a reply to the customer."),
    Scene("rate limit", "tai-4.1-mini", "Tag this ticket."),
)


class Received(NamedTuple):
    """What an app got."""

    status: int
    headers: list[tuple[str, str]]
    chunks: list[bytes]
    #: What an SDK would raise for, if anything.
    error: str | None


def fetch(url: str, scene: Scene) -> Received:
    messages = [{"role": "user", "content": scene.prompt}]
    body = encode({"model": scene.model, "messages": messages, "tools": TOOLS, "stream": True})
    chunks = []
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        connection.sock.settimeout(_STALL_SECONDS * 1.2)
        error = f"HTTP {response.status}" if response.status >= 400 else None
        try:
            while chunk := response.read1():
                chunks.append(chunk)
        except IncompleteRead:
            error = "a lost connection"
        except TimeoutError:
            error = "a timeout"
        return Received(response.status, response.getheaders(), chunks, error)


def record_scenes(database: Path) -> tuple[list[tuple[Scene, Received, CallRow]], list[CallRow]]:
    """Returns each scene's call, and then the attempts at the notice's request under the guard."""
    with serving(sources=(_TAPE,), match="order") as provider:
        received, calls = _record(database, provider, SCENES, session=_SESSION)
        _, attempts = _record(
            database, provider, [NOTICE_SCENE], session=f"{_SESSION}-guarded", guard="retry"
        )
    return list(zip(SCENES, received, calls, strict=True)), attempts


def _record(
    database: Path, provider: str, scenes: Sequence[Scene], **chosen: Any
) -> tuple[list[Received], list[CallRow]]:
    calls: list[CallRow] = []
    # A scratch home, so that the demo leaves no CA behind either.
    with tempfile.TemporaryDirectory() as scratch:
        configuration = Configuration(_SETTINGS, scratch, {})
        options = RecorderOptions(
            database=str(database), configuration=configuration, upstream=(provider,), **chosen
        )
        with LocalRecorder(options, lambda judged: calls.append(judged.call), warn) as recorder:
            received = [fetch(recorder.endpoint.url, scene) for scene in scenes]
            recorder.drain(LAST_CALLS_SECONDS)
    return received, sorted(calls, key=lambda call: call["id"])


@contextmanager
def serving(**chosen: Any) -> Iterator[str]:
    with LocalReplay(
        ReplayOptions(proxy=False, **chosen), lambda _: None, Configuration(_SETTINGS, "", {})
    ) as replay:
        yield replay.endpoint.url
