"""`wiretape prune`."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from wiretape.cli.options import configuration, database_option, filter_options, recorded_calls, since_filter
from wiretape.cli.output import console, warn
from wiretape.core.errors import WiretapeError
from wiretape.core.steps import run_steps
from wiretape.core.units import format_size, plural
from wiretape.db.leases import yield_to_recorders
from wiretape.db.load import check_session
from wiretape.db.reports.filters import ALL_CALLS, Filters
from wiretape.db.retention import Retention, prune


@click.command("prune")
@click.option("--older-than", metavar="AGE", help="Prune calls older than this, such as 12h or 30d.")
@click.option("--max-size", metavar="SIZE", help="Prune the oldest calls until the file fits, such as 500MB.")
@click.option(
    "--session",
    "sessions",
    multiple=True,
    metavar="NAME",
    help="Only this session: all of it, unless a limit is given. Can be repeated.",
)
@since_filter
@filter_options
@click.option("--keep-failures", metavar="AGE", help="Keep failed calls until they are this old.")
@click.option(
    "--bodies-only", is_flag=True, help="Drop requests, chunks and text, but keep verdicts and figures."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@database_option
def command(
    sessions: tuple[str, ...], filters: Filters, dry_run: bool, database: Path, **limits: Any
) -> None:
    """Delete old calls, or only their bytes, and give the space back.

    Without options, apply the [retention] section of wiretape.toml. It is safe while recording.
    With --older-than or --max-size, filters say which calls may go. Without, every call that they match goes.

    \b
    Example:
      wiretape prune --older-than 7d --keep-failures 90d --dry-run
      wiretape prune --tag user=42
      wiretape prune --max-size 2GB --bodies-only
    """
    # An empty value, as from a variable that is not set, chooses nothing.
    is_narrowed = bool(sessions) or filters.where()[0] != ALL_CALLS.where()[0]
    try:
        retention = (
            Retention(**limits) if is_narrowed or any(limits.values()) else configuration().settings.retention
        )
    except ValueError as error:
        name, _, cause = str(error).partition(":")
        raise WiretapeError(f"--{name.replace('_', '-')}:{cause}") from None
    if not (is_narrowed or retention.has_limits):
        raise WiretapeError("say what to prune, with --older-than, --max-size, --session or a filter")
    with recorded_calls(database) as connection, console(stderr=True).status("Pruning"):
        for session in sessions:
            check_session(connection, session)
        now = datetime.now(UTC)
        steps = prune(connection, retention, now, sessions=sessions, filters=filters, dry_run=dry_run)
        result = run_steps(steps, partial(yield_to_recorders, database))
    what = f"{plural(result.calls, 'call')} ({result.failed:,} failed)"
    if retention.bodies_only:
        what = f"the bytes of {what}"
    before, after = format_size(result.bytes_before), format_size(result.bytes_after)
    if dry_run:
        console().print(f"Would delete {what}. The database would go from {before} to about {after}.")
    else:
        console().print(f"Deleted {what}. The database went from {before} to {after}.")
    if not result.wiped:
        warn("a reader is holding the WAL, so pruned text may still be in it: run this again later")
