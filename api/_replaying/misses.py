"""Adds a replay's misses to the session or the tape that was replayed."""

import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis
from wiretape.capture.messages import CaptureSettings
from wiretape.capture.misses import MissCapture
from wiretape.capture.record_filter import RecordFilter
from wiretape.core.recording import Recording
from wiretape.core.sessions import checked_session, default_session
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape


class MissRecording:
    def __init__(
        self,
        destination: Path | str | None,
        database: Path,
        settings: CaptureSettings,
        choice: RecordFilter,
        warn: Callable[[str], None],
    ) -> None:
        """`destination` is a tape, a session, or None for a new session."""
        self._scratch = tempfile.TemporaryDirectory(prefix="wiretape-")
        self._tape = None
        #: Once stopped: whether a call could not reach its API, and was left out.
        self.had_outage = False
        self._warn = warn
        session = (
            checked_session(destination)
            if isinstance(destination, str)
            else default_session([], datetime.now())
        )
        self.destination = f"session {session}"
        if isinstance(destination, Path):
            self._tape, self.destination = destination.absolute(), str(destination)
            database = Path(self._scratch.name, "misses.db")
        self.misses = MissCapture(database, session, settings, choice, warn)
        self._final_calls: list[tuple[Recording, Analysis]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._scratch:
            self.misses.close()
            for reason in self.misses.forget_unreachable():
                self.had_outage = True
                self._warn(f"a miss was not added to {self.destination}. {reason}")
            self._final_calls = self.misses.calls()

    def calls(self) -> list[tuple[Recording, Analysis]]:
        return self.misses.calls() if self._final_calls is None else self._final_calls

    def save(self, *, rewrite: bool) -> None:
        """Write the tape, if there is one. Calls for a session have been stored all along."""
        tape = self._tape
        if tape is None or not (rewrite or self.calls()):
            return
        earlier = list(read_tape(tape)) if tape.exists() and not rewrite else []
        session = earlier[-1].session if earlier else tape.stem
        save_tape([*earlier, *(replace(recording, session=session) for recording, _ in self.calls())], tape)
