"""Runs the user's command as a child that behaves as if wiretape were not there."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from wiretape.net.descriptors import restore_file_limit
from wiretape.streams.errors import WiretapeError

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class CommandError(WiretapeError):
    """The command cannot be started."""

    exit_status = 127


def check_command(command: Sequence[str]) -> None:
    if command and not shutil.which(command[0]):
        why = "it is not an executable file" if os.path.exists(command[0]) else "there is no such command"
        hint = " (leave out the quotes around it)" if " " in command[0] else ""
        raise CommandError(f"cannot run {command[0]}: {why}{hint}")


def start_command(
    command: Sequence[str], variables: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    try:
        # Inherited descriptors stay open, as a shell's `<(…)` needs. wiretape's own are never passed on.
        return subprocess.Popen(
            command,
            env={**os.environ, **variables},
            close_fds=False,
            preexec_fn=restore_file_limit,
            **options,
        )
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from error


def forward_signal(child: subprocess.Popen[bytes], number: int) -> None:
    """A terminal sends Ctrl-C to the child itself, and a second one would cut its clean-up short."""
    if not (number in _FROM_THE_KEYBOARD and _in_the_foreground()):
        child.send_signal(number)


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def _in_the_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
