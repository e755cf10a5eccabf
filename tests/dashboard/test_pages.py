import re
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.command import invoke
from tests.support.known_calls import JSON, RULES, START, answer, call, limited
from wiretape.core.recording import Ending, GuardAction
from wiretape.dashboard import routes

PAGES = ["", "failures", "usage", "latency", "sessions", "calls"]


def minutes_from_start(ago):
    return (datetime.now(UTC) - START).total_seconds() / 60 - ago


def test_the_overview_has_the_known_figures(known, visit):
    page = visit("")
    assert page.tile("Calls") == "12 1 in flight"
    assert page.tile("Failure rate") == "50.0% 5 of 10 failed Leaves out 2 undecided"
    assert page.tile("Silent failures").startswith("2 ")
    assert page.tile("Tokens") == "450 407 in, 43 out Leaves out 6 without usage"
    assert page.tile("Cost") == "$0.4800 Leaves out 6 without usage , 1 without a price"
    assert page.tile("First token") == "400 ms Median. p95 is 800 ms"
    assert page.call_ids() == [12, 10, 7, 5, 4, 3]


def test_the_overview_compares_with_the_period_before(known, visit):
    page = visit("?since=2026-03-02&until=2026-03-03")
    assert page.tile("Calls").startswith("6 no change vs previous 24 h")
    assert page.tile("Cost").startswith("$0.0480 ▼ 89% vs")
    assert page.tile("First token").startswith("600 ms ▲ 3.0× vs")
    assert "previous" not in visit("?since=2026-03-01&until=2026-03-02").text


def test_the_failures_page_has_the_known_figures(known, visit):
    page = visit("failures")
    assert page.tile("Tokens spent on them") == "55 Leaves out 4 without usage"
    assert page.tile("Money spent on them").startswith("$0.0600")
    assert page.rows("causes")[0].startswith("2 ✗ http_error 429 Try again in 20 s")
    assert page.rows("causes")[2].startswith("1 ✗ incomplete 200 No message: connection cut")
    assert page.rows("retries")[:2] == ["✗ http_error 0 2 1", "✗ incomplete 1 0 0"]


def test_the_usage_page_has_the_known_figures(known, visit):
    page = visit("usage")
    assert page.rows("by-model") == ["tai-4.1 11 400 – 40 – 6 0 $0.4800", "free 1 7 – 3 – 0 1 –"]
    assert page.rows("by-day") == ["2026-03-02 6 47 – 7 – 4 1 $0.0480", "2026-03-01 6 360 – 36 – 2 0 $0.4320"]
    assert page.rows("by-session")[0] == "one 6 360 – 36 – 2 0 $0.4320"
    assert page.rows("by-host")[1] == "other.invalid 6 47 – 7 – 4 1 $0.0480"
    assert page.rows("answering")[0] == "tai-4.1 → tai-4.0.6P 8 440 $0.4800"
    cost, inputs, outputs = (sum(filter(None, each["series"][0]["values"])) for each in page.charts())
    assert (cost, inputs, outputs) == (pytest.approx(0.48), 407, 43)


def test_the_latency_page_has_the_known_figures(known, visit):
    assert visit("latency").rows("by-model") == [
        "tai-4.1 7 400 ms 800 ms 800 ms 0 10 ms 10 ms 10 ms 196 78",
        "free 1 700 ms 700 ms 700 ms 0 10 ms 10 ms 10 ms 59 59",
    ]


def test_a_waterfall_places_calls_in_time_and_leaves_out_long_waits(database, visit):
    second = {"first_ms": 999, "chunks": chat.WORDS[:1]}
    chat.store(database, call(0, **second), call(0.5 / 60, **second), call(60, **second))
    page = visit(visit("sessions").link("one"))
    assert re.findall(r"margin-left: ([\d.]+)%; width: ([\d.]+)%", page.html) == [
        ("0.000", "40.000"),
        ("20.000", "40.000"),
        ("60.000", "40.000"),
    ]
    assert "60 min" in page.rows("waterfall")[2]


def guarded(minutes, prompt, action, chunks=chat.NOTICE):
    recording = call(minutes, chunks, prompt=prompt)
    return replace(recording, end=replace(recording.end, guard=action, attempt=1))


