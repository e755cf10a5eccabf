"""`wiretape import`."""

from pathlib import Path

import click

from wiretape.cli.options import configuration, database_option
from wiretape.cli.output import progress, say
from wiretape.core.errors import WiretapeError
from wiretape.core.units import plural
from wiretape.db.merge import Imported
from wiretape.formats.importing import import_files


@click.command("import")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False), metavar="FILE..."
)
@click.option("--session", metavar="NAME", help="Put the calls in this session instead of their own.")
@database_option
def command(files: tuple[Path, ...], session: str | None, database: Path) -> None:
    """Add calls from tapes, databases, HAR files or VCR.py cassettes.

    A call that is already there is skipped, so it is safe to import a file again. If any file is
    refused, nothing is imported. Another recorder's database can be merged while it is in use.

    \b
    Example:
      wiretape import bug.jsonl
      wiretape import tests/cassettes/*.yaml --session cassettes
      wiretape import web-1.db web-2.db --db fleet.db
    """
    results = import_files(files, database, session, configuration().settings.rules, progress)
    for result in results:
        say(_summary(result))
    if broken := next((result for result in results if result.damaged), None):
        count = plural(len(broken.damaged), "call")
        raise WiretapeError(f"{broken.path} is damaged: {count} could not be copied ({broken.damaged[0]})")


def _summary(result: Imported) -> str:
    failed = f" ({result.failed:,} failed)" if result.failed else ""
    counts = {
        "{:,} already there": result.already_there,
        "skipped {:,} still open: import it again later": result.still_open,
        "left out {:,} with no LLM call or stream": result.left_out,
        "{:,} damaged": len(result.damaged),
    }
    notes = [note.format(count) for note, count in counts.items() if count]
    return "; ".join([f"{result.path}: imported {plural(result.added, 'call')}{failed}", *notes]) + "."
