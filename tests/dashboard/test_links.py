"""On generated calls, every link from a figure opens exactly the calls that it counts, under any filter."""

import re
from datetime import UTC, datetime
from random import Random
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec.structs import replace

from tests.support import chat
from tests.support.known_calls import JSON, RULES, answer, call
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Ending, GuardAction
from wiretape.dashboard.scope import parse_scope
from wiretape.db.connection import open_database
from wiretape.db.reports.failures import add_functions

PAGE_NAMES = ("Overview", "Failures", "Usage", "Latency", "Sessions", "Calls")
_COUNT = re.compile(
    r"(?:All|Calls|Silent failures|Failed calls|No usage|No price|Broken|Raised|Healed|Reached the app)?"
    r" ?(\d+)(?: (?:without|undecided|in flight|side call|failed|that never|sent again|not under|→).*)?"
)


def generated(random, number):
    error = f"The model gpt-{random.randrange(4, 6)} is busy (req_{random.getrandbits(48):x}9)"
    shapes = [
        *[{"chunks": answer(random.randrange(10, 99), 5)}] * 3,
        {"chunks": chat.NOTICE},
        {"chunks": [*chat.WORDS, chat.finish("tool_calls"), chat.usage(), chat.DONE]},
        {"chunks": chat.WORDS * random.randrange(1, 9), "ending": Ending.UPSTREAM_CUT},
        {"chunks": [b": ping\n\n"], "ending": Ending.TIMED_OUT},
        {"chunks": chat.WORDS, "ending": random.choice([Ending.CLIENT_CLOSED, None])},
        {"chunks": [b'{"error": "%s"}' % error.encode()], "status": 503, "headers": JSON},
        {"chunks": [], "status": None, "ending": Ending.CONNECT_FAILED},
    ]
    path = random.choice(["chat/completions"] * 9 + ["messages/count_tokens"])
    recording = call(
        number // 2 * 37 + number % 2,
        prompt=f"Question {number // 2}",
        model=random.choice([None, "tai-4.1", "tai-4.1", *(f"m{n}" for n in range(9))])
        if number % 4 > 1
        else "free",
        url=f"https://h{number // 2 % 9}.invalid/v1/{path}",
        session=f"s{number // 40}",
        tags=[(), (("team", "a"),), (("team", "b"), ("user", "1"))][number // 2 % 3],
        first_ms=random.randrange(50, 900),
        **random.choice(shapes),
    )
    if analyze(recording, RULES).outcome in ("incomplete", "notice", "defective"):
        return replace(recording, end=replace(recording.end, guard=random.choice([None, *GuardAction])))
    return recording


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("links") / "wiretape.db", Random(1)
    chat.store(path, *(generated(random, number) for number in range(160)), rules=RULES)
    return path


@pytest.fixture(scope="module")
def behind(recordings):
    """The rows of the calls that an address lists."""
    with open_database(recordings) as connection:
        add_functions(connection)

        def rows(address):
            scope = parse_scope(connection, "", urlsplit(address).query, datetime.now(UTC))
            where, values = scope.filters.where()
            return connection.execute(f"SELECT * FROM calls WHERE {where}", values).fetchall()

        yield rows


@pytest.mark.parametrize(
    "query",
    [
        "since=all",
        "since=2026-03-01T15:01:30&until=2026-03-02T12:34&session=s1",
        "outcome=incomplete,client_aborted,complete&min_events=4&max_events=12",
        "retry=worked",
        "guard=retried",
        "lacking=usage&not_model=free&not_host=h1.invalid",
        "side_call=1",
        "tag=team=b",
        "q=sky&min_first_token_ms=300",
    ],
)
def test_every_figure_leads_to_the_calls_that_it_counts(recordings, behind, visit, query):
    in_scope = {row["id"] for row in behind(f"?{query}")}
    checked = 0
    for name in ("", "failures", "usage", "latency", "sessions"):
        page = visit(f"{name}?{query}", files=(recordings,))
        page.html = re.sub(r'<details class="as-table">.*?</details>', "", page.html, flags=re.DOTALL)
        for address, text in page.links_in_results():
            if "/calls?" in address:
                rows = behind(address)
                assert {row["id"] for row in rows} <= in_scope, address
                if found := _COUNT.fullmatch(text):
                    assert len(rows) == int(found[1]), (text, address)
                    checked += 1
        for chart in page.charts():
            for series in chart["series"]:
                for address, value in zip(series["links"], series["values"], strict=True):
                    if value:
                        assert measured(behind(address), name, chart, series) == pytest.approx(value), address
                        checked += 1
    assert checked > 25


def measured(rows, page, chart, series):
    if page == "latency":
        is_of_tokens = "min_gap_ms" not in next(filter(None, series["links"]))
        return min(row["first_token_ms" if is_of_tokens else "max_gap_ms"] for row in rows)
    if page != "usage":
        return len(rows)
    column = "cost_usd" if chart["unit"] == "dollars" else f"{series['colour']}_tokens"
    return sum(row[column] or 0 for row in rows)


def test_the_bar_for_the_rest_opens_a_list_of_just_those(recordings, visit):
    rest = visit("failures?since=all", files=(recordings,)).charts()[2]["series"][-1]
    assert rest["name"].endswith(" more")
    for address, count in zip(rest["links"], rest["values"], strict=True):
        if count:
            assert len(visit(address, files=(recordings,)).call_ids()) == count


def test_causes_keep_models_apart_and_requests_together(recordings, visit):
    rows = visit("failures?since=all&status=503", files=(recordings,)).rows("causes")
    assert sorted(re.search(r"gpt-\d", row)[0] for row in rows) == ["gpt-4", "gpt-5"]


def test_the_cause_of_a_defective_call_is_its_defect(recordings, visit):
    (row,) = visit("failures?since=all&outcome=defective", files=(recordings,)).rows("causes")
    assert 'it stops with "tool_calls"' in row


def test_every_link_that_is_a_control_changes_one_filter_at_most(recordings, visit):
    query = "since=2026-03-01&model=free&outcome=notice,complete&q=sky&not_host=a&not_host=b&tag=team=a"
    for name in ("", "failures", "usage", "latency", "sessions", "calls"):
        page = visit(f"{name}?{query}", files=(recordings,))
        controls = [pair for pair in page.links() if pair not in page.links_in_results()]
        for address, text in controls:
            if text not in ("Skip to the content", "wiretape", "Tables", "Clear"):
                kept = parse_qs(urlsplit(address).query)
                changed = [key for key, value in parse_qs(query).items() if kept.get(key) != value]
                assert len(changed) == (text not in PAGE_NAMES), (name, text)
        assert len(controls) > 15
