import csv
import io
import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import pytest

from tests.support import chat
from wiretape.dashboard import downloads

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
    for path in (
        "",
        "failures",
        "calls",
        "calls/2",
        "calls/2/body",
        "calls/2/request",
        "calls.csv",
        "/wiretape.csv?sql=select+1",
    ):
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
    assert [name for name in listed if name.startswith("_")] == []
    assert visit(calls.link("two")).tile("Calls").startswith("6 ")
    for view in ("failures", "retries", "daily_usage"):
        visit(f"/wiretape/{view}")


@pytest.mark.parametrize("view", ["failures", "retries", "daily_usage"])
def test_a_filter_on_any_column_of_a_view_finds_its_rows(known, visit, view):
    rows = visit(f"/wiretape/{view}.json?_shape=array").response.json()
    for column in rows[0]:
        value = next(row[column] for row in rows if row[column] is not None)
        found = visit(f"/wiretape/{view}.json?_shape=array&_nofacet=1&{urlencode({column: value})}")
        assert found.response.json() == [row for row in rows if row[column] == value], column


def test_a_sessions_row_counts_its_calls(known, visit):
    assert "6 rows where session" in visit(visit("/wiretape/sessions/2").link("6 rows")).text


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


def rows_of(page):
    return list(csv.DictReader(io.StringIO(page.html, newline="")))


def test_every_csv_is_whole(known, visit, monkeypatch):
    monkeypatch.setattr(downloads, "ROWS_PER_READ", 2)
    small = {"settings": {"max_returned_rows": 3, "default_page_size": 2}}
    for page, count in {
        "/wiretape/calls": 12,
        "/wiretape/failures": 5,
        "/wiretape?sql=select+*+from+calls": 12,
    }.items():
        assert len(rows_of(visit(visit(page, **small).link("CSV"), **small))) == count, page
    download = visit(visit("calls?failed=1").link("Download them all as CSV"))
    assert [row["id"] for row in rows_of(download)] == ["10", "7", "5", "4", "3"]
    assert len(rows_of(visit("/wiretape/calls.csv?_size=2"))) == 2


def test_the_csv_of_chunks_leads_to_their_bytes(known, visit):
    first = rows_of(visit(visit("/wiretape/chunks").link("CSV")))[0]
    assert visit(first["data"].removeprefix("http://localhost")).response.content == chat.WORDS[0]
    (last,) = rows_of(visit("/wiretape.csv?sql=select+data+from+chunks+where+id=:id&id=6"))
    assert last["data"] == r"data: [DONE]\n\n"


def test_a_query_that_cannot_be_whole_is_refused(known, visit, monkeypatch):
    endless = "/wiretape.csv?sql=with+recursive+n(i)+as+(select+1+union+all+select+i+from+n)+select+i+from+n"
    assert "it takes over 0.05 s" in visit(endless, 400, settings={"sql_time_limit_ms": 50}).text
    monkeypatch.setattr(downloads, "MAX_QUERY_BYTES", 100)
    assert "it is over" in visit(endless, 400).text
    assert "must be a SELECT" in visit("/wiretape.csv?sql=delete+from+calls", 400).text
    visit("/wiretape.csv?sql=select+1", 403, metadata={"allow_sql": False})
