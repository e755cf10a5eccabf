import csv
import io
import sqlite3
from contextlib import closing

import pytest

from tests.support import chat

FORMULAS = ["=1+1", '+SUM(1,"2")', "-2+3", "@x", "\t=1", " =1,\n=2"]


@pytest.fixture
def foreign(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE calls (id, call_id, data, note); INSERT INTO calls VALUES (1, 1, x'6869', '=1+1')"
        )
    return tmp_path / "shop.db"


def test_a_datasette_without_a_wiretape_database_is_left_as_it_was(foreign, visit):
    table = visit("/shop/calls", files=(foreign,))
    assert "<Binary: 2 bytes>" in table.text
    assert not any("wiretape" in address for address, _ in table.links())
    assert ",=1+1" in visit("/shop/calls.csv", files=(foreign,)).html
    assert "serves no database" in visit("", 404, files=(foreign,)).text


def test_the_wiretape_database_is_found_among_others(known, database, foreign, visit):
    files = (foreign, database)
    assert (
        visit(visit("/", files=files).link("wiretape dashboard"), files=files).tile("Calls").startswith("12")
    )


def test_links_keep_to_a_base_url(known, visit):
    page = visit("", settings={"base_url": "/tools/"})
    assert all(address.startswith(("/tools/", "#")) for address, _ in page.links())


@pytest.mark.parametrize(
    "metadata",
    [
        {"allow": {"id": "ops"}},
        {"databases": {"wiretape": {"allow": {"id": "ops"}}}},
        {"databases": {"wiretape": {"tables": {"answers": {"allow": {"id": "ops"}}}}}},
    ],
)
def test_pages_obey_datasettes_permissions(known, visit, metadata):
    for path in ("", "failures", "calls", "calls/2", "calls/2/body"):
        assert "marmalade" not in visit(path, 403, metadata=metadata).html
        visit(path, 403, metadata=metadata, actor={"id": "guest"})
        visit(path, 200, metadata=metadata, actor={"id": "ops"})


def test_table_pages_have_descriptions_facets_readable_chunks_and_links(known, visit):
    calls = visit("/wiretape/calls")
    assert "Why it has that outcome" in calls.text
    assert "http_error 2" in calls.text
    first_call = next(address for address, _ in calls.links() if address.startswith("/-/wiretape/calls/"))
    assert "Call 12" in visit(first_call).text
    assert ("/-/wiretape/calls/3", "3") in visit("/wiretape/chunks").links()
    assert r"data: [DONE]\n\n" in visit("/wiretape/chunks").text
    assert "marmalade" in visit("/wiretape/answers?_search=marmalade").text
    listed = {text for _, text in visit("/wiretape").links()}
    assert {"calls", "failures", "retries", "daily_usage"} <= listed
    assert not {"_exchanges", "_rollups", "_parts"} & listed
    for view in ("failures", "retries", "daily_usage"):
        visit(f"/wiretape/{view}")


@pytest.mark.parametrize(
    "path",
    [
        "/wiretape/answers.csv?_col=prompt",
        "/wiretape/answers.csv?_stream=on&_dl=1",
        "/wiretape.csv?sql=select+prompt+from+answers",
    ],
)
def test_csv_has_no_live_formulas(database, visit, path):
    harmless = ["-1.5", "a=1, =2", 'say "=3"\n=4']
    chat.store(database, *(chat.recording(body=chat.question(text)) for text in FORMULAS + harmless))
    rows = csv.DictReader(io.StringIO(visit(path).html, newline=""))
    assert {row["prompt"] for row in rows} == {*(f"'{text}" for text in FORMULAS), *harmless}
