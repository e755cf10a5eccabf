"""`wiretape replay`."""

import gc
import sys
from collections.abc import Callable
from dataclasses import Field, fields
from functools import partial
from typing import Any

import click
from rich.text import Text

from wiretape._replaying.handoff import handing_off
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.analysis.analyze import analyze
from wiretape.cli.foreground import PASTE_HINT, Foreground, print_exports
from wiretape.cli.main import as_flag
from wiretape.cli.options import (
    Command,
    WrappingCommand,
    configuration,
    database_option,
    guard_attempts_option,
    guard_option,
    host_option,
    server_port,
    server_port_option,
    sessions_option,
    upstream_ca_option,
    upstream_option,
)
from wiretape.cli.output import beside_or_below, labelled, message_width, outcome_label, printable, say, warn
from wiretape.cli.wording import GUARD_ACTIONS
from wiretape.core.errors import Option, WiretapeError
from wiretape.core.jsontext import shorten
from wiretape.core.units import plural
from wiretape.privacy.redaction import Redactor
from wiretape.privacy.urls import may_hold_secret
from wiretape.replay.matching.drift import drift_report
from wiretape.replay.matching.misses import Miss
from wiretape.replay.matching.modes import MATCHES
from wiretape.replay.player import Play
from wiretape.replay.server import Report

_MAX_REMEMBERED_WARNINGS = 1000


def replay_flags(*names: str) -> Callable[[Command], Command]:
    """Adds the flags that ReplayOptions declares to a command: those named, or else all."""
    flags = [each for each in fields(ReplayOptions) if each.metadata and (each.name in names or not names)]

    def add(command: Command) -> Command:
        for flag in reversed(flags):
            _click_option(flag)(command)
        return command

    return add


def _click_option(flag: Field[Any]) -> Callable[[Command], Command]:
    name, settings = as_flag(Option(flag.name)), dict(flag.metadata)
    if flag.type == bool | None:
        name += f"/--no-{name[2:]}"
    if flag.name == "match":
        settings["type"] = click.Choice(MATCHES, case_sensitive=False)
    if flag.default == ():
        settings |= {"multiple": True, "help": f"{settings['help']} Can be repeated."}
    return click.option(
        name, flag.name, default=flag.default, is_flag=flag.type in (bool, bool | None), **settings
    )


@click.command("replay", cls=WrappingCommand)
@click.argument("sources", nargs=-1, metavar="[SESSION|TAPE]...")
@sessions_option
@replay_flags()
@upstream_option
@upstream_ca_option
@click.option(
    "--proxy", is_flag=True, help="Be a forward proxy too, as with a command, for apps with a fixed URL."
)
@guard_option
@guard_attempts_option
@host_option
@server_port_option
@database_option
def command(
    port: int | None, proxy: bool, wrapped: tuple[str, ...], sessions: tuple[str, ...], **chosen: Any
) -> None:
    """Serve recordings offline, with the same bytes, pace and ending.

    Without a session or a tape, serve the whole database. With a command after --, run it against the
    recordings and exit with its status, or with 1 if a request had no recording.

    \b
    Example:
      wiretape replay checkout -- python app.py
      wiretape replay run.jsonl --match conversation -- claude -p "Fix the test"
      wiretape replay --call 42 --speed 0
      wiretape replay incident.jsonl --fault notice@50% -- python app.py
    """
    chosen["sources"] += sessions
    options = ReplayOptions(
        port=server_port(port, wrapped), proxy=proxy or bool(wrapped), format_option=as_flag, **chosen
    )
    status = 0
    with Foreground(wrapped) as foreground:
        log = _ReplayLog(foreground, wrapped=bool(wrapped))
        with LocalReplay(options, log.note, configuration()) as replay:
            if not (replay.player.library.entries or options.record_missing):
                raise WiretapeError(
                    "there is nothing to replay: no call there has ended and still has its bytes"
                )
            # Or each full collection would walk the whole library while streams wait.
            gc.freeze()
            if wrapped:
                with handing_off(replay) as handoff:
                    status = foreground.run_command(replay.app_variables | handoff.variables)
                    log.served += sum(seen.uid is not None for seen in handoff.read())
            else:
                _announce(replay)
                foreground.wait_for_signal()
        if replay.miss_recorder:
            replay.miss_recorder.add_to_tape()
    _print_summary(replay, log.served, expected_calls=bool(wrapped) and status == 0)
    # A plain server has no run to fail: stopping it is a success.
    is_a_run = options.proxy or options.strict or replay.fails_on_drift
    sys.exit(status or (1 if is_a_run and replay.problems() else 0))


