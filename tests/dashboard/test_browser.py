"""The dashboard in headless Chromium. Any console error, or request to another address, fails a test."""

import os
import re
import shutil
import time
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import chat, corpus
from tests.support.known_calls import RULES, answer, call, store_known_calls
from tests.support.pages import dashboard
from tests.support.provider import whole
from tests.support.runs import interleaved
from wiretape.analysis.user_text import last_answer

HOSTILE = '<img src=x onerror="alert(1)"><a href="//x.invalid">a</a></script>%{x}'
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
STEPS = [
    ("model", "tai-4.1"),
    ("since", "2026-03-01"),
    ("q", "sky"),
    ("outcome", "notice"),
    ("until", "2026-03-02"),
    ("host", "llm.invalid"),
    ("session", "one"),
]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    path = tmp_path_factory.mktemp("browser") / "wiretape.db"
    store_known_calls(path)
    chunks = answer(5, 5, chat.content(HOSTILE), chat.content(f"[Error {HOSTILE}]"))
    headers = (*chat.SSE, ("X-Request-Id", HOSTILE))
    hostile = call(-5000, chunks, model=HOSTILE, session=HOSTILE, prompt=HOSTILE, headers=headers)
    chat.store(path, hostile, rules=RULES)
    return path


@pytest.fixture(scope="module")
def printed(recordings):
    with dashboard(recordings) as (_, address):
        yield address


@pytest.fixture(scope="module")
def url(context, printed):
    """The overview's, once the browser has signed in."""
    context.request.get(printed)
    return printed.partition("?")[0]


@pytest.fixture(scope="module")
def context():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is missing: `make test` installs it")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        browser.close()


@pytest.fixture
def page(context, url):
    page, problems = context.new_page(), []
    origin = url.removesuffix("-/wiretape/")
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(origin) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


def open_page(page, address):
    page.goto(address)
    expect(page.locator(".chart:not([data-drawn])")).to_have_count(0)


def point_at(page, element):
    """Charts have a layer over their marks, which takes the pointer."""
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(*middle)
    expect(page.locator(".hovertext")).to_be_visible()
    return middle


def test_a_new_browser_signs_in_by_the_form_or_the_address_and_a_bookmark_outlives_a_restart(
    context, printed, url, recordings
):
    with context.browser.new_context() as visitor:
        page = visitor.new_page()
        assert page.goto(f"{url}calls?session=two").status == 401
        page.get_by_label("Token").fill(printed.partition("token=")[2])
        page.keyboard.press("Enter")
        page.wait_for_url(f"{url}calls?session=two")
        expect(page.get_by_role("link", name="#7")).to_be_visible()
        visitor.clear_cookies()
        page.goto(printed)
        assert (page.url, page.title()) == (url, "Overview · wiretape")
        assert [cookie["expires"] > time.time() for cookie in visitor.cookies()] == [True]
        with dashboard(recordings) as (_, restarted):
            assert page.goto(restarted.partition("?")[0]).status == 200


def test_a_page_on_another_port_can_link_to_the_dashboard_but_runs_no_sql(context, url, provider):
    sql = url.replace("-/wiretape/", "wiretape?sql=select+6*7")
    provider.script = whole(b"Another app", headers=[("Content-Type", "text/html")])
    with context.new_page() as page:
        page.goto(provider.url)
        with page.expect_response(lambda response: "sql=" in response.url) as framed:
            page.set_content(f"<iframe src='{sql}'></iframe>")
        assert framed.value.status == 403
        page.set_content(f"<a href='{url}failures'>page</a> <a href='{sql}' target=_blank>query</a>")
        with context.expect_page() as opened:
            page.get_by_text("query").click()
        with opened.value as tab:
            tab.get_by_role("button", name="Open it").click()
            expect(tab.get_by_role("cell", name="42")).to_be_visible()
        page.get_by_text("page").click()
        expect(page).to_have_title("Failures · wiretape")


def test_clicks_lead_from_the_overview_to_a_failed_call_and_its_command(page, url, recordings):
    open_page(page, f"{url}?session=one")
    page.get_by_role("link", name="Silent failures").click()
    page.get_by_role("cell", name=chat.NOTICE_TEXT).click()
    expect(page.locator(".verdict h2")).to_contain_text("Failed silently")
    expect(page.locator("mark")).to_have_text(chat.NOTICE_TEXT)
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"wiretape replay --call 3 --db {recordings}"