def test_what_the_guard_stopped_is_not_silent_and_its_figures_lead_to_their_calls(database, visit):
    healed = [guarded(0, "A", GuardAction.RETRIED), call(1, answer(10, 1), prompt="A")]
    raised = [guarded(2, "B", GuardAction.RETRIED), guarded(3, "B", GuardAction.RAISED)]
    chat.store(database, *healed, *raised, rules=RULES)
    assert visit("").tile("Silent failures").startswith("0 ")
    assert "silent" not in visit("calls").text
    assert [row["silent"] for row in visit("/wiretape/failures.json?_shape=array").response.json()] == [0] * 3
    assert "Of 3 broken answers, none reached the app" in invoke("stats").stdout
    assert "Failed, and the guard gave the app an error" in visit("calls/4").text
    chat.store(database, guarded(4, "C", None), call(5, chat.NOTICE), limited(6, 1), rules=RULES)
    behind = {
        "Broken 5": [6, 5, 4, 3, 1],
        "Healed 1": [1],
        "Raised 1": [4],
        "Reached the app 2": [6, 5],
        "1 not under the guard": [6],
        "Cost of the guard's retries $0.0120": [4, 2],
    }
    page = visit("")
    assert {text: visit(page.link(text)).call_ids() for text in behind} == behind
    for path in ("failures", "sessions?session=one"):
        assert behind.keys() <= {text for _, text in visit(path).links()}


def test_a_guard_that_let_everything_through_still_has_its_figures(database, visit):
    chat.store(database, guarded(0, "A", None))
    assert visit("").tile("Reached the app").startswith("1 ")


def test_a_search_finds_reasons_and_errors_quoted_or_in_any_case(known, database, visit):
    error = b'{"error": {"message": "%s"}}' % "Ошибка [квоты]: what?".encode()
    chat.store(database, call(1500, [error], status=500, headers=JSON))
    for words, found in {
        "connection was cut": [7],
        "without [DONE]": [7],
        "the client": [8],
        '"Try again in"': [5, 4],
        "“try again in 20”": [5],
        "ошибка [КВОТЫ]": [13],
        "ошибк?": [],
    }.items():
        assert visit(f"calls?{urlencode({'q': words})}").call_ids() == found, words


def test_a_call_keeps_the_filters_for_the_way_back(known, visit):
    page = visit(visit("calls?since=all&failed=1&session=one").link("#4"))
    assert visit(visit(page.link("Next →")).link("Calls")).call_ids() == [5, 4, 3]


def test_a_second_value_of_a_tag_replaces_the_first(database, visit):
    chat.store(database, *(call(0, tags=(("team", team), ("user", "1"))) for team in "ab"))
    page = visit("calls?since=all&tag=team=a&tag=user=1&tag=team=b")
    assert page.call_ids() == [2]
    assert page.html.index('name="tag" value="team=b"', page.html.index("<main")) < page.html.index("<select")


def test_as_sql_gives_the_same_calls_and_says_where_it_stops(database, visit):
    chat.store(database, *(call(n, chat.NOTICE, tags=(("app:failed", "no"),)) for n in range(3)), call(4))
    path = "calls?since=all&tag=app:failed=no&failed=1&min_events=1"
    page = visit(path)
    as_sql = page.link("As SQL or JSON →").replace("?", ".json?_shape=array&")
    assert [row["id"] for row in visit(as_sql).response.json()] == [3, 2, 1]
    assert "stops at" not in page.text
    small = {"settings": {"max_returned_rows": 2}}
    assert "stops at the newest 2" in visit(path, **small).text
    assert visit(page.link("as JSON"), **small).response.json() == visit(as_sql).response.json()


def test_a_call_that_timed_out_or_was_pruned_leads_to_its_retry(database, visit):
    left = call(0, chat.WORDS, ending=Ending.CLIENT_CLOSED, prompt="A")
    chat.store(database, left, call(1, prompt="A"), call(2, chat.NOTICE, prompt="B"), call(3, prompt="B"))
    invoke("prune", "--failed", "--bodies-only")
    assert "tried again in call 2" in visit("calls/1").text
    assert "tried again in call 4" in visit("calls/3").text
    assert visit("calls?since=all&retry=worked").call_ids() == [3]


def test_the_latest_failures_are_those_that_ended_last(database, visit):
    long_one = call(0, chat.WORDS, ending=Ending.UPSTREAM_CUT, silence_us=3600 * 10**6)
    chat.store(database, long_one, *(limited(minute, 1) for minute in range(1, 11)))
    assert visit("").call_ids() == [1, 11, 10, 9, 8, 7, 6, 5]


def test_percentiles_say_which_streams_they_leave_out(database, visit):
    chat.store(database, call(0), call(1, [b": ping\n\n"], ending=Ending.UPSTREAM_CUT), limited(2, 1))
    for page in map(visit, ("", "latency")):
        listed = visit(page.link("1 that never gave a token"))
        assert listed.call_ids() == [2]
        assert "First token Longest gap" in listed.text


def test_a_table_that_stops_early_says_so(database, visit):
    chat.store(database, *(call(1440 * n, model=f"m{n}", session=f"s{n}") for n in range(51)))
    usage = visit("usage").text
    for words in (
        "20 costliest of 51 models",
        "40 commonest of 51",
        "31 latest of 51 days",
        "of 51 sessions",
    ):
        assert words in usage
    assert "50 busiest of 51 models" in visit("latency").text
    assert "8 busiest of 51 models" in visit("").text