class _ReplayLog:
    def __init__(self, foreground: Foreground, *, wrapped: bool) -> None:
        self.served = 0
        self._foreground = foreground
        self._wrapped = wrapped
        self._rules = configuration().settings.rules
        self._warned: set[str] = set()

    def note(self, event: Report) -> None:
        if isinstance(event, Play):
            self.served += 1
            self._foreground.post(partial(self._play_line, event))
        elif isinstance(event, Miss):
            # A command's misses are given in full when it ends.
            text = event.headline if self._wrapped else str(event)
            self._foreground.post(labelled("✗ Miss:", "bold red", printable(text, lines=True)))
        elif event not in self._warned:
            if len(self._warned) < _MAX_REMEMBERED_WARNINGS:
                self._warned.add(event)
            self._foreground.warn(event)

    def _play_line(self, play: Play) -> Text:
        faults = "".join(f" with {fault.spec}" for fault in play.faults)
        request = Redactor(play.request).request if may_hold_secret(play.request.url) else play.request
        route = shorten(f"{request.method} {request.path}", 100)
        line = Text.assemble(("▶ ", "green"), printable(f"{route}: {play.entry.label}{faults}"))
        # A server may be under load, where judging each call again would disturb the pace of the others.
        notes = [outcome_label(analyze(play.as_asked(), self._rules).outcome)] if self._wrapped else []
        if play.guard:
            notes.append(Text(f"The guard {GUARD_ACTIONS[play.guard]}."))
        return beside_or_below(line, Text("  ").join(notes), message_width())


def _announce(replay: LocalReplay) -> None:
    options, entries = replay.options, replay.player.library.entries
    what = plural(len(entries), "call") if options.call is None else f"{entries[0].label} to any request"
    say(f"Replaying {what} at {replay.endpoint.base_url}. Ctrl-C stops it.", "bold")
    if replay.upstreams.names:
        for base_url, upstream in replay.upstreams.base_urls(replay.endpoint.url).items():
            say(f"{base_url} stands in for {upstream.origin}{upstream.path}.")
    if replay.miss_recorder:
        say(f"Misses go to the real API, and are added to {replay.miss_recorder.destination}.")
    say(PASTE_HINT)
    print_exports(replay.endpoint.variables)


def _print_summary(replay: LocalReplay, served: int, *, expected_calls: bool) -> None:
    recorded = replay.miss_recorder.calls() if replay.miss_recorder else []
    if expected_calls and not (served or recorded or replay.miss_count):
        warn(
            "the command made no calls through wiretape. If its client ignores HTTPS_PROXY, as aiohttp does"
            " without trust_env=True, it may have reached the real API."
        )
    misses = plural(replay.miss_count + len(recorded), "miss")
    say(f"Served {plural(served, 'request')}, with {misses}.", "bold")
    if replay.miss_recorder and (added := replay.miss_recorder.kept):
        failed = sum(bool(analysis.failed) for _, analysis in added)
        say(f"Added {plural(len(added), 'call')} ({failed} failed) to {replay.miss_recorder.destination}.")
    if replay.player.drift and not replay.fails_on_drift:
        say(drift_report(replay.player.drift))
    for problem in replay.problems():
        say(problem, "red")
