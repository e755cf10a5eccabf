"""What `wiretape fork` prints when it ends."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rich.text import Text

from wiretape._forking.local import Fork
from wiretape.cli.options import configuration
from wiretape.cli.output import console, outcome_label, print_table, printable, say, say_command
from wiretape.cli.wording import command_line
from wiretape.core.jsontext import shorten, sorted_json
from wiretape.core.recording import GuardAction, Mark
from wiretape.core.units import format_cost, format_ms, plural
from wiretape.runs.calls import RunCall, sum_up
from wiretape.runs.describing import describe_parting
from wiretape.runs.diffing import diff_runs
from wiretape.runs.transcript import build_transcript

_SHOWN_ANSWERS = 10
_ANSWER_CHARACTERS = 200


def print_parting(fork: Fork, calls: list[RunCall], database: Path) -> bool:
    """Prints where the new run parts from its source, and its cost. Returns whether any call was live."""
    live = [call for call in calls if Mark.REPLAYED not in call.recording.marks]
    if not any(not call.analysis.side_call or call.route for call in live):
        say("No live call was made.")
        return False
    rules = configuration().settings.rules
    old, new = build_transcript(fork.point.seen_by_the_app, rules), build_transcript(calls, rules)
    changes = diff_runs(old, new, rules).changes
    say(describe_parting(changes[0]) if changes else "The runs are alike.", "bold")
    answer = next((change for change in changes if change.side == "answer"), None)
    if answer and answer.calls != changes[0].calls:
        say(f"The answers first differ at turn {answer.turn} of conversation {answer.conversation}.")
    replayed = plural(len(calls) - len(live), "call")
    say(f"Replayed {replayed}, and made {plural(len(live), 'live call')}. {_cost(live)}")
    say_command("Compare them:", command_line(database, "diff", fork.point.source, fork.session))
    return True


def print_samples(fork: Fork, calls: list[RunCall], database: Path) -> None:
    """Prints how the answers to one request ended and what they said, on stdout."""
    # An attempt that the guard made again costs money, but is no answer.
    samples = [c for c in calls if not (c.recording.end and c.recording.end.guard is GuardAction.RETRIED)]
    if not samples:
        say("No call was recorded.")
        return
    original, screen = fork.point.call, console()
    outcomes = Counter(call.analysis.outcome for call in samples)
    ended = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
    failed = sum(bool(call.analysis.failed) for call in samples)
    screen.print(f"{plural(len(samples), 'call')} ({ended}): {failed:,} failed.", style="bold")
    answers: dict[tuple[str, str], list[RunCall]] = {}
    for call in samples:
        answers.setdefault(_answer(call), []).append(call)
    tool_calls = {_tool_calls(call) for call in samples} - {""}
    with_tools = f", with {plural(len(tool_calls), 'distinct tool call')}" if tool_calls else ""
    distinct = {said for _, said in answers} - {""}
    screen.print(f"{plural(len(distinct), 'distinct answer')}{with_tools}.")
    rows: list[list[str | Text]] = []
    for answer, alike in sorted(answers.items(), key=lambda each: -len(each[1]))[:_SHOWN_ANSWERS]:
        said = printable(shorten(answer[1] or alike[0].analysis.reason, _ANSWER_CHARACTERS))
        said += " (as recorded)" if answer == _answer(original) else ""
        rows.append([str(len(alike)), str(alike[0].id), outcome_label(answer[0]), said])
    print_table([">times", ">call", "outcome", "answer"], rows)
    if waits := [ms for call in samples if (ms := call.analysis.first_token_ms) is not None]:
        spread = f", from {format_ms(min(waits))} to {format_ms(max(waits))}" if len(waits) > 1 else ""
        screen.print(f"First token: median {format_ms(median(waits))}{spread}.")
    screen.print(_cost(calls))
    say_command("List them:", command_line(database, "calls", "--session", fork.session))


def _answer(call: RunCall) -> tuple[str, str]:
    said = " ".join(filter(None, [call.analysis.text.strip(), _tool_calls(call)]))
    return call.analysis.outcome, said


def _tool_calls(call: RunCall) -> str:
    return " ".join(f"{each.name}({sorted_json(each.arguments)})" for each in call.analysis.tool_calls)


def _cost(calls: Sequence[RunCall]) -> str:
    totals = sum_up(call for call in calls if not call.analysis.side_call)
    if totals.cost_usd is None:
        return "The cost is unknown."
    unpriced = totals.calls_without_cost
    left_out = f", without {plural(unpriced, 'unpriced call')}" if unpriced else ""
    return f"The cost was {format_cost(totals.cost_usd)}{left_out}."
