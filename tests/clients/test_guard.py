"""Every other client raises on every failure under the guard."""

import sys
from pathlib import Path

import pytest

from tests.support import sdks
from tests.support.guard_table import GuardTable

PYTHON = {
    "openai_completions": "openai-completions",
    "anthropic_vertex": "anthropic",
    "cohere": "cohere",
    "cohere_v1": "cohere-v1",
    "mistral": "openai-chat",
    "mistral_conversations": "mistral-conversations",
    "openrouter": "openai-chat",
    "ollama": "ollama",
    "boto3_converse": "bedrock",
    "boto3_invoke": "bedrock-text",
    "langchain_openai": "openai-chat",
    "langchain_google": "gemini",
}
NODE = {
    "openai7_chat": "openai-chat",
    "openai7_responses": "openai-responses",
    "vercel_chat": "openai-chat",
    "vercel_responses": "openai-responses",
    "vercel_anthropic": "anthropic",
    "vercel_google": "gemini",
    "vercel6_chat": "openai-chat",
    "vercel6_responses": "openai-responses",
    "aws": "bedrock",
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = GuardTable(tmp_path_factory.mktemp("table"))
    yield table
    table.close()


@pytest.mark.parametrize("client", PYTHON)
def test_a_python_client(table, client):
    table.check([sys.executable, sdks.__file__], {client: PYTHON[client]})


def test_nodes_clients(table):
    table.check(["node", Path(__file__).with_name("sdks.js")], NODE)
