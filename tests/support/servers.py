"""wiretape's servers as real processes, and ways to wait for what they do."""

import os
import re
import shlex
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from tests.support import chat
from tests.support.command import command_line, python_with_wiretape
from tests.support.forking import forked_pid


def wait_until(condition, seconds=40):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.02)
    return value


def query(database, sql, *values):
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True, timeout=30)) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(sql, values).fetchall()


def judged(database, count, where="1"):
    """The calls' rows, once this many have their verdict."""
    sql = f"SELECT * FROM calls WHERE outcome != 'in_progress' AND {where} ORDER BY id"
    return wait_until(lambda: rows if len(rows := query(database, sql)) >= count else None)


def files_holding(secret, folder):
    return [
        path for path in Path(folder).rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]


class Running:
    """`wiretape record` or `wiretape replay`, started on a free port.

    It is forked from a warm Python, and `process` is its stand-in. A test that kills or suspends `process`,
    or looks at it from outside, passes `cold=True`, which makes it the installed command itself.
    """

    def __init__(self, *arguments, env=None, prefix=(), cold=False, **options):
        # A fork would get neither what a prefix sets up nor what most of Popen's options do.
        self._cold = bool(cold or prefix or options.keys() - {"cwd", "stdin"})
        self._out, self._err = tempfile.TemporaryFile("a+"), tempfile.TemporaryFile("a+")  # noqa: SIM115
        if arguments[0] == "record" and "--db" not in arguments and not (self._cold or env):
            chat.create_database(Path(options.get("cwd", "."), "wiretape.db"))
        port = [] if "--port" in arguments else ["--port", "0"]
        self.process = subprocess.Popen(
            [*prefix, *command_line(*arguments, *port, cold=self._cold)],
            stdout=self._out,
            stderr=self._err,
            env={**os.environ, **(env or {})},
            **options,
        )
        wait_until(lambda: self.stdout.endswith("\n") or self.process.poll() is not None)
        assert self.process.poll() is None, self.stderr
        self.variables = dict(shlex.split(line)[1].split("=", 1) for line in self.stdout.splitlines())
        self.url = re.search(r"(?:at|to) (http://[\d.]+:\d+)[/. ](?!metrics)", self.stderr)[1]
        self.port = int(self.url.rpartition(":")[2])
        self.base_url = f"{self.url}/v1"

    @property
    def stdout(self):
        return os.pread(self._out.fileno(), 10**7, 0).decode()

    @property
    def stderr(self):
        return os.pread(self._err.fileno(), 10**7, 0).decode()

    @property
    def itself(self):
        """The process that does the work, and not its stand-in."""
        return self._at_work(self.process)

    @property
    def writer(self):
        (writer,) = self.itself.children()
        return self._at_work(writer)

    def memory(self):
        main = self._at_work(self.process)
        return sum(each.memory_info().rss for each in [main, *map(self._at_work, main.children())])

    def _at_work(self, process):
        if self._cold:
            return psutil.Process(process.pid)
        return psutil.Process(wait_until(lambda: forked_pid(python_with_wiretape(), process.pid)))

    def stop(self, number=signal.SIGINT, status=0):
        self.process.send_signal(number)
        assert self.process.wait(60) == status, self.stderr
        assert "Traceback" not in self.stderr
        return self.stderr

    def close(self):
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()
        self._out.close()
        self._err.close()
