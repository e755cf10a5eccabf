"""`wiretape audit`."""

import sys
from collections import Counter
from pathlib import Path
from statistics import median

import click
from rich.console import Console
from rich.text import Text

from wiretape.cli.options import ParsedType, database_option, json_option, sessions_option
from wiretape.cli.output import beside_or_below, console, print_json_array, printable, say, warn
from wiretape.cli.run_sources import two_runs
from wiretape.core.errors import WiretapeError
from wiretape.core.units import format_ms, plural
from wiretape.runs.auditing import Audit, AuditedCall, AuditFinding, audit
from wiretape.runs.describing import describe_audited

_SHOWN_CALLS = 50


def _parse_alias(text: str) -> tuple[str, str]:
    name, _, model = (piece.strip() for piece in text.partition("="))
    if not (name and model):
        raise WiretapeError(f"{text!r} is not NAME=MODEL, such as fast=gpt-4o-mini")
    return name, model


@click.command("audit")
@click.argument("names", nargs=-1, metavar="FRONT BACK")
@sessions_option
@click.option(
    "--alias",
    "aliases",
    multiple=True,
    type=ParsedType("NAME=MODEL", _parse_alias),
    help="Expect the gateway to use MODEL when the app asks for NAME. Can be repeated.",
)
@json_option
@database_option
def command(
    names: tuple[str, ...],
    sessions: tuple[str, ...],
    aliases: tuple[tuple[str, str], ...],
    as_json: bool,
    database: Path,
) -> None:
    """Compare the two sides of a gateway, and say what it hid or changed.

    FRONT was recorded between the app and the gateway, and BACK between the gateway and its provider. Each is
    a session, a tape or a database. Exits with 1 if the gateway hid a failure, or changed text, tool calls,
    usage or the model.

    \b
    Example:
      wiretape audit front back
      wiretape audit app.db gateway.db --alias fast=gpt-4o-mini --json
    """
    front, back = two_runs(names, sessions, database)
    if {call.recording.uid for call in front.calls} & {call.recording.uid for call in back.calls}:
        raise WiretapeError(f"{front.name} and {back.name} hold the same calls: name the two sides")
    result = audit(front.calls, back.calls, dict(aliases))
    is_paired = any(call.backs for call in result.calls)
    if as_json:
        print_json_array(map(describe_audited, result.calls))
    elif is_paired:
        _print_audit(console(), result)
    if not is_paired:
        say(
            f"{front.name} and {back.name} have nothing in common: no call could be paired, by an id or by"
            " its content and time, so nothing was checked.",
            "bold yellow",
        )
    elif 2 * sum((call.added_ms or 0) < -1 for call in result.calls) > len(result.calls):
        warn(f"most calls took longer in {back.name}: name the app's side first")
    sys.exit(any(map(_is_serious, result.calls)))


def _print_audit(screen: Console, result: Audit) -> None:
    with_findings = [call for call in result.calls if call.findings]
    with_findings.sort(key=lambda call: not _is_serious(call))
    for call in with_findings[:_SHOWN_CALLS]:
        upstream = f"  upstream: {', '.join(str(back.id) for back in call.backs) or 'none'}"
        screen.print(Text.assemble((f"Call {call.front.id}", "bold"), (upstream, "dim")))
        for finding, reason in call.findings.items():
            label = Text(f"✗ {finding}", "bold red") if finding.is_serious else Text(f"· {finding}", "yellow")
            line = beside_or_below(Text("  ") + label, Text(printable(reason)), screen.width)
            screen.print(line, soft_wrap=True)
    if len(with_findings) > _SHOWN_CALLS:
        screen.print(
            Text(f"… {plural(len(with_findings) - _SHOWN_CALLS, 'more call')}, which --json lists", "dim")
        )
    if with_findings:
        screen.print()
    paired = [call for call in result.calls if call.backs]
    changed = sum(map(_is_serious, paired))
    verdict = f"hid or changed something in {changed:,}" if changed else "hid and changed nothing"
    summary = f"Paired {len(paired):,} of {plural(len(result.calls), 'call')}. The gateway {verdict}."
    screen.print(Text(summary, "bold red" if changed else "bold green"))
    counts = Counter(finding for call in result.calls for finding in call.findings)
    if counts:
        screen.print(
            f"Findings: {', '.join(f'{counts[each]:,} {each}' for each in AuditFinding if counts[each])}."
        )
    for what, delays in (
        ("to the first token", [call.added_first_token_ms for call in paired]),
        ("to the end", [call.added_ms for call in paired]),
    ):
        if known := [delay for delay in delays if delay is not None]:
            screen.print(
                f"Delay added {what}: median {format_ms(median(known))}, at most {format_ms(max(known))}."
            )
    if result.unclaimed:
        screen.print(f"{plural(len(result.unclaimed), 'call')} upstream could not be paired with the app's.")


def _is_serious(call: AuditedCall) -> bool:
    return any(finding.is_serious for finding in call.findings)
