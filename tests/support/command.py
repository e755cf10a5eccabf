"""Runs the installed `wiretape` command."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from tests.support.forking import warm_python
from wiretape.cli.main import main

WIRETAPE = str(Path(sys.executable).with_name("wiretape"))
_SLOW_TO_IMPORT = (
    "genai_prices.data",
    "platformdirs",
    "pytest",
    "rich.console",
    "sqlite_utils",
    "wiretape._recording.process",
    "wiretape.addon.proxy",
    "wiretape.capture.writer",
    "wiretape.cli.commands.record",
    "wiretape.cli.commands.replay",
    "wiretape.cli.commands.sweep",
    "wiretape.cli.main",
    "wiretape.net.certificates",
)


def python_with_wiretape():
    """Use it in place of `sys.executable`, to start wiretape or pytest without waiting for their imports."""
    return warm_python(*_SLOW_TO_IMPORT)


def command_line(*arguments, cold=False):
    """Runs the installed script: in a fork of a warm Python, or if `cold`, just as a user's shell would."""
    script = [WIRETAPE, *map(str, arguments)]
    return script if cold else [python_with_wiretape(), *script]


def dashboard_command_line(*arguments):
    """Like `command_line`, from a Python that has also imported Datasette."""
    modules = ("genai_prices.data", "wiretape.cli.commands.dashboard", "wiretape.dashboard.server")
    return [warm_python(*modules), WIRETAPE, *map(str, arguments)]


def invoke(*arguments, status=0):
    """Run a command in this process, which is much quicker. An exception that escapes fails the test."""
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def run(*arguments, status=0, cold=False, **options):
    """Run a command as a process of its own."""
    command = command_line(*arguments, cold=cold)
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
    assert "Traceback" not in result.stderr or status != 0, result.stderr
    assert result.returncode == status, result.stdout + result.stderr
    return result


def refusal(*arguments):
    """The one line with which a command refuses bad input."""
    result = invoke(*arguments, status=1)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def calls(*arguments):
    return json.loads(invoke("calls", "--json", "--limit", 0, *arguments).stdout)