def test_calls_without_a_price_come_with_the_way_to_give_them_one(known, database, visit):
    text = visit("usage").text
    assert '[prices."free"] input = 0.00 output = 0.00' in text
    assert f"wiretape reanalyze --db {database}" in text
    assert "reanalyze" not in visit("usage?session=one").text


def test_a_page_that_would_read_for_too_long_gives_up(known, visit, monkeypatch):
    monkeypatch.setattr(routes, "MAX_READ_SECONDS", 0)
    assert "Choose a shorter range" in visit("usage", 503).text


def test_a_percentile_leads_to_the_calls_at_or_above_it(known, visit):
    page = visit("latency?session=one")
    assert visit(page.link("First token, p50 200 ms")).call_ids() == [6, 3, 2]
    assert visit(next(filter(None, page.charts()[0]["series"][0]["links"]))).call_ids() == [1]


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("q=marmalade", [2]),
        ("q=Generation+fail", [3]),
        ("q=again+in+20", [5]),
        ("q=Question+1445", [12]),
        ("q=%22NEAR(+*+-", []),
        ("outcome=Notice&outcome=incomplete", [7, 3]),
        ("session=two&model=free&host=OTHER.invalid", [9]),
        ("session=&model=&until=&_size=3&silent=1", [7, 3]),
    ],
)
def test_the_list_of_calls_obeys_its_url(known, visit, query, ids):
    assert visit(f"calls?{query}").call_ids() == ids


def test_a_search_keeps_the_signs_in_a_name(database, visit):
    chat.store(database, call(0, prompt="Is C++ hard?"), call(1, prompt="Is C hard?"))
    assert visit("calls?q=C%2B%2B").call_ids() == [1]


def test_the_list_opens_as_the_same_calls_in_sql(known, visit):
    address = visit("calls?since=2026-03-01&min_first_token_ms=300&silent=1").link("As SQL or JSON →")
    rows = visit(address.replace("?", ".json?_shape=array&")).response.json()
    assert [row["id"] for row in rows] == [7, 3]


def test_long_lists_are_paged_without_gaps_or_repeats(database, visit):
    chat.store(database, *(call(n // 3, chat.WORDS[:1], session=f"s{n}") for n in range(70)))
    first = visit("calls")
    assert first.call_ids() + visit(first.link("Older →")).call_ids() == list(range(70, 0, -1))
    first = visit("sessions")
    rows = first.rows("sessions") + visit(first.link("Older →")).rows("sessions")
    assert [row.split()[0] for row in rows] == [f"s{n}" for n in reversed(range(70))]


def test_a_chart_of_many_models_still_adds_up(database, visit):
    chat.store(database, *(call(0, chat.NOTICE, model=f"model-{n}") for n in range(10)))
    series = visit("failures").charts()[2]["series"]
    assert series[-1]["name"] == "3 more"
    assert len({each["colour"] for each in series}) == len(series)
    assert sum(sum(filter(None, each["values"])) for each in series) == 10


@pytest.mark.parametrize(
    ("ages", "since"), [([5], "1h"), ([5, 300], "24h"), ([5, 50_000], "7d"), ([50_000], "all")]
)
def test_the_default_range_is_never_empty(database, visit, ages, since):
    chat.store(database, *(call(minutes_from_start(age)) for age in ages))
    assert visit("").link("Failures") == f"/-/wiretape/failures?since={since}"


@pytest.mark.parametrize("name", PAGES)
def test_an_empty_database_says_how_to_record(database, visit, name):
    chat.store(database)
    assert f"wiretape record --db {database} -- python app.py" in visit(name).text


def test_a_range_without_calls_says_so(known, visit):
    for name in PAGES:
        for query in ("since=2030-01-01", "until=1901-01-01", "since=all&model=nobody"):
            assert "No calls match" in visit(f"{name}?{query}").text
        assert "No calls match" not in visit(f"{name}?since=1900-01-01&until=2999-01-01").text


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("?since=yesterday", 400, "Cannot read the filter since: 'yesterday' is neither"),
        ("?since=0001-01-01", 400, "between the years"),
        ("?since=1h&until=2h", 400, "The range is empty"),
        ("?sesion=one", 400, "There is no filter 'sesion'"),
        ("?host=a&host=b", 400, "given twice"),
        ("calls?outcome=fine", 400, "'fine' is not one of in_progress,"),
        ("calls?min_gap_ms=nan", 400, "not a number"),
        ("calls?from=1.5", 400, "not a whole number"),
        ("calls?from=99999999999999999999", 400, "not a number"),
        ("usage?session=One", 404, "did you mean 'one'?"),
        ("calls/13", 404, "There is no call 13"),
        ("calls/99999999999999999999/body", 404, "There is no call"),
        ("costs", 404, "There is no page 'costs'"),
    ],
)
def test_a_bad_address_gets_a_clear_answer(known, visit, path, status, message):
    assert message in visit(path, status).text
