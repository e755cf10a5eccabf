import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from mitmproxy import connection
from mitmproxy.certs import CertStore
from mitmproxy.options import Options
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.server import ConnectionHandler

from tests.support import chat
from tests.support.command import WIRETAPE, calls, refusal, run
from tests.support.provider import CLOSE, free_port, head, stream, whole
from tests.support.raw import Connection, ask, fetch
from tests.support.servers import files_holding, judged
from wiretape.addon.routing import ForwardProxy
from wiretape.net.addresses import ProxyChain, parse_server
from wiretape.net.server import BadRequestError, RequestHead

QUESTION = json.dumps(chat.question())
DOWNLOAD_BYTES = 2**28


def curl(server, url, *options, status=0):
    result = subprocess.run(
        ["curl", "-sSN", url, *map(str, options)], env=os.environ | server.variables, capture_output=True
    )
    assert result.returncode == status, result.stderr
    return result.stdout


def test_only_llm_calls_and_streams_are_stored(start, provider, tmp_path):
    proxy = start("record")
    traffic = {
        "/packages/thing.whl": whole(b"PK", headers=[]),
        "/datasets/train.jsonl": whole(b"{}\n", headers=[("Content-Type", "application/jsonl")]),
        "/oauth2/token": stream([b"data: access-canary\n\n"]),
        "/channels/7/messages": whole({"ok": True}),
        "/mcp": stream([chat.sse({"jsonrpc": "2.0"})]),
        "/v1/chat/completions": whole({"choices": []}),
    }
    for path, script in traffic.items():
        provider.script = script
        sent = ({"model" if path.endswith("completions") else "note": path}, provider.origin + path)
        assert fetch(proxy.url, *sent, headers={"Host": f"127.0.0.1:{provider.port}"}) == fetch(
            provider.origin
        )
    proxy.stop()
    stored = calls("--full")
    assert [call["request"] for call in stored] == [{"note": "/mcp"}, {"model": "/v1/chat/completions"}]
    assert files_holding("access-canary", tmp_path) == []


def test_flags_store_more_hosts_and_leave_others_undecrypted(start, provider, tls_provider, private_ca):
    proxy = start("record", "--store-host", "127.0.*", "--tunnel-host", "LOCALHOST")
    curl(proxy, f"{provider.origin}/anything")
    # It trusts only the server's own root, so this works only if wiretape stays out of the handshake.
    answer = curl(
        proxy, f"{tls_provider.url}/chat/completions", "--json", QUESTION, "--cacert", private_ca.path
    )
    assert answer == b"".join(chat.HEALTHY)
    proxy.stop()
    assert [call["url"] for call in calls()] == [f"{provider.origin}/anything"]


def test_a_download_and_an_upload_pass_in_flat_memory(start, provider):
    def pour(connection):
        for _ in range(DOWNLOAD_BYTES // len(block := bytes(2**20))):
            connection.sendall(block)

    proxy = start("record", cold=True)
    before = peak = proxy.memory()
    provider.script = [head(headers=[("Content-Length", DOWNLOAD_BYTES)]), pour]
    received = 0
    with Connection(proxy.url).send(bytes(2**27), f"{provider.origin}/weights.bin", "PUT") as client:
        client.read_head()
        while received < DOWNLOAD_BYTES and (data := client.file.read(2**25)):
            received += len(data)
            peak = max(peak, proxy.memory())
    assert (received, len(provider.requests[0].body)) == (DOWNLOAD_BYTES, 2**27)
    assert peak - before < 40 * 2**20
    proxy.stop()
    assert calls() == []


def test_a_bad_certificate_is_unreachable_and_a_connection_error(start, tls_provider, database, monkeypatch):
    for name, value in start("record").variables.items():
        monkeypatch.setenv(name, value)
    assert ask(tls_provider.url) == ("", "APIConnectionError")
    (call,) = judged(database, 1)
    assert (call["outcome"], call["status"]) == ("unreachable", None)
    assert "certificate" in call["reason"].lower()
    assert tls_provider.requests == []


@pytest.mark.parametrize("engine", ["relay", "mitmproxy"])
def test_a_reverse_proxy_verifies_its_upstream_and_uses_its_login(
    start, tls_provider, private_ca, tmp_path, engine
):
    upstream = tls_provider.url.replace("//", "//user:pass%2Fcanary@")
    doubting = start("record", "--engine", engine, "--upstream", upstream)
    assert fetch(doubting.url).head == b""
    trusting = start("record", "--engine", engine, "--upstream", upstream, "--upstream-ca", private_ca.path)
    assert fetch(trusting.url).chunks == chat.HEALTHY
    assert tls_provider.requests[0].headers["Authorization"] == "Basic dXNlcjpwYXNzL2NhbmFyeQ=="
    assert "canary" not in doubting.stop() + trusting.stop() + trusting.stdout
    assert [call["outcome"] for call in calls()] == ["unreachable", "complete"]
    assert files_holding("canary", tmp_path) == files_holding("dXNlcjpwYXNz", tmp_path) == []


@pytest.fixture
def corporate_proxy(provider, tls_provider):
    """It alone knows where llm.invalid is. `requests` has what it was asked."""

    def tunnel(client):
        with socket.create_connection(("127.0.0.1", tls_provider.port)) as server:
            back = threading.Thread(
                target=lambda: [client.sendall(d) for d in iter(lambda: server.recv(9999), b"")]
            )
            back.start()
            for data in iter(lambda: client.recv(9999), b""):
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)
            back.join()

    provider.script = lambda request: (
        [b"HTTP/1.1 200 OK\r\n\r\n", tunnel, CLOSE] if request.method == "CONNECT" else stream(chat.NOTICE)
    )
    address = provider.origin.replace("//", "//staff:letmein@")
    provider.variables = {"HTTPS_PROXY": address, "http_proxy": address}
    return provider


