"""Describes calls, and spells out commands to paste, in the same way for every command."""

import shlex
from collections import Counter
from pathlib import Path
from sqlite3 import Connection
from urllib.parse import urlsplit

from rich.text import Text

from wiretape._config.settings import default_database
from wiretape.cli.output import beside_or_below, outcome_label, printable, say_command
from wiretape.core.recording import Mark
from wiretape.core.rules import EXPLAINED_WARNINGS, Outcome
from wiretape.core.units import format_ms, plural
from wiretape.db.reports.failures import DoneWatch, outdated_verdicts
from wiretape.db.reports.guard import GuardWatch
from wiretape.db.reports.listing import CallRow

_OUTCOME_WIDTH = 2 + max(map(len, Outcome))
GUARD_ACTIONS = {"raised": "gave the app an error", "retried": "sent it again"}


def command_line(database: Path, *words: object) -> str:
    """Returns a wiretape command to paste, with `--db` if the database is not the default one."""
    command = ["wiretape", *map(str, words)]
    if database.absolute() == default_database().absolute():
        return shlex.join(command)
    if database.absolute().is_relative_to(Path.cwd()):
        database = database.absolute().relative_to(Path.cwd())
    return shlex.join([*command, "--db", str(database)])


def warn_of_outdated_verdicts(connection: Connection, database: Path) -> None:
    if count := outdated_verdicts(connection):
        reanalyze = command_line(database, "reanalyze")
        lead = f"Older rules gave the verdict on {plural(count, 'call')}. To apply today's:"
        say_command(lead, reanalyze, "yellow")


def model_label(call: CallRow) -> str:
    """Returns the call's model or, if it has none, its method and path."""
    name = call["request_model"] or call["response_model"] or f"{call['method']} {urlsplit(call['url']).path}"
    # Long names mostly differ at their ends, as a fine-tuned model's or an ARN does.
    return printable(name if len(name) <= 40 else f"{name[:14]}…{name[-25:]}")


def explanation(call: CallRow) -> str:
    """Returns the call's reason, warnings and guard action, and says if a fork replayed it. Often empty."""
    reason = call["reason"]
    is_plain = call["outcome"] in (Outcome.COMPLETE, Outcome.IN_PROGRESS)
    if is_plain and not any(warning in EXPLAINED_WARNINGS for warning in call["warnings"]):
        reason = ""
    if call["warnings"]:
        reason = f"{reason} ({', '.join(call['warnings'])})"
    if call["guard"]:
        reason = f"{reason} The guard {GUARD_ACTIONS[call['guard']]}."
    if Mark.REPLAYED in call["marks"]:
        reason = f"{reason} Replayed."
    return printable(reason.strip())


def call_line(call: CallRow, width: int) -> Text:
    """Returns the line that is printed for a call when it ends."""
    label = outcome_label(call["outcome"])
    label.align("left", _OUTCOME_WIDTH)
    details = f" {model_label(call):<14} {format_ms(call['duration_ms']):>7}"
    head = Text.assemble((f"{call['id']:>3} ", "dim"), label, details)
    return beside_or_below(head, Text(explanation(call)), width)


class CallCounts:
    """Counts calls by outcome, for a summary."""

    def __init__(self) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.failed_side_calls = 0
        self.done_watch = DoneWatch()
        self.guard_watch = GuardWatch()
        self.last_failure: int | None = None

    def add(self, call: CallRow) -> None:
        self.outcomes[Outcome(call["outcome"])] += 1
        self.done_watch.add(call)
        self.guard_watch.add(call)
        if call["failed"]:
            self.failed_side_calls += call["side_call"]
            self.last_failure = call["id"]

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.most_common())
        failed = sum(count for outcome, count in self.outcomes.items() if outcome.failed)
        summary = f"{plural(self.outcomes.total(), 'call')} ({counts}): {failed:,} failed"
        guard, silent = self.guard_watch.totals, self.guard_watch.silent
        if silent and not guard:
            summary += f", {silent:,} of them under a 2xx status"
        if self.failed_side_calls:
            summary += f", {self.failed_side_calls:,} of them in side calls that generate nothing"
        if guard:
            summary += f". The guard {guard.describe(silent)}"
        return summary
