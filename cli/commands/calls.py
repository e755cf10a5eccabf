"""`wiretape calls`."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection

import click

from wiretape.cli.options import (
    database_option,
    filter_options,
    json_option,
    session_filter,
    since_filter,
)
from wiretape.cli.output import (
    console,
    local_time,
    outcome_label,
    print_json_array,
    print_table,
    say,
    to_json,
)
from wiretape.cli.run_sources import resolver
from wiretape.cli.wording import call_line, explanation, model_label, warn_of_outdated_verdicts
from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Outcome
from wiretape.core.units import format_count, format_ms
from wiretape.db.connection import snapshot
from wiretape.db.load import DamagedCalls, check_session
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import (
    CallRow,
    Follower,
    call_details,
    count_calls,
    list_calls,
    with_open_calls,
)
from wiretape.formats.sources import Resolver

_DEFAULT_LIMIT = 50
_POLL_SECONDS = 0.25


@click.command("calls")
@click.argument("name", metavar="[SESSION | FILE]", required=False)
@session_filter
@since_filter
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(0, 10**12),
    default=_DEFAULT_LIMIT,
    metavar="N",
    help=f"Only the latest N; 0 means all. Default: {_DEFAULT_LIMIT}.",
)
@click.option(
    "--follow", is_flag=True, help="Go on listing calls as they end. With --json, one object a line."
)
@json_option
@click.option(
    "--full", is_flag=True, help="With --json, add each call's request, text, tool calls and chunks."
)
@database_option
def command(
    name: str | None, filters: Filters, limit: int, follow: bool, as_json: bool, full: bool, database: Path
) -> None:
    """List calls and their verdicts, in the database, a tape or a HAR file.

    \b
    Example:
      wiretape calls --failed --since 1h
      wiretape calls --grep "refund policy" --json --full
      wiretape calls bug.yaml
    """
    if full and not as_json:
        raise WiretapeError("--full goes with --json: to read one call in full, use `wiretape show ID`")
    damaged = DamagedCalls()
    with resolver(database) as found:
        connection, filters = _open(found, name, filters)
        # A session that is being followed may not have its first call yet.
        if filters.session is not None and not follow:
            check_session(connection, filters.session)
        if follow:
            calls = _follow(connection, filters, limit)
            with suppress(KeyboardInterrupt):
                _print_each(_with_details(connection, calls, damaged) if full else calls, as_json)
            damaged.raise_if_any()
            return
        with snapshot(connection):
            filters = with_open_calls(connection, filters)
            calls = list_calls(connection, filters, limit)
            if as_json:
                print_json_array(_with_details(connection, calls, damaged) if full else calls)
            else:
                _print_table(list(calls))
                warn_of_outdated_verdicts(connection, database)
            if limit and (total := count_calls(connection, filters)) > limit:
                say(f"These are the latest {limit:,} of {total:,}: --limit 0 lists all.", "dim")
    damaged.raise_if_any()


def _open(found: Resolver, name: str | None, filters: Filters) -> tuple[Connection, Filters]:
    if name is None:
        return found.connection, filters
    source = found.resolve(name)
    if isinstance(source, Path):
        return found.open_as_database(source), filters
    if filters.session not in (None, source):
        raise click.UsageError("Name one session.")
    return found.connection, replace(filters, session=source)


def _with_details(
    connection: Connection, calls: Iterable[CallRow], damaged: DamagedCalls
) -> Iterator[CallRow]:
    for call in calls:
        with damaged.skipping():
            yield call | call_details(connection, call["id"])


def _follow(connection: Connection, filters: Filters, limit: int) -> Iterator[CallRow]:
    with snapshot(connection):
        follower = Follower(connection, filters)
        earlier = list(list_calls(connection, filters, limit))
    yield from (call for call in earlier if call["outcome"] != Outcome.IN_PROGRESS)
    while True:
        yield from follower.newly_judged()
        time.sleep(_POLL_SECONDS)


def _print_each(calls: Iterable[CallRow], as_json: bool) -> None:
    screen = console()
    for call in calls:
        if as_json:
            print(to_json(call))
        else:
            screen.print(call_line(call, screen.width), soft_wrap=True)
        sys.stdout.flush()


def _print_table(calls: list[CallRow]) -> None:
    if not calls:
        say("No calls match.")
        return
    print_table(
        [">id", "started", "outcome", "model", ">tokens out", ">took", "why"],
        (
            [
                str(call["id"]),
                local_time(call["started_at"])[5:],
                outcome_label(call["outcome"]),
                model_label(call),
                format_count(call["output_tokens"]),
                format_ms(call["duration_ms"]),
                explanation(call),
            ]
            for call in calls
        ),
    )
