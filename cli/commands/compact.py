"""`wiretape compact`."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from wiretape.cli.options import database_option, recorded_calls
from wiretape.cli.output import console
from wiretape.core.errors import WiretapeError
from wiretape.core.steps import run_steps
from wiretape.core.units import format_size, plural
from wiretape.db.leases import yield_to_recorders
from wiretape.db.retention import compact, cutoff


@click.command("compact")
@click.option("--older-than", metavar="AGE", help="Only calls older than this, such as 12h or 30d.")
@click.option("--undo", is_flag=True, help="Unpack them, so that plain SQL can read them again.")
@database_option
def command(older_than: str | None, undo: bool, database: Path) -> None:
    """Compress stored chunks in place, and give the space back.

    Every command and page reads a packed call as before, but the table `chunks` no longer has its rows.
    It is safe while recording.

    \b
    Example:
      wiretape compact --older-than 1d
      wiretape compact --undo
    """
    try:
        before = cutoff(datetime.now(UTC), older_than)
    except WiretapeError as error:
        raise WiretapeError(f"--older-than: {error}") from None
    verb = "Unpack" if undo else "Pack"
    with recorded_calls(database) as connection, console(stderr=True).status(f"{verb}ing"):
        result = run_steps(compact(connection, before, undo=undo), partial(yield_to_recorders, database))
    sizes = f"from {format_size(result.bytes_before)} to {format_size(result.bytes_after)}"
    console().print(f"{verb}ed {plural(result.calls, 'call')}. The database went {sizes}.")
    if result.damaged:
        first, count = result.damaged[0], plural(len(result.damaged), "damaged call")
        raise WiretapeError(f"left {count} untouched: `wiretape show {first}` says what is wrong")
