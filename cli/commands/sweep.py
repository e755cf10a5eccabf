"""`wiretape sweep`."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from wiretape._replaying.options import ReplayOptions
from wiretape.analysis.faults.specs import BREAKING_KINDS
from wiretape.cli.commands.replay import replay_flags
from wiretape.cli.foreground import check_command
from wiretape.cli.main import as_flag
from wiretape.cli.options import (
    WrappingCommand,
    configuration,
    database_option,
    guard_attempts_option,
    guard_option,
    json_option,
    sessions_option,
)
from wiretape.cli.output import console, print_json_array, printable, progress, say, warn
from wiretape.cli.sweep_runs import IntactRunError, Sweep
from wiretape.cli.wording import command_line
from wiretape.core.units import plural
from wiretape.replay.sweep import Trial, TrialResult

_SIGNS = {"noticed": ("·", "green"), "accepted": ("A", "bold red"), "hung": ("H", "bold yellow")}
_HARMLESS_SIGN = ("a", "yellow")


@click.command("sweep", cls=WrappingCommand)
@click.argument("names", nargs=-1, metavar="SESSION|TAPE")
@sessions_option
@click.option(
    "--fault",
    "kinds",
    multiple=True,
    type=click.Choice(BREAKING_KINDS, case_sensitive=False),
    metavar="KIND",
    help="Try only cut, end, notice or error. Can be repeated.",
)
@click.option(
    "--jobs", type=click.IntRange(1, 256), default=1, metavar="N", help="Run this many at once. Default: 1."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0.01, 86_400),
    metavar="SECONDS",
    help="Count a run as hung after this long. Default: five times the intact run, and at least 10.",
)
@replay_flags("match", "ignore", "allow_hosts")
@guard_option
@guard_attempts_option
@json_option
@database_option
def command(
    names: tuple[str, ...],
    sessions: tuple[str, ...],
    kinds: tuple[str, ...],
    jobs: int,
    timeout: float | None,
    as_json: bool,
    wrapped: tuple[str, ...],
    **chosen: Any,
) -> None:
    """Break each stream in many ways, and find those an app accepts.

    The command runs once on the intact recording, which must pass, and then once for each fault at each event
    boundary. A run that fails or retries has noticed. Exit with 1 if any run accepted a fault or hung.

    \b
    Example:
      wiretape sweep checkout -- python app.py
      wiretape sweep tests/tapes/test_app/test_answer.jsonl --jobs 4 -- pytest -k test_answer
    """
    if len(names + sessions) != 1:
        raise click.UsageError("Name one session or tape. To run a command, put -- before it.")
    if not wrapped:
        raise click.UsageError(
            "Put the command to sweep after --, as in: wiretape sweep SOURCE -- python app.py"
        )
    check_command(wrapped)
    options = ReplayOptions(sources=names + sessions, speed=0, format_option=as_flag, **chosen)
    warn("the command runs once for each trial, and so do its real tools and all else that it changes")
    try:
        sweep = Sweep(options, configuration(), wrapped, timeout, jobs)
    except IntactRunError as error:
        say(Text(printable(error.details, lines=True), "dim"))
        raise
    trials = sweep.trials([kind for kind in BREAKING_KINDS if kind in kinds or not kinds])
    for reason in sweep.skipped:
        warn(reason)
    findings = _run_all(sweep, trials, jobs)
    if as_json:
        print_json_array(map(_as_json, findings))
    else:
        _print_map(findings)
        _print_reproductions(findings, options, wrapped)
    counts = Counter(finding.result for finding in findings)
    say(f"{plural(len(findings), 'run')}: {', '.join(f'{counts[name]} {name}' for name in _SIGNS)}.", "bold")  # type: ignore[index]
    if counts["accepted"]:
        harmed = counts["accepted"] - sum(map(_is_harmless, findings))
        say(f"Of those accepted, {harmed} printed or asked something that the intact run did not.")
    sys.exit(int(counts["noticed"] < len(findings) or not findings))


def _run_all(sweep: Sweep, trials: list[Trial], jobs: int) -> list[TrialResult]:
    with ThreadPoolExecutor(jobs) as pool:
        try:
            with progress(pool.map(sweep.run, trials), "Sweeping", len(trials)) as counted:
                results = list(counted)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            sweep.stop()
    if unreached := results.count(None):
        warn(f"{plural(unreached, 'run')} never made the call that was to be broken, and went uncounted")
    return [finding for finding in results if finding]


def _as_json(finding: TrialResult) -> dict[str, object]:
    trial = finding.trial
    return {
        "call": trial.call,
        "fault": trial.fault,
        "result": finding.result,
        "same_output": finding.same_output,
    }


def _is_harmless(finding: TrialResult) -> bool:
    return finding.result == "accepted" and finding.same_output and not finding.went_on


def _sign(finding: TrialResult) -> Text:
    return Text(*(_HARMLESS_SIGN if _is_harmless(finding) else _SIGNS[finding.result]))


def _print_map(findings: list[TrialResult]) -> None:
    screen = console()
    for call, group in groupby(findings, lambda finding: finding.trial.call):
        results = {(finding.trial.kind, finding.trial.boundary): _sign(finding) for finding in group}
        boundaries = sorted({boundary for _, boundary in results})
        table = Table(f"call {call} @", box=None, pad_edge=False, padding=(0, 0, 0, 1))
        for boundary in boundaries:
            table.add_column(str(boundary), justify="right")
        for kind in dict.fromkeys(kind for kind, _ in results):
            cells = (results.get((kind, at), "") for at in boundaries)
            table.add_row(kind, *cells)
        screen.print(table, "")
    legend = {**_SIGNS, "accepted, with the intact run's output": _HARMLESS_SIGN}
    screen.print(Text("  ").join(Text.assemble(sign, f" {name}") for name, sign in legend.items()))


def _print_reproductions(
    findings: Iterable[TrialResult], options: ReplayOptions, wrapped: tuple[str, ...]
) -> None:
    groups: dict[tuple[str, str], list[TrialResult]] = {}
    for finding in findings:
        if finding.result != "noticed":
            groups.setdefault((finding.result, finding.trial.kind), []).append(finding)
    for (result, kind), group in groups.items():
        # One from the middle of an answer shows the harm better than one from before it.
        harmful = [finding for finding in group if not _is_harmless(finding)] or group
        same_call = [finding for finding in harmful if finding.trial.call == harmful[0].trial.call]
        example = same_call[len(same_call) // 2]
        trial = example.trial
        words = [*options.sources, "--speed", 0, "--fault", trial.fault, "--fault-call", trial.call]
        if example.went_on:
            words += ["--match", "order"]
        elif options.match:
            words += ["--match", options.match]
        if options.guard:
            words += ["--guard", options.guard]
        if options.guard_attempts:
            words += ["--guard-attempts", options.guard_attempts]
        words += [word for path in options.ignore for word in ("--ignore", path)]
        words += [word for host in options.allow_hosts for word in ("--allow-host", host)]
        print(f"\n{kind} was {result} in {plural(len(group), 'run')}. To see one:")
        print(printable(f"  {command_line(options.database, 'replay', *words)} -- {shlex.join(wrapped)}"))
