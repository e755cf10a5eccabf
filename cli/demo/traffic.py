"""Sends the demo's calls from a stand-in provider through the real recorder, and replays one."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from typing import Any, NamedTuple

from wiretape._config.settings import Configuration, Settings
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.cli.demo.history import DEMO_RULES
from wiretape.cli.demo.scenes import NOTICE_SCENE, PATH, SCENES, SECOND_ATTEMPT, STALL_SECONDS, Scene
from wiretape.cli.output import warn
from wiretape.db.reports.listing import CallRow
from wiretape.formats.tape.writing import save_tape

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
