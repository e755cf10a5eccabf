"""Commands under an odd locale, a low limit or a signal."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import WIRETAPE, run
from wiretape.cli.main import exit_on_signals
from wiretape.formats.files import replacing

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


@pytest.mark.parametrize(
    ("variables", "shown"), [(ASCII, "✓ complete"), ({"PYTHONIOENCODING": "ascii"}, "? complete")]
)
def test_commands_work_under_an_ascii_locale(database, variables, shown):
    chat.store(database, chat.recording(session="café"))
    assert shown in run("calls", "--session", "café", cold=True, env=os.environ | variables).stdout


def test_a_draft_is_private_and_sigterm_removes_it(tmp_path):
    with suppress(SystemExit), exit_on_signals(), replacing(Path("tape.jsonl")):
        assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()] == [0o600]
        signal.raise_signal(signal.SIGTERM)
    assert not list(tmp_path.iterdir())
    with replacing(Path("tape.jsonl")):
        Path("plain").touch()
    assert Path("tape.jsonl").stat().st_mode == Path("plain").stat().st_mode


def test_a_recorder_raises_its_own_limit_on_open_files_and_not_its_commands(provider):
    code = (
        "import os, resource as r; "
        "print(r.getrlimit(r.RLIMIT_NOFILE)[0], r.prlimit(os.getppid(), r.RLIMIT_NOFILE)[0])"
    )
    limited = ["sh", "-c", 'ulimit -Sn 100; ulimit -Hn 900; exec "$@"', "-", WIRETAPE]
    command = [*limited, "record", "--upstream", provider.url, "--", sys.executable, "-c", code]
    assert subprocess.run(command, capture_output=True, timeout=100).stdout == b"100 900\n"
