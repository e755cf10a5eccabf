"""`wiretape sessions`."""

from pathlib import Path

import click
from rich.text import Text

from wiretape.cli.options import database_option, json_option, recorded_calls
from wiretape.cli.output import local_time, print_json_array, print_table, printable, say
from wiretape.core.units import format_cost, format_count, plural
from wiretape.db.reports.listing import list_sessions


@click.command("sessions")
@json_option
@database_option
def command(as_json: bool, database: Path) -> None:
    """List the recorded sessions.

    \b
    Example:
      wiretape sessions
    """
    with recorded_calls(database) as connection:
        sessions = list_sessions(connection)
    if as_json:
        print_json_array(sessions)
        return
    if not sessions:
        say("Nothing has been recorded yet. Try: wiretape record -- python app.py")
        return
    print_table(
        ["session", "started", ">calls", ">failed", ">cost", ">tokens in", ">tokens out"],
        (
            [
                printable(session["name"]),
                local_time(session["started_at"])[:16],
                format_count(session["calls"]),
                Text(format_count(session["failed"]), "bold red" if session["failed"] else ""),
                format_cost(session["cost_usd"]),
                format_count(session["input_tokens"]),
                format_count(session["output_tokens"]),
            ]
            for session in sessions
        ),
    )
    no_usage, no_cost = (
        sum(each[f"calls_without_{what}"] for each in sessions) for what in ("usage", "cost")
    )
    if no_cost:
        say(
            f"Left out: {plural(no_usage, 'call')} without usage, and {no_cost:,} without a cost.",
            "dim",
        )
    if replayed := sum(each["replayed_calls"] for each in sessions):
        say(f"Tokens and cost leave out {plural(replayed, 'call')} that a fork replayed.", "dim")
