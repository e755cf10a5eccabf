"""`wiretape worker`."""

import logging
import sys
from contextlib import suppress

import click

from wiretape._replaying.worker import Worker
from wiretape.cli.output import printable


@click.command("worker")
def command() -> None:
    """Serve tapes to JavaScript tests, over standard input and output.

    The npm package starts it, so there is no need to run it by hand. It ends when its input does.

    \b
    Example:
      wiretape worker
    """
    logging.basicConfig(format="wiretape: %(message)s")
    worker = Worker(lambda note: click.echo(f"wiretape: {printable(note)}", err=True))
    with suppress(BrokenPipeError):
        worker.serve(sys.stdin.buffer, sys.stdout.buffer)
