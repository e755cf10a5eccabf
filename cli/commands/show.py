"""`wiretape show`."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from sqlite3 import Connection

import click
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wiretape.analysis.analyze import ANALYZER_VERSION
from wiretape.analysis.user_text import question
from wiretape.cli.options import configuration, database_option, json_option
from wiretape.cli.output import console, local_time, outcome_label, print_json, printable, say, say_command
from wiretape.cli.run_sources import resolver
from wiretape.cli.transcript import TranscriptPrinter
from wiretape.cli.wording import GUARD_ACTIONS, command_line
from wiretape.core.errors import WiretapeError
from wiretape.core.escaping import abridged
from wiretape.core.parts import Part, PartKind
from wiretape.core.recording import Ending, Mark
from wiretape.core.rules import Outcome
from wiretape.core.tags import format_tags
from wiretape.core.units import format_cost, format_count, format_ms, format_size, plural
from wiretape.db.connection import snapshot
from wiretape.db.load import UnknownCallError, find_call, load_recording
from wiretape.db.reports.listing import CallRow, call_details, get_call, place_in_session
from wiretape.db.runs import load_run
from wiretape.formats.files import is_database
from wiretape.formats.sources import NamedRun, Resolver, Source
from wiretape.runs.caching import CacheMiss, cache_miss
from wiretape.runs.describing import describe_transcript
from wiretape.runs.transcript import build_transcript
from wiretape.runs.wording import other_choices, part_text, tool_call_text

_SHOWN_CHARACTERS = 6000
_TITLES = {
    PartKind.REASONING: "Reasoning",
    PartKind.ASSISTANT_TEXT: "Answer",
    PartKind.REFUSAL: "Refusal",
    PartKind.TOOL_CALL: "Tool calls",
    PartKind.TOOL_RESULT: "Tool results",
}
_PRUNED = "This call's bytes were pruned, so it has no text and cannot be replayed."


@click.command("show")
@click.argument("names", nargs=-1, metavar="[SESSION | FILE] [ID]")
@click.option("--session", metavar="NAME", help="Show this session turn by turn.")
@click.option("--full", is_flag=True, help="Show long texts whole.")
@json_option
@click.option("--raw", is_flag=True, help="Write the response's body as it was received.")
@database_option
def command(
    names: tuple[str, ...], session: str | None, full: bool, as_json: bool, raw: bool, database: Path
) -> None:
    """Show one call in full, or a session, a tape or a HAR file as a transcript.

    ID is the call's number, its uid, or the first eight or more characters of its uid. The calls of a file
    count from 1.

    \b
    Example:
      wiretape show 42
      wiretape show 42 --raw > response.sse
      wiretape show --session checkout
      wiretape show bug.yaml
      wiretape show bug.yaml 2
    """
    if as_json and raw:
        raise WiretapeError("choose one of --json and --raw")
    with resolver(database) as found:
        source, reference = _source_and_call(found, names, session)
        if reference is not None:
            _show_call(found, source, reference, as_json=as_json, raw=raw, full=full)
        elif raw:
            raise click.UsageError("--raw is for one call.")
        elif source is not None:
            run = found.run(str(source)) if isinstance(source, Path) else found.session_run(source)
            _show_run(run, found.database, as_json=as_json, full=full)


def _source_and_call(
    found: Resolver, names: tuple[str, ...], session: str | None
) -> tuple[Source | None, str | None]:
    match names, session:
        case (), str():
            return found.resolve(session), None
        case (name,), None:
            source = found.resolve(name)
            is_run = not name.isdecimal() and (isinstance(source, Path) or found.exists(source))
            return (source, None) if is_run else (None, name)
        case (name, reference), None if isinstance(file := found.resolve(name), Path):
            return file, reference
    raise click.UsageError("Give a call's ID, --session NAME, a file, or a file and an ID.")


def _show_run(run: NamedRun, database: Path, *, as_json: bool, full: bool) -> None:
    transcript = build_transcript(run.calls, configuration().settings.rules)
    if as_json:
        print_json(describe_transcript(run.name, transcript))
        return
    printer = TranscriptPrinter(full=full)
    printer.print(run.name, transcript)
    sys.stdout.flush()
    say()
    if printer.abridged:
        say("Long texts are abridged: --full shows them whole.", "dim")
    if places := [call.place for call in run.calls if call.place and not call.recording.script]:
        failed = (call.place for call in run.calls if call.analysis.failed)
        fork = command_line(database, "fork", run.name, "--at", next(failed, max(places)))
        say_command("Go live from a call:", f"{fork} -- COMMAND", "dim")


def _show_call(
    found: Resolver, file: Source | None, reference: str, *, as_json: bool, raw: bool, full: bool
) -> None:
    connection = found.open_as_database(file) if isinstance(file, Path) else found.connection
    database = file if isinstance(file, Path) and is_database(file) else found.database
    with snapshot(connection):
        try:
            call_id = find_call(connection, reference)
        except UnknownCallError:
            if file is None:
                raise
            raise WiretapeError(f"there is no call {reference}: `wiretape calls {file}` lists them") from None
        call = get_call(connection, call_id)
        if raw and Mark.PRUNED in call["marks"]:
            raise WiretapeError(f"call {call_id} has no body to write: its bytes were pruned")
        shown = load_recording(connection, call_id).body if raw else call | call_details(connection, call_id)
        context = {} if raw or as_json else _run_context(connection, call)
        place = place_in_session(connection, call_id)
    if isinstance(shown, bytes):
        _write_raw(shown)
    elif as_json:
        print_json(shown)
    else:
        tape = [] if file in (None, database) else [file]
        source, at = (file, call_id) if tape else (call["session"], place)
        commands = {
            "Send it again, live": command_line(database, "fork", source, "--at", at),
            "Replay it": command_line(database, "replay", *tape, "--call", call_id),
        }
        _print_call(console(), shown | context, commands, full=full)
        if call["analyzer_version"] < ANALYZER_VERSION and Mark.PRUNED not in call["marks"]:
            reanalyze = command_line(database, "reanalyze")
            say_command("Older rules gave this verdict. To apply today's:", reanalyze, "yellow")


def _run_context(connection: Connection, call: CallRow) -> CallRow:
    rules = configuration().settings.rules
    *earlier, this = load_run(connection, list(filter(None, [call["previous"], call["id"]])), rules)
    miss = cache_miss(earlier[0], this, rules) if earlier else None
    asked = question(this.prompt.parts)
    asked_earlier = None if asked[-100:] in this.analysis.prompt else asked
    choices = [(label.capitalize(), text) for label, text in other_choices(this.reply)]
    sections = [*_answer_sections(this.reply.parts), *choices]
    return {"cache_miss": miss, "question": asked_earlier, "sections": sections}


def _answer_sections(blocks: Iterable[Part]) -> Iterator[tuple[str, str]]:
    """Yields a title and a text for each run of blocks of one kind."""
    for kind, parts in groupby(blocks, lambda part: part.kind):
        yield _TITLES.get(kind, "Other output"), "\n".join(map(_block_text, parts))


def _block_text(part: Part) -> str:
    return tool_call_text(part.name or "", part.text) if part.kind is PartKind.TOOL_CALL else part_text(part)


def _write_raw(body: bytes) -> None:
    if sys.stdout.isatty():
        print(printable(body.decode(errors="backslashreplace"), lines=True))
    else:
        sys.stdout.buffer.write(body)


def _print_call(screen: Console, call: CallRow, commands: dict[str, str], *, full: bool) -> None:
    screen.print(Text.assemble((f"Call {call['id']}  ", "bold"), outcome_label(call["outcome"])))
    screen.print(printable(call["reason"]), end="\n\n")
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    for name, value in _facts(call).items():
        if value:
            facts.add_row(name, printable(value))
    screen.print(facts)
    asked = ("Question", call["question"]), ("Latest prompt", call["prompt"])
    for title, text in (*asked, *call["sections"], ("Error", call["error"])):
        if text:
            body = Text(printable(text if full else abridged(text, _SHOWN_CHARACTERS), lines=True))
            if title == "Answer" and call["notice"]:
                body.highlight_words([printable(call["notice"], lines=True)], "bold red")
            screen.print(Text(f"\n{title}", "bold"))
            screen.print(Padding(body, (0, 0, 0, 2), expand=False))
            if len(text) > _SHOWN_CHARACTERS and not full:
                screen.print(Text("  --full shows it whole.", "dim"))
    if Mark.PRUNED in call["marks"]:
        screen.print(f"\n{_PRUNED}")
        return
    for title, line in commands.items():
        screen.print(Text.assemble((f"\n{title}:\n", "bold"), f"  {printable(line)}"), soft_wrap=True)


def _facts(call: CallRow) -> dict[str, str | None]:
    timings = {"first token": "first_token_ms", "longest gap": "max_gap_ms", "in all": "duration_ms"}
    known = [f"{name} {format_ms(call[field])}" for name, field in timings.items() if call[field] is not None]
    started = f"{local_time(call['started_at'])} in session {call['session']}"
    return {
        "guard": GUARD_ACTIONS.get(call["guard"]),
        "warnings": ", ".join(call["warnings"]),
        "request": _request(call),
        "response": _response(call),
        "ending": _ending(call),
        "marks": ", ".join(call["marks"]),
        "model": _model(call["request_model"], call["response_model"]),
        "tokens": _tokens(call),
        "cost": None if call["cost_usd"] is None else format_cost(call["cost_usd"]),
        "cache": _cache(call["cache_miss"]),
        "timing": ", ".join(known),
        "started": " on ".join(filter(None, [started, call["machine"]])),
        "request id": call["request_id"],
        "continues": call["previous"] and f"call {call['previous']}",
        "retry of": call["retry_of"] and f"call {call['retry_of']}",
        "tags": format_tags(call["tags"].items()),
        "uid": call["uid"],
    }


def _cache(miss: CacheMiss | None) -> str | None:
    if miss and miss.place:
        return f"{miss.reason} {miss.before!r} became {miss.after!r}."
    return miss.reason if miss else None


def _request(call: CallRow) -> str:
    if call["transport"] == "websocket":
        return f"a turn on the WebSocket at {call['url']}"
    return f"{call['method']} {call['url']}"


def _response(call: CallRow) -> str | None:
    if not call["status"]:
        return None
    events, size = plural(call["event_count"], "event"), format_size(call["byte_count"])
    if call["transport"] == "websocket":
        return f"{call['dialect']}: {events} in {plural(call['chunk_count'], 'message')}, {size}"
    chunks = plural(call["chunk_count"], "chunk")
    return f"HTTP {call['status']}, {call['dialect']}: {events} in {chunks}, {size}"


def _ending(call: CallRow) -> str:
    ending: str = call["ending"] or ""
    if ending == Ending.CLIENT_CLOSED and (call["failed"] is False or call["outcome"] == Outcome.NOTICE):
        ending += " once the answer was over"
    if call["finish_reason"]:
        ending += f", finish reason {call['finish_reason']}"
    return ending


def _model(asked: str | None, answered: str | None) -> str | None:
    if asked and answered and asked != answered:
        return f"{answered}, asked for as {asked}"
    return answered or asked


def _tokens(call: CallRow) -> str:
    if (call["input_tokens"], call["output_tokens"]) == (None, None):
        return "not reported"
    details = {name: call[f"{name}_tokens"] for name in ("cached", "reasoning")}
    among = "".join(f", {count:,} {name}" for name, count in details.items() if count)
    return f"{format_count(call['input_tokens'])} in, {format_count(call['output_tokens'])} out{among}"