def test_a_bar_leads_to_its_calls(page, url):
    open_page(page, f"{url}?since=2026-03-01&until=2026-03-04&outcome=http_error")
    bars = page.locator(".bars .point path").all()
    page.mouse.click(*point_at(page, next(bar for bar in bars if (bar.bounding_box() or {}).get("height"))))
    expect(page.locator(".row-link")).to_have_text(["#5", "#4"])


def test_the_keyboard_alone_filters_and_reaches_a_call(page, url):
    def tab_to(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.name || document.activeElement.textContent") == name:
                return
        pytest.fail(f"{name} cannot be reached")

    open_page(page, f"{url}calls")
    tab_to("session")
    page.keyboard.type("two")
    tab_to("Apply")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{url}calls?session=two&since=all")
    tab_to("#7")
    page.keyboard.press("Enter")
    expect(page.locator(".reason")).to_contain_text("The connection was cut")


def test_every_filter_survives_every_other_control_and_reload_and_back(page, url):
    def choose(name, value):
        page.locator(f"select[name={name}]").dispatch_event("pointerdown")
        page.locator(f"select[name={name}]").select_option(value)

    def enter(name, value):
        page.locator(f"input[name={name}]:visible").fill(value)
        page.keyboard.press("Enter")

    def check(filters):
        page.wait_for_url(lambda at: parse_qs(urlsplit(at).query) == {k: [v] for k, v in filters.items()})
        for name, _ in STEPS:
            expect(page.locator(f"[name={name}]:visible")).to_have_value(filters.get(name, ""))

    states = [{"since": "all", "silent": "1"}]
    page.goto(f"{url}sessions?{urlencode(states[0])}")
    for name, value in STEPS:
        (enter if name in ("since", "until", "q") else choose)(name, value)
        states.append(states[-1] | {name: value})
        check(states[-1])
    page.reload()
    expect(page.locator(".row-link")).to_have_text(["#3"])
    for state in states[-2::-1]:
        page.go_back()
        check(state)


def test_an_unreadable_time_keeps_the_form_and_is_marked(context, url):
    with context.new_page() as page:
        page.goto(f"{url}calls?model=free&since=yesterday&failed=1")
        expect(page.locator("[aria-invalid]")).to_have_value("yesterday")
        expect(page.locator("[aria-invalid]")).to_be_focused()
        page.locator("[aria-invalid]").fill("all")
        page.keyboard.press("Enter")
        page.wait_for_url(f"{url}calls?failed=1&model=free&since=all")


def test_playback_shows_what_had_arrived_at_each_moment(page, url):
    open_page(page, f"{url}calls/3")
    said = page.locator(".answer .said")
    below = page.locator("#events").bounding_box()["y"] + page.evaluate("scrollY")
    for milliseconds, text in {299: "", 315: "The sky", 329: "The sky is"}.items():
        page.get_by_role("slider").fill(str(milliseconds))
        expect(said).to_have_text(text)
        assert page.locator("#events").bounding_box()["y"] + page.evaluate("scrollY") == pytest.approx(
            below, abs=1
        )
    page.get_by_role("button", name="Play").click()
    expect(said).to_have_text(f"The sky is{chat.NOTICE_TEXT}")


def test_the_timeline_leads_to_a_chunks_bytes_and_zooms(page, url):
    open_page(page, f"{url}calls/3")
    notice = page.locator(".scatterlayer .trace").last.locator(".point")
    page.mouse.click(*point_at(page, notice))
    expect(page.locator("#chunk-3")).to_be_in_viewport()
    expect(page.locator("#chunk-3")).to_contain_text(chat.NOTICE_TEXT)
    x, y = point_at(page, notice)
    page.mouse.down()
    page.mouse.move(x - 150, y, steps=3)
    page.mouse.up()
    expect(page.locator(".xtick").first).to_have_text(re.compile(r"0\.2\d* s"))


def test_on_every_page_recorded_text_stays_text_and_fits_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    waterfall = f"sessions?{urlencode({'session': HOSTILE})}"
    for path in (
        "",
        "failures",
        "latency",
        "sessions",
        waterfall,
        f"diff?{urlencode({'a': HOSTILE, 'b': 'one'})}",
        "calls",
        "calls/13",
        "usage?until=2026-03-01",
    ):
        open_page(page, url + path)
        expect(page.locator("main")).to_contain_text("<img src=x onerror=")
        expect(page.locator("main img, main a[href*='//x.invalid']")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    for cost in page.locator(".usage .cost").all():
        assert sum(cost.bounding_box()[key] for key in ("x", "width")) <= 360
    point_at(page, page.locator(".bars .point path").first)
    expect(page.locator(".hovertext")).to_contain_text(HOSTILE)


def test_the_theme_follows_the_system_until_it_is_switched(page, url):
    page.emulate_media(color_scheme="dark")
    open_page(page, f"{url}sessions")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.get_by_role("link", name="Tables").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.go_back()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
    page.get_by_role("link", name="Tables").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_the_overview_keeps_itself_current_without_losing_the_users_place(page, url, recordings):
    page.clock.install()
    open_page(page, f"{url}?since=2026-03-02&model=free")
    page.get_by_text("As a table").click()
    chat.store(recordings, call(1500, chat.NOTICE, model="free", session="later"))
    page.clock.fast_forward(60_000)
    expect(page.locator("[data-figure='Silent failures'] strong")).to_have_text("1")
    expect(page.locator(".barlayer .trace")).to_have_count(2)
    expect(page.locator(".as-table table")).to_be_visible()
    expect(page.get_by_text("As a table")).to_be_focused()
    expect(page.locator("option[value=later]")).to_have_count(1)


def test_a_refresh_keeps_the_range_and_the_focus_and_says_when_it_fails(context, url, recordings):
    def after_a_refresh(assertion):
        with page.expect_request(f"{url}?*"):
            page.clock.fast_forward(60_000)
        assertion()

    with context.new_page() as page:
        page.clock.install()
        open_page(page, url)
        failure = page.locator("#latest-failures .row-link", has_text="#7")
        failure.focus()
        page.route(f"{url}?*", lambda route: route.abort(), times=1)
        after_a_refresh(lambda: expect(page.get_by_role("status")).to_contain_text("Not updated since"))
        expect(page.get_by_role("status")).to_be_in_viewport()
        # With a call of today, a page that is opened afresh shows the last week.
        (new,) = chat.store(recordings, chat.recording(chat.NOTICE, started_us=time.time_ns() // 1000))
        after_a_refresh(lambda: expect(page.get_by_role("status")).to_be_empty())
        expect(page.locator("#latest-failures .row-link").first).to_have_text(f"#{new}")
        expect(page.locator(".ranges [aria-current]")).to_have_text("All")
        expect(failure).to_be_focused()


def test_playback_reveals_blocks_in_the_order_in_which_they_came(page, url, recordings):
    (call_id,) = chat.store(recordings, interleaved(session="blocks"))
    open_page(page, f"{url}calls/{call_id}")
    moments = {85: ("look.", "web_search"), 145: ("Found it", "second"), 215: ("Oslo.", "a.py")}
    for milliseconds, (last, absent) in moments.items():
        page.get_by_role("slider").fill(str(milliseconds))
        shown = page.locator(".answer").inner_text()
        assert (last in shown, absent in shown) == (True, False), shown
    page.get_by_role("slider").press("End")
    expect(page.locator(".answer .code")).to_be_visible()


def test_a_session_opens_beside_another(page, url):
    open_page(page, f"{url}sessions?session=one")
    page.get_by_label("Side by side with").select_option("two")
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url(f"{url}diff?b=one&a=two")
    expect(page.locator("#parting")).to_be_in_viewport()


@pytest.mark.parametrize("path", ["", "failures", "calls"])
def test_a_page_stays_live_and_leaves_the_search_alone(page, url, path):
    page.clock.install()
    open_page(page, url + path)
    page.get_by_role("searchbox").fill("marma")
    for _ in range(2):
        page.locator("footer time").evaluate("time => time.textContent = 'stale'")
        page.clock.fast_forward(61_000)
        expect(page.locator("footer time")).not_to_have_text("stale")
    page.get_by_role("searchbox").press("Enter")
    page.wait_for_url(f"{url}calls?q=marma")


@pytest.mark.skipif(not corpus.CASES, reason="the corpus is absent")
def test_the_longest_real_conversations_fit_a_phone(page, url, recordings):
    def history(recording):
        return last_answer(chat.exchange_of(recording).prompt.parts).start

    calls = sorted((case.recording for case in corpus.CASES.values()), key=history)
    page.set_viewport_size({"width": 360, "height": 700})
    for call_id in chat.store(recordings, *calls[-3:]):
        open_page(page, f"{url}calls/{call_id}")
        page.locator("#history summary").click()
        expect(page.locator("#history .message").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    open_page(page, f"{url}sessions?session=test")
    assert page.locator(".turn").count() >= 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
