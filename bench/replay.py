"""What replay costs a test suite: time added to a test, time to be ready, and time to match.

python -m bench.replay

Exits with 1 if a target is missed.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.load import percentile
from tests.support import chat
from tests.support.command import WIRETAPE
from tests.support.raw import Connection
from wiretape import replaying
from wiretape.formats.tape.writing import save_tape

TESTS = 300
RECORDINGS = 100_000
_SUITE = f"""
import http.client, json, pytest

@pytest.mark.parametrize("number", range({TESTS}))
def test_without(number):
    pass

@pytest.mark.parametrize("number", range({TESTS}))
@pytest.mark.wiretape("tape.jsonl")
def test_with(number, wiretape):
    client = http.client.HTTPConnection(wiretape.url.removeprefix("http://"))
    client.request("POST", "/v1/chat/completions", json.dumps({chat.question()!r}))
    assert client.getresponse().read().endswith(b"[DONE]\\n\\n")
    client.close()
"""


def added_to_a_test():
    """Starting, serving one stream of 300 chunks, and stopping. It includes the imports of the first test."""
    Path("test_suite.py").write_text(_SUITE)

    def seconds(name):
        command = [sys.executable, "-m", "pytest", "-q", f"test_suite.py::test_{name}"]
        return float(
            re.search(rf"{TESTS} passed in ([\d.]+)s", subprocess.check_output(command, text=True))[1]
        )

    return median(seconds("with") - seconds("without") for _ in range(3)) / TESTS * 1000


def until_ready():
    started = time.perf_counter()
    command = [WIRETAPE, "replay", "tape.jsonl", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout.readline()
        ready = time.perf_counter() - started
        server.terminate()
    return ready * 1000


def until_help():
    started = time.perf_counter()
    subprocess.run([WIRETAPE, "--help"], stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - started) * 1000


def matching():
    """A whole request and its answer over loopback, at the 99th percentile."""
    chat.store(
        Path("many.db"), *(chat.recording(body=chat.question(f"Question {n}")) for n in range(RECORDINGS))
    )
    started = time.perf_counter()
    with replaying(db="many.db", speed=0) as replay, Connection(replay.url) as client:
        print(f"Indexing {RECORDINGS:,} recordings took {time.perf_counter() - started:.1f} s")
        times = []
        for number in range(0, RECORDINGS, 97):
            started = time.perf_counter()
            assert client.send(f"Question {number}").read().chunks == chat.HEALTHY
            times.append((time.perf_counter() - started) * 1000)
    return percentile(times, 99)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["WIRETAPE_HOME"] = folder
        save_tape([chat.recording([*chat.WORDS * 99, *chat.HEALTHY[-3:]])], Path("tape.jsonl"))
        results = [
            ("replay adds to a test", added_to_a_test(), 20),
            ("wiretape replay is ready in", median(until_ready() for _ in range(9)), 500),
            ("wiretape --help answers in", median(until_help() for _ in range(9)), 300),
            (f"a match among {RECORDINGS:,} takes", matching(), 5),
        ]
    for what, value, limit in results:
        print(f"{'ok    ' if value <= limit else 'MISSED'} {what} {value:.1f} ms (limit {limit} ms)")
    return any(value > limit for _, value, limit in results)


if __name__ == "__main__":
    sys.exit(main())
