"""The warm Python has to behave as a real one does, or the tests that it starts prove nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.command import python_with_wiretape
from tests.support.forking import forked_pid
from tests.support.servers import wait_until

ENDINGS = [
    "pass",
    "sys.exit(7)",
    "sys.exit('why')",
    "1 / 0",
    "os.kill(os.getpid(), 9)",
    "os.kill(os.getpid(), 15)",
]
APP = """
import atexit, os, sys
atexit.register(print, "goodbye")
print(sys.argv, sys.path[0], os.getcwd(), os.environ["WORD"], input(), flush=True)
print("note", file=sys.stderr)
"""


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("target", [["app.py"], ["-m", "app"]], ids=" ".join)
def test_a_fork_gives_what_a_new_interpreter_does(target, ending):
    def outcome(python):
        env = os.environ | {"WORD": "été"}
        result = subprocess.run([python, *target, "a b"], input=b"hello", env=env, capture_output=True)
        return result.returncode, result.stdout, result.stderr.splitlines()[-1]

    Path("app.py").write_text(APP + ending)
    assert outcome(python_with_wiretape()) == outcome(sys.executable)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_fork_ends_with_its_stand_in(number):
    Path("app.py").write_text("import signal; signal.pause()")
    python = python_with_wiretape()
    with subprocess.Popen([python, "app.py"]) as stand_in:
        fork = psutil.Process(wait_until(lambda: forked_pid(python, stand_in.pid)))
        stand_in.send_signal(number)
    assert stand_in.returncode == -number
    wait_until(lambda: not fork.is_running())
