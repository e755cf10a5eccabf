"""`wiretape reanalyze`."""

from pathlib import Path

import click

from wiretape.cli.options import configuration, database_option, recorded_calls
from wiretape.cli.output import progress
from wiretape.core.units import plural
from wiretape.db.judging import reanalyze
from wiretape.db.load import judged_call_ids


@click.command("reanalyze")
@click.option("--session", metavar="NAME", help="Only this session.")
@database_option
def command(session: str | None, database: Path) -> None:
    """Judge stored calls again, by today's rules and settings.

    Run it after changing wiretape.toml or upgrading wiretape. The recorded bytes never change.

    \b
    Example:
      wiretape reanalyze
    """
    rules = configuration().settings.rules
    with recorded_calls(database) as connection:
        call_ids = judged_call_ids(connection, session)
        with progress(call_ids, "Reanalyzing", len(call_ids)) as counted:
            result = reanalyze(connection, counted, rules)
    print(f"Reanalyzed {plural(result.calls, 'call')}, of which {result.changed:,} changed.")
    for (old, new), count in result.outcomes.most_common():
        print(f"  {old} → {new}: {plural(count, 'call')}")
    if result.fields:
        print(
            f"  Changed: {', '.join(f'{name} ({count:,})' for name, count in sorted(result.fields.items()))}"
        )
    if result.pruned:
        print(f"Left alone {plural(result.pruned, 'call')} whose bytes were pruned.")
