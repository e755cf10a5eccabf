"""Runs a coding agent under wiretape, with a fresh home, a bare environment and a made-up key."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from tests.support.command import WIRETAPE

MODULES = Path(__file__).with_name("node_modules")
_KEY = "made-up-key-1234567890"


def claude_code(task, home, origin):
    """Each agent gives its command line and its variables, and writes its settings into `home`."""
    program = min(MODULES.glob("@anthropic-ai/claude-code-*/claude"))
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    variables = {"ANTHROPIC_BASE_URL": origin, "ANTHROPIC_API_KEY": _KEY, **dict.fromkeys(quiet, "1")}
    return [program, "-p", task, "--allowedTools", "Bash"], variables


def codex_over_http(task, home, origin):
    provider = f'name = "x"\nbase_url = "{origin}/v1"\nenv_key = "CODEX_API_KEY"\nwire_api = "responses"'
    return codex(task, home, f'model_provider = "x"\n[model_providers.x]\n{provider}')


def codex_over_websocket(task, home, origin):
    """Its default transport."""
    return codex(task, home, f'openai_base_url = "{origin}/v1"')


def codex(task, home, settings):
    quiet = ("check_for_update_on_startup", "analytics.enabled", "feedback.enabled", "features.plugins")
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text("".join(f"{name} = false\n" for name in quiet) + settings)
    options = ["--skip-git-repo-check", "--sandbox", "danger-full-access"]
    return [MODULES / ".bin/codex", "exec", *options, task], {"CODEX_API_KEY": _KEY}


def run_agent(agent, task, place, origin, *arguments):
    """`arguments` are wiretape's. The agent works in `place`/work, and its home is `place`/home."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these tests with `make test-clients`"
    for name in ("home", "work", "tmp"):
        (place / name).mkdir(parents=True)
    command, variables = agent(task, place / "home", origin)
    bare = {
        "PATH": os.pathsep.join([os.path.dirname(shutil.which("node")), os.defpath]),
        "HOME": str(place / "home"),
        "TMPDIR": str(place / "tmp"),
    }
    return subprocess.run(
        [WIRETAPE, *map(str, arguments), "--", *command],
        cwd=place / "work",
        env=bare | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
