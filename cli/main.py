"""The `wiretape` command. It imports only the subcommand that is run, so that it starts quickly."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from wiretape.core.errors import Option, WiretapeError, format_error
from wiretape.core.installation import installed


def use_utf_8() -> None:
    """Under an ASCII locale, starts this process again in Python's UTF-8 mode."""
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # A terminal with some other encoding gets "?" for what it cannot show.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            stream.reconfigure(errors="replace")


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into SystemExit, so that the block can clean up as after Ctrl-C."""

    def leave(number: int, _: Any) -> None:
        sys.exit(128 + number)

    fatal = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def as_flag(option: Option) -> str:
    """Formats an option as its command-line flag."""
    flag = "--" + option.name.replace("_hosts", "_host").replace("_", "-")
    if isinstance(option.value, list):
        return " ".join(f"{flag} {shlex.quote(value)}" for value in option.value)
    if isinstance(option.value, str):
        return f"{flag} {option.value}"
    return flag


COMMANDS = {
    "Record and replay": {
        "demo": "See it work on made-up calls, with no key and no network.",
        "record": "Record an app's LLM calls, and say how each really ended.",
        "replay": "Serve recordings offline, with the same bytes, pace and ending.",
        "fork": "Replay a run up to one call, and go live from there.",
        "sweep": "Break each stream in many ways, and find those an app accepts.",
    },
    "Look": {
        "dashboard": "Open the usage and failure dashboards.",
        "sessions": "List the recorded sessions.",
        "calls": "List calls and their verdicts, in the database, a tape or a HAR file.",
        "show": "Show one call in full, or a session, a tape or a HAR file as a transcript.",
        "diff": "Say where two runs part, and what else differs.",
        "audit": "Compare the two sides of a gateway, and say what it hid or changed.",
        "stats": "Sum up failures, tokens, cost and latency.",
    },
    "Keep": {
        "export": "Write calls to a tape, a HAR file, a Parquet file or a web page.",
        "import": "Add calls from tapes, databases, HAR files, VCR.py cassettes or curl's output.",
        "reanalyze": "Judge stored calls again, by today's rules and settings.",
        "prune": "Delete old calls, or only their bytes, and give the space back.",
        "compact": "Compress stored chunks in place, and give the space back.",
    },
    "Embed": {
        "addon": "Print the path of the addon script, for your own mitmdump.",
        "worker": "Serve tapes to JavaScript tests, over standard input and output.",
    },
}


class _RootGroup(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        use_utf_8()
        with exit_on_signals():
            return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = import_module(f"wiretape.cli.commands.{module}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        names = self.list_commands(ctx)
        if args[0] not in names and (close := get_close_matches(args[0].lower(), names, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), summary) for name, summary in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WiretapeError as error:
            from wiretape.cli.output import printable

            click.echo(f"Error: {printable(format_error(error, as_flag))}", err=True)
            sys.exit(error.exit_status)
        except click.UsageError as error:
            if hint := _hint(error, ctx.invoked_subcommand):
                raise click.UsageError(hint, error.ctx) from None
            raise
        except KeyboardInterrupt:
            # As a shell reports it. Click's 1 would pass for a verdict, such as a sweep's.
            sys.exit(130)


def _hint(error: click.UsageError, command: str | None) -> str | None:
    """Returns a better message for a session that was given as an argument where it is an option."""
    if "extra argument" in error.message and command in ("stats", "prune", "reanalyze"):
        return f"{error.message}. To choose a session, use --session NAME."
    return None


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"wiretape {installed().version}")
        context.exit()


@click.group(
    cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Record LLM streams chunk by chunk, see how each really ended, and replay them offline.

    \b
    Example:
      wiretape record -- python app.py
      wiretape calls --failed
      wiretape replay -- python app.py
    """
