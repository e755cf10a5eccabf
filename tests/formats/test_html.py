from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support import chat
from tests.support.command import invoke, refusal
from tests.support.runs import Agent
from wiretape.cli.commands import export

HOSTILE = '"><script>alert(1)</script><img src=//x.invalid>'


class Page(HTMLParser):
    def __init__(self, *options):
        super().__init__()
        self.elements, self.attributes, self.text = set(), [], ""
        invoke("export", "-o", "run.html", *options)
        self.feed(Path("run.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.elements.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def store_run(database):
    agent = Agent("Find the zebra", headers=(*chat.SSE, ("x-request-id", "req_77")))
    agent.use(("search", {"for": "stripes"}, "In the savanna"))
    agent.fail()
    agent.answer("Found with sk-" + "a1B2c3D4" * 6)
    chat.store(database, *agent.calls)


def test_the_page_has_the_transcript_and_each_failures_id_and_timeline(database):
    store_run(database)
    page = Page()
    assert [page.text.count(once) for once in ("Find the zebra", "In the savanna", "Turn 2")] == [1, 1, 1]
    assert all(text in page.text for text in ("✗ incomplete", "req_77", "upstream_cut", "sent again"))
    assert "path" in page.elements
    assert "a1B2c3D4" not in page.text


def test_a_scrubbed_page_keeps_the_runs_shape_and_none_of_its_words(database):
    store_run(database)
    text = Page("--scrub").text
    assert not [word for word in ("zebra", "stripes", "savanna", "Found", "sky", "brief") if word in text]
    assert all(kept in text for kept in ("Turn 2", "search", "sent again", "req_77"))


def test_recorded_text_stays_text_and_nothing_is_loaded(database):
    agent = Agent(HOSTILE, HOSTILE, session=HOSTILE, tags=(("a", HOSTILE),))
    agent.use((HOSTILE, {HOSTILE: 1}, HOSTILE + "\u202e"))
    agent.answer(HOSTILE)
    chat.store(database, *agent.calls, chat.recording([HOSTILE.encode()], status=502, headers=()))
    page = Page()
    assert HOSTILE in page.text
    assert "\u202e" not in page.text
    assert not page.elements & {"script", "img", "link", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.slow
def test_the_page_stays_small(database, monkeypatch):
    agent = Agent("Go")
    for _ in range(10):
        agent.use(("cat", {}, "word " * 20_000))
    agent.send([chat.content("more ")] * 5000 + [b"data: {"])
    chat.store(database, *agent.calls)
    Page()
    assert Path("run.html").stat().st_size < 50_000
    monkeypatch.setattr(export, "MAX_CALLS", 10)
    assert "at most 10 calls, not 11" in refusal("export", "-o", "run.html")


def test_a_scrubbed_page_has_the_real_sub_agents_and_links_and_no_others(database):
    task, other = "Find the old API", "Tell me one joke"
    lead, helper, stranger = Agent("Migrate"), Agent(task), Agent(other)
    lead.use(("delegate", {"prompt": task}, "In api.py"))
    helper.answer("Look in api.py, at the third line.")
    stranger.answer("A joke of the very same length....")
    stranger.history[-1]["content"] = "History that no recorded call gave"
    stranger.ask("More").answer("No.")
    chat.store(database, *lead.calls, *helper.calls, *stranger.calls)
    for page in Page(), Page("--scrub"):
        assert [page.text.count(text) for text in ("Sub-agent", "by a sub-agent", "Turn 2")] == [1, 1, 0]


@pytest.mark.parametrize("options", [(), ("--scrub",)])
def test_a_failure_that_was_pruned_is_on_the_page_with_a_note(database, options):
    store_run(database)
    invoke("prune", "--failed", "--bodies-only")
    text = Page(*options).text
    assert all(words in text for words in ("1 failed", "✗ incomplete", "were pruned", "sent again"))
