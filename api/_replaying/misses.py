"""Records a replay's misses, and adds them to the session or tape that was replayed."""

import asyncio
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from wiretape._recording.local import RecorderOptions
from wiretape._recording.process import RecorderProcess
from wiretape.db.connection import open_database, transaction
from wiretape.db.load import find_call
from wiretape.db.retention import Retention
from wiretape.db.store import delete_call
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape
from wiretape.net.addresses import Server, parse_server
from wiretape.streams.analysis import Analysis
from wiretape.streams.outcomes import Outcome
from wiretape.streams.recording import Recording


class MissRecording:
    """The recorder starts with the first miss, so a run without any costs nothing."""

    def __init__(self, options: RecorderOptions, tape: Path | None, rewrite: bool) -> None:
        self.destination = str(tape) if tape else f"session {options.session}"
        # Whatever the settings keep of other calls, these are recorded to be replayed.
        settings = replace(options.configuration.settings, retention=Retention())
        self._options = replace(options, configuration=replace(options.configuration, settings=settings))
        self._tape = tape and tape.absolute()
        self._rewrite = rewrite
        self._process: RecorderProcess | None = None
        self._starting = threading.Lock()
        self._final_calls: list[tuple[Recording, Analysis]] | None = None

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="wiretape-")
        if self._tape:
            self._options = replace(self._options, database=str(Path(self._scratch.name, "misses.db")))
        return self

    def __exit__(self, *_: object) -> None:
        with self._scratch, self._starting:
            if self._process:
                self._process.stop()
            self._final_calls = self.calls()

    async def address(self) -> Server:
        return parse_server((await asyncio.to_thread(self._started)).entrance.url)

    def calls(self) -> list[tuple[Recording, Analysis]]:
        if self._final_calls is not None:
            return self._final_calls
        return self._process.calls() if self._process else []

    def forget_unreachable(self, warn: Callable[[str], None]) -> None:
        """Once stopped, drop the calls that never got to the API, or later runs would replay the outage."""
        dropped = {
            each.uid: analysis for each, analysis in self.calls() if analysis.outcome is Outcome.UNREACHABLE
        }
        self._final_calls = [call for call in self.calls() if call[0].uid not in dropped]
        if dropped and not self._tape:
            with open_database(Path(self._options.database)) as connection, transaction(connection):
                for uid in dropped:
                    delete_call(connection, find_call(connection, uid))
        for reason in {analysis.reason for analysis in dropped.values()}:
            warn(f"a miss was not added to {self.destination}. {reason}")

    def save(self) -> None:
        """Write the tape, if there is one. Calls for a session have been stored all along."""
        tape = self._tape
        if tape is None or not (self._rewrite or self.calls()):
            return
        earlier = list(read_tape(tape)) if tape.exists() and not self._rewrite else []
        session = earlier[-1].session if earlier else tape.stem
        save_tape([*earlier, *(replace(recording, session=session) for recording, _ in self.calls())], tape)

    def _started(self) -> RecorderProcess:
        with self._starting:
            self._process = self._process or RecorderProcess(self._options)
            return self._process
