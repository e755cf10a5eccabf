"""The docs say what the product does."""

import dataclasses
import inspect
import re
import shlex

import click
import pytest
from prometheus_client import generate_latest

import wiretape
from tests.support import chat
from tests.support.references import DOCS, current_pages
from tests.support.servers import query
from wiretape.capture.health import Health
from wiretape.capture.metrics import Metrics
from wiretape.capture.spans import ATTRIBUTES
from wiretape.cli.main import COMMANDS, main
from wiretape.db.migrations import public_tables

README = DOCS.parent / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
SUMMARIES = {name: summary for section in COMMANDS.values() for name, summary in section.items()}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def parse(line):
    """Raises if a wiretape command line has an option or a value that the command does not take."""
    stage = next(each for each in re.split(r" [>|] ", line) if "wiretape " in each)
    words = shlex.split(stage, comments=True)
    name, *arguments = words[words.index("wiretape") + 1 :]
    main.get_command(click.Context(main), name).make_context(name, arguments)


def test_the_generated_references_are_current():
    for path, text in current_pages():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize("name", SUMMARIES)
def test_each_commands_help_has_its_summary_and_an_example_that_parses(name):
    text = inspect.cleandoc(main.get_command(click.Context(main), name).help)
    assert text.startswith(SUMMARIES[name])
    examples = [
        line.strip() for line in text.partition("Example:")[2].splitlines() if f"wiretape {name}" in line
    ]
    assert examples
    for line in examples:
        parse("wiretape addon" if name == "addon" else line)


def test_every_command_in_the_docs_parses():
    pattern = re.compile(r"^(?:\$ )?(?:\w+=\S+ )*(wiretape \w+.*)", re.MULTILINE)
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh|console")
        for line in pattern.findall(block.replace("\\\n", ""))
    ]
    assert len(lines) > 20
    for line in lines:
        parse(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert page == README or f"(docs/{page.name})" in README.read_text()


def test_the_schema_page_has_every_public_column_and_its_queries_run(database):
    chat.store(database, chat.recording(started_us=2**51))
    names = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'view')"
    public = {name for (name,) in query(database, names) if not name.startswith(("_", "sqlite_"))}
    assert public == {table.name for table in public_tables()}
    for table in filter(lambda table: table.columns, public_tables()):
        real = query(database, "SELECT name, type FROM pragma_table_info(?)", table.name)
        assert [tuple(column) for column in real] == [column[:2] for column in table.columns]
    assert all(query(database, sql) for sql in blocks(DOCS / "schema.md", "sql"))


def test_the_api_page_has_every_public_name():
    text = " ".join((DOCS / "testing.md").read_text().split())
    for function in (wiretape.recording, wiretape.replaying):
        documented = re.search(
            rf"`{function.__name__}\((\S.*?)\)` returns", text.partition(f"### {function.__name__}")[2]
        )
        assert re.findall(r"(?<!=)\b\w+", documented[1]) == list(inspect.signature(function).parameters)
    attributes = {
        name for kind in (wiretape.Recorder, wiretape.Replayer) for name in dir(kind) if name[0] != "_"
    }
    names = {*wiretape.__all__, *attributes, *(field.name for field in dataclasses.fields(wiretape.Call))}
    assert names <= set(re.findall(r"`(?:wiretape\.)?(\w+)", text))


def test_the_fleet_page_has_every_metric_and_attribute():
    text = (DOCS / "fleet.md").read_text()
    page = generate_latest(Metrics(Health()).registry).decode()
    assert set(re.findall(r"# TYPE (\w+)", page)) == set(re.findall(r"`(wiretape_\w+)`", text))
    assert all(f"`{name}`" in text for name in ATTRIBUTES)
