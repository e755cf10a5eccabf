"""`wiretape stats`."""

import sys
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from wiretape.cli.options import (
    ParsedType,
    database_option,
    filter_options,
    json_option,
    recorded_calls,
    session_filter,
    since_filter,
)
from wiretape.cli.output import console, outcome_label, print_json, print_table, printable, say
from wiretape.cli.wording import warn_of_outdated_verdicts
from wiretape.core.errors import WiretapeError
from wiretape.core.tags import checked_key
from wiretape.core.units import UNKNOWN, format_cost, format_count, format_ms, parse_rate, plural
from wiretape.db.connection import snapshot
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.guard import GuardTotals
from wiretape.db.reports.listing import with_open_calls
from wiretape.db.reports.statistics import Summary, format_rate, summarize
from wiretape.db.reports.totals import Key, TagKey


def _parse_grouping(text: str) -> str | TagKey:
    kind, _, key = text.partition(":")
    if kind.lower() == "tag":
        return TagKey(checked_key(key.strip()))
    if text.lower() not in ("model", "host", "session", "day"):
        raise WiretapeError(f"{text!r} is not one of 'model', 'host', 'session', 'day' and 'tag:KEY'")
    return text.lower()


@click.command("stats")
@session_filter
@since_filter
@filter_options
@click.option(
    "--by",
    type=ParsedType("grouping", _parse_grouping),
    metavar="[model|host|session|day|tag:KEY]",
    help="A row for each model, host, session, UTC day or value of a tag.",
)
@click.option(
    "--fail-above",
    type=ParsedType("RATE", parse_rate),
    help="Exit with status 1 if the failure rate, or with --by any row's, is above this: 0.05 or 5%.",
)
@json_option
@database_option
def command(
    database: Path, filters: Filters, by: Key | TagKey | None, fail_above: float | None, as_json: bool
) -> None:
    """Sum up failures, tokens, cost and latency.

    A silent failure is one that reached the app under a 2xx status, so none that the guard stopped. The
    failure rate leaves out calls that are open, that cannot be judged, or that the client left, and side
    calls, which generate nothing: a list of models, a count of tokens, MCP.

    \b
    Example:
      wiretape stats --since 7d --by model
      wiretape stats --by tag:team
      wiretape stats --session nightly --fail-above 2%
    """
    with recorded_calls(database, filters.session) as connection, snapshot(connection):
        whole, groups = summarize(connection, with_open_calls(connection, filters), by)
        warn_of_outdated_verdicts(connection, database)
    if as_json:
        print_json([{str(by): key, **group} for key, group in groups.items()] if by else whole)
    elif not whole["calls"]:
        say("No calls match.")
    elif by:
        _print_groups(str(by), groups, whole)
        for note in filter(None, _omissions(whole).values()):
            say(f"{note[0].upper()}{note[1:]}.", "dim")
    else:
        console().print(Text("\n").join(_summary_lines(whole)))
    if fail_above is not None:
        _check_failure_rates(whole, groups if by else {}, fail_above)


def _check_failure_rates(whole: Summary, groups: dict[Any, Summary], limit: float) -> None:
    """Exits with 1 if the rate of all the calls, or of any group, is above the limit."""
    if whole["failure_rate"] is None:
        say("There is no failure rate to check: no call failed or succeeded.", "yellow")
    rates = {
        f" of {UNKNOWN if key is None else printable(key)}": group["failure_rate"]
        for key, group in groups.items()
    }
    rates[""] = whole["failure_rate"]
    above = {whose: rate for whose, rate in rates.items() if rate is not None and rate > limit}
    for whose, rate in above.items():
        say(f"The failure rate{whose}, {rate * 100:.4g}%, is above {limit * 100:.4g}%.", "bold red")
    if above:
        sys.exit(1)


def _summary_lines(whole: Summary) -> list[Text]:
    lines = []
    notes = _omissions(whole)

    def row(name: str, value: str | Text, note: str = "") -> None:
        lines.append(Text.assemble((name.ljust(17), "bold"), value, (note and f"  ({note})", "dim")))

    row("Calls", f"{whole['calls']:,}", notes["replayed"])
    for outcome, calls in whole["outcomes"].items():
        row("", Text.assemble(f"{calls:>{len(format_count(whole['calls']))},} ", outcome_label(outcome)))
    silent = whole["silent_failures"]
    row("Failed", f"{whole['failed']:,}, of which {silent:,} under a 2xx status reached the app")
    row("Failure rate", format_rate(whole["failure_rate"]), notes["rate"])
    if whole["side_calls"]:
        row(
            "Side calls",
            f"{whole['side_calls']:,}, of which {whole['failed_side_calls']:,} failed",
            notes["side"],
        )
    if guarded := GuardTotals(**whole["guard"]):
        row("Guard", guarded.describe(silent))
    row("Input tokens", _with_part(whole["input_tokens"], whole["cached_tokens"], "cached"), notes["tokens"])
    row("Output tokens", _with_part(whole["output_tokens"], whole["reasoning_tokens"], "reasoning"))
    row("Cost", format_cost(whole["cost_usd"]), notes["cost"])
    row("First token", _percentiles(whole["first_token_ms"]))
    row("Longest gap", _percentiles(whole["max_gap_ms"]))
    speed = whole["tokens_per_second"]["p50"]
    row("Tokens a second", UNKNOWN if speed is None else f"p50 {speed:,.0f}")
    return lines


def _print_groups(by: str, groups: dict[Any, Summary], whole: Summary) -> None:
    rows = [[UNKNOWN if key is None else printable(key), *_cells(group)] for key, group in groups.items()]
    print_table(
        [
            by,
            ">calls",
            ">failed",
            ">silent",
            ">rate",
            ">cost",
            ">tokens in",
            ">tokens out",
            ">first token p50 / p95",
        ],
        [*rows, [Text(cell, "bold") for cell in ("all", *_cells(whole))]],
    )


def _cells(summary: Summary) -> list[str]:
    return [
        *(format_count(summary[name]) for name in ("calls", "failed", "silent_failures")),
        format_rate(summary["failure_rate"]),
        format_cost(summary["cost_usd"]),
        *(format_count(summary[name]) for name in ("input_tokens", "output_tokens")),
        " / ".join(format_ms(summary["first_token_ms"][name]) for name in ("p50", "p95")),
    ]


def _omissions(whole: Summary) -> dict[str, str]:
    notes = {
        "rate": ("calls_without_verdict", "the rate leaves out {} that neither failed nor succeeded"),
        "side": ("side_calls", "the rate leaves out {} that generated nothing"),
        "tokens": ("calls_without_usage", "tokens leave out {} without usage"),
        "cost": ("calls_without_cost", "the cost leaves out {} without usage or a price"),
        "replayed": ("replayed_calls", "tokens, cost and latency leave out {} that a fork replayed"),
    }
    return {
        name: text.format(plural(whole[field], "call")) if whole[field] else ""
        for name, (field, text) in notes.items()
    }


def _with_part(total: int | None, part: int | None, name: str) -> str:
    return format_count(total) + (f", of which {part:,} {name}" if part else "")


def _percentiles(percentiles: dict[str, float | None]) -> str:
    return "   ".join(f"{name} {format_ms(value)}" for name, value in percentiles.items())
