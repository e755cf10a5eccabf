"""The relays that are compared, each started in front of the same loopback provider."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.load import KEY
from tests.support.provider import free_port

_BESIDE_PYTHON = Path(sys.executable).parent
_NGINX = """daemon off; pid nginx.pid; error_log stderr; events {{ worker_connections 8192; }}
http {{ access_log off; client_body_buffer_size 1m; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream api {{ server 127.0.0.1:{upstream_port}; keepalive 64; }}
  server {{ listen 127.0.0.1:{port} backlog=4096; location / {{
    proxy_pass {scheme}://api; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
}} }} }}"""


def wiretape(folder, port, upstream, root):
    return [
        _BESIDE_PYTHON / "wiretape",
        "record",
        "--upstream",
        upstream,
        "--upstream-ca",
        root,
        "--port",
        port,
    ]


def wiretape_guarding(*arguments):
    return [*wiretape(*arguments), "--guard", "error"]


def wiretape_on_mitmproxy(*place):
    return [*wiretape(*place), "--engine", "mitmproxy"]


def mitmdump(folder, port, upstream, root):
    (folder / "stream.py").write_text("def responseheaders(flow):\n    flow.response.stream = True\n")
    options = [
        "http2=false",
        "connection_strategy=lazy",
        f"ssl_verify_upstream_trusted_ca={root}",
        "confdir=.",
    ]
    return [
        *(_BESIDE_PYTHON / "mitmdump", "-q", "-s", "stream.py", "--mode", f"reverse:{upstream}"),
        *("--listen-host", "127.0.0.1", "-p", port, *(word for each in options for word in ("--set", each))),
    ]


def nginx(folder, port, upstream, root):
    scheme, _, upstream_port = upstream.split(":")
    (folder / "nginx.conf").write_text(_NGINX.format(port=port, scheme=scheme, upstream_port=upstream_port))
    return ["nginx", "-p", folder, "-c", folder / "nginx.conf"]


def aimock(folder, port, upstream, root):
    return [
        "llmock",
        "--port",
        port,
        "--fixtures",
        ".",
        "--record",
        "--provider-openai",
        upstream,
        "--log-level",
        "silent",
    ]


def litellm(folder, port, upstream, root):
    target = {"model": "openai/tai-4.1", "api_base": f"{upstream}/v1", "api_key": "made-up"}
    (folder / "config.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "tai-4.1", "litellm_params": target}]})
    )
    return [
        "litellm",
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--telemetry",
        "False",
    ]


def installed():
    peers = {"nginx": nginx, "llmock": aimock, "litellm": litellm}
    return [
        wiretape,
        wiretape_on_mitmproxy,
        mitmdump,
        *(relay for program, relay in peers.items() if shutil.which(program)),
    ]


@dataclass
class Running:
    port: int
    folder: Path
    process: psutil.Process

    def _all(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._all())

    def memory_mb(self):
        return sum(each.memory_info().rss for each in self._all()) / 2**20


@asynccontextmanager
async def running(relay, upstream, root):
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        env = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        env |= {"WIRETAPE_HOME": name, "WIRETAPE_DB": "wiretape.db", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        env["LITELLM_MASTER_KEY"] = KEY
        env |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(root))
        command = list(map(str, relay(folder, port, upstream, root)))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with psutil.Popen(command, cwd=folder, env=env, **quiet) as process:
            try:
                await _until_ready(process, port)
                yield Running(port, folder, process)
            finally:
                with suppress(psutil.TimeoutExpired, psutil.NoSuchProcess):
                    process.terminate()
                    await asyncio.to_thread(process.wait, 20)
                with suppress(psutil.NoSuchProcess):
                    process.kill()


async def _until_ready(process, port):
    while True:
        if process.poll() is not None:
            raise RuntimeError(f"{process.args[0]} did not start")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return await asyncio.sleep(1)
        await asyncio.sleep(0.1)
