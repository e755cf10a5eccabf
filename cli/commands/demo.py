"""`wiretape demo`."""

import sys
import tempfile
import threading
import webbrowser
from datetime import UTC, datetime
from pathlib import Path

import click
from rich.text import Text

from wiretape.cli.demo.history import DEMO_RULES, add_history
from wiretape.cli.demo.scenes import NOTICE_SCENE, Received, Scene, fetch, record_scenes, serving
from wiretape.cli.options import port_option
from wiretape.cli.output import console, outcome_label, print_table, say
from wiretape.cli.wording import call_line, command_line, explanation, model_label
from wiretape.core.errors import Option, WiretapeError
from wiretape.core.installation import require_full
from wiretape.core.units import plural
from wiretape.db.connection import open_database
from wiretape.db.reports.listing import CallRow
from wiretape.net.listening import bind

_HOST = "127.0.0.1"


@click.command("demo")
@click.option("--no-dashboard", is_flag=True, help="Stop before opening the dashboard.")
@port_option("a free one")
@click.option(
    "--db",
    "database",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Keep the made-up calls in this new file. Default: a temporary one, never WIRETAPE_DB.",
)
def command(no_dashboard: bool, port: int | None, database: Path | None) -> None:
    """See it work on made-up calls, with no key and no network.

    A stand-in provider on this machine answers through the real recorder. Your own database is not touched.

    \b
    Example:
      wiretape demo
    """
    if database and database.exists():
        raise WiretapeError(f"{database} exists, and the demo adds made-up calls: name a new file")
    if not no_dashboard:
        require_full("the dashboard", "Datasette", instead=Option("no_dashboard", True))
        bind(_HOST, port or 0).close()
    with tempfile.TemporaryDirectory(prefix="wiretape-demo-") as folder:
        chosen = database or Path(folder, "demo.db")
        call_id = _fill(chosen)
        _suggest(chosen, call_id, kept=database is not None, served=not no_dashboard)
        if not no_dashboard:
            from wiretape.dashboard.server import serve

            # With a token of its own: the browser's command line shows it to other users.
            serve(chosen, DEMO_RULES, _HOST, port or 0, _open)


def _fill(database: Path) -> int:
    """Records the demo's calls, and returns the id of one that is worth a look."""
    screen = console()
    screen.print("Recording made-up calls from a stand-in provider on this machine…\n", style="bold")
    calls, attempts = record_scenes(database)
    _print_verdicts(calls)
    received, call = next((received, call) for scene, received, call in calls if scene is NOTICE_SCENE)
    _replay(database, call, received)
    screen.print("\nThe same request with --guard retry. The app gets only the last attempt:", style="bold")
    for attempt in attempts:
        screen.print(call_line(attempt, screen.width), soft_wrap=True)
    with open_database(database) as connection:
        added = add_history(connection, datetime.now(UTC), DEMO_RULES)
    screen.print(f"\nAdded a made-up week of {plural(added, 'call')}, for the charts.", style="bold")
    return int(call["id"])


def _suggest(database: Path, call_id: int, *, kept: bool, served: bool) -> None:
    screen = console()
    if kept or served:
        screen.print("Look around with:", style="bold")
        commands = [["show", str(call_id)], ["stats", "--by", "model"]]
        if not served:
            commands.append(["dashboard"])
        for words in commands:
            screen.print(f"  {command_line(database, *words)}", soft_wrap=True)
    else:
        screen.print("To keep these calls and look around, name a file:", style="bold")
        screen.print("  wiretape demo --no-dashboard --db demo.db")
    screen.print("Then record your own app:", style="bold")
    screen.print("  wiretape record -- python app.py")


def _print_verdicts(calls: list[tuple[Scene, Received, CallRow]]) -> None:
    print_table(
        [">id", "made-up call", "model", "the app sees", "wiretape says", "why"],
        (
            [
                str(call["id"]),
                scene.name,
                model_label(call),
                received.error or Text("success", "bold yellow" if call["failed"] else ""),
                outcome_label(call["outcome"]),
                explanation(call),
            ]
            for scene, received, call in calls
        ),
    )
    silent = sum(bool(call["failed"]) and not received.error for _, received, call in calls)
    console().print(f"\n{plural(silent, 'failure')} reached the app as a success.", style="bold")


def _replay(database: Path, call: CallRow, live: Received) -> None:
    with serving(database=database, call=str(call["id"])) as url:
        replayed = fetch(url, NOTICE_SCENE)
    if replayed != live:
        raise WiretapeError(f"the replay of call {call['id']} differs from what was recorded")
    console().print(
        f"With the provider stopped, call {call['id']} replays identically: the same status and headers,"
        f" and the same {sum(map(len, replayed.chunks)):,} bytes in {plural(len(replayed.chunks), 'chunk')}."
    )


def _open(url: str) -> None:
    say(f"\nThe dashboard is at {url} until you press Ctrl-C.", "bold")
    if sys.stdout.isatty():
        # On a thread, because a browser that runs in the terminal would block the server that it waits for.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
