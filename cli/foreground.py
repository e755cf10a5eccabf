"""Handles signals, runs the wrapped command and prints, while a server runs on other threads."""

import os
import queue
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, Self

from rich.text import Text

from wiretape._config.environment import ALERT_VARIABLE, PASSWORD_VARIABLE
from wiretape.cli.output import say, warning_line
from wiretape.core.errors import WiretapeError
from wiretape.core.units import plural
from wiretape.net.listening import raise_file_limit, restore_file_limit

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class CommandError(WiretapeError):
    """The command cannot be started."""

    exit_status = 127


def check_command(command: Sequence[str]) -> None:
    """Raises CommandError if the command cannot be found or run."""
    if command and not shutil.which(command[0]):
        why = "it is not an executable file" if os.path.exists(command[0]) else "there is no such command"
        hint = " (leave out the quotes around it)" if " " in command[0] else ""
        raise CommandError(f"cannot run {command[0]}: {why}{hint}")


def start_command(
    command: Sequence[str], variables: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    environ = {**os.environ, **variables}
    # An agent that prints its environment would get this secret into a recording.
    environ.pop(ALERT_VARIABLE, None)
    try:
        # Inherited descriptors stay open, as a shell's `<(…)` needs. wiretape's own are never passed on.
        return subprocess.Popen(
            command,
            env=environ,
            close_fds=False,
            preexec_fn=restore_file_limit,
            **options,
        )
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from error


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def _in_the_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


#: Lines wait here while the terminal is slow or a command has it. Past this, the oldest are dropped.
_MAX_WAITING_LINES = 1000
PASTE_HINT = "Give your app the base URL, or paste these into its shell:"
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ONLY_FORWARDED = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Foreground:
    """Owns the signal handlers and the terminal while its block runs."""

    def __init__(self, command: Sequence[str]) -> None:
        check_command(command)
        self._command = command
        self._child: subprocess.Popen[bytes] | None = None
        # A SimpleQueue, because a signal handler may use it.
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._lines: deque[Text | Callable[[], Text]] = deque(maxlen=_MAX_WAITING_LINES)
        self._dropped = 0
        self._wake = threading.Event()
        self._closed = False
        self._printer = threading.Thread(target=self._print_lines, daemon=True)

    def __enter__(self) -> Self:
        raise_file_limit()
        numbers = (*_STOPPING, *_ONLY_FORWARDED) if self._command else _STOPPING
        # Under nohup, a hang-up has to stay ignored.
        handled = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._on_signal) for number in handled}
        # A command may be drawing on the whole screen, so on a terminal the lines wait until it has ended.
        if not (self._command and sys.stderr.isatty()):
            self._printer.start()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._closed = True
        self._wake.set()
        if self._printer.is_alive():
            self._printer.join()
        self._print_waiting()

    def post(self, line: Text | Callable[[], Text]) -> None:
        """Queues a line to print, from any thread, without waiting. A costly line can be a function."""
        self._dropped += len(self._lines) == _MAX_WAITING_LINES
        self._lines.append(line)
        self._wake.set()

    def warn(self, message: str) -> None:
        self.post(warning_line(message))

    def signalled(self) -> bool:
        return not self._signals.empty()

    def wait_for_signal(self) -> int:
        return self._signals.get()

    def run_command(self, variables: Mapping[str, str]) -> int:
        """Runs the wrapped command, and returns its exit status as a shell would give it."""
        if self.signalled():
            return shell_status(-self.wait_for_signal())
        self._child = start_command(self._command, variables)
        while self.signalled():
            self._child.send_signal(self.wait_for_signal())
        return shell_status(self._child.wait())

    def stop_command(self) -> None:
        """Asks the wrapped command to end, from any thread."""
        self._on_signal(signal.SIGTERM, None)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if self._child and self._child.returncode is None:
            # The terminal has sent it these already, and a second Ctrl-C would cut its clean-up short.
            if not (number in _FROM_THE_KEYBOARD and _in_the_foreground()):
                self._child.send_signal(number)
        else:
            self._signals.put(number)

    def _print_lines(self) -> None:
        while not self._closed:
            self._wake.wait()
            self._wake.clear()
            self._print_waiting()

    def _print_waiting(self) -> None:
        while self._lines:
            if dropped := self._dropped:
                self._dropped -= dropped
                say(f"({plural(dropped, 'line')} not shown)", "dim")
            line = self._lines.popleft()
            say(line if isinstance(line, Text) else line())


def print_exports(variables: Mapping[str, str]) -> None:
    """Prints the variables as `export` lines. A password is left for the shell to fill in."""
    for name, value in variables.items():
        before, login, address = value.partition("://wiretape:")
        if login:
            print(f'export {name}="{before}{login}${{{PASSWORD_VARIABLE}}}@{address.rpartition("@")[2]}"')
        else:
            print(f"export {name}={shlex.quote(value)}")
    sys.stdout.flush()
