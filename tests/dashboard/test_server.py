import asyncio
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support import chat
from tests.support.command import refusal
from tests.support.pages import Page, dashboard
from wiretape.dashboard.auth import AuthMiddleware
from wiretape.dashboard.server import overview_link

RELEASED = Path(__file__).parents[1] / "released" / "1.sqlite"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_loopback_names_only_and_stops_cleanly(tmp_path, stop):
    database = tmp_path / "C# 100%?.db"
    chat.store(database, chat.recording())
    with dashboard(database) as (process, url):
        root = url.removesuffix("-/wiretape/")
        assert httpx.get(root, follow_redirects=True).url == url
        assert "default-src 'none'" in httpx.get(url).headers["content-security-policy"]
        assert "default-src 'self'" in httpx.get(f"{root}-/versions").headers["content-security-policy"]
        hosts = {"localhost:1": 200, "[::1]": 200, "evil.example": 403, "127.0.0.1.evil.example": 403}
        assert {host: httpx.get(url, headers={"Host": host}).status_code for host in hosts} == hosts
        process.send_signal(stop)
        assert process.wait() == 0
        assert len(process.stderr.read().splitlines()) == 1
    assert [each.name for each in tmp_path.iterdir() if not each.name.startswith(database.name)] == []


async def _recordings(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"recordings"})


def test_with_a_token_nothing_is_served_before_the_login():
    async def visit():
        transport = httpx.ASGITransport(AuthMiddleware(_recordings, "sesame"))
        async with httpx.AsyncClient(transport=transport, base_url="http://box.example") as client:
            for path in ("/-/wiretape/", "/wiretape/calls.json", "/x?token=wrong", "/x?token=é", "/x?token="):
                assert (await client.get(path)).status_code == 401
            login = await client.get("/-/wiretape/?token=sesame&since=1h")
            assert login.headers["location"] == "/-/wiretape/?since=1h"
            assert "HttpOnly" in login.headers["set-cookie"]
            assert (await client.get("/wiretape/calls.json")).text == "recordings"
            (name,) = login.cookies
            assert (await client.get("/x", headers={"Cookie": f"{name}=wrong"})).status_code == 401
            for other in (
                b'a={"b": 1, "c"}',
                b"a,b=1",
                b'a="open',
                b"novalue",
                b"a=\xff",
                b"path=/",
                b"$a=1",
            ):
                headers = {"Cookie": b"%s; %s=sesame; %s" % (other, name.encode(), other)}
                assert (await client.get("/x", headers=headers)).status_code == 200, other
            elsewhere = await client.get("http://box.example//evil.example?token=sesame")
            assert elsewhere.headers["location"] == "/evil.example"

    asyncio.run(visit())


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("127.0.0.1", r"http://127.0.0.1:1/-/wiretape/"),
        ("::1", r"http://\[::1\]:1/-/wiretape/"),
        ("192.0.2.1", r"http://192.0.2.1:1/-/wiretape/\?token=[\w-]{32}"),
        ("0.0.0.0", r"http://(?!0\.).+\?token=[\w-]{32}"),
    ],
)
def test_only_loopback_goes_without_a_token(address, url):
    assert re.fullmatch(url, overview_link(address, 1).url)


def test_it_waits_for_a_database_and_follows_when_that_is_replaced(database, tmp_path):
    def text():
        return Page(httpx.get(url, headers={"Cookie": "a,b=1"})).text

    with dashboard(database) as (process, url):
        assert "To begin: wiretape record" in process.stderr.readline()
        assert "No calls yet" in text()
        assert httpx.get(url.replace("-/wiretape/", "wiretape")).status_code == 200
        assert not database.exists()
        chat.store(database, chat.recording())
        assert "Calls 1 " in text()
        chat.store(other := tmp_path / "other.db", chat.recording(), chat.recording())
        other.replace(database)
        assert "Calls 2 " in text()
        database.write_text("a shopping list, which is long enough to be mistaken for something")
        assert "is not a wiretape database" in text()
        database.write_bytes(RELEASED.read_bytes())
        assert "Failure rate" in text()


def test_a_busy_port_is_one_clear_line(known):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} on 127.0.0.1 is in use" in refusal("dashboard", "--port", port)


def test_a_foreign_file_is_refused_and_left_alone(database):
    database.write_text("a shopping list, which is long enough to be mistaken for something")
    assert "is not a wiretape database" in refusal("dashboard")
    assert database.read_text().startswith("a shopping list")
    assert list(database.parent.iterdir()) == [database]


def test_other_commands_load_neither_datasette_nor_plotly(known):
    command = [sys.executable, "-X", "importtime", "-m", "wiretape", "stats"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "wiretape.db.reports.totals" in imports
    assert not re.search(r"\| +(datasette|plotly|wiretape\.dashboard)", imports)
