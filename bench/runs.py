"""Times linking, `show --session`, `diff`, `export` and `import` on long runs: `python -m bench.runs`."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from tests.support import chat
from tests.support.command import WIRETAPE
from tests.support.runs import Agent
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules
from wiretape.db.connection import open_database, transaction
from wiretape.db.links import link_call
from wiretape.db.store import add_call

TURNS = 200
SESSION_CALLS = 10_000


def long_run(session: str, instructions: str, turns: int = TURNS, lines: int = 95) -> list[Recording]:
    """By default its last request is about 1 MB."""
    agent = Agent("Fix the failing test", instructions, session=session)
    agent.settings["tools"] = [{"type": "function", "function": {"name": "read"}}]
    for turn in range(turns):
        listing = "\n".join(
            f'{turn} {line}: print("a line of the file, which goes on")' for line in range(lines)
        )
        agent.use(("read", {"path": f"{turn}.py"}, listing))
    return agent.calls


def time_command(folder: Path, *arguments: str) -> None:
    timings = []
    for _ in range(3):
        (folder / "new.db").unlink(missing_ok=True)
        before, started = os.times(), time.monotonic()
        subprocess.run([WIRETAPE, *arguments], cwd=folder, capture_output=True, check=False)
        timings.append((time.monotonic() - started, sum(os.times()[2:4]) - sum(before[2:4])))
    print(f"{' '.join(arguments):<32} {min(timings)[0]:.2f} s, {min(timings)[1]:.2f} s of CPU")


def time_linking(database: Path) -> None:
    """Many conversations at once, all with the same answers."""
    agents = [Agent(f"Question {number}") for number in range(SESSION_CALLS // 10)]
    calls = [agent.ask("Go on").answer("Yes.") for _ in range(10) for agent in agents]
    costs = []
    with open_database(database, create=True) as connection, transaction(connection):
        for call in calls:
            analysis = analyze(call, Rules())
            call_id = add_call(connection, call, replace(analysis, link_keys=None))
            started = time.process_time()
            link_call(connection, call_id, analysis)
            costs.append(time.process_time() - started)
    print(f"linking: {sum(costs[1000:2000]) * 1000:.0f} µs a call in the second thousand,", end=" ")
    print(f"{sum(costs[-1000:]) * 1000:.0f} µs in the last")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        calls = long_run("a", "Be brief.") + long_run("b", "Be thorough.")
        print(f"{TURNS} turns, the last of {len(calls[-1].request.body):,} bytes")
        chat.store(folder / "wiretape.db", *calls)
        subprocess.run([WIRETAPE, "export", "a", "-o", "a.jsonl"], cwd=folder, check=True)
        for command in ("show --session a", "diff a b", "diff a.jsonl b"):
            time_command(folder, *command.split())
        chat.store(folder / "wiretape.db", *long_run("c", "Be brief.", turns=500, lines=25))
        for command in ("show --session c", "export c -o c.jsonl", "import c.jsonl --db new.db"):
            time_command(folder, *command.split())
        print(f"c has 500 turns, and its tape {(folder / 'c.jsonl').stat().st_size:,} bytes")
        time_linking(folder / "links.db")


if __name__ == "__main__":
    main()
