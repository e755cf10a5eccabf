"""The npm package under each runner. Its own tests are in js/test."""

import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import psutil
import pytest

from tests.support.command import WIRETAPE, python_with_wiretape
from tests.support.servers import wait_until
from wiretape.formats.tape.reading import read_tape

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "js"
NODE = shutil.which("node")
VITEST = [PACKAGE / "node_modules/vitest/vitest.mjs", "run"]
JEST = [PACKAGE / "node_modules/jest/bin/jest.js", "--runInBand", "--no-cache", "--transform={}"]
IMPORTS = f"""
const {{ withTape }} = require({json.dumps(str(PACKAGE))});
const {{ ask, HEALTHY }} = require({json.dumps(str(PACKAGE / "test/app.cjs"))});
"""


@pytest.fixture(autouse=True)
def starts(tmp_path, monkeypatch):
    """Puts a `wiretape` on the PATH, and gives the ids of the processes that it has become."""
    command, log = tmp_path / "bin" / "wiretape", tmp_path / "starts"
    command.parent.mkdir()
    log.touch()
    command.write_text(f'#!/bin/sh\necho $$ >> "{log}"\nexec "{python_with_wiretape()}" "{WIRETAPE}" "$@"')
    command.chmod(0o700)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)
    return lambda: list(map(int, log.read_text().split()))


def node(*arguments, status=0, cwd=None, **variables):
    result = subprocess.run(
        [NODE, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_under_node_test(starts):
    node("--test", PACKAGE / "test/node/replaying.test.mjs")
    assert len(starts()) == 1


def test_under_vitest_with_parallel_workers(starts):
    node(*VITEST, "test/vitest", "--maxWorkers=2", "--testTimeout=60000", cwd=PACKAGE)
    assert len(starts()) == 2


def test_under_jest_two_files_share_one_process(starts):
    node(*JEST, "test/jest", "--testTimeout=60000", cwd=PACKAGE)
    assert len(starts()) == 1


@pytest.mark.parametrize(
    ("runner", "prelude", "title"),
    [
        (["--test"], 'const { describe, test } = require("node:test");', "help > {}"),
        ([*VITEST, "--globals", "--testTimeout=60000"], "", "help > {}"),
        ([*JEST, "--config={}", "--testTimeout=60000"], "", "help {}"),
    ],
    ids=["node", "vitest", "jest"],
)
def test_tests_that_share_a_tape_are_recorded_under_their_titles(runner, prelude, title, provider):
    tests = """describe("help", () => {
        for (const question of ["A", "B"]) test(question, async () => {
            await null;
            await withTape("tapes/shared.yaml", () => ask(question));
        });
    });"""
    Path("app.test.cjs").write_text(prelude + IMPORTS + tests)
    printed = node(*runner, "app.test.cjs", WIRETAPE_MODE="once", OPENAI_BASE_URL=provider.url)
    assert printed.count("wiretape: recorded 1 call into") == 2
    users = [call.tests for call in read_tape(Path("tapes/shared.yaml"))]
    assert users == [(f"../app.test.cjs::{title.format(each)}",) for each in "AB"]


def test_update_replaces_a_stale_call_but_a_failed_block_writes_nothing(provider):
    def run(question, mode, then="", status=0):
        body = f"async () => {{ await ask('{question}'); {then} }}"
        Path("app.cjs").write_text(f"{IMPORTS} withTape('app.yaml', {body}, {{ name: 'help' }});")
        node("app.cjs", status=status, WIRETAPE_MODE=mode, OPENAI_BASE_URL=provider.url)
        return [
            json.loads(call.request.body)["messages"][0]["content"] for call in read_tape(Path("app.yaml"))
        ]

    assert run("A", "once") == ["A"]
    assert run("B", "update", then="throw new Error('no')", status=1) == ["A"]
    assert run("B", " Update") == ["B"]
    assert run("B", "") == ["B"]
    assert len(provider.requests) == 3


def test_the_process_ends_when_its_parent_is_killed_inside_a_block(starts):
    node("-e", IMPORTS + "withTape(HEALTHY, () => process.kill(process.pid, 'SIGKILL'))", status=-9)
    (pid,) = starts()
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_a_command_that_is_missing_or_too_old_says_what_to_install(tmp_path):
    script = IMPORTS + "withTape(HEALTHY, () => ask())"
    assert "is not on the PATH. Install it with" in node("-e", script, status=1, PATH=str(tmp_path))
    Path("bin/wiretape").write_text("#!/bin/sh\nexit 2")
    assert "status 2. This package needs its version 0.3" in node("-e", script, status=1)


def test_the_package_has_wiretapes_version_and_no_dependencies():
    package = json.loads((PACKAGE / "package.json").read_text())
    assert package["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert "dependencies" not in package


def test_a_tape_that_javascript_wrote_serves_pytest(provider):
    script = f"{IMPORTS} withTape('app.yaml', () => ask('Why?'))"
    Path("app.cjs").write_text(script)
    node("app.cjs", WIRETAPE_MODE="once", OPENAI_BASE_URL=provider.url)
    Path("test_app.py").write_text(
        "import pytest\nfrom tests.support.raw import fetch\n\n"
        "@pytest.mark.wiretape('app.yaml')\n"
        "def test_app(wiretape):\n"
        "    fetch(wiretape.url, 'Why?')\n"
        "    assert wiretape.calls[0].text == 'The sky is blue.'\n"
    )
    pytest_command = [python_with_wiretape(), "-m", "pytest", "-o", f"pythonpath={ROOT}", "test_app.py"]
    result = subprocess.run(pytest_command, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout + result.stderr
    assert len(provider.requests) == 1
