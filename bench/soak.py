"""Kills recorders and their writers under load, and checks the database after each kill.

python -m bench.soak [--kills 1000] [--seed 1]

A recorder of each engine writes to one database, and both prune and compact it all the while. The seed fixes
what is sent, who is killed and after what pause, but not what the victim is doing then.
Exits with 1 at the first check that fails.
"""

import argparse
import json
import os
import random
import re
import tempfile
import threading
import time
from collections import Counter
from contextlib import chdir, suppress
from functools import lru_cache
from http.client import HTTPConnection, HTTPException
from itertools import count, pairwise
from pathlib import Path

import psutil

from tests.support import chat
from tests.support.command import python_with_wiretape
from tests.support.forking import forked_pid
from tests.support.provider import Provider, stream
from tests.support.servers import Running, files_holding, wait_until
from wiretape.core.recording import Ending, Mark
from wiretape.db.connection import open_database, snapshot
from wiretape.db.load import load_recording
from wiretape.privacy.values import MIN_SECRET_BYTES

ENGINES = ("relay", "mitmproxy")
VICTIMS = ("recorder", "writer", "both")
CLIENTS = 4
HEADER_KEY, BODY_KEY = "sk-canary-in-a-header", "my-canary-in-a-body"
SETTINGS = '[retention]\ncompact_after = "0.3s"\nolder_than = "2s"\nevery = "0.2s"\n'


@lru_cache(maxsize=1000)
def answer(prompt):
    """The chunks for a prompt. They echo both credentials, and are cut anywhere."""
    chance = random.Random(prompt)
    words = [chance.randbytes(chance.randrange(1, 200)).hex() for _ in range(20)] + [HEADER_KEY, BODY_KEY]
    chance.shuffle(words)
    # Without the space, a word would be masked as the rest of the key before it.
    body = b"".join([*(chat.content(f" {word}") for word in words), chat.finish(), chat.DONE])
    cuts = {0, len(body), body.index(b"canary") + 3, *chance.sample(range(len(body)), 15)}
    return [body[start:stop] for start, stop in pairwise(sorted(cuts))]


def question(prompt):
    return json.dumps(chat.question(prompt, tools=[{"headers": {"X-API-Key": BODY_KEY}}])).encode()


def prompt_of(body):
    return json.loads(body)["messages"][0]["content"]


def masked(data):
    for key in (HEADER_KEY, BODY_KEY):
        data = data.replace(key.encode(), b"*" * len(key))
    return data


def starts_of(sent, length):
    """What may be stored of so many bytes. A key's first few, at the very end, could be any text."""
    hidden = masked(sent)[:length]
    return [hidden[:cut] + sent[cut:length] for cut in range(length, -1, -1)[:MIN_SECRET_BYTES]]


def script(request):
    return stream([step for chunk in answer(prompt_of(request.body)) for step in (chunk, 0.02)])