def test_it_chains_through_a_corporate_proxy(start, corporate_proxy, tls_provider, private_ca, tmp_path):
    proxy = start("record", "--upstream-ca", private_ca.path, env=corporate_proxy.variables)
    for url in (chat.URL, chat.URL.replace("https", "http"), f"{tls_provider.url}/chat/completions"):
        assert curl(proxy, url, "--json", QUESTION).endswith(chat.DONE)
    reverse = start(
        "record", "--upstream", chat.URL, "--upstream-ca", private_ca.path, env=corporate_proxy.variables
    )
    assert fetch(reverse.url).chunks == chat.HEALTHY
    asked = corporate_proxy.requests
    assert [each.path for each in asked] == [
        "llm.invalid:443",
        chat.URL.replace("https", "http"),
        "llm.invalid:443",
    ]
    assert {each.headers["Proxy-Authorization"] for each in asked} == {"Basic c3RhZmY6bGV0bWVpbg=="}
    assert not any("Proxy-Authorization" in each.headers for each in tls_provider.requests)
    assert "letmein" not in proxy.stop() + reverse.stop() + proxy.stdout
    assert [call["outcome"] for call in calls()] == ["complete", "notice", "complete", "complete"]
    assert files_holding("c3RhZmY6", tmp_path) == []


def test_replay_reaches_an_allowed_host_through_the_corporate_proxy(
    start, corporate_proxy, private_ca, database
):
    chat.store(database, chat.recording(url="https://other.invalid/v1/chat/completions"))
    proxy = start("replay", "--proxy", "--allow-host", "*.invalid", env=corporate_proxy.variables)
    assert curl(proxy, "https://llm.invalid/x", "--cacert", private_ca.path) == b'{"ok": true}'
    assert b"wiretape_miss" in curl(proxy, "https://other.invalid/x")
    assert [each.path for each in corporate_proxy.requests] == ["llm.invalid:443"]


def test_a_proxy_never_loops_into_itself(start, provider):
    port = free_port()
    own = f"http://127.0.0.1:{port}"
    assert "own address" in refusal("record", "--upstream", own, "--port", port)
    # As in a shell into which an earlier recorder's lines were pasted.
    pasted = {"HTTP_PROXY": own, "OPENAI_BASE_URL": f"{own}/-/http/127.0.0.1:{provider.port}/v1"}
    proxy = start("record", "--port", port, env=pasted)
    assert ask(proxy.variables["OPENAI_BASE_URL"]) == ("The sky is blue.", None)
    assert "--upstream" in fetch(proxy.url).error
    assert fetch(proxy.url, target="/-/http/127.0.0.1:9/v1/chat/completions").status == 400
    # A name for this machine that only the resolver sees through.
    assert fetch(proxy.url, target=f"http://127.1:{port}/x", headers={"Host": f"127.1:{port}"}).status == 508


@pytest.mark.parametrize("command", [["record"], ["replay", "--proxy"]], ids=" ".join)
def test_off_loopback_a_proxy_needs_its_password(start, provider, database, command):
    chat.store(database, chat.recording())
    assert "WIRETAPE_PROXY_PASSWORD" in refusal(*command, "--host", "0.0.0.0", "--port", 0)
    proxy = start(*command, "--host", "0.0.0.0", env={"WIRETAPE_PROXY_PASSWORD": "s3:cret-word"})
    assert "cret-word" not in proxy.stdout + proxy.stderr
    for login in ([], ["-U", "wiretape:wrong"]):
        for tunnel in ([], ["--proxytunnel"]):
            refused = ["curl", "-s", "-o", os.devnull, "-w", "%{http_code}%{http_connect}", "-x", proxy.url]
            assert (
                b"407"
                in subprocess.run([*refused, *login, *tunnel, provider.url], capture_output=True).stdout
            )
    assert fetch(proxy.url, b"", "/x", "GET", {"Host": f"127.0.0.1:{provider.port}"}).status in (404, 407)
    assert provider.connections == []
    pasted = subprocess.run(
        ["sh", "-c", f"{proxy.stdout}curl -s {provider.url}"],
        env=os.environ | {"WIRETAPE_PROXY_PASSWORD": "s3%3Acret-word"},
        capture_output=True,
    )
    assert pasted.stdout == b'{"ok": true}'
    assert "Proxy-Authorization" not in provider.requests[0].headers


