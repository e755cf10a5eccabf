import json
import os
import re
import signal
import subprocess
import urllib.request

from tests.support import chat
from tests.support.command import calls, dashboard_command_line, refusal


def test_the_demo_records_judges_replays_and_opens_the_dashboard(database, tmp_path):
    chat.store(database, chat.recording())
    mine = database.read_bytes()
    env = os.environ | {
        "WIRETAPE_DB": str(database),
        "TMPDIR": str(tmp_path),
        "HTTP_PROXY": "http://127.0.0.1:9",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(dashboard_command_line("demo"), env=env, **pipes) as demo:
        try:
            url = next(found[0] for line in demo.stderr if (found := re.search(r"http://\S+", line)))
            origin, _, token = url.partition("/-/wiretape/?")
            assert b"Overview" in urllib.request.urlopen(url).read()
            rows = json.load(
                urllib.request.urlopen(f"{origin}/demo/calls.json?session=made-up-demo&_shape=array&{token}")
            )
        finally:
            demo.send_signal(signal.SIGINT)
        printed = demo.stdout.read()
    assert demo.returncode == 0
    outcomes = ["complete"] * 2 + ["notice"] * 2 + ["incomplete", "incomplete", "stalled", "http_error"]
    assert [row["outcome"] for row in sorted(rows, key=lambda row: row["id"])] == outcomes
    assert re.findall(r"[✓✗] (\w+)", printed) == [*outcomes, "notice", "complete"]
    assert {row["warnings"] for row in rows if row["outcome"] == "complete"} == {"[]"}
    assert any("[" not in row["notice"] for row in rows if row["notice"])
    assert "sent it again" in " ".join(printed.split())
    assert "made-up" in printed
    assert "replays identically" in printed
    assert database.read_bytes() == mine
    assert not list(tmp_path.glob("wiretape-demo-*"))


def test_the_demo_never_adds_to_a_database_that_exists(database):
    chat.store(database, chat.recording())
    assert "name a new file" in refusal("demo", "--no-dashboard", "--db", database)
    assert len(calls()) == 1
