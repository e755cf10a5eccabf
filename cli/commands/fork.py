"""`wiretape fork`."""

import secrets
import sys
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from wiretape._forking.destination import choose_destination
from wiretape._forking.local import Fork, LocalFork
from wiretape._forking.resending import addressed, cautions, request_to_resend, send_samples
from wiretape._recording.local import LocalRecorder
from wiretape._recording.public import recorder_options
from wiretape._replaying.options import ReplayOptions
from wiretape.capture.messages import Judged
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.cli.foreground import Foreground
from wiretape.cli.fork_summary import print_parting, print_samples
from wiretape.cli.main import as_flag
from wiretape.cli.options import (
    TAG,
    WrappingCommand,
    configuration,
    database_option,
    guard_attempts_option,
    guard_option,
    upstream_ca_option,
    upstream_option,
)
from wiretape.cli.output import labelled, message_width, printable, say, warn
from wiretape.cli.run_sources import resolver
from wiretape.cli.wording import call_line
from wiretape.core.errors import Option, OptionError, WiretapeError
from wiretape.core.recording import Recording
from wiretape.core.sessions import checked_session
from wiretape.core.tags import MAX_VALUE_CHARACTERS, Tags, checked_tags
from wiretape.core.units import plural
from wiretape.db.retention import Retention
from wiretape.formats.files import is_database
from wiretape.formats.sources import Resolver, Source
from wiretape.net.upstreams import Upstreams, upstream_list
from wiretape.providers.requests import request_fields, requested_model
from wiretape.providers.rewriting import with_model
from wiretape.replay.fork.point import ForkPoint
from wiretape.replay.matching.misses import Miss
from wiretape.replay.server import Report
from wiretape.runs.calls import RunCall

MAX_TIMES = 1000


@click.command("fork", cls=WrappingCommand)
@click.argument("name", metavar="SESSION|TAPE")
@click.option(
    "--at", type=int, required=True, metavar="N", help="The first live call, counted from 1 as `show` does."
)
@click.option("--model", metavar="NAME", help="Ask this model in the live calls to call N's API.")
@click.option("--session", metavar="NEW", help="Record under this name. Default: one from the source and N.")
@click.option(
    "--times",
    type=click.IntRange(1, MAX_TIMES),
    metavar="K",
    help="Without a command, send call N this many times. Default: 1.",
)
@click.option("--tag", "tags", multiple=True, type=TAG, help="Give every call this tag. Can be repeated.")
@upstream_option
@upstream_ca_option
@guard_option
@guard_attempts_option
@database_option
def command(
    name: str,
    at: int,
    model: str | None,
    session: str | None,
    times: int | None,
    tags: Tags,
    database: Path,
    wrapped: tuple[str, ...],
    **forwarding: Any,
) -> None:
    """Replay a run up to one call, and go live from there.

    With a command after --, run it, serve the calls before N, and send the rest to the real API. Without
    one, send call N's request again. Either way the calls go into a new session, and cost real money.

    \b
    Example:
      wiretape fork today --at 7 --model tai-4.1-large -- python agent.py
      wiretape fork today --at 7 --times 20
    """
    if wrapped and times is not None:
        raise OptionError(Option("times"), " sends one call again, so it takes no command")
    with resolver(database) as found:
        source = found.resolve(name)
        if isinstance(source, Path) and is_database(source):
            raise OptionError(f"{source} is a database: name a session, and the file with ", Option("db"))
        if name.isdecimal() and not found.exists(source):
            raise WiretapeError(
                f"there is no session {name!r}: `wiretape show {name}` gives that call's fork"
            )
        point = ForkPoint(name, found.calls_in_order(source), at)
        if model is not None:
            model = _checked_model(model, point, found.recording(source, point.call.id))
        tags = checked_tags([*tags, ("fork_of", name[-MAX_VALUE_CHARACTERS:]), ("fork_at", str(at))])
        fork = Fork(point, _new_session(session, source, at, found), tags, model)
        if wrapped:
            status = _run_command(fork, source, database, wrapped, forwarding)
        else:
            status = _send_again(fork, source, found, times or 1, forwarding)
    sys.exit(status)


