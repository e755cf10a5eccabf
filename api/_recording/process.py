"""A recorder in a process of its own, so that a program can run several, and mitmproxy stays out of it."""

import logging
import os
import threading
from collections import deque
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct

from wiretape._config.environment import Endpoint
from wiretape._handles import Call, Handle, describe_calls
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape.capture.pipe import Channel, start_module
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.core.errors import WiretapeError
from wiretape.db.load import load_calls
from wiretape.net.listening import raise_file_limit

log = logging.getLogger("wiretape")


class _Poll(Struct):
    #: Closing the channel would not do: a process that the program forked may hold it open too.
    stop: bool = False


class _Report(Struct):
    """The answer to each request, with what has happened since the last."""

    endpoint: Endpoint | None = None
    error: str | None = None
    call_ids: list[int] = []
    warnings: list[str] = []


class Recorder(Handle):
    """What `recording()` returns."""

    def __init__(self, options: RecorderOptions) -> None:
        self._options = options
        self._lock = threading.Lock()
        self._call_ids: list[int] = []
        self._died = False

    @property
    def session(self) -> str:
        """The name under which the calls are stored."""
        return self._options.session

    @property
    def calls(self) -> list[Call]:
        self._started()
        if self._process.returncode is None:
            self._ask(_Poll())
        if self._died:
            raise WiretapeError("the recorder's process died, so its calls are not all known")
        call_ids = sorted(self._call_ids)
        calls = zip(call_ids, load_calls(Path(self._options.database), call_ids), strict=True)
        return describe_calls([(call_id, *call) for call_id, call in calls])

    def _start(self) -> Endpoint:
        self._process, self._channel = start_module(__name__)
        self._reports = self._channel.receive(_Report)
        report = self._ask(self._options)
        if report.endpoint is None:
            self._stop(None)
            raise WiretapeError(report.error or "the recorder did not start")
        return report.endpoint

    def _stop(self, error: BaseException | None) -> None:
        with self._process, closing(self._channel):
            self._ask(_Poll(stop=True))

    def _ask(self, request: Struct) -> _Report:
        with self._lock:
            self._channel.send(request)
            report: _Report | None = next(self._reports, None)
        if report is None:
            self._died = True
            return _Report()
        self._call_ids += report.call_ids
        for warning in report.warnings:
            log.warning("%s", warning)
        return report


def _record_for_parent() -> None:
    channel = Channel.to_parent()
    options = next(channel.receive(RecorderOptions))
    call_ids: deque[int] = deque()
    warnings: deque[str] = deque()

    def report(endpoint: Endpoint | None = None, error: str | None = None) -> None:
        channel.send(_Report(endpoint, error, _take_all(call_ids), _take_all(warnings)))

    try:
        with LocalRecorder(options, lambda row: call_ids.append(row.call["id"]), warnings.append) as recorder:
            report(recorder.endpoint)
            for _ in takewhile(lambda request: not request.stop, channel.receive(_Poll)):
                recorder.spool.settle(LAST_CALLS_SECONDS)
                report()
            recorder.drain(LAST_CALLS_SECONDS)
    except WiretapeError as error:
        report(error=str(error))
    else:
        report()


def _take_all(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]


if __name__ == "__main__":
    raise_file_limit()
    _record_for_parent()
    # Everything is stored by now, and unloading mitmproxy would only keep the program waiting.
    os._exit(0)
