"""`wiretape dashboard`."""

from pathlib import Path

import click

from wiretape._config.settings import home_folder
from wiretape.cli.options import configuration, database_option, host_option, port_option, recorded_calls
from wiretape.cli.output import say, say_command
from wiretape.cli.wording import command_line
from wiretape.core.installation import require_full

_DEFAULT_PORT = 8001


@click.command("dashboard")
@database_option
@host_option
@port_option(str(_DEFAULT_PORT))
def command(database: Path, host: str, port: int | None) -> None:
    """Open the usage and failure dashboards.

    They only read the database, and keep up with a recorder that is writing to it. The address that is
    printed holds a token, which signs you in. WIRETAPE_DASHBOARD_TOKEN sets it.

    \b
    Example:
      wiretape dashboard --port 9000
    """
    require_full("the dashboard", "Datasette")
    rules = configuration().settings.rules
    if database.exists():
        # Datasette is slow to load, so a wrong file is refused first.
        with recorded_calls(database):
            ready = f"The dashboard of {database} is ready."
    else:
        ready = "The dashboard will show its calls as they come."
    from wiretape.dashboard.server import serve

    def announce(url: str) -> None:
        if not database.exists():
            begin = f"{command_line(database, 'record')} -- python app.py"
            say_command(f"There is no database at {database} yet. To begin:", begin)
        say(f"{ready} Ctrl-C stops it.")
        click.echo(url)

    serve(database, rules, host, _DEFAULT_PORT if port is None else port, announce, home_folder())
