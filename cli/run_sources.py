"""Resolves the names that a command is given."""

from pathlib import Path

import click

from wiretape.cli.options import configuration
from wiretape.formats.sources import NamedRun, Resolver


def resolver(database: Path) -> Resolver:
    return Resolver(database, configuration().settings.rules)


def two_runs(names: tuple[str, ...], sessions: tuple[str, ...], database: Path) -> tuple[NamedRun, NamedRun]:
    """Loads the runs that `diff` and `audit` compare: first the arguments, and then each `--session`."""
    if len(names) + len(sessions) != 2:
        raise click.UsageError("Name two runs: each a session, a tape, a database or a call's ID.")
    with resolver(database) as found:
        first, second = [*map(found.run, names), *map(found.session_run, sessions)]
    return first, second
