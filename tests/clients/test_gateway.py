"""A real LiteLLM proxy between two recorders. `make test-clients` runs this if `litellm` is on the PATH."""

import json
import os
import shutil
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from tests.support import chat, dialects
from tests.support.command import calls, invoke
from tests.support.provider import CLOSE, Provider, free_port, stream, whole
from tests.support.servers import judged, wait_until

LITELLM = shutil.which("litellm")
KEY = "sk-made-up-1234567890"


@pytest.fixture
def upstream():
    refused = []

    def answer(request):
        if request.path.endswith("/messages"):
            events = dialects.anthropic_events(dialects.text_block(["It is", " blue."]))
            return stream([event.replace(b"msg_1", uuid.uuid4().hex.encode()) for event in events])
        if b"busy" in request.body and not refused:
            refused.append(request)
            return whole({"error": {"message": "Overloaded"}}, "503 Service Unavailable")
        chunks = chat.WORDS if b"stops" in request.body or b"breaks" in request.body else chat.HEALTHY
        own_id = uuid.uuid4().hex.encode()
        chunks = [chunk.replace(b"chatcmpl-1", own_id) for chunk in chunks]
        return stream(chunks, CLOSE) if b"breaks" in request.body else stream(chunks)

    provider = Provider(answer)
    yield provider
    provider.stop()


@pytest.fixture
def gateway(upstream, start, database, tmp_path):
    """The URL of the recorder in front of it."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this test with `make test-clients`"
    back = start("record", "--upstream", upstream.origin, "--session", "back", "--db", database)
    origin = back.url.removesuffix("/v1")
    routes = {"openai/gpt-4o-mini": f"{origin}/v1", "anthropic/claude-sonnet-4-5": origin}
    models = [
        {
            "model_name": model.split("/")[1],
            "litellm_params": {"model": model, "api_base": base, "api_key": KEY},
        }
        for model, base in routes.items()
    ]
    (tmp_path / "litellm.yaml").write_text(json.dumps({"model_list": models}))
    (home := tmp_path / "home").mkdir()
    port = free_port()
    bare = {
        "PATH": os.defpath,
        "HOME": str(home),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MASTER_KEY": KEY,
    }
    command = [LITELLM, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=bare, cwd=tmp_path) as process:
        try:
            wait_until(lambda: process.poll() is not None or listens(port), seconds=100)
            options = "--session", "front", "--db", database
            yield start("record", "--upstream", f"http://127.0.0.1:{port}/v1", *options).url
        finally:
            process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(LITELLM is None, reason="litellm is not on the PATH")
@pytest.mark.timeout(200)
def test_audit_catches_it_finishing_a_stream_that_stopped(gateway, database):
    client = openai.OpenAI(base_url=gateway, api_key=KEY, max_retries=0)
    asked = dict.fromkeys(("fine", "stops", "breaks", "busy"), "gpt-4o-mini") | {"other": "claude-sonnet-4-5"}

    def ask(prompt):
        request = chat.question(prompt, model=asked[prompt], stream_options={"include_usage": True})
        with suppress(openai.APIError):
            list(client.chat.completions.create(**request))

    with ThreadPoolExecutor() as pool:
        list(pool.map(ask, asked))
    judged(database, len(asked), "session = 'front'")
    wait_until(lambda: not calls("--outcome", "in_progress"))
    prompts = {call["id"]: call["prompt"] for call in calls("--full")}
    audited = json.loads(invoke("audit", "front", "back", "--json", status=1).stdout)
    assert {prompts[each["front"]]: each["findings"] for each in audited} == {
        "fine": [],
        "stops": ["hid_failure", "changed_usage"],
        "breaks": [],
        "busy": ["retried"],
        "other": [],
    }