class Soak:
    def __init__(self, folder, seed):
        self.database = folder / "wiretape.db"
        self.chance = random.Random(seed)
        self.prompts = map(f"{seed}-{{}}".format, count())
        self.provider = Provider(script)
        self.recorders = {}
        self.over = threading.Event()
        self.kills = Counter()
        #: By what was seen of them: the uids of calls.
        self.seen = {kind: set() for kind in ("stored", "cut short", "packed", "lost", "given up")}

    def run(self, kills):
        try:
            for engine in ENGINES:
                self.start(engine)
            for engine in ENGINES * CLIENTS:
                threading.Thread(target=self.ask, args=[engine], daemon=True).start()
            for number in range(1, kills + 1):
                time.sleep(self.chance.uniform(0, 0.3))
                self.kill(self.chance.choice(ENGINES), self.chance.choice(VICTIMS))
                if number % 100 == 0:
                    print(f"{number} kills", flush=True)
            self.over.set()
            for recorder in self.recorders.values():
                recorder.stop()
            self.check()
        finally:
            self.over.set()
            for recorder in self.recorders.values():
                recorder.close()
            self.provider.stop()

    def start(self, engine):
        self.recorders[engine] = Running("record", "--upstream", self.provider.url, "--engine", engine)

    def ask(self, engine):
        while not self.over.is_set():
            client = HTTPConnection("127.0.0.1", self.recorders[engine].port, timeout=60)
            try:
                body = question(next(self.prompts))
                client.request("POST", "/v1/chat/completions", body, {"X-API-Key": HEADER_KEY})
                client.getresponse().read()
            except (OSError, HTTPException):
                time.sleep(0.05)
            client.close()

    def kill(self, engine, victim):
        recorder = self.recorders[engine]
        writer = wait_until(lambda: living_writer(recorder))
        doomed = {"recorder": [recorder.itself], "writer": [writer], "both": [recorder.itself, writer]}[
            victim
        ]
        for process in doomed:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.kills[engine, victim] += 1
        self.check()
        if victim != "writer":
            assert not re.search("Traceback|while recording|not in the database", recorder.stderr), (
                recorder.stderr
            )
            recorder.close()
            self.start(engine)

    def check(self):
        with open_database(self.database, read_only=True) as connection, snapshot(connection):
            problems = [row[0] for row in connection.execute("PRAGMA integrity_check")]
            assert problems == ["ok"], problems
            assert not connection.execute("PRAGMA foreign_key_check").fetchall()
            calls = "SELECT id, reason, id IN (SELECT call_id FROM _packed_chunks) FROM calls"
            for call_id, reason, packed in connection.execute(calls).fetchall():
                self.check_call(load_recording(connection, call_id), reason, packed)
        # A lock file can go between being listed and being read.
        while True:
            with suppress(FileNotFoundError):
                assert not files_holding("canary", self.database.parent)
                break
        self.provider.requests.clear()

    def check_call(self, call, reason, packed):
        """This also finds a canary in what is stored compressed."""
        assert "canary" not in repr(call.request.headers)
        if Mark.REQUEST_DROPPED in call.marks:
            assert not call.chunks
            return
        prompt = prompt_of(call.request.body)
        assert call.request.body == masked(question(prompt)), call
        sent = b"".join(answer(prompt))
        assert call.body in starts_of(sent, len(call.body)), call
        if call.end and call.end.ending is Ending.CLEAN and Mark.LOST not in call.marks:
            assert call.body == masked(sent), call
        facts = {
            "stored": True,
            "cut short": call.end and call.end.ending is Ending.RECORDER_STOPPED,
            "packed": packed,
            "lost": Mark.LOST in call.marks,
            "given up": "could not analyze" in reason,
        }
        for kind in filter(facts.get, facts):
            self.seen[kind].add(call.uid)


def living_writer(recorder):
    with suppress(ValueError, psutil.NoSuchProcess):
        # Not `recorder.writer`, which would wait for ever on one that has just been killed.
        (stand_in,) = recorder.itself.children()
        if pid := forked_pid(python_with_wiretape(), stand_in.pid):
            writer = psutil.Process(pid)
            return writer if writer.status() != psutil.STATUS_ZOMBIE else None
    return None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith(("WIRETAPE_", "OTEL_")):
                del os.environ[name]
        os.environ["WIRETAPE_HOME"] = f"{folder}/home"
        Path("wiretape.toml").write_text(SETTINGS)
        soak = Soak(Path(folder), options.seed)
        soak.run(options.kills)
    print(f"{options.kills:,} kills in {time.monotonic() - started:.0f} s, and every check passed.")
    for (engine, victim), times in sorted(soak.kills.items()):
        print(f"  {engine}, {victim}: {times}")
    print("Calls:", ", ".join(f"{len(uids):,} {kind}" for kind, uids in soak.seen.items()))


if __name__ == "__main__":
    main()
