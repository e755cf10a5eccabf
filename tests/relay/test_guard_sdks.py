"""The official SDKs raise on every failure under the guard. tests/clients/test_guard.py has the others."""

import sys
from pathlib import Path

import pytest

from tests.support import sdks
from tests.support.guard_table import GuardTable

OFFICIAL = {
    "openai_chat": "openai-chat",
    "openai_responses": "openai-responses",
    "anthropic": "anthropic",
    "google": "gemini",
    "google_interactions": "gemini-interactions",
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = GuardTable(tmp_path_factory.mktemp("table"))
    yield table
    table.close()


def test_pythons_sdks(table):
    table.check([sys.executable, sdks.__file__], OFFICIAL)


def test_nodes_sdks(table):
    table.check(["node", Path(sdks.__file__).with_name("node") / "sdks.js"], OFFICIAL)