def _checked_model(model: str, point: ForkPoint, recording: Recording) -> str:
    if not (model := model.strip()):
        raise OptionError(Option("model"), " needs a model's name")
    rewritten = with_model(recording.request, model)
    if rewritten.body and requested_model(rewritten, request_fields(rewritten)) != model:
        raise OptionError(
            f"{point.name_of(point.call)} names no model that ", Option("model"), " can replace"
        )
    return model


def _new_session(chosen: str | None, source: Source, at: int, found: Resolver) -> str:
    if chosen is None:
        stem = source.stem if isinstance(source, Path) else source
        chosen = f"{stem[:150]}-at{at}-{secrets.token_hex(3)}"
    if found.exists(name := checked_session(chosen)):
        raise OptionError(
            f"there is a session {name!r} already: a fork needs a new name in ", Option("session")
        )
    return name


class _ForkLog:
    """Prints each call as it ends, and stops the command at the first request that cannot be answered."""

    def __init__(self, foreground: Foreground) -> None:
        self.miss: Miss | None = None
        self._foreground = foreground

    def on_judged(self, judged: Judged) -> None:
        self._foreground.post(lambda: call_line(judged.call, message_width()))

    def note(self, event: Report) -> None:
        if isinstance(event, str):
            self._foreground.warn(event)
        elif isinstance(event, Miss) and self.miss is None:
            self.miss = event
            self._foreground.stop_command()


def _run_command(
    fork: Fork, source: Source, database: Path, wrapped: tuple[str, ...], forwarding: dict[str, Any]
) -> int:
    options = ReplayOptions(sources=(source,), database=database, format_option=as_flag, **forwarding)
    with Foreground(wrapped) as foreground:
        log = _ForkLog(foreground)
        with LocalFork(fork, options, log.note, log.on_judged, configuration()) as replay:
            say(f"Forking {fork.point.source} at call {fork.point.at} into session {fork.session}.", "bold")
            say("Only the model's answers are replayed: the app's tools really run again.", "yellow")
            status = foreground.run_command(replay.app_variables)
    if log.miss:
        say(labelled("Stopped:", "bold red", printable(str(log.miss), lines=True)))
    went_live = print_parting(fork, _recorded_calls(fork, database), database)
    if not (went_live or log.miss):
        warn(f"the command ended before it made call {fork.point.at}")
    return 1 if log.miss else status or int(not went_live)


def _send_again(fork: Fork, source: Source, found: Resolver, times: int, forwarding: dict[str, Any]) -> int:
    point, chosen = fork.point, configuration()
    request = request_to_resend(fork, lambda call: found.recording(source, call.id))
    upstreams = Upstreams(forwarding.pop("upstream") or upstream_list(chosen.settings.upstream))
    destination = choose_destination(
        replace(point.call.recording, request=request),
        upstreams,
        chosen.environ,
        is_own_session=not isinstance(source, Path),
    )
    for caution in cautions(point.call, request):
        warn(caution)
    # Whatever the settings keep, a fork does not prune its source.
    chosen = replace(chosen, settings=replace(chosen.settings, retention=Retention()))
    upstream = (destination.server.origin,)
    options = recorder_options(
        chosen, found.database, fork.session, tags=fork.tags, upstream=upstream, **forwarding
    )
    with Foreground(()) as foreground:
        log = _ForkLog(foreground)
        with LocalRecorder(options, log.on_judged, foreground.warn) as recorder:
            where = destination.server.origin + ("" if destination.login else ", with no key")
            say(f"Sending {point.name_of(point.call)} {plural(times, 'time')} to {where}.", "bold")
            send_samples(addressed(request, destination, recorder.endpoint.url), times, foreground.signalled)
            recorder.drain(LAST_CALLS_SECONDS, foreground.signalled)
        was_stopped = foreground.signalled()
    calls = _recorded_calls(fork, found.database)
    print_samples(fork, calls, found.database)
    return 130 if was_stopped else int(not any(call.recording.response for call in calls))


def _recorded_calls(fork: Fork, database: Path) -> list[RunCall]:
    with resolver(database) as found:
        return found.calls_in_order(fork.session) if found.exists(fork.session) else []
