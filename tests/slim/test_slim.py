"""wiretape-slim as an app gets it: on Python 3.11, outside the checkout. `make test-slim` runs this."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import chat

pytestmark = pytest.mark.timeout(600)

ROOT = Path(__file__).parents[2]
UV = os.environ.get("UV") or shutil.which("uv")
#: Taken before the fixtures remove the proxies and roots that reaching a package index may need.
INSTALLING = dict(os.environ)
MAX_PACKAGES = 50
MAX_BYTES = 90_000_000
APP_TEST = """
import openai, pytest

@pytest.mark.wiretape
def test_sky(wiretape):
    client = openai.OpenAI(base_url="{url}", max_retries=0)
    stream = client.chat.completions.create(
        model="tai-4.1", messages=[{{"role": "user", "content": "Why?"}}], stream=True
    )
    assert "".join(c.delta.content or "" for chunk in stream for c in chunk.choices) == "The sky is blue."
    assert wiretape.calls[0].outcome == "complete"
"""
IMPORT_EVERYTHING = """
import importlib, pkgutil, wiretape

left_out = {"datasette", "mitmproxy", "plotly", "uvicorn", "opentelemetry", "prometheus_client"}
for module in pkgutil.walk_packages(wiretape.__path__, "wiretape."):
    try:
        if module.name != "wiretape.__main__":
            importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        assert error.name in left_out, error
"""


def run(*command, status=0, env=None, cwd=None):
    result = subprocess.run(list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr if status else result.stdout


class Project:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / ".venv/bin"
        self.uv("venv", "--python", "3.11")

    def uv(self, *arguments):
        return run(UV, *arguments, env=INSTALLING | {"VIRTUAL_ENV": str(self.bin.parent)}, cwd=self.folder)

    def wiretape(self, *arguments, status=0):
        return run(self.bin / "wiretape", *arguments, status=status)


@pytest.fixture(scope="module")
def project(request, tmp_path_factory):
    """The git URL installs the last commit. The wheel, built from the sdist, has the working tree."""
    project = Project(tmp_path_factory.mktemp("project"))
    requirement = f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}#subdirectory=slim"
    if getattr(request, "param", "wheel") == "wheel":
        project.uv("build", ROOT / "slim", "--out-dir", "dist")
        (requirement,) = project.folder.glob("dist/*.whl")
    project.uv("pip", "install", requirement)
    project.packages = json.loads(project.uv("pip", "list", "--format=json"))
    project.size = sum(path.lstat().st_size for path in project.bin.parent.rglob("*"))
    project.uv("pip", "install", "pytest", "openai")
    return project


def test_it_is_small_and_pins_nothing(project):
    print(f"{len(project.packages)} packages, {project.size / 1e6:.0f} MB")
    assert len(project.packages) <= MAX_PACKAGES
    assert project.size <= MAX_BYTES
    (metadata,) = project.folder.glob(".venv/lib/*/site-packages/wiretape_slim-*/METADATA")
    required = [line for line in metadata.read_text().splitlines() if line.startswith("Requires-Dist")]
    assert required
    assert not any("==" in line.partition(";")[0] for line in required)


def test_every_module_loads(project):
    run(project.bin / "python", "-c", IMPORT_EVERYTHING)


def test_the_commands_record_replay_and_read(project, provider):
    body = json.dumps(chat.question())
    app = ["sh", "-c", 'curl -sN "$OPENAI_BASE_URL/chat/completions" -d "$0"', body]
    live = project.wiretape("record", "--upstream", provider.url, "--session", "s", "--", *app)
    assert live == project.wiretape("replay", "s", "--", *app) == b"".join(chat.HEALTHY).decode()
    assert json.loads(project.wiretape("stats", "--json"))["calls"] == 1
    for command in ("calls", "show 1", "export -o t.html", "export -o t.yaml", "diff s t.yaml", "compact"):
        project.wiretape(*command.split())


@pytest.mark.parametrize("command", ["dashboard", "addon", "record --port 0", "demo"])
def test_a_command_that_needs_a_missing_part_says_what_to_install(project, command):
    assert "install the full wiretape" in project.wiretape(*command.split(), status=1)


@pytest.mark.parametrize("project", ["wheel", "git"], indirect=True)
def test_a_test_is_recorded_and_replayed_over_https(project, tls_provider, private_ca):
    Path("test_app.py").write_text(APP_TEST.format(url=tls_provider.url))
    live = os.environ | {"OPENAI_API_KEY": "made-up", "SSL_CERT_FILE": str(private_ca.path)}
    run(project.bin / "pytest", "--wiretape-mode=once", env=live)
    run(project.bin / "pytest")
    assert len(tls_provider.requests) == 1
    assert "The sky is blue." in project.wiretape("show", "tapes/test_app/test_sky.yaml")
