"""`wiretape reanalyze`."""

from functools import partial
from pathlib import Path

import click

from wiretape.cli.options import configuration, database_option, recorded_calls
from wiretape.cli.output import progress, warn
from wiretape.core.steps import run_steps
from wiretape.core.units import plural
from wiretape.db.judging import reanalyze
from wiretape.db.leases import yield_to_recorders
from wiretape.db.load import judged_call_ids
from wiretape.db.retention import wipe_file


@click.command("reanalyze")
@click.option("--session", metavar="NAME", help="Only this session.")
@click.option(
    "--mask", is_flag=True, help="First mask the secrets in stored calls, for good, by today's rule."
)
@database_option
def command(session: str | None, mask: bool, database: Path) -> None:
    """Judge stored calls again, by today's rules and settings.

    Run it after changing wiretape.toml or upgrading wiretape. Only --mask changes recorded bytes.

    \b
    Example:
      wiretape reanalyze
      wiretape reanalyze --mask
    """
    rules = configuration().settings.rules
    with recorded_calls(database) as connection:
        call_ids = judged_call_ids(connection, session)
        with progress(call_ids, "Reanalyzing", len(call_ids)) as counted:
            result = reanalyze(connection, counted, rules, mask=mask)
        wiped = not mask or run_steps(wipe_file(connection), partial(yield_to_recorders, database))
    if mask:
        print(f"Masked secrets in {plural(result.masked, 'call')}.")
    print(f"Reanalyzed {plural(result.calls, 'call')}, of which {result.changed:,} changed.")
    for (old, new), count in result.outcomes.most_common():
        print(f"  {old} → {new}: {plural(count, 'call')}")
    if result.fields:
        print(
            f"  Changed: {', '.join(f'{name} ({count:,})' for name, count in sorted(result.fields.items()))}"
        )
    if result.pruned:
        print(f"Left alone {plural(result.pruned, 'call')} whose bytes were pruned.")
    if not wiped:
        warn("another program is holding the database, so its files may keep the secrets: run this again")
    result.damaged.raise_if_any()