@pytest.mark.parametrize(("client", "is_served"), [("127.0.0.1", True), ("192.0.2.7", False)])
def test_only_this_machine_reaches_a_local_server_by_its_alias(client, is_served):
    # No connection is made: a real one from another machine would leave loopback.
    app = connection.Client(peername=(client, 50000), sockname=("127.0.0.1", 8080))
    relay = AsyncMock()
    proxy = ForwardProxy(relay, None, [parse_server("http://127.0.0.1:11434")], ProxyChain(), None)
    head = RequestHead("GET", "/-/http/127.0.0.1:11434/v1/models", (("Host", "127.0.0.1:8080"),), False)
    with nullcontext() if is_served else pytest.raises(BadRequestError):
        asyncio.run(proxy.handler_for(Context(app, Options()))(None, head))
    assert [call.args[2].port for call in relay.forward.call_args_list] == [11434] * is_served


@pytest.mark.parametrize("mode", ["regular", "socks5"])
def test_the_proxys_user_name_becomes_a_tag(start, provider, tls_provider, private_ca, mode):
    options = ("--mode", mode, "--host", "0.0.0.0", "--upstream-ca", private_ca.path)
    proxy = start("record", *options, env={"WIRETAPE_PROXY_PASSWORD": "pass-word"})
    address = proxy.url.replace("http", "socks5h") if mode == "socks5" else proxy.url
    for user, server in (("ada", provider), ("zoë, b", tls_provider), ("wiretape", provider)):
        asking = (f"{server.url}/chat/completions", "--json", QUESTION, "-x", address)
        assert curl(proxy, *asking, "-U", f"{user}:pass-word") == b"".join(chat.HEALTHY)
    if mode == "socks5":
        curl(proxy, *asking, "-U", "ada:wrong", status=97)
    proxy.stop()
    assert [dict(call["tags"]) for call in calls()] == [{"user": "ada"}, {"user": "zoë, b"}, {}]


def test_a_mitmproxy_that_lacks_a_private_attribute_is_refused_at_the_start(monkeypatch):
    monkeypatch.delitem(ConnectionHandler.__annotations__, "transports")
    assert "has no ConnectionHandler.transports" in refusal("record", "--port", 0)


def test_socks_mode_records(tls_provider, private_ca):
    app = ["curl", "-sN", f"{tls_provider.url}/chat/completions", "--json", QUESTION]
    run("record", "--mode", "socks5", "--upstream-ca", private_ca.path, "--", *app)
    assert [call["outcome"] for call in calls()] == ["complete"]


TRANSPARENT = """
import json, os, ssl, subprocess, sys
from tests.support.provider import Provider
wiretape, certificate, root, question = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate)
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
provider = Provider(tls=context)
# Only the app's own connection is redirected, which its source port tells from the recorder's.
rule = "type nat hook output priority -100; tcp sport 45000 redirect to :8080;"
subprocess.run(["nft", "table ip wiretape { chain out { %s }; }" % rule], check=True)
app = ["curl", "-sN", "--local-port", "45000", "--resolve", f"llm.invalid:{provider.port}:127.0.0.1",
       f"https://llm.invalid:{provider.port}/v1/chat/completions", "--json", question]
sys.exit(subprocess.run([wiretape, "record", "--mode", "transparent", "--port", "8080", "--upstream-ca", root,
                         "--", *app]).returncode)
"""


def test_transparent_mode_records_in_a_network_namespace(private_ca, tmp_path):
    isolated = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    env = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PATH": os.environ["PATH"] + ":/usr/sbin",
    }
    probe = [*isolated, "nft", "table ip t { chain c { type nat hook output priority -100; redirect; }; }"]
    if not shutil.which("unshare") or subprocess.run(probe, env=env, capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace with NAT")
    private_ca.issue_cert("llm.invalid").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    arguments = [WIRETAPE, "server.pem", private_ca.path, QUESTION]
    result = subprocess.run(
        [*isolated, sys.executable, "-P", "-c", TRANSPARENT, *arguments], env=env, capture_output=True
    )
    assert result.stdout == b"".join(chat.HEALTHY), result.stderr
    (call,) = calls()
    assert (call["outcome"], call["host"].partition(":")[0]) == ("complete", "llm.invalid")


def test_mitmproxys_own_ca_in_the_home_folder_is_left_alone(start, tls_provider, private_ca, tmp_path):
    home = tmp_path / "shared-home"
    CertStore.create_store(home, "mitmproxy", 2048)
    theirs = (home / "mitmproxy-ca.pem").read_bytes()
    proxy = start("record", "--upstream-ca", private_ca.path, env={"WIRETAPE_HOME": str(home)})
    asking = (f"{tls_provider.url}/chat/completions", "--json", QUESTION)
    assert curl(proxy, *asking) == b"".join(chat.HEALTHY)
    curl(proxy, *asking, "--cacert", home / "mitmproxy-ca-cert.pem", status=60)
    assert (home / "mitmproxy-ca.pem").read_bytes() == theirs
