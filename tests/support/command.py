"""Runs the installed `wiretape` command."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from wiretape.cli.main import main

WIRETAPE = str(Path(sys.executable).with_name("wiretape"))


def invoke(*arguments, status=0):
    """Run a command in this process, which is much quicker. An exception that escapes fails the test."""
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run(*arguments, status=0, **options):
    """Run a command as a process of its own."""
    command = [WIRETAPE, *map(str, arguments)]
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
