import asyncio

import httpx
import pytest

from wiretape.core.errors import WiretapeError
from wiretape.dashboard.auth import AuthMiddleware, choose_token

BEARER = {"Authorization": "Bearer open;sesame"}
TOKEN = "token=open%3Bsesame"
NAVIGATION = {"Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}


async def echo_query(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": scope["query_string"]})


def fetch(path, headers=None, method="GET"):
    async def send():
        transport = httpx.ASGITransport(AuthMiddleware(echo_query, "open;sesame", loopback=False))
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.request(method, f"http://box.example{path}", headers=headers)

    return asyncio.run(send())


def test_nothing_is_served_without_the_token():
    for path in ("/", "/-/wiretape/", "/wiretape/calls.json", "/x?token=wrong", "/x?token=é", "/x?token="):
        assert fetch(path).status_code == 401
    for credential in ("Bearer wrong", "Bearer", "Basic open;sesame"):
        assert fetch("/x", {"Authorization": credential}).status_code == 401


def test_a_program_sends_the_token_in_a_header_or_the_query():
    assert fetch("/x.json?a=1", BEARER).text == "a=1"
    assert fetch(f"/x.json?a=1&{TOKEN}&empty=").text == "a=1&empty="


def test_a_browser_trades_the_token_for_a_cookie():
    login = fetch(f"/-/wiretape/?{TOKEN}&since=1h", NAVIGATION)
    assert login.headers["location"] == "/-/wiretape/?since=1h"
    cookie, *attributes = login.headers["set-cookie"].encode().split(b"; ")
    assert b"HttpOnly" in attributes
    assert b"sesame" not in cookie
    assert fetch("/x", {"Cookie": cookie + b"0"}).status_code == 401
    for other in (b'a={"b": 1, "c"}', b"a,b=1", b'a="open', b"novalue", b"a=\xff", b"path=/", b"$a=1"):
        assert fetch("/x", {"Cookie": b"; ".join([other, cookie, other])}).status_code == 200, other
    assert fetch(f"//evil.example?{TOKEN}", NAVIGATION).headers["location"] == "/evil.example"


@pytest.mark.parametrize(
    "source",
    [
        {"Sec-Fetch-Site": "cross-site", **NAVIGATION},
        {"Sec-Fetch-Site": "same-site", **NAVIGATION},
        {"Referer": "http://box.example:3000/", "Accept": "text/html"},
    ],
)
def test_another_site_can_only_link_to_a_page(source):
    for path in ("/-/wiretape/calls?q=sql", "/-/wiretape/calls/1", "/wiretape/calls?outcome=notice"):
        assert fetch(path, BEARER | source).status_code == 200, path
    for path in (
        "/wiretape?sql=select+1",
        "/wiretape?%73ql=select+1",
        "/wiretape/calls?_where=1",
        "/wiretape/calls.json",
        "/wiretape/calls.%63sv",
        "/wiretape.db",
        "/-/wiretape/calls/1/body",
    ):
        assert fetch(path, BEARER | source).status_code == 403, path
    assert fetch("/-/wiretape/", BEARER | source, "POST").status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Origin": "http://box.example:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://box.example"}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Sec-Fetch-Mode": "cors"}, 200),
    ],
)
def test_only_its_own_pages_can_embed_or_fetch_it(headers, status):
    assert fetch("/-/wiretape/", BEARER | headers).status_code == status


def test_the_token_is_kept_for_its_owner_alone_unless_the_environment_sets_one(tmp_path, monkeypatch):
    home = tmp_path / "home"
    token = choose_token(home)
    assert choose_token(home) == token != choose_token(None)
    assert (home / "dashboard-token").stat().st_mode & 0o777 == 0o600
    (home / "dashboard-token").write_text("\ufeffmine\r\n")
    assert choose_token(home) == "mine"
    with pytest.raises(WiretapeError, match="set WIRETAPE_HOME"):
        choose_token(home / "dashboard-token" / "below")
    monkeypatch.setenv("WIRETAPE_DASHBOARD_TOKEN", "chosen\n")
    assert choose_token(home) == choose_token(None) == "chosen"
