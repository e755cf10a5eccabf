"""A recorder in a process of its own, so that a program can run several, and mitmproxy stays out of it."""

import logging
import os
import threading
from contextlib import closing
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from wiretape._config.environment import Endpoint
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape.analysis.analyze import Analysis
from wiretape.capture.messages import Judged
from wiretape.capture.pipe import Channel, start_module
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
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


class RecorderProcess:
    def __init__(self, options: RecorderOptions) -> None:
        self._database = Path(options.database)
        self._lock = threading.Lock()
        self._call_ids: list[int] = []
        self._died = False
        self._process, self._channel = start_module(__name__)
        self._reports = self._channel.receive(_Report)
        report = self._ask(options)
        if report.endpoint is None:
            self.stop()
            raise WiretapeError(report.error or "the recorder did not start")
        self.endpoint = report.endpoint

    def calls(self) -> list[tuple[int, Recording, Analysis]]:
        """Those that have ended, oldest first."""
        if self._process.returncode is None:
            self._ask(_Poll())
        if self._died:
            raise WiretapeError("the recorder's process died, so its calls are not all known")
        call_ids = sorted(self._call_ids)
        calls = zip(call_ids, load_calls(self._database, call_ids), strict=True)
        return [(call_id, recording, analysis) for call_id, (recording, analysis) in calls]

    def stop(self) -> None:
        if self._process.returncode is None:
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


class _Child:
    def __init__(self) -> None:
        self._call_ids: list[int] = []
        self._warnings: list[str] = []
        self._reported = (0, 0)
        self._channel = Channel.to_parent()

    def run(self) -> None:
        options = next(self._channel.receive(RecorderOptions))
        try:
            with LocalRecorder(options, self._note, self._warnings.append) as recorder:
                self._report(endpoint=recorder.endpoint)
                for _ in takewhile(lambda request: not request.stop, self._channel.receive(_Poll)):
                    recorder.spool.settle(LAST_CALLS_SECONDS)
                    self._report()
                recorder.drain(LAST_CALLS_SECONDS)
        except WiretapeError as error:
            self._report(error=str(error))
        else:
            self._report()

    def _note(self, judged: Judged) -> None:
        self._call_ids.append(judged.call["id"])

    def _report(self, endpoint: Endpoint | None = None, error: str | None = None) -> None:
        calls, warnings = self._call_ids[self._reported[0] :], self._warnings[self._reported[1] :]
        self._reported = (self._reported[0] + len(calls), self._reported[1] + len(warnings))
        self._channel.send(_Report(endpoint, error, calls, warnings))


if __name__ == "__main__":
    raise_file_limit()
    _Child().run()
    # Everything is stored by now, and unloading mitmproxy would only keep the program waiting.
    os._exit(0)
