"""`wiretape export`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO

import click

from wiretape.cli.options import (
    MOMENT,
    configuration,
    database_option,
    filter_options,
    recorded_calls,
    sessions_option,
)
from wiretape.cli.output import progress, say, warn
from wiretape.core.errors import WiretapeError
from wiretape.core.units import plural
from wiretape.db.connection import snapshot
from wiretape.db.reports.export_query import ExportCounts, ExportQuery
from wiretape.db.reports.filters import Filters
from wiretape.formats.exporting import Exporter, Format
from wiretape.formats.files import has_yaml_suffix, is_database, replacing
from wiretape.formats.html.writing import MAX_CALLS

_STDOUT = "-"
_EXPORT_SUFFIXES = ("", ".jsonl", ".ndjson", ".json", ".tape", ".har", ".parquet")
_EXPORT_OPENINGS = (b"{", b"wiretape:", b"PAR1", b"<!doctype html><!-- wiretape -->")


@click.command("export")
@click.argument("names", nargs=-1, metavar="[SESSION]...")
@sessions_option
@click.option(
    "--call", "calls", multiple=True, metavar="ID", help="This call, by id or uid. Can be repeated."
)
@click.option(
    "--since", "ended_since", type=MOMENT, help="Only calls that ended since an age (30m, 7d) or a UTC time."
)
@filter_options
@click.option("--scrub", is_flag=True, help="Replace prompts and answers with filler of the same size.")
@click.option(
    "--format",
    "chosen_format",
    type=click.Choice(Format, case_sensitive=False),
    help="Default: yaml (a tape to review), har, parquet or html if the file's name ends so, and otherwise"
    " tape (JSON Lines).",
)
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write, or - for stdout.")
@database_option
def command(
    names: tuple[str, ...],
    sessions: tuple[str, ...],
    filters: Filters,
    calls: tuple[str, ...],
    ended_since: datetime | None,
    scrub: bool,
    chosen_format: Format | None,
    output: str,
    database: Path,
) -> None:
    """Write calls to a tape, a HAR file, a Parquet file or a web page.

    Name sessions or calls, or nothing to export them all. Filters narrow the choice. Secrets are masked, also
    in calls that an earlier release stored.

    \b
    Example:
      wiretape export checkout -o tests/tapes/checkout.yaml
      wiretape export --call 42 --scrub -o bug.jsonl
      wiretape export checkout --failed -o ticket.html
      wiretape export --since 2h -o calls.parquet
    """
    file_format = chosen_format or Format.of(Path(output))
    if file_format is Format.TAPE and has_yaml_suffix(Path(output)):
        file_format = Format.YAML
    rows_only = file_format is Format.PARQUET
    if rows_only and scrub:
        raise click.UsageError(
            "--scrub is for tapes, HAR files and pages: Parquet holds no prompts or answers."
        )
    if rows_only and output == _STDOUT and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary: name a file with -o, or pipe it.")
    _check_target(output)
    settings = configuration().settings
    with recorded_calls(database) as connection, snapshot(connection):
        query = ExportQuery(
            connection,
            sessions=names + sessions,
            filters=filters,
            calls=calls,
            ended_since=ended_since,
            idle_seconds=settings.idle_seconds,
            with_pruned=rows_only or file_format is Format.HTML,
        )
        counts = query.counts()
        # A quiet hour is no error to a scheduled load, but an empty tape must not replace a good one.
        if not counts.chosen and not rows_only:
            raise WiretapeError("; ".join(["there are no calls to export", *_omissions(counts)]))
        if file_format is Format.HTML and counts.chosen > MAX_CALLS:
            raise WiretapeError(
                f"a page holds at most {MAX_CALLS:,} calls, not {counts.chosen:,}: add a filter"
            )
        exporter = Exporter(connection, file_format, settings.rules, scrub)
        with (
            _stdout() if output == _STDOUT else replacing(Path(output)) as file,
            progress(query.rows(by_start=not rows_only), "Exporting", counts.chosen) as rows,
        ):
            exporter.write(rows, file, has_sockets=query.has_sockets())
            if len(exporter.damaged.errors) == counts.chosen:
                exporter.damaged.raise_if_any()
    _report(exporter, counts, "stdout" if output == _STDOUT else output)
    exporter.damaged.raise_if_any()


def _check_target(output: str) -> None:
    """Refuses to overwrite a file that is no export: tab completion makes it easy to name one."""
    path = Path(output)
    if output.endswith(os.sep):
        raise WiretapeError(f"{output} is a folder: name a file in it")
    with suppress(OSError):
        if path.suffix.lower() not in _EXPORT_SUFFIXES and path.is_file() and not is_database(path):
            with path.open("rb") as file:
                if not file.read(40).startswith(_EXPORT_OPENINGS) and path.stat().st_size:
                    raise WiretapeError(f"{output} exists, and is not an earlier export: name another file")


@contextmanager
def _stdout() -> Iterator[IO[bytes]]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise  # Click ends quietly on this, as `| head` expects.
    except OSError as error:
        # Or Python would try the rest of the buffer again as it exits, and report that too.
        with suppress(OSError):
            sys.stdout.close()
        raise WiretapeError(f"cannot write to stdout: {error.strerror}") from error


def _omissions(counts: ExportCounts) -> list[str]:
    omitted = {"still open": counts.still_open, "whose bytes were pruned": counts.pruned}
    return [f"left out {plural(count, 'call')} {why}" for why, count in omitted.items() if count]


def _report(exporter: Exporter, counts: ExportCounts, destination: str) -> None:
    count = counts.chosen - len(exporter.damaged.errors)
    wrote = f"Wrote {plural(count, 'scrubbed call' if exporter.scrubbing else 'call')} to {destination}"
    masked = [f"masked keys in {exporter.masked:,}"] if exporter.masked else []
    say("; ".join([wrote, *masked, *_omissions(counts)]) + ".")
    if exporter.scrubbing:
        say("Hosts, paths, tool names, notices and error messages are kept: read it before you publish it.")
    for call_id in exporter.rejudged:
        warn(f"call {call_id} gets another outcome once it is scrubbed.")
