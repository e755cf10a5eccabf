"""The options that several commands share, so that each means the same everywhere."""

import functools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeAlias

import click

from wiretape._config.settings import Configuration, default_database, load_configuration
from wiretape.analysis.guard.plan import DEFAULT_ATTEMPTS, GUARD_MODES
from wiretape.core.errors import WiretapeError
from wiretape.core.rules import CallWarning, Outcome
from wiretape.core.tags import parse_tag
from wiretape.core.units import parse_moment
from wiretape.db.judging import open_judged
from wiretape.db.load import check_session
from wiretape.db.reports.filters import Filters
from wiretape.net.addresses import parse_server

Command: TypeAlias = Callable[..., Any]

database_option = click.option(
    "--db",
    "database",
    type=click.Path(path_type=Path, readable=False),
    default=default_database,
    metavar="FILE",
    help="The database. Default: WIRETAPE_DB, or wiretape.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
sessions_option = click.option(
    "--session", "sessions", multiple=True, metavar="NAME", help="The same as naming it as an argument."
)
host_option = click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="Listen on this address. Default: 127.0.0.1."
)


def port_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--port",
        type=click.IntRange(0, 65_535),
        metavar="N",
        help=f"Listen on this port; 0 picks a free one. Default: {default}.",
    )


_SERVER_PORT = 8080
server_port_option = port_option(f"{_SERVER_PORT}, or a free one with a command")


def server_port(chosen: int | None, wrapped: tuple[str, ...]) -> int:
    if chosen is not None:
        return chosen
    return 0 if wrapped else _SERVER_PORT


upstream_option = click.option(
    "--upstream",
    multiple=True,
    metavar="[NAME=]URL",
    help="Stand in for this API. Repeat it with names to serve each under /NAME/. Default: the [upstream]"
    " table of wiretape.toml, or else whichever API the app names.",
)
upstream_ca_option = click.option(
    "--upstream-ca", metavar="FILE", help="Also trust this private root certificate (PEM) upstream."
)
guard_option = click.option(
    "--guard",
    type=click.Choice(GUARD_MODES, case_sensitive=False),
    help="Keep a broken stream from reaching the app as a success. error: end it with an error that the SDK"
    " raises. retry: hold each answer until it is whole, and ask again if it is not.",
)
guard_attempts_option = click.option(
    "--guard-attempts",
    type=int,
    metavar="N",
    help=f"How many attempts --guard retry makes, in all. Default: {DEFAULT_ATTEMPTS}.",
)


class WrappingCommand(click.Command):
    """A command that takes `-- COMMAND...`, which its function gets as `wrapped`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.UsageError as error:
            if (
                "--" not in args
                and any(map(shutil.which, args))
                and not isinstance(error, click.BadParameter)
            ):
                message = f"{error.format_message().rstrip('.')}. To run a command, put -- before it."
                raise click.UsageError(message, ctx) from None
            raise
        if args[cut:] == ["--"]:
            raise click.UsageError("Put the command to run after the --.", ctx)
        ctx.params["wrapped"] = tuple(args[cut + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [
            *super().collect_usage_pieces(ctx),
            "-- COMMAND..." if self.name == "sweep" else "[-- COMMAND...]",
        ]


class ParsedType(click.ParamType):  # type: ignore[type-arg]  # Older versions of click have no type argument.
    """A value that one of wiretape's own parsers reads."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except WiretapeError as error:
            self.fail(str(error), param, ctx)


def _parse_host(text: str) -> str:
    return parse_server(text).authority if "://" in text else text.strip()


MOMENT = ParsedType("WHEN", lambda text: parse_moment(text, datetime.now(UTC)))
TAG = ParsedType("KEY=VALUE", parse_tag)

session_filter = click.option("--session", metavar="NAME", help="Only this session.")
since_filter = click.option(
    "--since", type=MOMENT, help="Only since an age (30m, 7d) or a UTC time (2026-01-31T14:00)."
)
_FILTERS = (
    click.option("--until", type=MOMENT, help="Only before an age or a UTC time."),
    click.option("--failed", is_flag=True, help="Only calls that failed."),
    click.option(
        "--outcome",
        "outcomes",
        multiple=True,
        type=click.Choice(Outcome, case_sensitive=False),
        metavar="NAME",
        help="Only this outcome, such as notice or incomplete. Can be repeated.",
    ),
    click.option(
        "--warning",
        type=click.Choice(CallWarning, case_sensitive=False),
        metavar="NAME",
        help="Only calls with this warning, such as possible_notice.",
    ),
    click.option(
        "--model", metavar="NAME", help="Only calls that asked for this model, or that it answered."
    ),
    click.option(
        "--host",
        type=ParsedType("HOST", _parse_host),
        help="Only calls to this host, with its port if it has one, as `stats --by host` shows it.",
    ),
    click.option(
        "--grep",
        metavar="WORDS",
        help="Only calls with these words in the latest prompt, answer, tool calls, tool results or error.",
    ),
    click.option("--tag", "tags", multiple=True, type=TAG, help="Only calls with this tag. Can be repeated."),
    click.option(
        "--side-calls/--no-side-calls",
        "side_call",
        default=None,
        help="Only calls that generate nothing, such as a list of models, or only the others.",
    ),
)


def filter_options(command: Command) -> Command:
    """Adds the filters to a command, which gets them as one `filters` argument.

    Commands differ in what they make of a session and of a start, so each adds those two above this.
    """

    @functools.wraps(command)
    def gather(**values: Any) -> Any:
        chosen = {field.name: values.pop(field.name) for field in fields(Filters) if field.name in values}
        return command(filters=Filters(**chosen), **values)

    for option in reversed(_FILTERS):
        option(gather)
    return gather


def configuration() -> Configuration:
    """Returns the settings. They are loaded on first use, so `--help` works with a broken wiretape.toml."""
    context = click.get_current_context().find_root()
    loaded: Configuration = context.obj or load_configuration()
    context.obj = loaded
    return loaded


@contextmanager
def recorded_calls(database: Path, session: str | None = None) -> Iterator[Connection]:
    """Opens an existing database, and judges the calls of dead recorders. It must hold `session`."""
    with open_judged(database, configuration().settings.rules) as connection:
        if session is not None:
            check_session(connection, session)
        yield connection
