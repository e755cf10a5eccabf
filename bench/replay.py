"""What replay costs a test suite, in CPU time.

python -m bench.replay [tests] [start] [match]

pytest-recording is measured too if it is installed.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from bench.load import percentile
from tests.support import chat
from tests.support.command import WIRETAPE
from tests.support.provider import Provider, stream
from tests.support.raw import Connection
from tests.support.runs import Agent
from wiretape import replaying
from wiretape.formats.tape.writing import save_tape

TESTS = 100
ROUNDS = 3
RECORDINGS = 100_000
_SUITE = """
import os, httpx, pytest

CLIENT = httpx.Client()

@pytest.fixture
def default_cassette_name():
    return "cassette"

@pytest.mark.parametrize("number", range(int(os.environ["TESTS"])))
@pytest.mark.{marker}
def test_stream(number):
    with CLIENT.stream("POST", "{url}/chat/completions", json={body!r}) as response:
        assert sum(map(bool, response.iter_lines())) == 300
"""
#: Each tool's plugin, its marker, and the flag that records.
_TOOLS = {
    "wiretape-yaml": ("wiretape._pytest_plugin", 'wiretape("tape.yaml")', "--wiretape-mode=once"),
    "wiretape-jsonl": ("wiretape._pytest_plugin", 'wiretape("tape.jsonl")', "--wiretape-mode=once"),
    "pytest-recording": ("pytest_recording.plugin", "vcr", "--record-mode=once"),
}


def cpu_seconds(command, **variables):
    def so_far():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = so_far()
    subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    return so_far() - before


def tests():
    """A test that reads one stream of 300 chunks with httpx."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    provider = Provider(stream([*chat.WORDS * 99, *chat.HEALTHY[-3:]]))
    commands = {}
    for tool, (plugin, marker, record) in _TOOLS.items():
        if find_spec(plugin.partition(".")[0]):
            suite = Path(tool, "test_suite.py")
            suite.parent.mkdir()
            suite.write_text(_SUITE.format(marker=marker, url=provider.url, body=chat.question()))
            commands[tool] = [sys.executable, "-m", "pytest", "-p", plugin, tool]
            cpu_seconds([*commands[tool], record], TESTS="1")
    provider.stop()
    times = {(tool, count): [] for tool in commands for count in (1, 1 + TESTS)}
    for _ in range(ROUNDS):
        for tool, count in times:
            times[tool, count].append(cpu_seconds(commands[tool], TESTS=str(count)))
    for tool in commands:
        one, many = min(times[tool, 1]), min(times[tool, 1 + TESTS])
        print(
            f"{tool}: a run of one test {one:.2f} s, each further test {(many - one) / TESTS * 1000:.1f} ms"
        )


def start():
    """Starting a replay of an agent's run, in which each turn adds 5 KB to the history."""
    agent = Agent("Fix the failing test")
    for turns in (1, 100, 400):
        for turn in range(len(agent.calls), turns):
            agent.use(("read", {"path": f"{turn}.py"}, f"line of file {turn}\n" * 300))
        for tape in map(Path, ("run.jsonl", "run.yaml")):
            save_tape(agent.calls, tape)
            command = [WIRETAPE, "replay", tape, "--match", "conversation", "--", "true"]
            seconds = min(cpu_seconds(["sh", "-c", '"$@" 2>/dev/null', "-", *command]) for _ in range(3))
            print(f"replay {tape} --match conversation, {turns} turns: {seconds:.2f} s")


def match():
    """A whole request and its answer over loopback."""
    calls = (chat.recording(body=chat.question(f"Question {number}")) for number in range(RECORDINGS))
    chat.store(Path("many.db"), *calls)
    started = time.process_time()
    with replaying(db="many.db", speed=0) as replay, Connection(replay.url) as client:
        print(f"Indexing {RECORDINGS:,} recordings: {time.process_time() - started:.1f} s")
        times = []
        for number in range(0, RECORDINGS, 97):
            started = time.process_time()
            assert client.send(f"Question {number}").read().chunks == chat.HEALTHY
            times.append((time.process_time() - started) * 1000)
    print(f"A match among them, p99: {percentile(times, 99):.1f} ms")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (tests, start, match)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["WIRETAPE_HOME"] = folder
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()
