"""Writes stored calls in one of the export formats."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from sqlite3 import Connection, Row
from typing import IO, Any

from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis, analyze
from wiretape.core.recording import Mark, Recording
from wiretape.core.rules import Rules
from wiretape.db.load import DamagedCalls, load_analysis, load_recording
from wiretape.db.runs import load_run
from wiretape.formats.files import has_yaml_suffix
from wiretape.formats.har.writing import write_har
from wiretape.formats.html.writing import write_html
from wiretape.formats.parquet import write_parquet
from wiretape.formats.tape.writing import write_tape
from wiretape.formats.yaml_tape.writing import write_yaml_tape
from wiretape.privacy.redaction import Redactor, redact
from wiretape.privacy.scrubbing import scrub
from wiretape.privacy.urls import may_hold_secret
from wiretape.runs.calls import RunReader


class Format(StrEnum):
    TAPE = "tape"
    YAML = "yaml"
    HAR = "har"
    PARQUET = "parquet"
    HTML = "html"

    @classmethod
    def of(cls, path: Path) -> "Format":
        by_suffix = {".har": cls.HAR, ".parquet": cls.PARQUET, ".html": cls.HTML, ".htm": cls.HTML}
        return cls.YAML if has_yaml_suffix(path) else by_suffix.get(path.suffix.lower(), cls.TAPE)


@dataclass
class Exporter:
    connection: Connection
    format: Format
    rules: Rules
    scrubbing: bool
    #: How many calls had a secret masked that an earlier release stored.
    masked: int = 0
    #: The ids of the calls whose outcome did not survive scrubbing.
    rejudged: list[int] = field(default_factory=list)
    damaged: DamagedCalls = field(default_factory=DamagedCalls)

    def write(self, rows: Iterable[Row], file: IO[bytes], *, has_sockets: bool) -> None:
        """Writes the calls that these rows of the `calls` table describe."""
        match self.format:
            case Format.TAPE:
                write_tape(self._recordings(rows), file, has_sockets=has_sockets)
            case Format.YAML:
                write_yaml_tape(self._recordings(rows), file, self.rules)
            case Format.HAR:
                write_har(self._recordings(rows), file, self.rules)
            case Format.PARQUET:
                write_parquet(self._sound_figures(rows), file)
            case Format.HTML:
                self._write_page(list(rows), file)

    def _write_page(self, rows: list[Row], file: IO[bytes]) -> None:
        ids = {row["uid"]: row["id"] for row in rows}
        reader = RunReader(self.rules)
        calls = [
            reader.read(ids[each.uid], each, self._pruned_verdict(ids[each.uid], each))
            for each in self._recordings(rows)
        ]
        # Filler can make two histories alike, so the links of the real text hold.
        stored = load_run(self.connection, [call.id for call in calls], self.rules)
        for call, real in zip(calls, stored, strict=True):
            call.previous, call.retry_of = real.previous, real.retry_of
        write_html(calls, file, self.rules, unscrubbed=stored if self.scrubbing else ())

    def _pruned_verdict(self, call_id: int, recording: Recording) -> Analysis | None:
        """The stored verdict on a call that has no bytes to be judged by."""
        if Mark.PRUNED not in recording.marks:
            return None
        analysis = load_analysis(self.connection, call_id)
        if self.scrubbing and (analysis.error or analysis.notice):
            # Without the prompt, nothing shows where these quote it.
            return replace(analysis, reason="Its message is left out.", error=None, notice=None)
        return analysis

    def _recordings(self, rows: Iterable[Row]) -> Iterator[Recording]:
        parts: dict[int, bytes] = {}
        for row in rows:
            with self.damaged.skipping():
                stored = load_recording(self.connection, row["id"], parts)
                recording = redact(stored)
                self.masked += recording != stored
                yield self._scrubbed(recording, row["id"]) if self.scrubbing else recording

    def _sound_figures(self, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
        for row in rows:
            with self.damaged.skipping():
                yield self._figures(row)

    def _figures(self, row: Row) -> dict[str, Any]:
        """A call's row, with the secrets in its texts masked. Few rows need their request read for that."""
        figures = dict(zip(row.keys(), row, strict=True))
        if row["error"] or row["notice"] or may_hold_secret(row["url"]):
            redactor = Redactor(load_recording(self.connection, row["id"]).request)
            figures["url"] = redactor.request.url
            figures |= {name: redactor.text(row[name]) for name in ("reason", "error", "notice") if row[name]}
        return figures

    def _scrubbed(self, recording: Recording, call_id: int) -> Recording:
        scrubbed = scrub(recording, self.rules)
        if analyze(scrubbed, self.rules).outcome is not analyze(recording, self.rules).outcome:
            self.rejudged.append(call_id)
        return scrubbed
