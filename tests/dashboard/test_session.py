"""An agent's run, on the page of its session and on those of its calls."""

from random import Random

import pytest

from tests.support import chat
from tests.support.known_calls import call
from tests.support.pages import text_of
from tests.support.runs import BLOCKS, Agent, in_order, interleaved
from wiretape.cli.demo.history_agent import agent_run
from wiretape.dashboard.pages import diff, session
from wiretape.db.reports import totals


@pytest.fixture(params=["http", "websocket"])
def run(request, database):
    """Five turns, of which the third is cut as call 3, and sent again as call 4."""
    calls = agent_run(Random(1), "run", chat.STARTED_US, on_socket=request.param == "websocket", breaks=True)
    chat.store(database, *calls)
    return request.param


def transcript(page):
    return text_of(page.html.partition('id="transcript"')[2])


def test_the_transcript_tells_the_run_once(run, visit):
    told = transcript(visit("sessions?session=run"))
    for words in (
        "The checkout test fails",
        "tool call read_file path shop/totals.py result def total(lines",
        "call 3 ✗ incomplete",
        "It was sent again. Turn 3 call 4 ✓ complete",
        "why the cache missed It read 0 cached tokens where call 4 left 9,800",
        "All 12 tests pass",
    ):
        assert told.count(words) == 1, words


def test_pages_of_a_transcript_neither_repeat_nor_lose_a_part(run, visit, monkeypatch):
    monkeypatch.setattr(session, "CALLS", 2)
    pages = [visit("sessions?session=run")]
    pages += [visit(pages[0].link("Later →"))]
    pages += [visit(pages[1].link("Later →"))]
    told = " ".join(map(transcript, pages))
    for words in (
        "The checkout test fails",
        "1 failed, 11 passed",
        "def total",
        "1 line changed",
        "12 passed",
    ):
        assert told.count(words) == 1, words


def test_the_waterfall_marks_retries(run, visit):
    rows = visit("sessions?session=run").rows("waterfall")
    assert [row[:15] for row in rows if "retry" in row] == ["#4 ↻ retry of 3"]


def test_under_a_filter_the_waterfall_has_other_calls_in_place_of_idle_time(database, visit):
    chat.store(database, call(0, chat.NOTICE), call(5), call(7), call(10, chat.NOTICE))
    page = visit("sessions?session=one&failed=1")
    assert "10 min" not in page.text
    assert visit(page.link("2 other calls")).call_ids() == [3, 2]


def test_a_call_says_what_is_new_since_the_one_that_it_continues(run, visit):
    text = visit("calls/4").text
    assert 'New since call 2 result of read_file {"path":"shop/totals.py"}' in text
    assert "This is a retry of call 3" in text
    assert "why the cache missed" in visit("calls/5").text


@pytest.mark.parametrize("run", ["websocket"], indirect=True)
def test_a_turn_leads_to_the_others_on_its_socket(run, visit):
    page = visit("calls/3")
    assert "Failed silently, on an open WebSocket" in page.text
    assert visit(page.link("every turn of this socket")).call_ids() == [3, 2, 1]


def test_a_tag_leads_from_a_call_to_its_figures(run, database, visit):
    chat.store(database, chat.recording(), chat.recording(tags=(("team", "web"),)))
    assert visit(visit("calls/1").link("platform")).tile("Calls").startswith("6 ")
    assert visit("failures?since=all").rows("by-tag")[1:] == [
        "team=platform 6 1 1 16.7%",
        "team=web 1 0 0 0.0%",
    ]
    assert visit("calls?since=all&tag=team=").call_ids() == [7]
    assert [row.split()[0] for row in visit("sessions?since=all&tag=team=web").rows("sessions")] == ["test"]
    assert "a tag is KEY=VALUE" in visit("calls?tag=team", 400).text


def test_a_table_that_would_read_too_many_calls_says_so(run, visit, monkeypatch):
    monkeypatch.setattr(totals, "MAX_CALLS_READ", 5)
    assert "too many calls" not in visit("usage?since=all").text
    page = visit("usage?since=all&tag=team=platform")
    assert "too many calls to add up by tag" in page.text
    assert "too many calls to add up by session" in page.text


@pytest.mark.parametrize("numbered", [500, 0])
def test_a_filter_hides_no_recorded_result_and_changes_no_number(run, visit, monkeypatch, numbered):
    monkeypatch.setattr(session, "MAX_CALLS_NUMBERED", numbered)
    told = transcript(visit("sessions?session=run&failed=1&since=2020-01-01"))
    assert "1 line changed" in told
    assert ("Turn 3 call 4" in told, "Turn 1" in told) == (bool(numbered), False)


def test_blocks_keep_their_order_and_warnings_and_side_calls_show(database, visit):
    models = chat.recording([b"{}"], url="https://llm.invalid/v1/messages/count_tokens", headers=())
    chat.store(database, interleaved(), chat.recording(chat.NOTICE), models)
    told = transcript(visit("sessions?session=test"))
    assert in_order(BLOCKS, told)
    assert in_order(["Warnings: missing_usage", "On the side", "/v1/messages/count_tokens"], told)
    assert in_order(BLOCKS, visit("calls/1").text.partition("Conversation")[2])


def store_run_and_fork(database):
    forked = ("fork_at", "3"), ("fork_of", "a&1")
    for name, result, tags in (("a&1", "2 passed", ()), ("b", "1 failed", forked)):
        agent = Agent("Fix it", session=name, tags=tags)
        agent.use(("read", {"path": "x"}, "contents of x"))
        agent.use(("test", {}, result))
        agent.answer(f"Now {result}.")
        agent.ask("Thanks").answer("Welcome.")
        chat.store(database, *agent.calls)


def test_a_fork_leads_to_its_source_side_by_side_from_the_turn_where_they_part(database, visit, monkeypatch):
    store_run_and_fork(database)
    monkeypatch.setattr(diff, "TURNS", 1)
    fork = visit("sessions?session=b")
    assert "A fork of a&1 at its call 3" in fork.text
    page = visit(fork.link("Compare with its source"))
    assert "part at turn 3 of conversation 1: the request changed first, in its tool results" in page.text
    assert in_order(["- 2 passed + 1 failed", "Turn 3 call 3", "Turn 3 call 7"], page.text)
    assert page.rows("totals")[0] == "calls 4 4"
    assert "Turn 2" not in page.text
    earlier = visit(page.link("← 2 earlier turns"))
    assert "Turn 2 call 2" in earlier.text
    assert "Now 1 failed." in visit(earlier.link("Where they part")).text
    assert "Welcome." in visit(page.link("1 later turn →")).text


def test_runs_that_are_alike_unrelated_or_not_there_say_so(database, visit):
    store_run_and_fork(database)
    chat.store(database, chat.recording())
    assert "The runs are alike: 4 turns" in visit("diff?a=b&b=b&from=x").text
    unrelated = visit("diff?a=b&b=test&from=99").text
    assert in_order(["no conversation in common", "This run has no such turn", "The sky is"], unrelated)
    assert "nope" in visit("diff?a=b&b=nope", 404).text
    assert "Name two sessions" in visit("diff?a=b", 400).text
