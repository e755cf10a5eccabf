"""`wiretape record`."""

import re
import signal
import sys
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from wiretape._config.environment import ALERT_VARIABLE
from wiretape._recording.local import LocalRecorder, RecorderOptions
from wiretape._recording.public import recorder_options
from wiretape.capture.messages import Judged
from wiretape.capture.spool import LAST_CALLS_SECONDS
from wiretape.cli.foreground import PASTE_HINT, Foreground, print_exports
from wiretape.cli.options import (
    TAG,
    WrappingCommand,
    configuration,
    database_option,
    guard_attempts_option,
    guard_option,
    host_option,
    server_port,
    server_port_option,
    upstream_ca_option,
    upstream_option,
)
from wiretape.cli.output import message_width, printable, say, say_command, warn
from wiretape.cli.wording import CallCounts, call_line, command_line
from wiretape.core.errors import WiretapeError
from wiretape.core.units import plural
from wiretape.db.reports.failures import settings_line

_NO_CALLS = {
    True: "the command made no calls through wiretape. It has to take its base URL from WIRETAPE_URL, or"
    " from a provider's variable such as OPENAI_BASE_URL. If its URL is fixed, leave out --upstream.",
    False: "the command made no LLM calls through wiretape. Its client may ignore HTTPS_PROXY (aiohttp needs"
    " trust_env=True), or its API may be one that only --store-host HOST would store.",
}


@click.command("record", cls=WrappingCommand)
@upstream_option
@upstream_ca_option
@click.option(
    "--session", metavar="NAME", help="Record under this name. Default: one from the command and time."
)
@click.option("--tag", "tags", multiple=True, type=TAG, help="Give every call this tag. Can be repeated.")
@click.option(
    "--store-host",
    "store_hosts",
    multiple=True,
    metavar="HOST",
    help="Store every call to this host, not only LLM calls and streams. Takes * and can be repeated.",
)
@click.option(
    "--tunnel-host",
    "tunnel_hosts",
    multiple=True,
    metavar="HOST",
    help="Leave this host's traffic undecrypted and unrecorded. Takes * and can be repeated.",
)
@click.option(
    "--mode",
    metavar="MODE",
    help="mitmproxy's kind of forward proxy: regular (the default), socks5, transparent, or local[:PROCESS].",
)
@click.option(
    "--engine",
    type=click.Choice(["relay", "mitmproxy"], case_sensitive=False),
    help="What forwards the traffic. Default: with --upstream the relay, which costs far less.",
)
@guard_option
@guard_attempts_option
@host_option
@server_port_option
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65_535),
    metavar="N",
    help="Serve /metrics and /healthz on this port.",
)
@click.option(
    "--alert",
    metavar="URL",
    envvar=ALERT_VARIABLE,
    help="Post to this webhook when a host, or the database, starts or stops failing."
    f" Default: {ALERT_VARIABLE}.",
)
@database_option
def command(
    database: Path, session: str | None, port: int | None, wrapped: tuple[str, ...], **chosen: Any
) -> None:
    """Record an app's LLM calls, and say how each really ended.

    With a command after --, run it with its calls routed through wiretape, and exit with its status. Without
    one, print the variables for your app and record until Ctrl-C.

    \b
    Example:
      wiretape record -- python app.py
      wiretape record --upstream https://api.artfical.com/v1 --session checkout
      wiretape record --upstream openai=https://api.openai.com/v1 --upstream local=http://gpu:8000/v1
    """
    chosen["mode"] = None if chosen["mode"] is None else _checked_mode(chosen["mode"])
    options = recorder_options(
        configuration(), database, session, wrapped, port=server_port(port, wrapped), **chosen
    )
    counts = CallCounts()
    status = 0
    with Foreground(wrapped) as foreground:

        def on_judged(judged: Judged) -> None:
            counts.add(judged.call)
            foreground.post(lambda: call_line(judged.call, message_width()))

        with LocalRecorder(options, on_judged, foreground.warn) as recorder:
            if wrapped:
                status = foreground.run_command(recorder.endpoint.variables)
                recorder.drain(LAST_CALLS_SECONDS, foreground.signalled)
            else:
                _announce(recorder, options, database)
                if foreground.wait_for_signal() != signal.SIGINT:
                    _let_calls_finish(recorder, configuration().settings.drain_seconds, foreground)
    health = recorder.spool.health
    unstored = health.ended_calls + health.lost_calls - counts.outcomes.total()
    if counts.outcomes or not unstored:
        _print_summary(counts, options, database, status if wrapped else None)
    if unstored > 0:
        warn(f"{plural(unstored, 'call')} passed through, but could not be stored or judged")
    sys.exit(status)


def _checked_mode(text: str) -> str:
    name, colon, processes = text.strip().partition(":")
    mode = re.sub(r"^socks$", "socks5", name.lower()) + colon + processes
    if not re.fullmatch(r"regular|socks5|transparent|local(:[^@]+)?", mode):
        raise WiretapeError(
            f"{text!r} is not a mode: the modes are regular, socks5, transparent and local[:PROCESS]"
        )
    return mode


def _announce(recorder: LocalRecorder, options: RecorderOptions, database: Path) -> None:
    endpoint = recorder.endpoint
    say(f"Recording session {options.session} into {database}. Ctrl-C stops it.", "bold")
    if recorder.monitoring.metrics_url:
        say(f"Metrics are at {recorder.monitoring.metrics_url}")
    if options.alert:
        say("Alerts are posted to the webhook.")
    if not options.upstream:
        say(f"The proxy is at {endpoint.url}. Paste these into your app's shell:")
    else:
        for base_url, upstream in recorder.upstreams.base_urls(endpoint.url).items():
            say(f"Calls to {base_url} go on to {upstream.origin}{upstream.path}.")
        say(PASTE_HINT)
    print_exports(endpoint.variables)


def _let_calls_finish(recorder: LocalRecorder, seconds: float, foreground: Foreground) -> None:
    if recorder.stop_listening():
        foreground.warn(f"stopping, after up to {seconds:g} s for the calls that have begun")
    recorder.drain(seconds, foreground.signalled)


def _print_summary(counts: CallCounts, options: RecorderOptions, database: Path, status: int | None) -> None:
    """Prints what was recorded, and what to do next. `status` is the wrapped command's, if any."""
    wrapped = status is not None
    if not counts.outcomes:
        if status:
            warn(f"the command made no LLM calls through wiretape before it exited with {status}")
        elif wrapped:
            warn(_NO_CALLS[bool(options.upstream)])
        else:
            say("No calls were recorded.")
        return
    say(f"Session {options.session} got {counts}.", "bold")
    if counts.last_failure:
        say_command("See the last failure:", command_line(database, "show", counts.last_failure))
    if hosts := counts.done_watch.hosts:
        reanalyze = command_line(database, "reanalyze")
        say(
            f"Every stream from {', '.join(hosts)} closed cleanly after its stop reason, without [DONE].\n"
            f"If that is normal there, put this in wiretape.toml and run {reanalyze}:",
            "yellow",
        )
        setting = settings_line([*configuration().settings.hosts_without_done, *hosts])
        say(Text(f"  {printable(setting)}"))
    replay = command_line(database, "replay", options.session)
    say_command("Replay it all:", f"{replay} -- COMMAND" if wrapped else replay)
