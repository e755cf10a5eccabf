"""Writes stored calls in one of the export formats."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from sqlite3 import Connection, Row
from typing import IO, Any

from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules
from wiretape.db.load import DamagedCalls, load_recording
from wiretape.db.runs import read_run
from wiretape.formats.files import has_yaml_suffix
from wiretape.formats.har.writing import write_har
from wiretape.formats.html.writing import write_html
from wiretape.formats.parquet import write_parquet
from wiretape.formats.tape.writing import write_tape
from wiretape.formats.yaml_tape.writing import write_yaml_tape
from wiretape.privacy.redaction import Redactor, redact
from wiretape.privacy.scrubbing import scrub
from wiretape.privacy.urls import may_hold_secret
from wiretape.runs.calls import RunCall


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
                write_html(self._run(list(rows)), file, self.rules)
        self.damaged.raise_if_any()

    def _run(self, rows: list[Row]) -> list[RunCall]:
        by_id = {row["id"]: row for row in rows}
        ids = {row["uid"]: row["id"] for row in rows}
        calls = read_run(((ids[each.uid], each) for each in self._recordings(rows)), self.rules)
        for call in calls:
            # Filler can make two histories alike, so the links of the real text hold.
            call.previous = by_id[call.id]["previous"] or call.previous
            call.retry_of = by_id[call.id]["retry_of"] or call.retry_of
        return calls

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
