"""`wiretape import`."""

import sys
from pathlib import Path

import click

from wiretape.cli.options import configuration, database_option
from wiretape.cli.output import progress, say
from wiretape.core.errors import WiretapeError
from wiretape.core.units import plural
from wiretape.db.merge import Imported
from wiretape.formats.files import STDIN, path_label
from wiretape.formats.importing import import_files


@click.command("import")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="FILE...")
@click.option("--session", metavar="NAME", help="Put the calls in this session instead of their own.")
@database_option
def command(files: tuple[Path, ...], session: str | None, database: Path) -> None:
    """Add calls from tapes, databases, HAR files, VCR.py cassettes or curl's output.

    A call that is already there is skipped, so it is safe to import a file again. If any file is
    refused, nothing is imported. Another recorder's database can be merged while it is in use. A FILE of -
    is standard input.

    \b
    Example:
      wiretape import bug.jsonl
      wiretape import tests/cassettes/*.yaml --session cassettes
      wiretape import web-1.db web-2.db --db fleet.db
      curl -Ni ... | wiretape import -
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file, or pipe one in.")
    files = tuple(dict.fromkeys(files)) if STDIN in files else files or (STDIN,)
    results = import_files(files, database, session, configuration().settings.rules, progress)
    for result in results:
        say(_summary(result))
    if broken := next((result for result in results if result.damaged), None):
        count = plural(len(broken.damaged), "call")
        raise WiretapeError(f"{broken.path} is damaged: {count} could not be copied ({broken.damaged[0]})")


def _summary(result: Imported) -> str:
    failed = f" ({result.failed:,} failed)" if result.failed else ""
    counts = {
        "{:,} in place of a scrubbed copy": result.unscrubbed,
        "{:,} already there": result.already_there,
        "skipped {:,} still open: import it again later": result.still_open,
        "left out {:,} with no LLM call or stream": result.left_out,
        "{:,} damaged": len(result.damaged),
    }
    notes = [note.format(count) for note, count in counts.items() if count]
    imported = f"{path_label(result.path)}: imported {plural(result.added, 'call')}{failed}"
    return "; ".join([imported, *notes]) + "."
