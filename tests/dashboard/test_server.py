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
from wiretape.dashboard.server import overview_url

RELEASED = Path(__file__).parents[1] / "released" / "1.sqlite"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_loopback_names_only_and_stops_cleanly(tmp_path, stop):
    database = tmp_path / "C# 100%?.db"
    chat.store(database, chat.recording())
    with dashboard(database) as (process, url):
        root, _, token = url.partition("-/wiretape/")
        assert httpx.get(root).status_code == 401
        assert httpx.get(root + token).headers["location"] == "/-/wiretape/"
        assert "default-src 'none'" in httpx.get(url).headers["content-security-policy"]
        assert (
            "default-src 'self'" in httpx.get(f"{root}-/versions{token}").headers["content-security-policy"]
        )
        hosts = {"localhost:1": 200, "[::1]": 200, "evil.example": 403, "127.0.0.1.evil.example": 403}
        assert {host: httpx.get(url, headers={"Host": host}).status_code for host in hosts} == hosts
        process.send_signal(stop)
        assert process.wait() == 0
        assert len(process.stderr.read().splitlines()) == 1
    assert [each.name for each in tmp_path.iterdir() if not each.name.startswith(database.name)] == []


@pytest.mark.parametrize(("address", "host"), [("::1", "[::1]"), ("0.0.0.0", socket.gethostname())])
def test_the_printed_address_names_a_host_that_a_browser_can_use(address, host):
    assert overview_url(address, 1, "a&b") == f"http://{host}:1/-/wiretape/?token=a%26b"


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
