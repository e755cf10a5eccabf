"""`wiretape diff`."""

import sys
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from wiretape.cli.options import configuration, database_option, json_option, sessions_option
from wiretape.cli.output import console, print_json, print_table, printable, say, warn
from wiretape.cli.run_sources import two_runs
from wiretape.core.units import plural
from wiretape.formats.sources import NamedRun
from wiretape.runs.calls import RunTotals
from wiretape.runs.describing import describe_diff, describe_parting
from wiretape.runs.diffing import Change, RunDiff, Subject, diff_runs
from wiretape.runs.transcript import build_transcript
from wiretape.runs.wording import compared_totals

_SHOWN_CHANGES = 30
_SHOWN_LINES = 12
_LINE_STYLES = {"-": "red", "+": "green"}


@click.command("diff")
@click.argument("names", nargs=-1, metavar="A B")
@sessions_option
@json_option
@click.option("--full", is_flag=True, help="Show every change, and every line of each.")
@database_option
def command(
    names: tuple[str, ...], sessions: tuple[str, ...], as_json: bool, full: bool, database: Path
) -> None:
    """Say where two runs part, and what else differs.

    Each run is a session, a tape, a database or a call's ID. Ids, timings and chunking are ignored.
    Exits with 0 if the runs are alike, and with 1 if not.

    \b
    Example:
      wiretape diff yesterday today
      wiretape diff tests/tapes/checkout.jsonl checkout --json
    """
    ours, theirs = two_runs(names, sessions, database)
    rules = configuration().settings.rules
    transcripts = build_transcript(ours.calls, rules), build_transcript(theirs.calls, rules)
    diff = diff_runs(*transcripts, rules, single_calls=ours.is_one_call and theirs.is_one_call)
    unrelated = not diff.conversations and any(each.conversations for each in transcripts)
    if as_json:
        print_json(describe_diff(diff, *transcripts))
    else:
        if not unrelated:
            _print_changes(console(), diff, ours, theirs, full)
        _print_totals(ours, theirs, transcripts[0].totals, transcripts[1].totals)
    if unrelated:
        say(
            f"{ours.name} and {theirs.name} have nothing in common: no conversation has a similar question,"
            " the same instructions or the same answers in both.",
            "bold",
        )
    if diff.pruned_turns:
        warn(f"of {plural(diff.pruned_turns, 'pruned turn')}, only the outcome could be compared")
    sys.exit(bool(diff.changes))


def _print_changes(screen: Console, diff: RunDiff, ours: NamedRun, theirs: NamedRun, full: bool) -> None:
    if not diff.changes:
        shared = f"{plural(diff.turns, 'turn')} in {plural(diff.conversations, 'conversation')}"
        screen.print(Text(f"The runs are alike: {shared}.\n", "bold green"))
        return
    screen.print(Text(describe_parting(diff.changes[0]), "bold"))
    screen.print(
        Text.assemble((printable(f"- {ours.name}"), "red"), "  ", (printable(f"+ {theirs.name}"), "green"))
    )
    shown = diff.changes if full else diff.changes[:_SHOWN_CHANGES]
    for change in shown:
        heading = Text.assemble(
            (f"\n{change.subject.replace('_', ' ').capitalize()}", "bold"), (f"  {_place(change)}", "dim")
        )
        heading.rstrip()
        lines = change.lines if full else change.lines[:_SHOWN_LINES]
        body = [Text(f"  {printable(line)}", _LINE_STYLES[line[0]]) for line in lines]
        if left_out := len(change.lines) - len(lines):
            body.append(Text(f"  … {plural(left_out, 'more line')}, which --full shows", "dim"))
        screen.print(Text("\n").join([heading, *body]), soft_wrap=True)
    if left_out := len(diff.changes) - len(shown):
        screen.print(Text(f"\n… {plural(left_out, 'more change')}, which --full shows", "dim"))
    screen.print()


def _place(change: Change) -> str:
    if change.subject is Subject.SIDE_CALLS:
        return ""
    place = f"conversation {change.conversation}, turn {change.turn}"
    ours, theirs = change.calls
    if ours and theirs:
        return f"{place}, calls {ours.id} and {theirs.id}"
    return f"{place}, only call {next(call.id for call in change.calls if call)}"


def _print_totals(ours: NamedRun, theirs: NamedRun, *totals: RunTotals) -> None:
    # The last column is one that wraps, so that a narrow terminal drops neither run.
    heads = ["", f">{printable(ours.name)}", f">{printable(theirs.name)}", ""]
    print_table(heads, [[*row, ""] for row in compared_totals(*totals)])
